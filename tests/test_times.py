"""Layers take their true order and spacing, however their labels are spelt."""

import numpy as np
import pandas as pd
import pytest
from conftest import KEYS
from numpy.testing import assert_allclose, assert_array_equal

import mlnet
from mlnet import MultilayerLSM
from mlnet.blockmodels import MultilayerEmbedding
from mlnet.data.times import label_times, natural_order


def spelt(pattern, kind=str):
    return lambda dates: [kind(text) for text in dates.strftime(pattern)]


def each(function):
    return lambda dates: [function(date) for date in dates]


MONTHLY = [
    *(spelt(p) for p in ("%Y%m", "%Y-%m", "%m/%Y", "%b %Y", "%B %Y", "%Y %b", "%d %b %Y")),
    *(spelt(p) for p in ("%Y.%m", "%m.%Y", "%d%b%Y", "%B %d, %Y", "%Y/%m/%d", "%YM%m")),
    *(spelt(p, int) for p in ("%Y%m", "%Y%m%d", "%m%Y")),
    spelt("%Y.%m", float),
    each(lambda d: f"{d.year}m{d.month}"),
    each(lambda d: f"{d.year}.{d.month}"),
    each(lambda d: f"wave{12 * (d.year - 1998) + d.month}"),
    each(lambda d: f"{d + pd.offsets.MonthEnd():%d/%m/%Y}"),
    each(lambda d: f"{d + pd.offsets.MonthEnd():%m/%d/%y}"),
    each(lambda d: d.date()),
    lambda dates: dates,
    lambda dates: dates.to_period("M"),
    lambda dates: dates.tz_localize("Europe/Paris"),
]
QUARTERLY = [
    each(lambda d: f"{d.year}Q{d.quarter}"),
    each(lambda d: f"Q{d.quarter} {d.year}"),
    each(lambda d: f"{d.quarter}Q{d:%y}"),
    each(lambda d: 10 * d.year + d.quarter),
    each(lambda d: d.year + d.quarter / 10),
    each(lambda d: d.year + (d.quarter - 1) / 4),
    spelt("%Y%m", int),
]
WEEKLY = [spelt("%G-W%V"), spelt("%G%V", int), spelt("%d.%m.%Y"), spelt("%a, %d %b %Y")]
DAILY = [
    *(spelt(p, int) for p in ("%Y%m%d", "%Y%j", "%d%m%Y")),
    spelt("%m/%d/%Y"),
    spelt("%d-%b-%y"),
]
HOURLY = [
    spelt("%Y%m%d%H", int),
    spelt("%m/%d/%Y %I:%M %p"),
    spelt("%Y-%m-%dT%H"),
    spelt("%Y-%m-%d %H"),
]
YEARLY = [spelt("FY%Y"), spelt("%Y", float), each(lambda d: f"{d.year}/{(d.year + 1) % 100:02d}")]


@pytest.mark.parametrize(
    ("start", "frequency", "spellings"),
    [
        ("1999-03-01", "MS", MONTHLY),
        ("1997-04-01", "QS", QUARTERLY),
        ("2019-11-04", "W-MON", WEEKLY),
        ("1999-12-20", "D", DAILY),
        ("1999-12-31 09:00", "h", HOURLY),
        ("1985-01-01", "YS", YEARLY),
    ],
)
def test_any_spelling_gives_the_true_times(start, frequency, spellings):
    rng = np.random.default_rng(0)
    for spell in spellings:
        steps = np.sort(rng.choice(30, 25, replace=False))
        dates, shuffle = (
            pd.date_range(start, periods=30, freq=frequency)[steps],
            rng.permutation(25),
        )
        labels = pd.Index(spell(dates))[shuffle]
        order = natural_order(labels)
        assert order is not None, labels
        assert_array_equal(shuffle[order], np.arange(25), str(labels))
        assert_allclose(label_times(labels, order), steps - steps[0], err_msg=str(labels))


@pytest.mark.parametrize(
    ("labels", "times"),
    [
        (["March", "apr", "MAY", "Sept"], [0, 1, 2, 6]),
        (["Nov-99", "Dec-99", "Jan-00", "Feb-00"], [0, 1, 2, 3]),
        (["11/01/2020", "12/01/2020", "01/01/2021", "02/01/2021"], [0, 1, 2, 3]),
        (["2020w51", "2020w52", "2021w1", "2021w2"], [0, 1, 2, 3]),
        (["2020-W51", "2020-W52", "2021-W01", "2021-W02"], [0, 1, 3, 4]),
        ([20191, 20192, 20201, 20202], [0, 1, 2, 3]),
        ([200130, 200131, 200201, 200202], [0, 1, 2, 3]),
        (["t-2", "t-1", "t0", "t+2"], [0, 1, 2, 4]),
        (["9:00", "10:00", "11:00", "13:30"], [0, 1, 2, 4.5]),
        (["1990-1994", "1995-1999", "2000-2004"], [0, 1, 2]),
        ([1986, 1990, 1994, 2006], [0, 1, 2, 5]),
        ([10000, 20000, 30000, 50000], [0, 1, 2, 4]),
        ([0.5, 1.0, 1.5, 3.0], [0, 1, 2, 5]),
        (1_200_000_000 + 20 * np.array([0, 1, 2, 7]), [0, 1, 2, 7]),
    ],
)
def test_times_of_short_series(labels, times):
    assert_array_equal(natural_order(pd.Index(labels)), np.arange(len(times)))
    assert_allclose(label_times(pd.Index(labels)), times)


PATH = 1 + 0.02 * np.random.default_rng(0).normal(size=16).cumsum() + 0.5 * (np.arange(16) >= 9)
TABLE = mlnet.simulate(16, 16, rank=1, connection=PATH.reshape(-1, 1, 1), rng=1).to_frame()


def labelled(labels, **options):
    table = TABLE[TABLE.layer < len(labels)].sample(frac=1, random_state=0)
    table = table.assign(layer=pd.Index(labels)[table.layer])
    return MultilayerLSM.from_formula("y ~ 1", table, **KEYS, rank=1, **options)


def test_respelling_the_labels_changes_no_fitted_value_and_no_test():
    rng = np.random.default_rng(1)
    steps = np.sort(rng.choice(19, 16, replace=False))
    dates = pd.date_range("1999-03-01", periods=19, freq="MS")[steps]

    def numbers(labels):
        results = labelled(labels).fit()
        layers = results.model.layers
        data = pd.DataFrame({"x": np.sin(steps)}, layers)
        return np.r_[
            np.nan_to_num(results.predict()).ravel(),
            results.adjacent_tests().pvalue,
            results.break_test().statistic,
            results.break_test().pvalue,
            layers.get_indexer(results.find_breaks().breaks),
            results.regress_layers("~ x", data).tests.pvalue,
        ]

    expected = numbers(steps)
    for number in rng.choice(len(MONTHLY), 5, replace=False):
        assert_allclose(numbers(MONTHLY[number](dates)), expected, rtol=1e-9)


def test_labels_that_read_two_ways():
    days = ["01/02/2020", "05/02/2020", "02/03/2020", "09/03/2020", "01/04/2020", "03/05/2020"]
    message = "day-month-year or as month-day-year.*layers="
    with pytest.raises(ValueError, match=message):
        labelled(days, ordered=True)
    with pytest.raises(ValueError, match=message):
        labelled(days).fit().adjacent_tests()
    model = labelled(days, layers=days, ordered=True)
    assert list(model.layers) == days
    assert_allclose(label_times(model.layers), [0, *np.cumsum([4, 26, 7, 23, 32]) / 23], atol=1e-6)
    with pytest.raises(ValueError, match=r"across a new year.*layers="):
        labelled(["Nov", "Dec", "Jan", "Mar"], ordered=True)


def test_only_what_needs_a_sequence_is_refused():
    codes = [100 * year + period for year in (2019, 2020, 2021) for period in (1, 2, 3, 4)]
    results = labelled(codes).fit()
    assert "(unordered)" in str(results.summary())
    with pytest.raises(ValueError, match=r"months or as quarters.*layers="):
        results.break_test()
    declared = labelled(codes, layers=codes, ordered=True).fit()
    assert declared.break_test().pvalue == labelled(range(12)).fit().break_test().pvalue


def test_text_is_a_sequence_only_if_it_says_so():
    sectors = ["sector1", "sector2", "sector10"]
    assert not labelled(sectors).ordered
    assert list(labelled(sectors, ordered=True).layers) == sectors
    assert list(labelled(["a", "b", "c"], ordered=True).layers) == ["a", "b", "c"]
    with pytest.raises(ValueError, match=r"do not give their order.*layers="):
        labelled(["before", "during", "after"], ordered=True)


def test_layers_sorted_by_spelling_in_a_dict_and_in_an_edge_list():
    y, waves = mlnet.simulate(10, 3, rank=1, rng=0).endog, ["wave1", "wave10", "wave2"]
    for ordered in (None, True):
        model = MultilayerLSM(dict(zip(waves, y, strict=True)), rank=1, ordered=ordered)
        assert_array_equal(model.network.sequence, [0, 2, 1])
    edges = TABLE[TABLE.layer < 3].assign(layer=lambda t: np.array(waves)[t.layer])
    model = MultilayerEmbedding.from_edges(edges, **KEYS, weight="y", rank=1)
    assert list(model.layers) == ["wave1", "wave2", "wave10"]

"""`find_changes`, and the parts of a model other than the connection matrix."""

import numpy as np
import pandas as pd
import pytest
from conftest import KEYS
from numpy.testing import assert_allclose

import mlnet
from mlnet.families import Binomial, Poisson
from mlnet.results.layers.calendar import seasonal_patterns

NODES = [f"<n{i}>" for i in range(16)]


def flows(volume=0.0, senders=0.0, count=24, rng=0):
    """Poisson flows with lasting node effects, and logs of factors by layer and by sender."""
    rng = np.random.default_rng(rng)
    rows = rng.normal(3, 0.5, 16) + 0.03 * rng.normal(size=(count, 16)) + senders
    rows += np.reshape(volume, (-1, 1))
    return rng.poisson(np.exp(rows[:, :, None] + rng.normal(0, 0.5, 16))).astype(float)


def fitted(endog, **options):
    return mlnet.MultilayerLSM(endog, **{"rank": 0, "family": Poisson()} | options).fit()


def after(date, count=24):
    return 1.0 * (np.arange(count) >= date)


@pytest.fixture(scope="module")
def crisis():
    """The volume halves over two years from 2010, when two senders also triple."""
    senders = np.log(3) * np.outer(after(10), np.arange(16) < 2)
    endog = flows(np.log(0.5) * (after(10) + after(11)) / 2, senders)
    return fitted(endog, layers=range(2000, 2024), nodes=NODES)


def test_one_event_in_two_parts_counts_once(crisis):
    changes = crisis.find_changes()
    table = changes.table.set_index("part")
    assert list(changes.table)[:7] == [
        "part",
        "date",
        "earliest",
        "latest",
        "width",
        "size",
        "pvalue",
    ]
    assert changes.breaks == [2010] and list(table.event) == [2010, 2010]
    assert table.width["degrees"] == 1 and list(changes.tests.index) == ["volume", "degrees"]
    alone = crisis.find_breaks(on="degrees").table
    assert_allclose(table.pvalue["degrees"], 2 * alone.pvalue[2010])
    assert_allclose(table["size"]["degrees"], crisis.break_test(on="degrees").effect_size)


def test_the_report_says_what_changed_and_keeps_labels_as_text(crisis):
    changes = crisis.find_changes()
    text = " ".join(repr(changes).split())
    assert text.startswith("One lasting change was found") and "The volume fell by" in text
    assert "<n0> as sender (+1." in text and "<n1> as sender (+1." in text
    assert "<n0>" not in changes.summary().as_html() + changes.summary().as_latex()


def test_the_volume_is_the_log_of_the_total_and_its_size_a_percentage():
    endog = flows(np.log(0.6) * after(12))
    found = fitted(endog).find_breaks(on="volume")
    logs = np.log(endog.sum(axis=(1, 2)) - np.trace(endog, axis1=1, axis2=2))
    assert_allclose(np.diff(found.regimes[:, 0]), logs[12:].mean() - logs[:12].mean(), rtol=1e-5)
    assert found.breaks == [12] and found.table.lower[12] < -0.4 < found.table.upper[12]
    assert fitted(endog).find_changes().table.part.tolist() == ["volume"]


def test_a_response_that_may_be_negative_has_its_mean_as_the_volume():
    endog = np.random.default_rng(1).normal(size=(24, 16, 16)) - 2 * after(9)[:, None, None]
    test = mlnet.MultilayerLSM(endog, rank=0).fit().break_test(on="volume")
    assert test.date == 9 and test.effect_size_interval[0] < -2 < test.effect_size_interval[1]


def test_nodes_that_enter_or_leave_and_missing_cells_are_no_change():
    endog = flows(rng=2)
    endog[:12, :5] = endog[:12, :, :5] = endog[18:, 14:] = endog[18:, :, 14:] = np.nan
    endog[np.random.default_rng(2).random(endog.shape) < 0.2] = np.nan
    changes = fitted(endog).find_changes()
    assert changes.breaks == [] and changes.table.empty and changes.tests.pvalue.notna().all()
    assert "leaves out 14 of 32" in " ".join(repr(changes).split())


def test_a_varying_coefficient_breaks_alone():
    rng = np.random.default_rng(4)
    x = rng.normal(size=(24, 16, 16))
    x[5] = 0
    slopes = 0.5 - 0.2 * (after(12) + after(13) + after(14))
    endog = 1 + slopes[:, None, None] * x + 0.3 * rng.normal(size=x.shape)
    results = mlnet.MultilayerLSM(endog, {"volume": x}, rank=0, varying=["volume"]).fit()
    (change,) = results.find_changes().table.itertuples()
    assert (change.part, change.date, change.width) == ("volume (coefficient)", 12, 3)
    assert change.lower < -0.6 < change.upper
    known = np.arange(24) != 5
    contrast = (after(8) / 16 - (1 - after(8)) / 7)[known]
    test = results.break_test(8, "constant", on=change.part)
    assert_allclose(test.statistic, results.t_test(contrast).tvalue ** 2, rtol=1e-6)
    with pytest.raises(ValueError, match="no estimate of the coefficient"):
        results.break_test(5, on=change.part)


def test_relabelling_transposing_and_units_change_nothing(crisis):
    rng = np.random.default_rng(3)
    layers, nodes = rng.permutation(24), rng.permutation(16)
    endog = 1e3 * crisis.model.endog[layers][:, nodes][:, :, nodes].mT
    one, other = crisis.find_changes(), fitted(endog, layers=2000 + layers).find_changes()
    pd.testing.assert_frame_equal(one.table, other.table, rtol=1e-2)


def test_a_part_that_cannot_be_tested_says_why(crisis, tmp_path):
    shares = flows()
    shares *= 1 - np.eye(16)
    tests = fitted(shares / shares.sum(axis=(1, 2), keepdims=True)).find_changes().tests
    assert "same in every layer" in tests.reason["volume"] and tests.pvalue["degrees"] > 0.05
    crisis.save(tmp_path / "bare.mlnet", include_data=False)
    for results, cause in [
        (fitted(flows(count=3)), "too few"),
        (mlnet.load(tmp_path / "bare.mlnet"), "saved without"),
    ]:
        changes = results.find_changes()
        assert np.isnan(changes.pvalue) and cause in changes.reason and changes.breaks == []
        assert "cannot be made" in repr(changes)
    with pytest.raises(ValueError, match="ordered=True"):
        fitted(flows(count=4), layers=list("abcd")).find_changes()


@pytest.mark.parametrize(
    ("frequency", "count", "season", "cycle"),
    [
        ("MS", 48, lambda dates: dates.month >= 9, "the time of year"),
        ("W-MON", 130, lambda dates: np.sin(dates.day_of_year / 58.1), "the time of year"),
        ("D", 48, lambda dates: dates.day_of_week >= 4, "the day of the week"),
    ],
)
def test_a_season_is_no_break_and_hides_none(frequency, count, season, cycle):
    dates = pd.date_range("2018-01-01", periods=count, freq=frequency)
    pattern, labels = np.asarray(season(dates), float), dates.strftime("%Y-%m-%d")
    quiet = fitted(flows(pattern, count=count), layers=labels).find_breaks(on="volume")
    assert quiet.breaks == [] and quiet.seasons == [cycle]
    broken = fitted(flows(pattern + 0.2 * after(29, count), count=count), layers=labels)
    assert broken.find_breaks(on="volume").breaks == [labels[29]]


def test_every_spelling_of_the_months_has_the_same_seasons():
    months, times = pd.period_range("2019-01", periods=30, freq="M"), np.arange(30.0)
    for labels in (
        months,
        months.to_timestamp(),
        months.astype(str),
        months.strftime("%b %Y"),
        months.strftime("%Ym%m"),
        months.strftime("%d/%m/%Y"),
        months.year * 100 + months.month,
    ):
        dummies = seasonal_patterns(labels, times)[-1][1]
        assert dummies.shape == (30, 11) and np.array_equal(dummies[12:], dummies[:-12])
    assert not seasonal_patterns(pd.RangeIndex(30), times)
    assert not seasonal_patterns(pd.RangeIndex(1990, 2020), times)


@pytest.mark.real_data
def test_travel_collapses_in_march_2020_with_no_echo_in_other_years(real_table):
    table = real_table("us_travel_weekly")
    model = mlnet.MultilayerLSM.from_formula(
        "value ~ np.log(dist)", table[table.dist > 0], **KEYS, rank=0, family=Poisson()
    )
    breaks = model.fit().find_changes().breaks
    # An echo would be within a week of the anniversary. Easter week, which moves, is no echo.
    assert [date for date in breaks if "03-08" <= date[5:] <= "03-23"] == ["2020-03-16"]


@pytest.mark.real_data
def test_votes_realign_in_1990(real_table):
    options = {"rank": 2, "family": Binomial(), "trials": "trials", "directed": False}
    model = mlnet.MultilayerLSM.from_formula("value ~ 1", real_table("un_votes"), **KEYS, **options)
    assert 1990 in model.fit().find_changes().breaks


@pytest.mark.parametrize("at", [7, 12, 16])
def test_a_break_in_two_years_of_months_is_not_taken_for_a_season(at):
    rng, months = np.random.default_rng(0), pd.date_range("2020-01", periods=24, freq="MS")
    path = 1 + 0.02 * rng.normal(size=24).cumsum() + 0.4 * (np.arange(24) >= at)
    data = mlnet.simulate(30, 24, connection=path.reshape(-1, 1, 1), rng=1)
    results = mlnet.MultilayerLSM(data.endog, rank=1, layers=months).fit()
    assert results.find_breaks().breaks == [months[at]]

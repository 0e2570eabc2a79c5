"""``lag`` and ``lead`` in a formula, against columns that were merged in by label."""

import numpy as np
import pandas as pd
import pytest
from conftest import KEYS

import mlnet

YEARS = np.array([1986, 1990, 1994, 2002, 2006])


def panel(**options):
    table = mlnet.simulate(10, 5, rank=0, coef=[0.3], rng=0, **options).to_frame()
    table = table.assign(layer=YEARS[table.layer], rta=table.x1 > 0)
    return table.sample(frac=0.97, random_state=0)


def with_shift(table, column, by):
    other = table[[*KEYS, column]].assign(layer=table.layer + by)
    merged = table.merge(other.rename(columns={column: "shifted"}), how="left", on=list(KEYS))
    return merged.set_axis(table.index).astype({"shifted": float})


def fit(formula, table, **options):
    return mlnet.MultilayerLSM.from_formula(formula, table, **KEYS, rank=0, **options).fit()


@pytest.mark.parametrize(
    ("term", "column", "by"),
    [
        ("lag(x1, 4)", "x1", 4),
        ("lead(x1, 8)", "x1", -8),
        ("lag(rta, 4)", "rta", 4),
        ("center(lag(x1, 4))", "x1", 4),
        ("lag(lag(x1, 4), 0)", "x1", 4),
    ],
)
def test_it_is_the_column_merged_by_label(term, column, by):
    lag = 3  # noqa: F841 (a number of this name must not hide the function)
    table = with_shift(panel(), column, by)
    own = mlnet.MultilayerLSM.from_formula(f"y ~ x1 + {term}", table, **KEYS, rank=0).fit()
    other = fit("y ~ x1 + shifted", table.dropna())
    np.testing.assert_allclose([own.params, own.bse], [other.params, other.bse], rtol=1e-6)
    assert f"{table.shifted.isna().sum()} rows are missing" in " ".join(str(own.summary()).split())


@pytest.mark.parametrize(
    "labels",
    [
        pd.to_datetime(["2019-11-30", "2019-12-31", "2020-01-31", "2020-03-31", "2020-04-30"]),
        pd.PeriodIndex(["2019Q3", "2019Q4", "2020Q1", "2020Q3", "2020Q4"], freq="Q"),
        ["2020-01-06", "2020-01-13", "2020-01-20", "2020-02-03", "2020-02-10"],
        [201911, 201912, 202001, 202003, 202004],
    ],
)
def test_dates_count_in_steps_of_the_calendar_and_keep_their_gaps(labels):
    table = panel()
    dated = table.assign(layer=table.layer.map(dict(zip(YEARS, labels, strict=True))))
    np.testing.assert_allclose(
        fit("y ~ lag(x1)", dated).params, fit("y ~ lag(x1, 4)", table).params
    )


def test_either_direction_of_an_undirected_pair_holds_its_lag():
    table = panel(directed=False).query("sender > receiver")
    turned = table.layer == 1990
    mixed = table.assign(
        sender=table.sender.mask(turned, table.receiver),
        receiver=table.receiver.mask(turned, table.sender),
    )
    fits = [fit("y ~ lag(x1, 4)", each, directed=False) for each in (table, mixed)]
    np.testing.assert_allclose(fits[0].params, fits[1].params)


def test_a_scenario_reaches_the_later_layers(tmp_path):
    table = panel()
    fit("y ~ x1 + lag(x1, 4)", table).save(tmp_path / "fit.mlnet")
    results = mlnet.load(tmp_path / "fit.mlnet")
    now, later = results.params
    raised = table.assign(x1=table.x1 + (table.layer == 1990))
    change = (results.predict(raised) - results.predict(table)).groupby(table.layer).mean()
    np.testing.assert_allclose(change, [np.nan, now, later, np.nan, 0], atol=1e-10)
    by_dict = results.predict({"x1": raised.x1}) - results.predict()
    np.testing.assert_allclose(np.nanmean(by_dict[[1, 2, 4]], (1, 2)), [now, later, 0], atol=1e-10)
    # Rows that the table lacks keep their fitted values.
    rows = table.query("layer == 1994")
    moved = results.predict(rows.assign(x1=rows.x1 + 1)) - results.predict(rows)
    np.testing.assert_allclose(moved.dropna(), now)
    with pytest.raises(ValueError, match="lead or lag is ambiguous"):
        results.predict(pd.concat([table, raised]))


def test_what_cannot_be_shifted_is_named():
    table = panel()
    with pytest.raises(ValueError, match="no layer has a lag of 1; the nearest layers are 4 apart"):
        fit("y ~ lag(x1)", table)
    with pytest.raises(ValueError, match="needs layers in sequence"):
        fit(
            "y ~ lag(x1)",
            table.assign(layer=table.layer.map(dict(zip(YEARS, "vwxyz", strict=True)))),
        )
    with pytest.raises(ValueError, match="must be a number"):
        fit("y ~ lead(x1, 'a')", table)

"""Predictions for the rows of a table, and for a dict of changes."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import KEYS
from numpy.testing import assert_allclose
from test_formulas import build, flows, on_rows

import mlnet
from mlnet.families import Binomial, Gaussian, Poisson

TABLE = flows()
TERMS = "rta * np.log(km) + kind * center(x) + I(x**2) + bs(days, df=4)"


@pytest.fixture(scope="module")
def results():
    model = build(f"y ~ {TERMS}", TABLE, exposure="days", offset="x")
    return pickle.loads(pickle.dumps(model.fit(bias_correction=False, cov_type="nonrobust")))


@pytest.fixture(scope="module")
def reference():
    formula = f"y ~ {TERMS} + C(layer) * (C(sender) + C(receiver))"
    fitted = smf.glm(formula, TABLE, family=Poisson(), exposure=TABLE.days, offset=TABLE.x).fit()
    return lambda rows: fitted.get_prediction(
        rows, exposure=rows.days.to_numpy(), offset=rows.x.to_numpy()
    )


@pytest.mark.parametrize("seed", range(3))
def test_any_rows_are_predicted_as_by_the_glm(results, reference, seed):
    rng = np.random.default_rng(seed)
    rows = TABLE.head(20).sample(50, replace=True, random_state=seed).drop(columns="y")
    rows = rows.assign(x=rng.normal(size=50), days=rng.uniform(1.5, 2.5, 50), kind="b", rta=True)
    expected, found = reference(rows), results.get_prediction(rows)
    assert results.predict(rows).index.equals(rows.index)
    assert found.summary_frame().index.equals(rows.index)
    assert_allclose(results.predict(rows), expected.predicted_mean, rtol=1e-5)
    assert_allclose(found.summary_frame(), expected.summary_frame(), rtol=0.1)


@pytest.mark.parametrize(
    "changes",
    [
        {"rta": False},
        {"x": 0.5, "kind": "c"},
        {"days": 2.0},
        {"km": TABLE.km.sample(frac=1, random_state=0) * 2},
        {"kind": TABLE.kind.to_numpy()[::-1], "days": TABLE.days.to_numpy()[::-1]},
    ],
)
def test_a_changed_variable_reaches_all_that_depends_on_it(results, reference, changes):
    changed = TABLE.assign(**changes)
    by_cell, by_row = results.get_prediction(changes), results.get_prediction(changed)
    assert_allclose(by_row.predicted_mean, reference(changed).predicted_mean, rtol=1e-5)
    assert_allclose(on_rows(by_cell.predicted_mean, TABLE), by_row.predicted_mean)
    assert_allclose(on_rows(by_cell.se_mean, TABLE), by_row.se_mean, rtol=1e-6)


def test_other_types_and_libraries_give_the_same(results):
    polars = pytest.importorskip("polars")
    expected = results.predict(TABLE.assign(rta=False))
    other = TABLE.assign(rta=0).astype({"km": "int8", "kind": pd.CategoricalDtype([*"zcba"])})
    for table in (other, polars.from_pandas(other), polars.from_pandas(other).to_arrow()):
        assert_allclose(results.predict(table), expected)
    assert_allclose(on_rows(results.predict({"rta": np.zeros((12, 12))}), TABLE), expected)


def test_a_covariate_by_its_name_leaves_no_interaction_stale(results):
    assert_allclose(results.predict({"np.log(km)": np.log(50)}), results.predict({"km": 50}))
    ratio = on_rows(results.predict() / results.predict({"I(x ** 2)": 0}), TABLE)
    assert_allclose(np.log(ratio), results.params["I(x ** 2)"] * TABLE.x**2, atol=1e-12)
    with pytest.raises(ValueError, match=r"leave rta\[T.True\]:np.log\(km\)"):
        results.predict({"rta[T.True]": 0})
    both = {"rta[T.True]": 0, "rta[T.True]:np.log(km)": 0}
    assert_allclose(results.predict(both), results.predict({"rta": 0}))


@pytest.mark.parametrize(
    ("exog", "message"),
    [
        (TABLE.replace({"kind": {"a": "A"}}), "level 'A' of kind"),
        ({"kind": "z"}, "level 'z' of kind"),
        (TABLE.assign(sender=77), "77"),
        (TABLE.assign(layer=1999), "1999"),
        (TABLE.drop(columns="km"), "no column 'km'"),
        (TABLE.assign(km="far"), "km must be numeric"),
        ({"rta": 0.5}, "true or false"),
        ({"days": 9}, "upper_bound"),
        ({"kms": 1}, "did you mean km"),
    ],
)
def test_what_the_fit_has_not_seen_is_named(results, exog, message):
    with pytest.raises(ValueError, match=message):
        results.predict(exog)


def test_an_ignored_diagonal_is_not_predicted_and_totals_add_up():
    home = TABLE.drop_duplicates(["layer", "sender"])
    table = pd.concat([TABLE, home.assign(receiver=home.sender, kind="home")])
    results = build("y ~ kind", table).fit(bias_correction=False)
    assert results.predict(table).isna().tolist() == (table.kind == "home").tolist()
    assert_allclose([np.nansum(results.predict()), results.predict(table).sum()], TABLE.y.sum())
    assert np.isfinite(build("y ~ x", table, self_loops=True).fit().predict()).all()


def test_cells_without_a_row_and_reversed_pairs_are_predicted():
    upper = TABLE.query("sender < receiver")
    options = {"directed": False, "exposure": "days", "family": Poisson()}
    holes = upper.assign(y=upper.y.where(upper.km > 30))
    expected = build("y ~ x * kind", holes, **options).fit().predict(upper)
    results = build("y ~ x * kind", holes.dropna(), absent="missing", **options).fit()
    assert_allclose(results.predict(upper), expected)
    assert_allclose(
        results.predict(upper.assign(sender=upper.receiver, receiver=upper.sender)), expected
    )


@pytest.mark.parametrize(
    "options",
    [
        {"rank": 1},
        {"rank": 1, "degree_rank": 1},
        {"pair_effects": True},
        {"bipartite": True},
        {"family": [Poisson(), Gaussian(), Binomial()]},
    ],
)
def test_rows_agree_with_cells_in_every_model(options):
    table = mlnet.simulate(20, 3, rank=1, family=Poisson(), level=1, coef=[0.3], rng=0).to_frame()
    table = table.assign(y=table.y * ((table.sender != 2) | (table.layer != 0)))
    if "family" in options:
        table = table.assign(y=table.y.where(table.layer < 2, 1 * (table.y > 2)))
    changes = {} if "degree_rank" in options else {"x1": 1}
    results = build("y ~ x1" if changes else "y ~ 1", table, **options).fit()
    by_cell, by_row = map(results.get_prediction, (changes, table.assign(**changes)))
    assert_allclose(on_rows(results.predict(), table), results.predict(table))
    for cells, rows in zip(by_cell.conf_int(), by_row.conf_int(), strict=True):
        assert_allclose(on_rows(cells, table), rows, rtol=1e-5, atol=1e-7)


def test_the_callers_names_are_those_of_the_fit():
    cut, noise, power = 0.5, TABLE.days.to_numpy(), [1]  # noqa: F841

    def bent(x):
        return x ** power[0]

    formula = "y ~ I(noise * (x > cut)) + bent(km) + I(days - days.mean())"
    results = mlnet.MultilayerLSM.from_formula(formula, TABLE, **KEYS, rank=0).fit()
    cut, rows = 9, TABLE.tail(7)  # noqa: F841
    assert_allclose(results.predict(rows), on_rows(results.predict(), rows))
    change = results.predict(rows.assign(x=1)) - results.predict(rows.assign(x=0))
    assert_allclose(change, results.params.iloc[0] * rows.days)
    with pytest.raises(ValueError, match="depends on all the rows"):
        results.predict({"days": 1})
    power[0] = 2
    with pytest.raises(ValueError, match="has changed since"):
        results.predict({"km": 1})


def test_offsets_that_were_given_as_values():
    doubled = TABLE.assign(days=2 * TABLE.days)
    results = build("y ~ x", TABLE, exposure=TABLE.days[::-1]).fit()
    assert_allclose(results.predict(doubled), 2 * results.predict(TABLE))
    logged = build("y ~ x", TABLE, offset=np.log(TABLE.days)).fit()
    assert_allclose(logged.predict(TABLE.assign(x=0)), results.predict(TABLE.assign(x=0)))
    for exog in (doubled, {"days": 1}):
        with pytest.raises(ValueError, match="name of a column"):
            logged.predict(exog)


def test_rows_that_were_added_up_keep_their_own_exposure():
    table = pd.concat([TABLE, TABLE.assign(days=1.0)], ignore_index=True)
    results = build("y ~ x", table, exposure="days", duplicates="sum").fit(bias_correction=False)
    assert_allclose(results.predict(table).sum(), table.y.sum())
    assert_allclose(results.predict({"days": 2 * table.days}), 2 * results.predict())


def test_without_the_fitted_variables_only_what_is_right_is_predicted():
    results = build("y ~ x * km + kind + days", TABLE, exposure="days").fit()
    changed = TABLE.assign(x=0)
    expected = results.predict(changed)
    results.model.formula_data = None
    assert_allclose(results.predict(changed), expected)
    assert_allclose(on_rows(results.predict({"x": 0, "x:km": 0}), TABLE), expected)
    for exog in ({"x": 0}, {"kind": "a"}, TABLE.assign(days=1), TABLE.query("kind != 'a'")):
        with pytest.raises(ValueError, match="does not hold the formula's variables"):
            results.predict(exog)

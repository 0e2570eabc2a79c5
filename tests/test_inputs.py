import numpy as np
import pandas as pd
import pytest
from conftest import KEYS, assert_same_fit, fit
from numpy.testing import assert_allclose, assert_array_equal
from statsmodels.tools.sm_exceptions import ConvergenceWarning, ValueWarning

import mlnet
from mlnet import MultilayerLSM
from mlnet.families import Binomial, Gaussian, Poisson

DATA = mlnet.simulate(20, 3, rank=1, family=Poisson(), level=1, strength=0.6, coef=[0.3], rng=0)
Y, X = DATA.endog, DATA.exog["x1"]


def from_table(formula, table, **options):
    return MultilayerLSM.from_formula(
        formula, table, **KEYS, **{"rank": 1, "family": Poisson()} | options
    )


def with_cell(values, value):
    changed = values.astype(float)
    changed[1, 2, 3] = value
    return changed


@pytest.mark.parametrize(
    ("endog", "options", "message"),
    [
        (Y[0], {}, r"endog\[None\]"),
        (np.moveaxis(Y, 0, -1), {}, r"np.moveaxis\(endog, -1, 0\)"),
        ([Y[0], Y[1, :5, :5]], {}, "differ in shape"),
        (Y.astype(str), {}, "real numbers"),
        (DATA.to_frame(), {}, "from_formula"),
        (np.full((2, 5, 5), np.nan), {}, "no observed cell"),
        (
            with_cell(Y, -9),
            {},
            "not negative.* 1 observed cell, such as -9.0 from 2 to 3 in layer 1",
        ),
        (with_cell(Y, np.inf), {"family": Gaussian()}, "must be finite"),
        (with_cell(Y > 2, 2), {"family": Binomial()}, "must be 0 or 1"),
        (Y, {"rank": -1}, "at least 0"),
        (Y, {"rank": 1.5}, "integer"),
        (Y, {"rank": 19}, "too large for 20 nodes"),
        (Y, {"rank": (4, 1)}, "impossible with 3 layers"),
        (Y, {"rank": (1, 0)}, "impossible"),
        (Y + Y.swapaxes(1, 2), {"rank": (2, 1)}, "undirected network has one rank"),
        (Y, {"degree_rank": 4}, "exceeds the 3 layers"),
        (Y, {"degree_rank": 1, "exog": {"x": X}}, "degree_rank=None"),
        (Y, {"directed": False}, "differs from the reverse"),
        (Y, {"exog": X}, "dict"),
        (Y, {"exog": {"x": X[:2]}}, "does not broadcast"),
        (Y, {"exog": {"x": with_cell(X, np.nan)}}, "covariate x must be finite"),
        (Y, {"exposure": X}, "exposure must be positive"),
        (Y, {"layers": [1, "1", 2]}, "more than once"),
        (Y, {"nodes": range(3)}, "3 labels"),
    ],
)
def test_bad_models(endog, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        MultilayerLSM(endog, **{"rank": 1, "family": Poisson()} | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "fusion"}, "needs a degree_rank"),
        ({"method": "jiont"}, "did you mean joint"),
        ({"cov_type": "HC1"}, "did you mean HC0"),
        ({"cov_kwds": {"use_corection": False}}, "did you mean use_correction"),
        ({"penalty": -1}, "not negative"),
        ({"n_starts": 0}, "at least 1"),
        ({"start_params": np.zeros(3)}, "earlier fit"),
    ],
)
def test_bad_fit_options(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(DATA, 1, **options)


@pytest.mark.parametrize(
    ("exog", "message"),
    [
        ({"gdp": X[:, :, :1] + X[:, :1], "x": X}, "effects absorb gdp:"),
        ({"a": X, "b": X**2, "c": 2 * X + X[:, :1]}, "covariates a, c are collinear"),
        ({"x": X, "ban": (Y == 0) & (X > 0)}, "^ban separates"),
    ],
)
def test_covariates_that_cannot_be_estimated_are_named(exog, message):
    with pytest.raises(mlnet.Refusal, match=message):
        MultilayerLSM(Y, exog, rank=1, family=Poisson()).fit()


def test_more_parameters_than_cells():
    with pytest.raises(ValueError, match="more than the data allow"):
        MultilayerLSM(np.random.default_rng(0).normal(size=(1, 8, 8)), rank=5).fit()


def test_a_fit_that_did_not_converge_says_so():
    with pytest.warns(ConvergenceWarning, match="did NOT converge in 1 Newton"):
        results = fit(DATA, 1, maxiter=1)
    assert not results.converged and "did NOT converge" in str(results.summary())


def test_rows_without_an_edge_are_set_aside_exactly():
    empty, missing = Y.astype(float), Y.astype(float)
    empty[0, 4], missing[0, 4] = 0, np.nan
    results, expected = (MultilayerLSM(y, rank=1, family=Poisson()).fit() for y in (empty, missing))
    assert_same_fit(results, expected)
    assert results.n_set_aside == 19 and "19 cells of nodes with no edge" in str(results.summary())
    assert results.sender_effects.loc[0, 4] == -np.inf
    assert (np.delete(results.predict()[0, 4], 4) == 0).all()
    assert np.isnan(expected.predict()[0, 4]).all()


def test_setting_aside_repeats_for_binary_data():
    y = mlnet.simulate(30, 2, rank=0, family=Binomial(), rng=1).endog
    y[0, :, 5], y[0, 2] = 0, 1
    results = MultilayerLSM(y, rank=0, family=Binomial()).fit()
    assert results.n_set_aside == 29 + 28
    assert_array_equal(results.predict()[0, [2, 3], 5], [1, 0])


def test_a_silent_node_and_an_empty_layer():
    y = Y.copy()
    y[1], y[:, 7], y[:, :, 7] = 0, 0, 0
    with pytest.warns(ValueWarning, match="sender position of 7.*layer 1") as caught:
        results = MultilayerLSM(y, rank=1, family=Poisson()).fit(n_starts=1, bias_correction=False)
    kept = np.arange(20) != 7
    rest = MultilayerLSM(y[[0, 2]][:, kept][:, :, kept], rank=1, family=Poisson()).fit(
        n_starts=1, bias_correction=False
    )
    assert len(caught) == 1 and results.sender_positions.loc[7].isna().all()
    assert_allclose(results.params.dropna(), rest.params, atol=1e-5)
    assert_allclose(
        results.wald_test("L[0] = L[2]").pvalue, rest.wald_test("L[0] = L[1]").pvalue, rtol=1e-3
    )
    with pytest.raises(ValueError, match="layer 1 has no usable cell"):
        results.wald_test("L[0] = L[1]")


def test_one_layer_has_a_diagonal_matrix():
    results = fit(mlnet.simulate(30, 1, rng=0))
    assert results.converged and "L1_1[0]" in str(results.summary())
    assert list(results.pvalues.notna()) == [True, False, False, True]
    with pytest.raises(ValueError, match="no sampling error"):
        results.wald_test("L1_2[0] = 0")
    with pytest.raises(ValueError, match=r"unknown name L\[1\]"):
        results.wald_test("L[0] = L[1]")


def test_a_shuffled_table_is_the_array():
    table = DATA.to_frame().sample(frac=1, random_state=0)
    table = table.astype({"y": "Int64", "x1": "Float64", "sender": "category"})
    assert_same_fit(from_table("y ~ x1", table).fit(), fit(DATA, 1), 1e-9)


def test_formulas_see_the_callers_names_and_code_categories():
    table = DATA.to_frame().assign(kind=lambda t: np.where(t.x1 > 0, "up", "down"))

    def double(values):
        return 2 * values

    model = MultilayerLSM.from_formula("y ~ double(x1) + kind - 1", table, **KEYS, rank=0)
    assert list(model.exog) == ["kind[T.up]", "double(x1)"]
    assert model.exog["double(x1)"][1, 2, 3] == 2 * X[1, 2, 3]
    table.loc[5, "kind"] = None
    with pytest.raises(ValueError, match=r"covariate kind\[T.up\] must be finite"):
        from_table("y ~ kind", table)


def test_offset_and_exposure_columns():
    table = DATA.to_frame().assign(size=lambda t: np.exp(t.x1))
    expected = MultilayerLSM(Y, rank=1, family=Poisson(), offset=X).fit()
    assert_same_fit(from_table("y ~ 1", table, exposure="size").fit(), expected)
    assert_same_fit(from_table("y ~ 1", table, offset=table.x1).fit(), expected)


def test_cells_without_a_row():
    table = DATA.to_frame()
    edges, zeros = table[table.y > 0], int((table.y == 0).sum())
    assert_array_equal(from_table("y ~ 1", edges).endog, Y)
    assert f"{zeros} cells without a row were taken as zero" in " ".join(
        from_table("y ~ 1", edges).fit().summary().notes
    )
    assert from_table("y ~ 1", edges, family=Gaussian()).network.n_missing == zeros
    assert from_table("y ~ 1", table[3:]).network.n_missing == 3
    assert from_table("y ~ x1", edges, absent="missing").network.n_missing == zeros
    for absent in (None, "zero"):
        with pytest.raises(ValueError, match="absent='missing'"):
            from_table("y ~ x1", edges, absent=absent)


def test_an_undirected_table_lists_each_pair_once():
    data = mlnet.simulate(
        20, 3, rank=1, family=Poisson(), level=2, coef=[0.3], directed=False, rng=1
    )
    table = data.to_frame().query("sender < receiver")
    assert_same_fit(from_table("y ~ x1", table, directed=False).fit(), fit(data, 1), 1e-9)
    with pytest.raises(ValueError, match="directed=False"):
        from_table("y ~ x1", table)


def test_repeated_cells():
    table = DATA.to_frame().assign(y=np.uint8(200))
    twice = pd.concat([table, table[:1]])
    assert from_table("y ~ 1", twice, duplicates="sum").endog[0, 0, 1] == 400
    with pytest.raises(ValueError, match="more than one row from 0 to 1 in layer 0"):
        from_table("y ~ 1", twice)


@pytest.mark.parametrize(
    ("labels", "expected", "ordered"),
    [
        (["10", "2", "1"], ["1", "2", "10"], True),
        (["1999-01", "1998-11", "1998-02"], ["1998-02", "1998-11", "1999-01"], True),
        (pd.Categorical(["b", "a", "c"], ["c", "a", "b"], ordered=True), ["c", "a", "b"], True),
        (pd.period_range("2001", periods=3, freq="Y")[::-1], ["2001", "2002", "2003"], True),
        (["work", "advice", "fun"], ["advice", "fun", "work"], False),
    ],
)
def test_layer_order(labels, expected, ordered):
    table = DATA.to_frame()
    model = from_table("y ~ 1", table.assign(layer=pd.Series(labels).array[table.layer]))
    assert list(model.layers.astype(str)) == expected and model.ordered == ordered


@pytest.mark.parametrize(
    ("formula", "change", "options", "message"),
    [
        ("y ~ 1", {"sender": lambda t: t.sender.where(t.index != 4)}, {}, "no label in 1 of"),
        ("y ~ 1", {}, {"nodes": range(19)}, "nodes lacks"),
        ("y ~ 1", {}, {"nodes": range(10**6)}, "GiB"),
        ("y ~ 1", {}, {"famly": Poisson()}, "did you mean family"),
        ("y ~ 1", {}, {"offset": "x2"}, "not a column"),
        ("y ~ z", {}, {}, "cannot evaluate"),
        ("x1", {}, {}, "one response"),
        ("y ~ 1", {"y": "a"}, {}, "must be numeric"),
        ("np.log(y) ~ 1", {}, {"family": Gaussian()}, "such as -inf"),
    ],
)
def test_bad_tables(formula, change, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        from_table(formula, DATA.to_frame().assign(**change), **options)

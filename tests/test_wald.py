"""The tests that every results class shares, and what they give when no test can be made."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from conftest import KEYS, POSITIVE, blocks_of, fit
from numpy.testing import assert_allclose
from scipy import stats

import mlnet
from mlnet import blockmodels as bm
from mlnet.inference.covariance.blocks import VarianceBlocks
from mlnet.results import base
from mlnet.results.hypothesis import WaldTest
from mlnet.results.layers.comparisons import Differences

FORMULA = "y ~ x1 * C(kind)"


@pytest.fixture(scope="module")
def table():
    table = mlnet.simulate(20, 3, rank=1, coef=[0.2], rng=0).to_frame()
    return table.assign(kind=np.random.default_rng(0).choice(list("abc"), len(table)))


@pytest.fixture(scope="module")
def noise():
    results = mlnet.MultilayerLSM(np.random.default_rng(0).normal(size=(8, 30, 30)), rank=1).fit()
    assert not results.clear_entries.any()
    return results


def test_f_test_and_terms_are_those_of_least_squares(table):
    model = mlnet.MultilayerLSM.from_formula(FORMULA, table, **KEYS, rank=0)
    results = model.fit(cov_type="nonrobust")
    cells = table.assign(s=table.sender * 10 + table.layer, r=table.receiver * 10 + table.layer)
    with warnings.catch_warnings(action="ignore"):
        ols = smf.ols(f"{FORMULA} + C(s) + C(r)", cells).fit()
        expected = ols.f_test(null := "x1 = 0.2, C(kind)[T.b] = 0")
        terms = ols.wald_test_terms(combine_terms=["kind"], scalar=True).table
    test = results.f_test(null)
    assert (test.df_num, test.df_denom) == (2, ols.df_resid) and "F test" in repr(test)
    assert_allclose(
        [test.fvalue, test.statistic, test.pvalue], [*[expected.fvalue] * 2, expected.pvalue], 1e-4
    )
    own = results.wald_test_terms(combine_terms=["kind"]).table
    assert set(own.index) == {"x1", "C(kind)", "x1:C(kind)", "kind"}
    assert_allclose(
        own.statistic / own.df_constraint, terms.statistic[own.index].astype(float), 1e-4
    )


def test_terms_under_the_small_sample_correction(table):
    results = mlnet.MultilayerLSM.from_formula(FORMULA, table, **KEYS, rank=1).fit()
    tests = results.wald_test_terms(True, [("mine", "x1 = 0.2")])
    assert list(tests.table.index) == ["C(kind)", "x1:C(kind)", "L[...] all equal", "mine"]
    assert list(tests.summary_frame()) == ["F", "P>F", "df constraint", "df denom"]
    wald, row = results.wald_test("L[0] = L[1] = L[2]"), tests.table.iloc[2]
    assert_allclose([row.pvalue, results.f_test("L[0] = L[1] = L[2]").pvalue], wald.pvalue)
    assert_allclose(stats.f.sf(row.statistic, row.df_constraint, row.df_denom), wald.pvalue)
    with pytest.raises(ValueError, match="no term contains 'kinds'"):
        results.wald_test_terms(combine_terms=["kinds"])


def test_too_many_layers_for_one_test(monkeypatch):
    monkeypatch.setattr(base, "MAX_TERM_RESTRICTIONS", 1)
    row = fit(mlnet.simulate(20, 3, rank=1, rng=0), 1).wald_test_terms().table.iloc[0]
    assert np.isnan(row.pvalue) and "too many" in row.reason


def test_blockmodels_share_the_tests():
    graphs = bm.sample_blockmodel(labels := blocks_of(40, 30), [POSITIVE] * 2, rng=0)
    results = bm.StochasticBlockModel(graphs, 2).fit()
    wald, test = results.wald_test("B[0] = B[1]"), results.f_test("B[0] = B[1]")
    assert (test.fvalue, test.pvalue) == (wald.statistic / 3, wald.pvalue)
    assert_allclose(results.wald_test_terms().pvalues, wald.pvalue)
    known = bm.StochasticBlockModel(graphs[0], 2, labels=labels).fit()
    assert_allclose(
        known.wald_test_terms().statistic, known.wald_test("B0_0 = B0_1 = B1_1").statistic
    )
    assert "chosen to differ" in str(bm.StochasticBlockModel(graphs[0], 2).fit().wald_test_terms())


@pytest.mark.parametrize(
    "make",
    [
        lambda r: r.wald_test("L[0] = L[1]"),
        lambda r: r.f_test("L[0] = L[1]"),
        lambda r: r.compare_nodes(0, 1),
        lambda r: r.compare_layers(0, 1),
        lambda r: r.compare_groups([0, 2, 4], [1, 3, 5]),
        lambda r: r.break_test(),
        lambda r: r.break_test(at=4, null="constant"),
        lambda r: r.find_breaks(),
    ],
)
def test_without_a_clear_dimension_a_test_says_why(noise, make):
    test = make(noise)
    assert np.isnan([test.pvalue, test.statistic]).all() and "clear of the noise" in test.reason
    assert "cannot be made" in repr(test) and "nan" not in repr(test)


@pytest.mark.parametrize(
    "make",
    [
        lambda r: r.adjacent_tests(),
        lambda r: r.adjacent_tests(entrywise=True, correction="fdr"),
        lambda r: r.pairwise_tests(),
        lambda r: r.wald_test_terms().table,
        lambda r: r.break_test().nulls,
        lambda r: r.regress_layers("~ x", pd.DataFrame({"x": [0, 1] * 4})).tests,
        lambda r: mlnet.break_test_by_rank(r, [1]),
    ],
)
def test_without_a_clear_dimension_a_table_says_why(noise, make):
    table = make(noise)
    assert table.filter(like="pvalue").isna().all(axis=None) and not np.any(table.get("reject"))
    assert table.reason.str.contains("clear of the noise").all()


def test_other_tests_that_cannot_be_made(noise):
    assert np.isnan(noise.t_test("L[0] = L[1]").pvalue) and noise.t_test("L[0] = L[1]").reason
    results = fit(mlnet.simulate(30, 3, rank=2, rng=0), model={"layers": list("abc")})
    assert results.compare_layers("a", "b").reason is None
    assert "reason" not in results.pairwise_tests()
    test = results.compare_groups(["a"], ["b"])
    assert np.isnan(test.pvalue) and "too few" in test.reason
    test = bm.rank_test(bm.sample_blockmodel(blocks_of(40, 30), POSITIVE, rng=0), 4)
    assert np.isnan(test.pvalue) and "lower rank" in repr(test)


def test_a_singular_covariance_or_too_few_degrees_of_freedom():
    blocks = np.array([np.eye(2), np.ones((2, 2))])
    differences = Differences(
        np.ones((2, 2)), VarianceBlocks(blocks, np.zeros((2, 2))), np.full(2, np.inf)
    )
    assert_allclose(differences.joint()[1], [np.exp(-1), np.nan])
    for test in (WaldTest(np.nan, 2, np.inf, "null"), WaldTest(5.0, 4, 3, "null")):
        assert np.isnan(test.pvalue) and "covariance" in test.reason


def test_monte_carlo_leaves_an_impossible_test_out_of_size():
    data = mlnet.simulate(20, 4, rank=1, strength=1e-3, rng=0)
    table = mlnet.monte_carlo(data, 2, power_draws=0, n_jobs=1, disp=False)
    assert "size" not in table.index and table.rate["unanswered"] == 1

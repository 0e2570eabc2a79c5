"""Comparisons of layers and of groups, and regressions over layers."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import fit, with_path
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.multivariate import test_mvmean_2indep as hotelling

import mlnet
from mlnet.inference.changes.regression import term_test

NAMES = [f"mouse {letter}" for letter in "abcdefghijklmnopqrst"]


def noise(n_layers, size=0.05, rng=0):
    return size * np.random.default_rng(rng).normal(size=(n_layers, 2, 2))


@pytest.fixture(scope="module")
def groups():
    path = noise(20)
    path[10:, 0, 0] += 0.3
    return fit(with_path(path), model={"layers": NAMES})


@pytest.mark.parametrize("cov_type", ["pair", "HC0"])
@pytest.mark.parametrize("directed", [True, False])
def test_two_layers_neighbours_and_all_pairs_agree_with_the_wald_test(
    influence, cov_type, directed
):
    results = fit(with_path(noise(5, 0.02), directed=directed, coef=[0.2]), cov_type=cov_type)
    wald, single = results.wald_test("L[2] = L[1]"), results.t_test("L[2] - L[1]")
    compared, adjacent = results.compare_layers(1, 2), results.adjacent_tests()
    assert compared.df == wald.df == 3 + directed
    for test in (compared, adjacent.loc[2]):
        assert_allclose([test.statistic, test.pvalue], [wald.statistic, wald.pvalue], rtol=1e-6)
    assert_allclose(
        compared.entries[["difference", "bse", "pvalue"]].T,
        [single.effect, single.sd, single.pvalue],
        rtol=1e-6,
    )
    first, second = results.connection[1:3]
    size = 2 * np.linalg.norm(first - second) / np.linalg.norm(first + second)
    assert_allclose(
        [compared.effect_size, adjacent.effect_size[2], results.layer_distances().loc[2, 1]], size
    )
    assert compared.effect_size_interval[0] <= size <= compared.effect_size_interval[1]
    assert_allclose(adjacent.pvalue_adj, multipletests(adjacent.pvalue, method="holm")[1])

    paper = results.adjacent_tests(correction=None, entrywise=True).loc[2]
    assert_allclose(paper.pvalue_adj, min(1, wald.df * single.pvalue.min()), rtol=1e-6)
    assert paper.reject == compared.reject
    every = results.pairwise_tests(correction="fdr")
    assert_allclose(every.statistic[0, 3], results.wald_test("L[0] = L[3]").statistic, rtol=1e-6)
    assert_allclose(
        every.pvalue[0, 3], results.wald_test("L[0] = L[3]").pvalue, rtol=0.1, atol=1e-3
    )
    assert_allclose(every.pvalue_adj, stats.false_discovery_control(every.pvalue))


def test_equal_groups_get_hotellings_test(groups):
    test = groups.compare_groups(NAMES[:10], NAMES[10:])
    entries = groups.connection.reshape(20, 4)
    expected = hotelling(entries[:10], entries[10:])
    assert test.reference == "Hotelling" and test.pvalue < 1e-4
    assert_allclose([test.statistic, test.pvalue], [expected.t2, expected.pvalue])
    assert test.effect_size_interval[0] < 0.3 / np.hypot(1.15, 0.7) < test.effect_size_interval[1]
    assert "ordinarily vary" in repr(test) and "<table" in test._repr_html_()
    assert 0.02 < np.mean(test.placebo(400) < 0.05) < 0.08


def test_small_groups_are_permuted(groups):
    test = groups.compare_groups(NAMES[:3], NAMES[-2:])
    assert test.reference == "permutation"
    assert_allclose(test.pvalue, 1 / 10, atol=0.02)


def test_regression_is_least_squares_with_hc2_errors(groups):
    table = pd.DataFrame(
        {"id": NAMES, "strain": list("ab") * 5 + list("cd") * 5, "age": np.arange(20) % 7}
    )
    scaled = np.log1p  # noqa: F841, as the formula finds it
    fitted = groups.regress_layers("~ strain + scaled(age)", table.sample(frac=1, random_state=0))
    expected = sm.OLS.from_formula(
        "y ~ strain + np.log1p(age)", table.assign(y=groups.connection[:, 0, 1])
    ).fit(cov_type="HC2")
    assert_allclose([fitted.params.L1_2, fitted.bse.L1_2], [expected.params, expected.bse])
    assert fitted.tests.pvalue["strain"] < 0.01 < fitted.tests.pvalue["scaled(age)"]
    assert list(fitted.tests.df) == [12, 4] and "strain" in str(fitted)
    late = groups.regress_layers("~ late", pd.DataFrame({"late": np.arange(20) >= 10}))
    assert_allclose(late.tests.pvalue.item(), groups.compare_groups(NAMES[:10], NAMES[10:]).pvalue)


@pytest.mark.monte_carlo
@pytest.mark.parametrize("ordered", [False, True])
def test_size_with_unequal_variances_and_with_memory(ordered):
    rng, member = np.random.default_rng(1), np.arange(70) % 7 >= 5
    design, pvalues = np.column_stack([np.ones(70), member]), []
    for _ in range(1000):
        values = rng.normal(size=(70, 3)) * np.where(member, 2.5, 1)[:, None]
        values += ordered * 0.3 * rng.normal(size=(70, 3)).cumsum(axis=0)
        pvalues.append(term_test(values, design, slice(1, 2), ordered, 0).pvalue)
    assert 0.03 < np.mean(np.less(pvalues, 0.05)) < 0.075


def test_the_pairs_and_nodes_behind_a_difference():
    data = with_path(np.zeros((6, 2, 2)), scale=0.01)
    theta, phi = data.sender_positions[1].to_numpy(), data.receiver_positions[1].to_numpy()
    node = theta.argmax()
    data.endog[3:, node] += phi
    test = fit(data).compare_layers(2, 3)
    pairs, nodes = test.pair_contributions(), test.node_contributions()
    assert_allclose([pairs.share.sum(), *nodes.sum()], 1)
    assert nodes.index[0] == pairs.sender[0] == node and nodes.sender[node] > 0.7


def test_mistakes(groups):
    for call, message in [
        (lambda: groups.compare_layers("mouse a", "mouse"), "did you mean"),
        (lambda: groups.compare_layers("mouse a", "mouse a"), "two different"),
        (lambda: groups.compare_groups(NAMES[:3], NAMES[2:]), "in both groups"),
        (lambda: groups.compare_groups([], NAMES), "at least one layer"),
        (lambda: groups.pairwise_tests(correction="hlom"), "did you mean holm"),
        (groups.adjacent_tests, "ordered=True"),
        (groups.break_test, "ordered=True"),
        (groups.find_breaks, "ordered=True"),
        (
            lambda: groups.regress_layers("~ x", pd.DataFrame({"x": range(5)})),
            "a row for each layer",
        ),
        (
            lambda: groups.regress_layers("~ x", pd.DataFrame({"x": [np.nan, *range(19)]})),
            "missing",
        ),
        (
            lambda: groups.regress_layers("~ x + I(2 * x)", pd.DataFrame({"x": range(20)})),
            "collinear",
        ),
        (lambda: fit(mlnet.simulate(30, 1, rng=0)).compare_layers(0, 0), "only one"),
        (lambda: fit(mlnet.simulate(30, 3, rng=0), 0).find_breaks(), "rank=0"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()

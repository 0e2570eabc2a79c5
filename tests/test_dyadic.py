"""The default covariance, which adds the dependence between pairs that share a node."""

import numpy as np
import pytest
import statsmodels.api as sm
from conftest import counts, fit, plain_sandwich, with_node_shocks
from dense import Dense
from numpy.testing import assert_allclose
from scipy import stats

import mlnet
from mlnet import MultilayerLSM
from mlnet.families import Poisson
from mlnet.inference.covariance.dyadic import node_leverage


def shrunk_share(excess, variance):
    """Of the nodes' squared sums, from their excess over twice the pairs' squares."""
    assert excess**2 > variance and excess > 0
    shrunk = excess - variance / excess
    return shrunk / (shrunk + 2)


def test_it_is_the_dense_formula():
    data = with_node_shocks(0, wobble=0.5, slopes=0.5, entries=[0.6], n=14, n_layers=3)
    options = {"cov_kwds": {"use_correction": False}, "policy": plain_sandwich(False)}
    results = fit(data, 1, cov_type="dyadic", bias_correction=False, tol=1e-14, **options)
    dense = Dense(results.model, results.estimate.structure, results.estimate.node_weights)
    assert_allclose(dense.reported(dense.params)[:4], results.params)
    errors = dense.pair_errors(dense.score, dense.information)[:4]
    expected = errors @ errors.T
    at_node = np.zeros((14, errors.shape[1]))
    for ends in dense.cells[1:]:
        at_node[ends, dense.pairs] = 1

    # The coefficient: products of different pairs at one node, over the pairs' squares.
    neighbours, scaled = at_node.T @ at_node == 1, errors[0] / np.linalg.norm(errors[0])
    share = shrunk_share(scaled @ neighbours @ scaled, 2 * scaled**2 @ neighbours @ scaled**2)
    expected[0, 0] += share * np.sum((at_node @ errors[0]) ** 2)

    # The matrices: errors with the positions held fixed, less those of the mean layer.
    direct, information = dense.direct_errors(dense.score)
    direct -= np.average(direct, axis=0, weights=information)
    by_node = direct @ at_node.T
    squares = information[:, None] * by_node**2 / np.sum(information @ direct**2)
    share = shrunk_share(squares.sum() - 2, 2 / 3 * np.sum(squares**2))
    expected[1:, 1:] += share * by_node @ by_node.T
    assert_allclose(results.bse**2, expected.diagonal(), rtol=1e-3)
    assert_allclose(results.cov_params().iloc[1:, 1:], expected[1:, 1:], rtol=1e-3)


def test_a_nodes_leverage_is_that_of_a_regression_on_the_positions():
    results = fit(mlnet.simulate((20, 30), 6, rng=0), bias_correction=False)
    sides = results.sender_positions, results.receiver_positions
    expected = [sm.OLS(z[1] ** 2, sm.add_constant(z)).fit().get_influence() for z in sides]
    found = node_leverage(results.estimate.influence, results.estimate.structure)
    assert_allclose(found, np.concatenate([side.hat_matrix_diag for side in expected]), 1e-4)


@pytest.mark.parametrize("bipartite", [False, True])
def test_relabelling_transposing_and_the_unit_change_nothing(bipartite, influence):
    data = with_node_shocks(1, entries=(0.4, 0.3), n=(44, 40) if bipartite else 44, n_layers=6)
    y, x, rng = data.endog, data.exog["x1"], np.random.default_rng(0)
    rows = rng.permutation(44)
    columns = rng.permutation(40) if bipartite else rows

    def fitted(change, unit=1):
        options = {"rank": 2, "family": Poisson(), "bipartite": bipartite}
        model = MultilayerLSM(unit * change(y), {"x": change(x)}, **options)
        return model.fit(bias_correction=False, n_starts=1)

    results = fitted(np.asarray)
    assert (results.bse > results.get_robustcov_results("pair").bse).all()
    moved = fitted(lambda values: values[:, rows][..., columns], 1e6)
    assert_allclose([moved.bse, moved.df_inference], [results.bse, results.df_inference], 1e-3)
    turned = fitted(np.matrix_transpose)
    assert_allclose(turned.bse["x"], results.bse["x"], 1e-3)
    assert_allclose(turned.connection_bse, results.connection_bse.mT, 1e-3)


def test_it_costs_little_where_nodes_have_no_shocks():
    fits = (fit(counts(seed, coef=[0.3]), n_starts=1) for seed in range(8))
    ratios = np.array([each.bse / each.get_robustcov_results("pair").bse for each in fits])
    assert ratios.min() > 1 - 1e-9 and ratios.mean(axis=0).max() < 1.05


@pytest.mark.monte_carlo
def test_it_keeps_the_size_that_clustering_by_pair_loses():
    rejected = []
    for seed in range(16):
        dyadic = fit(with_node_shocks(seed, wobble=0.2), n_starts=1)
        both = dyadic, dyadic.get_robustcov_results("pair")
        layers = [np.mean(each.adjacent_tests().pvalue < 0.05) for each in both]
        slope = [each.t_test("x1 = 0.3").pvalue.item() < 0.05 for each in both]
        rejected.append([layers, slope])
    dyadic, by_pair = np.mean(rejected, axis=0).T
    assert (dyadic <= 0.09 + 2 * stats.sem(rejected)[:, 0]).all() and (by_pair > 0.25).all()

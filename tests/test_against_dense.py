"""Derivatives, bias terms and covariances against a literal transcription of a tiny problem."""

from dataclasses import replace

import numpy as np
import pytest
from conftest import fit, maximum, plain_sandwich
from dense import Dense, derivative
from numpy.testing import assert_allclose
from scipy import stats

import mlnet
from mlnet.families import Binomial, Poisson
from mlnet.inference.bias.flips import second_order_score
from mlnet.inference.diagnostics import diagnose
from mlnet.inference.leverage import Leverage, predictor_variance
from mlnet.optimize import hessian
from mlnet.optimize.point import Point, Problem
from mlnet.predictor.structure import Structure
from mlnet.predictor.unfolding import Unfolded, Unfolding

RAW = {"bias_correction": False, "penalty": 0, "tol": 1e-14}


@pytest.fixture(scope="module")
def tiny():
    rng = np.random.default_rng(0)
    matrices = 0.4 * np.eye(2, 1) + 0.2 * rng.normal(size=(3, 2, 1))
    return mlnet.simulate(
        12, 3, connection=matrices, family=Poisson(), level=2.5, coef=[0.2], missing=0.05, rng=rng
    )


def all_bse(results):
    sides = (results.sender_positions_bse, results.receiver_positions_bse)
    return np.concatenate([results.bse, *(side.to_numpy().ravel() for side in sides)])


@pytest.mark.parametrize("ridge", [0.0, 0.7])
def test_score_and_hessian_are_the_derivatives_of_the_loss(tiny, ridge):
    at, rng = maximum(fit(tiny, (2, 1), **RAW)), np.random.default_rng(1)
    problem = replace(at.problem, ridge=ridge)
    params, direction = at.params + 0.05 * rng.normal(size=(2, at.params.size))
    point = Point(problem, params)
    assert_allclose(-point.score, derivative(lambda x: Point(problem, x).loss, params), atol=1e-4)
    along = derivative(lambda s: -Point(problem, params + s * direction).score, np.zeros(1), 1e-6)
    assert_allclose(hessian.product(point, direction, 1.0), along[:, 0], rtol=1e-5, atol=1e-4)


@pytest.mark.parametrize("transposed", [False, True])
def test_unfolding_solve_inverts_the_hessian(transposed):
    rng = np.random.default_rng(2)
    model = mlnet.MultilayerLSM(rng.poisson(5, (3, 14, 14)), rank=1, family=Poisson())
    start = Unfolded(
        rng.normal(size=(2, 14)), 0.3 * rng.normal(size=(3, 3, 14)) + [[0], [0], [1.6]]
    )
    predictor = Unfolding(start, np.ones(14, dtype=bool), transposed, 1.0)
    problem = Problem(model.network.source, model.likelihood, predictor, ridge=0.3)
    point = Point(problem, predictor.retract(predictor.join(start)))
    direction = point.blocks.solve(rng.normal(size=point.params.size))
    target = hessian.product(point, direction, 0.25)
    solution, damping = hessian.solve(point, target, damping=0.75, relative=1e-20)
    assert damping == 0.75
    assert_allclose(solution, direction, atol=1e-7)

    tied = replace(problem, predictor=predictor.with_penalty(0.1))
    moved = predictor.retract(point.params + direction)
    slope = derivative(lambda s: Point(tied, predictor.retract(moved + s * direction)).loss, [0.0])
    assert_allclose(-Point(tied, moved).score @ direction, slope, rtol=1e-3)


@pytest.mark.parametrize("observed", [False, True])
@pytest.mark.parametrize("corrected", [False, True])
def test_exact_covariance_is_the_dense_sandwich(tiny, observed, corrected):
    options = {"cov_kwds": {"use_correction": corrected}, "policy": plain_sandwich(observed)}
    results = fit(tiny, (2, 1), cov_type="pair", **options, **RAW)
    dense = Dense(results.model, results.estimate.structure)
    assert np.abs(dense.jacobian.T @ dense.score).max() < 1e-5
    assert results.df_model + 1 == np.linalg.matrix_rank(dense.jacobian, 1e-6)
    assert_allclose(dense.reported(dense.params)[:7], results.params, atol=1e-9)

    scores = dense.jackknife_scores(results.plan.policy.hat_damping) if corrected else dense.score
    errors = dense.pair_errors(scores, dense.hessian() if observed else dense.information)
    assert_allclose(all_bse(results), np.linalg.norm(errors, axis=1), rtol=1e-4)
    assert_allclose(results.cov_params(), errors[:7] @ errors[:7].T, rtol=1e-3, atol=1e-9)
    assert_allclose(results.position_cov(1), errors[9:11] @ errors[9:11].T, rtol=1e-3)
    if corrected:
        chosen = errors[[0, 3]]
        covariance, excess = chosen @ chosen.T, results.params.iloc[[0, 3]] - [0.2, 0.3]
        shares = np.sum(chosen * np.linalg.solve(covariance, chosen), axis=0)
        df, statistic = 8 / np.sum(shares**2) - 2, excess @ np.linalg.solve(covariance, excess)
        test = results.wald_test("x1 = 0.2, L1_1[1] = 0.3")
        assert_allclose(test.statistic, statistic, rtol=1e-3)
        assert_allclose(
            test.pvalue, stats.f.sf(statistic * (df - 1) / (2 * df), 2, df - 1), rtol=1e-3
        )


def test_only_the_positions_and_their_part_in_the_entries_take_the_whole_jackknife(tiny):
    policy = replace(plain_sandwich(False), jackknife_share=0.5)
    results = fit(tiny, 1, cov_type="pair", policy=policy, **RAW)
    dense = Dense(results.model, results.estimate.structure, results.estimate.node_weights)
    whole = dense.jackknife_scores(policy.hat_damping)
    half = (dense.score + whole) / 2
    errors = dense.pair_errors(whole, dense.information)
    errors[0] = dense.pair_errors(half, dense.information)[0]
    errors[1:4] += dense.direct_errors(half - whole)[0]
    assert_allclose(all_bse(results), np.linalg.norm(errors, axis=1), rtol=1e-4)


@pytest.mark.parametrize("way", ["HC0", "sender", "layer and sender", "two-way"])
def test_every_grouping_is_the_dense_sandwich_with_the_error_in_the_positions(tiny, way):
    results = fit(tiny, (2, 1), policy=replace(plain_sandwich(False), min_clarity=0), **RAW)
    dense = Dense(results.model, results.estimate.structure)
    t, i, j = dense.cells

    def squared(groups):
        dense.pairs = groups
        errors = dense.pair_errors(dense.score, dense.information)[:7]
        return errors @ errors.T

    def clustered(groups):
        return results.get_robustcov_results("cluster", groups=groups, use_correction=False)

    if way == "HC0":
        other, expected = results.get_robustcov_results("HC0"), squared(np.arange(len(t)))
    elif way == "sender":
        other, expected = clustered("sender"), squared(i)
    elif way == "layer and sender":
        other, expected = clustered(np.arange(36).reshape(3, 12, 1)), squared(12 * t + i)
    else:
        # One contrast at a time, since a two-way matrix from 12 nodes need not be definite.
        other = clustered(("sender", "receiver"))
        expected = (squared(i) + squared(j) - squared(12 * i + j)).diagonal()
        variances = [other.t_test(row).sd.item() ** 2 for row in np.eye(7)[expected > 0]]
        return assert_allclose(variances, expected[expected > 0], rtol=1e-3)
    assert_allclose(other.cov_params(), expected, rtol=1e-3, atol=1e-9)
    assert_allclose(other.bse**2, expected.diagonal(), rtol=1e-3)


def test_blockwise_covariance_is_close_to_the_exact_one_on_even_data(family, request):
    data = mlnet.simulate(70, 10, family=family, coef=[0.3], rng=3)
    options = {"cov_kwds": {"use_correction": False}, "n_starts": 1}
    exact = fit(data, **options)
    request.getfixturevalue("blockwise")
    blocks = fit(data, **options)
    assert (exact.plan.influence, blocks.plan.influence) == ("exact", "blockwise")
    ratio = all_bse(blocks) / all_bse(exact)
    assert_allclose(ratio[0], 1, atol=0.01)
    assert_allclose([np.median(ratio[1:41]), np.median(ratio[41:])], 1, atol=0.02)
    assert_allclose(ratio[1:41], 1, atol=0.1)


def test_analytic_bias_is_close_to_the_dense_formula():
    results = fit(mlnet.simulate(50, 3, rank=1, family=Binomial(), strength=1, rng=4), 1, **RAW)
    point = maximum(results)
    dense = Dense(results.model, Structure(*point.problem.predictor.split(point.params)))
    inverse = dense.inverse(dense.information)
    variance = np.sum(dense.jacobian @ inverse * dense.jacobian, axis=1)
    expected = dense.jacobian.T @ (-dense.weight * (1 - 2 * dense.mean) * variance / 2)
    leverage = Leverage(predictor_variance(point, point.blocks.factor_variances()), 0.9)
    score = diagnose(point, leverage, mlnet.Policy()).bias_score
    error = score - expected
    assert error @ inverse @ error < 0.05**2 * (expected @ inverse @ expected)


def test_flipped_terms_are_the_second_derivative_of_the_estimator(tiny):
    """On data that the model fits exactly, moved by plus and minus a little noise."""
    first = fit(tiny, (2, 1), **RAW)
    mean = np.where(np.isnan(tiny.endog), np.nan, first.predict())

    def refit(y):
        model = mlnet.MultilayerLSM(y, tiny.exog, rank=(2, 1), family=Poisson())
        return model.fit(start_params=first, **RAW)

    noise = np.nan_to_num(tiny.endog - mean) * ~np.eye(12, dtype=bool)
    noise *= 0.02 * first.sample.pair_signs([0])
    point = maximum(first)

    def scores(cells):
        return noise[cells.tile]

    def solved(score):
        return hessian.solve(point, score, damping=1, relative=1e-16)[0]

    error = solved(point.parameter_score(scores))
    second = solved(second_order_score(point, scores, error, np.inf))
    dense = Dense(first.model, first.estimate.uncorrected)
    expected = np.mean(
        [dense.eta(maximum(refit(mean + s * noise)).params) for s in (1, -1)], axis=0
    )
    predicted = np.mean([dense.eta(point.params + s * error + second) for s in (1, -1)], axis=0)
    centre = dense.eta(point.params)
    assert np.linalg.norm(predicted - expected) < 0.02 * np.linalg.norm(expected - centre)

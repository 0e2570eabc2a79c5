import numpy as np
import pytest
import statsmodels.api as sm
from conftest import KEYS, assert_same_fit, fit, maximum, plain_sandwich
from dense import Dense, derivative
from numpy.testing import assert_allclose
from statsmodels.tools.sm_exceptions import ValueWarning

import mlnet
from mlnet import Mode3LSM
from mlnet.families import Poisson
from mlnet.inference.influence.jacobian import Jacobian
from mlnet.inference.influence.sparse_layers import regressor_noise
from mlnet.optimize import hessian
from mlnet.optimize.point import Point

ONE = {"degree_rank": 1}


class DenseMode3(Dense):
    """Positions, loadings and a bordered matrix for each layer, of which the middle is unused."""

    def eta(self, params):
        left, right, matrices, *_ = self.split(params)
        left, right = (np.array(side)[..., None, :, :] for side in (left, right))
        left[..., -1, :] = right[..., -1, :] = 1
        used = np.ones(matrices.shape[-2:])
        used[-2, :-1] = used[:-1, -2] = 0
        return (left.mT @ (matrices * used) @ right)[..., *self.cells]

    def split_interaction(self, params):
        left, right, matrices, *rest = self.split(params)
        return left[:-2], right[:-2], matrices[:, :-2, :-2], *rest


@pytest.fixture(scope="module")
def tiny():
    data = mlnet.simulate(
        12, 5, rank=1, degree_rank=1, family=Poisson(), level=3, missing=0.05, rng=0
    )
    return lambda **options: fit(
        data, 1, ONE, Mode3LSM, bias_correction=False, penalty=0, tol=1e-14, **options
    )


def test_score_and_hessian_are_the_derivatives_of_the_loss(tiny):
    at, rng = maximum(tiny()), np.random.default_rng(1)
    problem = type(at.problem)(**vars(at.problem) | {"ridge": 0.7})
    offset, direction = (at.blocks.solve(rng.normal(size=at.params.size)) for _ in range(2))
    params = at.params + offset
    point = Point(problem, params)
    along = derivative(lambda s: Point(problem, params + s * direction).loss, np.zeros(1))
    assert_allclose(-point.score @ direction, along, rtol=1e-5)
    along = derivative(lambda s: -Point(problem, params + s * direction).score, np.zeros(1))
    assert_allclose(hessian.product(point, direction, 1.0), along[:, 0], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("observed", [False, True])
def test_covariance_is_the_dense_sandwich(tiny, observed):
    results = tiny(cov_type="pair", policy=plain_sandwich(observed))
    point = maximum(results)
    dense = DenseMode3(results.model, point.problem.predictor.structure(point.params))
    assert np.abs(dense.jacobian.T @ dense.score).max() < 1e-5
    assert results.df_model + 1 == np.linalg.matrix_rank(dense.jacobian, 1e-6)
    assert_allclose(results.predict()[dense.cells], dense.mean)
    bread = dense.hessian() if observed else dense.information
    errors = dense.pair_errors(dense.jackknife_scores(results.plan.policy.hat_damping), bread)
    sides = (results.sender_positions_bse[1], results.receiver_positions_bse[1])
    assert_allclose(
        np.concatenate([results.bse, *sides]), np.linalg.norm(errors, axis=1), rtol=1e-4
    )
    difference = errors[5 + 2] - errors[5 + 7]
    gap = results.sender_positions[1][2] - results.sender_positions[1][7]
    assert_allclose(
        results.compare_nodes(2, 7).statistic, gap**2 / (difference @ difference), rtol=1e-4
    )


def test_the_noise_in_a_nodes_regressors_is_their_variance(tiny):
    point = maximum(tiny())
    jacobian = Jacobian.at(point.problem.predictor, point.params)
    variance = 1e3 * point.blocks.layer_variance
    weight = point.blocks.senders.weight
    full = np.zeros((5, 9, 9))
    full[np.ix_(range(5), jacobian.free_entries, jacobian.free_entries)] = variance
    rows, columns = point.factors.low_rank
    mean = np.exp(rows.mT @ columns) * ~np.isnan(point.problem.source.y) * (1 - np.eye(12))
    assert_allclose(mean.sum(axis=2), weight)
    right = jacobian.receiver
    expected = np.einsum("tij,tabcd,bj,dj->iac", mean, full.reshape(5, 3, 3, 3, 3), right, right)
    assert_allclose(regressor_noise(point, jacobian, variance)[0], expected[:, :2, :2])


def test_each_layer_is_the_glm_on_the_shared_patterns(family):
    data = mlnet.simulate(30, 20, degree_rank=1, family=family, rng=2)
    results = fit(data, 2, ONE, Mode3LSM, bias_correction=False, penalty=0)
    theta, phi = results.sender_positions.to_numpy(), results.receiver_positions.to_numpy()
    i, j = np.nonzero(1 - np.eye(30))
    rows, columns = results.sender_effect_factors.loadings, results.receiver_effect_factors.loadings
    entries = (theta[i, :, None] * phi[j, None]).reshape(-1, 4)
    design = np.column_stack([entries, rows.iloc[i], columns.iloc[j], np.ones(len(i))])
    expected = sm.GLM(data.endog[7, i, j], design, family).fit(tol=1e-12)
    assert_allclose(results.connection[7].ravel(), expected.params[:4], atol=1e-5)


def test_table_relabelling_and_unit():
    data = mlnet.simulate(20, 60, degree_rank=1, family=Poisson(), level=1.5, rng=3)
    results = fit(data, 2, {}, Mode3LSM)
    assert (results.method, results.degree_rank, results.model.degree_rank) == (
        "mode3",
        (1, 1),
        (1, 1),
    )
    table = data.to_frame().sample(frac=1, random_state=0).assign(y=lambda d: 1000 * d.y)
    same = Mode3LSM.from_formula(
        "y ~ 1", table, **KEYS, rank=2, family=Poisson(), nodes=range(19, -1, -1)
    ).fit()
    assert_allclose([same.params, same.bse], [results.params, results.bse], atol=1e-5)
    assert_allclose(same.sender_positions.sort_index(), results.sender_positions, atol=1e-5)
    assert_same_fit(fit(data, 2, ONE, Mode3LSM, start_params=results), results)
    assert_allclose(
        np.nansum(results.predict(), axis=(1, 2)),
        data.endog.sum(axis=(1, 2)),
        rtol=1e-5,
    )


def test_matrices_of_low_rank_across_layers():
    rng = np.random.default_rng(4)
    basis = np.array([np.diag([1.0, 0.6]), [[0, 0.4], [-0.2, 0]]])
    connection = np.tensordot(rng.normal([1, 0], [0.2, 1], (150, 2)), basis, 1)
    data = mlnet.simulate(24, 150, connection=connection, degree_rank=1, rng=rng)
    results = fit(data, 2, ONE, Mode3LSM)
    factors = results.factor_connection()
    assert results.layer_rank == len(factors.basis) == 2
    signs = np.sign(np.sum(results.connection * data.connection, axis=0))
    free, low = (
        np.mean((each - signs * data.connection) ** 2)
        for each in (results.connection, factors.connection)
    )
    assert low < 0.6 * free
    contrast = np.kron(np.eye(150)[3], factors.basis[1].ravel())
    assert_allclose(results.t_test(contrast).sd, factors.scores_bse.loc[3, 2], rtol=1e-4)
    assert fit(data, 2, ONE | {"layer_rank": 1}, Mode3LSM).factor_connection().scores.shape == (
        150,
        1,
    )


def test_thin_layers_get_wide_intervals_and_too_many_are_refused():
    data = mlnet.simulate(25, 60, degree_rank=1, family=Poisson(), rng=5)
    data.endog[:10] *= np.random.default_rng(0).random((10, 25, 25)) < 0.004
    with pytest.warns(ValueWarning, match="the matrix of layer"):
        results = fit(data, 2, ONE, Mode3LSM)
    active = np.flatnonzero(data.endog[:10].any(axis=(1, 2)))
    assert results.connection_bse[active].min() > 4 * np.median(results.connection_bse[10:])
    assert min(results.wald_test(f"L[{t}] = L[10]").pvalue for t in active) > 0.05
    sparse = mlnet.simulate(25, 100, degree_rank=1, family=Poisson(), level=-4.5, rng=5)
    with pytest.raises(mlnet.Refusal, match="pool the layers"):
        fit(sparse, 2, ONE, Mode3LSM, n_starts=1)


def test_what_belongs_to_the_other_class():
    data = mlnet.simulate(12, 70, rank=1, coef=[0.1], rng=6)
    for keywords, message in [
        ({"exog": data.exog}, "MultilayerLSM with degree_rank=None"),
        ({"common_connection": True}, "MultilayerLSM with degree_rank=None"),
        ({"layer_rank": 2}, "layer_rank=2 is impossible"),
    ]:
        with pytest.raises(ValueError, match=message):
            Mode3LSM(data.endog, rank=1, **keywords)
    with pytest.raises(ValueError, match="belongs to MultilayerLSM"):
        Mode3LSM(data.endog, rank=1).fit("joint")
    with pytest.raises(ValueError, match="belongs to Mode3LSM"):
        mlnet.MultilayerLSM(data.endog, rank=1).fit("mode3")
    assert "Mode3LSM" in str(mlnet.MultilayerLSM(data.endog, rank=1).fit().summary())


def test_a_pair_that_dominates_its_nodes_does_not_wreck_the_bias_correction():
    data = mlnet.simulate(30, 400, family=Poisson(), degree_rank=1, level=-2.5, strength=0.6, rng=0)
    results = fit(data, 2, ONE, Mode3LSM)
    assert results.plan.bias == "sign flips" and results.plan.diagnostics.leverage > 0.1
    overlap = np.linalg.svd(results.sender_positions.T @ data.sender_positions / 30)[1]
    assert overlap.min() > 0.99

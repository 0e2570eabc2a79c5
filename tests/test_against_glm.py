"""Without latent dimensions, or given the positions, the model is a GLM with dummies."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import fit
from numpy.testing import assert_allclose

import mlnet


def glm(data, directed=True, self_loops=False, extra=None, offset=None):
    n_layers, n, _ = data.endog.shape
    kept = np.ones((n, n), dtype=bool) if directed else np.tri(n, dtype=bool)
    kept &= self_loops | ~np.eye(n, dtype=bool)
    cells = t, i, j = np.nonzero(kept & ~np.isnan(data.endog))
    rows, columns = np.eye(n_layers * n)[t * n + i], np.eye(n_layers * n)[t * n + j]
    effects = np.hstack([rows, np.delete(columns, np.s_[::n], 1)]) if directed else rows + columns
    regressors = [x[cells] for x in data.exog.values()] + ([] if extra is None else extra(t, i, j))
    design = np.column_stack([*regressors, effects])
    offset = None if offset is None else offset[cells]
    return sm.GLM(data.endog[cells], design, data.family, offset=offset), cells


@pytest.mark.parametrize("self_loops", [False, True])
@pytest.mark.parametrize("directed", [True, False])
@pytest.mark.parametrize("cov_type", ["pair", "HC0", "nonrobust"])
def test_rank_zero_is_the_glm(family, cov_type, directed, self_loops, influence):
    data = mlnet.simulate(
        24, 2, rank=0, family=family, coef=[0.4, -0.2], directed=directed, missing=0.1, rng=1
    )
    offset = data.exog["x1"] ** 2 / 5
    model, (t, i, j) = glm(data, directed, self_loops, offset=offset)
    if cov_type == "pair":
        groups = pd.factorize(np.minimum(i, j) * 100 + np.maximum(i, j))[0]
        plain = {"use_correction": False}
        expected = model.fit(cov_type="cluster", cov_kwds={"groups": groups} | plain, tol=1e-12)
    else:
        plain, expected = None, model.fit(cov_type=cov_type, tol=1e-12)
    arguments = {"offset": offset, "self_loops": self_loops}
    results = fit(data, 0, arguments, cov_type=cov_type, cov_kwds=plain, bias_correction=False)

    assert results.model.directed == directed
    assert_allclose(results.params, expected.params[:2], atol=1e-6)
    assert_allclose(results.cov_params(), expected.cov_params()[:2, :2], rtol=1e-5, atol=1e-8)
    assert_allclose(results.pvalues, expected.pvalues[:2], atol=1e-5)
    assert_allclose(results.conf_int(0.1), expected.conf_int(0.1)[:2], atol=1e-5)
    assert_allclose(results.predict()[t, i, j], expected.fittedvalues, atol=1e-4)
    for name in ("nobs", "df_model", "df_resid", "llf", "deviance", "scale", "aic"):
        assert_allclose(getattr(results, name), getattr(expected, name), rtol=1e-7, err_msg=name)
    assert_allclose(results.bic, expected.bic_llf)
    restriction = np.eye(len(expected.params))[:2], np.array([0.3, 0.0])
    test, reference = (
        results.wald_test("x1 = 0.3, x2"),
        expected.wald_test(restriction, scalar=True),
    )
    assert_allclose(
        [test.statistic, test.pvalue], [reference.statistic, reference.pvalue], rtol=1e-3
    )


def test_matrices_and_coefficients_maximise_the_likelihood_given_the_positions(family):
    data = mlnet.simulate(70, 3, family=family, coef=[0.3], missing=0.1, rng=2)
    results = fit(data, bias_correction=False, penalty=0)
    theta, phi = results.sender_positions.to_numpy(), results.receiver_positions.to_numpy()

    def interactions(t, i, j):
        return [(t == s) * theta[i, a] * phi[j, b] for s, a, b in np.ndindex(3, 2, 2)]

    expected = glm(data, extra=interactions)[0].fit(tol=1e-12)
    assert_allclose(results.params, expected.params[:13], atol=1e-5)
    assert_allclose(results.deviance, expected.deviance)


def test_gaussian_fit_of_complete_data_is_the_tucker_decomposition():
    y = mlnet.simulate(30, 5, rng=3).endog
    centring = np.eye(30) - 1 / 30
    centred, phi = centring @ y @ centring, np.eye(30)
    for _ in range(100):
        theta = np.linalg.svd(np.hstack(list(centred @ phi)))[0][:, :2]
        phi = np.linalg.svd(np.hstack(list(centred.swapaxes(1, 2) @ theta)))[0][:, :2]
    results = mlnet.MultilayerLSM(y, rank=2, self_loops=True).fit(bias_correction=False)
    assert_allclose(np.abs(results.connection), np.abs(theta.T @ centred @ phi) / 30, atol=1e-6)
    assert_allclose(np.abs(results.sender_positions), np.abs(theta) * np.sqrt(30), atol=1e-5)


def test_gaussian_fusion_is_the_literal_unfolding_and_fusion():
    n, y = 40, mlnet.simulate(40, 6, degree_rank=1, rng=4).endog
    centring = np.eye(n) - 1 / n

    def leading(layers, count):
        return np.linalg.svd(np.hstack(list(layers)), full_matrices=False)[0][:, :count]

    def centred_fit(layers):
        basis = leading(centring @ layers, 3)
        return basis @ basis.T @ layers @ centring

    first, second = centred_fit(y), centred_fit(y.swapaxes(1, 2))
    theta, phi = leading(first @ leading(second, 2), 2), leading(second @ leading(first, 2), 2)
    fused = theta @ theta.T @ (first + second.swapaxes(1, 2)) @ phi @ phi.T / 2
    model = mlnet.MultilayerLSM(y, rank=2, degree_rank=1, self_loops=True)
    results = model.fit(bias_correction=False)
    sender, receiver = results.sender_positions.to_numpy(), results.receiver_positions.to_numpy()
    assert results.method == "fusion"
    assert_allclose(sender @ results.connection @ receiver.T, fused, atol=1e-5)

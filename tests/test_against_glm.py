"""Without latent dimensions, or given the positions, the model is a GLM with dummies."""

from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from conftest import OTHER_FAMILIES, family_id, fit
from numpy.testing import assert_allclose

import mlnet
from mlnet.families import Binomial, Family, Gamma, Gaussian, NegativeBinomial, Poisson, links


def glm(data, directed=True, self_loops=False, extra=None, offset=None):
    n_layers, n, m = data.endog.shape
    kept = np.ones((n, m), dtype=bool) if directed else np.tri(n, dtype=bool)
    kept &= self_loops or data.truth.bipartite or ~np.eye(n, dtype=bool)
    cells = t, i, j = np.nonzero(kept & ~np.isnan(data.endog))
    rows, columns = np.eye(n_layers * n)[t * n + i], np.eye(n_layers * m)[t * m + j]
    effects = np.hstack([rows, np.delete(columns, np.s_[::m], 1)]) if directed else rows + columns
    regressors = [x[cells] for x in data.exog.values()] + ([] if extra is None else extra(t, i, j))
    design = np.column_stack([*regressors, effects])
    offset = None if offset is None else offset[cells]
    y = data.endog[cells]
    if data.trials is not None:
        y = np.column_stack([y, np.broadcast_to(data.trials, data.endog.shape)[cells] - y])
    # statsmodels writes the trials into the family that it is given.
    family = deepcopy(data.family if isinstance(data.family, Family) else Gaussian())
    return sm.GLM(y, design, family, offset=offset), cells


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


TRIALS = {"family": Binomial(links.Probit()), "trials": np.arange(1, 21)[:, None] % 7 + 1}


@pytest.mark.filterwarnings("ignore:The .* link function does not respect the domain")
@pytest.mark.parametrize("options", [*OTHER_FAMILIES, TRIALS], ids=family_id)
def test_every_family_on_a_bipartite_network_is_the_glm(options, influence):
    data = mlnet.simulate((20, 26), 2, rank=0, coef=[0.2], missing=0.1, rng=5, **options)
    model, (t, i, j) = glm(data)
    expected = model.fit(tol=1e-13)
    results = fit(data, 0, cov_type="nonrobust", bias_correction=False)
    assert_allclose(results.params, expected.params[:1], atol=1e-6)
    assert_allclose(results.bse, expected.bse[:1], rtol=1e-5)
    assert_allclose(results.predict()[t, i, j], expected.fittedvalues, rtol=1e-4)
    for name in ("nobs", "df_resid", "llf", "deviance", "scale", "aic"):
        assert_allclose(getattr(results, name), getattr(expected, name), rtol=1e-5, err_msg=name)

    sums = pd.DataFrame(model.score_obs(expected.params, scale=1)).groupby(100 * i + j).sum()
    errors = sums.to_numpy() @ expected.normalized_cov_params[0]
    clustered = fit(data, 0, cov_kwds={"use_correction": False}, bias_correction=False)
    assert_allclose(clustered.bse, np.linalg.norm(errors), rtol=1e-4)


def test_an_estimated_dispersion_is_that_of_statsmodels():
    family = NegativeBinomial(alpha=0.4)
    data = mlnet.simulate(20, 2, rank=0, family=family, level=2, coef=[0.3], rng=6)
    model = glm(data)[0]
    start = np.append(model.fit().params, 0.4)
    expected = sm.NegativeBinomial(model.endog, model.exog).fit(start, method="newton", disp=False)
    results = fit(data, 0, {"family": NegativeBinomial()}, bias_correction=False)
    assert_allclose([*results.params, results.family.alpha], expected.params[[0, -1]], rtol=1e-4)
    assert_allclose([results.llf, results.aic], [expected.llf, expected.aic])
    assert "alpha is estimated" in str(results.summary())
    # The plain maximum is too low by about the share of the cells that the effects use up.
    corrected = fit(data, 0, {"family": NegativeBinomial()}).family.alpha
    assert 1.05 < corrected / results.family.alpha < 1.25


def test_counts_without_overdispersion_get_the_poisson_fit():
    data = mlnet.simulate(40, 3, family=Binomial(), trials=30, level=-2, strength=0.35, rng=7)
    first, second = (
        fit(data, model={"family": f, "trials": None}) for f in (NegativeBinomial(), Poisson())
    )
    assert first.converged and first.family.alpha < 1e-5
    assert_allclose(first.params, second.params, atol=1e-4)


def test_a_family_in_each_layer_solves_the_stacked_equations():
    families = [Gaussian(), Binomial(), Gamma(links.Log()), Gaussian()]
    data = mlnet.simulate(24, 4, rank=0, family=families, scale=[0.3, 1, 0.5, 4], coef=[0.3], rng=8)
    results = fit(data, 0, cov_type="nonrobust", bias_correction=False)
    model, (t, i, j) = glm(data)
    mean, score, weight = results.predict()[t, i, j], *np.empty((2, len(t)))
    for layer, family in enumerate(families):
        own, scale = t == layer, results.scale[layer]
        weight[own] = family.weights(mean[own]) / scale
        score[own] = weight[own] * (model.endog[own] - mean[own]) * family.link.deriv(mean[own])
        pearson = np.sum(score[own] ** 2 / weight[own]) * scale / own.sum()
        assert_allclose(
            scale, pearson * results.nobs / results.df_resid if layer != 1 else 1, rtol=1e-6
        )
    # Without the bias correction the layers are weighted by the maximum likelihood scales.
    plain = np.where(t == 1, 1, results.nobs / results.df_resid)
    assert np.abs(model.exog.T @ (score * plain)).max() < 1e-3
    variance = np.linalg.inv(model.exog.T @ (weight[:, None] * model.exog))
    assert_allclose(results.bse, np.sqrt(variance[0, 0]), rtol=1e-3)


def test_a_common_gaussian_matrix_is_the_svd_of_the_mean_layer():
    y = mlnet.simulate(30, 5, rng=9).endog
    centring = np.eye(30) - 1 / 30
    left, values, _ = np.linalg.svd(centring @ y.mean(axis=0) @ centring)
    model = mlnet.MultilayerLSM(y, rank=2, self_loops=True, common_connection=True)
    results = model.fit(bias_correction=False, cov_type="nonrobust")
    assert list(results.params.index) == ["L1_1", "L2_2"]
    assert_allclose(np.abs(results.params), values[:2] / 30, rtol=1e-6)
    assert_allclose(np.abs(results.sender_positions), np.abs(left[:, :2]) * np.sqrt(30), atol=1e-5)
    # A singular value errs by the noise along its two vectors.
    assert_allclose(results.bse, np.sqrt(results.scale / 5) / 30, rtol=1e-4)
    with pytest.raises(ValueError, match="all layers have one matrix"):
        results.wald_test("L[0] = L[1]")


@pytest.mark.parametrize("cls", [mlnet.MultilayerLSM, mlnet.Mode3LSM])
def test_without_degree_effects_gaussian_data_are_not_centred(cls):
    y, phi = mlnet.simulate(30, 6, degree_rank=0, level=2, rng=10).endog, np.eye(30)
    for _ in range(100):
        theta = np.linalg.svd(np.hstack(list(y @ phi)))[0][:, :2]
        phi = np.linalg.svd(np.hstack(list(y.mT @ theta)))[0][:, :2]
    results = cls(y, rank=2, degree_rank=0, self_loops=True).fit(bias_correction=False)
    # Fusion takes each side from its own unfolding, which differs by terms of second order.
    tolerance = 1e-6 if cls is mlnet.Mode3LSM else 5e-3
    assert_allclose(np.abs(results.connection), np.abs(theta.T @ y @ phi) / 30, atol=tolerance)
    assert (
        not results.sender_effects.any(axis=None) and abs(results.sender_positions[1].mean()) > 0.9
    )


def test_matrices_and_coefficients_maximise_the_likelihood_given_the_positions(family):
    trials = 4 if isinstance(family, Binomial) else None
    options = {"family": family, "trials": trials, "level": 1, "coef": [0.3], "missing": 0.1}
    data = mlnet.simulate(36, 3, rng=2, **options)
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

"""The estimated variance power."""

import numpy as np
import pytest
import statsmodels.api as sm
from conftest import assert_same_fit, fit
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import mlnet
from mlnet.families import Gaussian, Poisson, Tweedie, likelihood_for, links, tweedie
from mlnet.optimize.variance_power import ResidualTable, error_ratio


def flows(power, n=40, n_layers=8, **options):
    options = {"level": 1, "strength": 0.8, "scale": 2.0, "rng": 0} | options
    return mlnet.simulate(n, n_layers, family=Tweedie(var_power=power), **options)


def estimated(data, rank=2, model=None, **options):
    return fit(data, rank, {"family": Tweedie()} | (model or {}), **options)


def test_the_fit_is_a_glm_whose_power_solves_the_estimating_equations():
    data = flows(1.4, 15, 3, rank=0, coef=[0.5], strength=2)
    results = estimated(data, 0, bias_correction=False)
    t, i, j = cells = np.nonzero(~np.isnan(results.resid_pearson))
    effects = np.c_[np.eye(45)[15 * t + i], np.eye(45)[15 * t + j][:, np.arange(45) % 15 > 0]]
    y, x = data.endog[cells], np.broadcast_to(data.exog["x1"], data.endog.shape)[cells]
    family = sm.families.Tweedie(var_power=results.family.var_power)
    glm = sm.GLM(y, np.c_[x, effects], family).fit(tol=1e-12)
    assert_allclose(results.params, glm.params[:1], atol=1e-5)

    def equations(unknown):
        power, scale = unknown
        weights = 1 / (2 + power * (2 * power - 1) * scale * glm.mu ** (power - 2))
        terms = weights * ((y - glm.mu) ** 2 / glm.mu**power - scale)
        return terms.sum(), terms @ np.log(glm.mu)

    # The library sums the cells on a grid of means.
    assert_allclose(results.family.var_power, optimize.fsolve(equations, [1.4, 2])[0], atol=0.01)


@pytest.mark.parametrize(
    ("power", "noise"),
    [
        (1.2, None),
        (1.7, None),
        (1.0, lambda mean, rng: rng.poisson(mean)),
        (1.5, lambda mean, rng: rng.gamma(mean**0.5, mean**0.5)),
        (2.0, lambda mean, rng: mean * rng.lognormal(-0.125, 0.5, mean.shape)),
    ],
)
def test_the_power_is_recovered_whatever_the_distribution(power, noise):
    results = estimated(flows(power, noise=noise))
    assert results.converged and not results.penalty
    assert_allclose(results.family.var_power, power, atol=0.06)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ({}, {}),
        ({}, {"penalty": 0.5}),
        ({"pair_effects": True}, {}),
        ({"rank": "auto"}, {}),
        ({"degree_rank": 1}, {"method": "fusion"}),
        ({"degree_rank": 1}, {"cls": mlnet.Mode3LSM}),
        ({"family": [Tweedie(), Tweedie()] * 4}, {}),
    ],
)
def test_every_estimator_finds_the_power_in_any_unit(model, options):
    data = flows(1.3, degree_rank=1, scale=1.0, strength=0.6, level=2)
    first = estimated(data, model=model, **options)
    data.endog = data.endog * 1e6
    second = estimated(data, model=model, **options)
    powers = [np.ravel(each.family)[0].var_power for each in (first, second)]
    assert first.converged and abs(powers[0] - 1.3) < 0.08
    assert_allclose(*powers, atol=1e-4)
    assert_same_fit(first, second, 2e-3)


def test_the_starting_power_does_not_matter(monkeypatch):
    data, fits = flows(1.6, level=-1), []
    for start in (1.02, 1.98):
        monkeypatch.setattr(tweedie, "START_POWER", start)
        fits.append(estimated(data))
    assert_allclose(*(each.family.var_power for each in fits), atol=1e-4)
    assert_same_fit(*fits, 1e-3)


def test_layers_share_a_power_but_not_a_scale():
    families = [Tweedie(var_power=1.3)] * 6 + [Gaussian()] * 2
    data = mlnet.simulate(40, 8, family=families, level=1, strength=0.6, rng=0)
    data.endog[:3] *= 1000
    results = fit(data, model={"family": [Tweedie()] * 6 + [Gaussian()] * 2})
    assert_allclose([family.var_power for family in results.family[:6]], 1.3, atol=0.06)


def test_many_zeros_keep_the_power_away_from_two():
    def noise(mean, rng):
        return mean * rng.exponential(5, mean.shape) * (rng.random(mean.shape) < 0.2)

    results = estimated(flows(1.5, 60, 4, noise=noise), 0)
    assert results.converged
    assert_allclose(results.family.var_power, 2 - 0.8 / 4, atol=0.005)


@pytest.mark.parametrize("power", [1.01, 1.2, 1.5, 1.8, 1.99])
def test_the_density_is_that_of_a_poisson_sum_of_gammas(power):
    y, mean, scale = np.array([0, 0.01, 0.7, 3, 40, 900]), np.array([2, 1, 1, 2, 50, 800]), 0.7
    counts, rate = np.arange(1, 5000)[:, None], mean ** (2 - power) / (scale * (2 - power))
    shape, size = (2 - power) / (power - 1), scale * (power - 1) * mean ** (power - 1)
    terms = stats.poisson.logpmf(counts, rate) + stats.gamma.logpdf(y, counts * shape, scale=size)
    expected = np.r_[-rate[0], special.logsumexp(terms[:, 1:], axis=0)]
    found = likelihood_for(Tweedie(var_power=power)).loglike(y, np.log(mean), scale)
    assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("include_data", [True, False])
def test_a_saved_fit_keeps_its_power(tmp_path, include_data):
    data = flows(1.7, 25, 4)
    for results in (estimated(data), fit(data, model={"family": Poisson()})):
        results.save(tmp_path / "fit.mlnet", include_data=include_data)
        loaded = mlnet.load(tmp_path / "fit.mlnet")
        assert str(loaded.summary()) == str(results.summary())
        assert loaded.aic == results.aic


def test_a_fit_can_be_simulated_and_studied():
    results = estimated(flows(1.3, 25, 4))
    again = mlnet.MultilayerLSM(results.simulate(0), rank=2, family=Tweedie()).fit()
    assert_allclose(again.family.var_power, results.family.var_power, atol=0.1)
    table = mlnet.monte_carlo(results, draws=3, power_draws=0, n_jobs=1, rng=0)
    assert table.rate["unanswered"] == 0


def test_the_summary_gives_the_power_and_points_poisson_users_to_it():
    data = flows(1.8, strength=1.5, scale=0.5, rank=0)
    results = estimated(data, 0)
    assert f"estimated as {results.family.var_power:.2f}" in str(results.summary())
    assert "Tweedie()" in str(fit(data, 0, {"family": Poisson()}).summary())
    counts = mlnet.simulate(40, 8, rank=0, family=Poisson(), strength=1.5, level=2, rng=0)
    summary = " ".join(str(fit(counts, 0).summary()).split())
    assert "mean^1.0" in summary and "Tweedie()" not in summary


def test_the_ratio_of_errors_is_that_of_two_weighted_means():
    mean, rng = np.exp(np.arange(-3.0, 4)), np.random.default_rng(0)
    table = ResidualTable(np.log(mean), np.ones((1, 7)), np.ones((1, 7)), 0.0)
    y = rng.normal(mean, mean**0.9, (20_000, 7))
    errors = [np.std(np.average(y / mean, axis=1, weights=mean ** (2 - p))) for p in (1, 1.8)]
    assert_allclose(error_ratio(table, 1, 1.8), errors[0] / errors[1], rtol=0.03)


def test_a_given_power_is_statsmodels_family():
    data = flows(1.5, 20, 3)
    theirs = fit(data, model={"family": sm.families.Tweedie(links.Log(), 1.3)})
    assert_same_fit(fit(data, model={"family": Tweedie(links.Log(), 1.3)}), theirs, 1e-12)
    with pytest.raises(ValueError, match="var_power is estimated under the log link only"):
        likelihood_for(Tweedie(links.Power(0.5)))

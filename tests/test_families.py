import numpy as np
import pytest
from numpy.testing import assert_allclose

from mlnet.families import Binomial, Gaussian, Poisson, likelihood_for, links

ETA = np.linspace(-4, 4, 33)


@pytest.fixture
def y(family):
    likelihood = likelihood_for(family)
    return likelihood.sample(likelihood.mean(ETA), 1.0, np.random.default_rng(0)).astype(float)


def slope(function):
    return (function(ETA + 1e-5) - function(ETA - 1e-5)) / 2e-5


def test_derivatives_are_those_of_the_statsmodels_likelihood(family, y):
    likelihood = likelihood_for(family)
    score, weight = likelihood.derivatives(y, ETA)
    assert_allclose(score, slope(lambda e: family.loglike_obs(y, family.fitted(e))), atol=1e-7)
    assert_allclose(score, -slope(lambda e: likelihood.loss(y, e)), atol=1e-7)
    assert_allclose(weight, family.weights(family.fitted(ETA)))
    log_weight = slope(lambda e: np.log(family.weights(family.fitted(e))))
    assert_allclose(likelihood.weight_slope(ETA), log_weight, atol=1e-7)


def test_deviance_and_loglike_match_statsmodels(family, y):
    likelihood, mean = likelihood_for(family), family.fitted(ETA)
    deviance = likelihood.deviance(y, ETA)
    assert_allclose(deviance.sum(), family.deviance(y, mean))
    assert_allclose(
        likelihood.saturated_loglike(y, 1.0) - deviance / 2, family.loglike_obs(y, mean)
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_logit_keeps_its_digits_in_the_tails(dtype):
    logit = likelihood_for(Binomial())
    eta, y = np.array([40, -40, 1e4, -1e4], dtype), np.array([1, 0, 0, 1], dtype)
    score, weight = logit.derivatives(y, eta)
    assert score.dtype == weight.dtype == dtype
    assert_allclose(score, [np.exp(-40), -np.exp(-40), -1, 1], rtol=1e-5)
    assert_allclose(weight[:2], np.exp(-40), rtol=1e-5)
    assert_allclose(logit.loss(y, eta), [np.exp(-40), np.exp(-40), 1e4, 1e4], rtol=1e-5)


def test_other_links_are_not_mistaken_for_the_canonical_one():
    for family in (Binomial(links.Probit()), Gaussian(links.Log())):
        with pytest.raises(ValueError, match="not supported"):
            likelihood_for(family)
    with pytest.raises(TypeError, match="instance"):
        likelihood_for(Poisson)

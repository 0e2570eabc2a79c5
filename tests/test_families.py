import numpy as np
import pytest
from conftest import OTHER_FAMILIES, family_id
from numpy.testing import assert_allclose
from scipy import special, stats

from mlnet.families import (
    Binomial,
    Gamma,
    Gaussian,
    InverseGaussian,
    NegativeBinomial,
    Poisson,
    Tweedie,
    likelihood_for,
    links,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:statsmodels")
EVERY = [
    Gaussian(),
    Poisson(),
    Binomial(),
    *(options["family"] for options in OTHER_FAMILIES),
    Binomial(links.Cauchy()),
    InverseGaussian(),
    Gaussian(links.Log()),
    Tweedie(links.Log(), 1),
    Tweedie(links.Log(), 2),
    Tweedie(links.Log(), 3),
]


@pytest.fixture(params=EVERY, ids=family_id)
def case(request):
    family = request.param
    likelihood = likelihood_for(family)
    mean = np.linspace(0.05, 0.95, 31) if isinstance(family, Binomial) else np.geomspace(0.2, 9, 31)
    y = likelihood.sample(mean, 1.0, None, np.random.default_rng(0)).astype(float)
    return family, likelihood, y, family.link(mean)


def slope(function, eta):
    step = 1e-6 * np.maximum(np.abs(eta), 0.01)
    return (function(eta + step) - function(eta - step)) / (2 * step)


def test_derivatives_are_those_of_the_statsmodels_likelihood(case):
    family, likelihood, y, eta = case
    close = {"rtol": 1e-5, "atol": 1e-5}
    score, weight = likelihood.derivatives(y, eta)
    assert_allclose(likelihood.mean(eta), family.fitted(eta))
    assert_allclose(
        score, slope(lambda e: -(family.resid_dev(y, family.fitted(e)) ** 2) / 2, eta), **close
    )
    assert_allclose(score, -slope(lambda e: likelihood.loss(y, e), eta), **close)
    assert_allclose(weight, family.weights(family.fitted(eta)))
    steepness = family.link.inverse_deriv
    assert_allclose(likelihood.mean_curvature(eta), slope(steepness, eta) / steepness(eta), **close)
    observed = -slope(lambda e: likelihood.derivatives(y, e)[0], eta)
    assert_allclose(weight - likelihood.score_slope(eta) * score, observed, **close)


def test_deviance_and_loglike_match_statsmodels(case):
    family, likelihood, y, eta = case
    assert_allclose(likelihood.deviance(y, eta).sum(), family.deviance(y, family.fitted(eta)))
    assert_allclose(likelihood.loglike(y, eta, 1.0), family.loglike_obs(y, family.fitted(eta)))


def test_draws_have_the_mean_and_variance_of_the_family(case):
    family, likelihood, _, _ = case
    scale = 0.5 if likelihood.has_scale else 1.0
    draws = likelihood.sample(np.full(400_000, 0.6), scale, None, np.random.default_rng(1))
    assert likelihood.support.holds(draws).all()
    assert_allclose(
        [draws.mean(), draws.var()], [0.6, scale * family.variance(np.array(0.6))], rtol=0.02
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


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_probit_and_cloglog_keep_theirs(dtype):
    eta, ones = np.array([-60, -12, 3], dtype), np.ones(3, dtype)
    probit, cloglog = (likelihood_for(Binomial(link)) for link in (links.Probit(), links.CLogLog()))
    wide = eta.astype(float)
    score = probit.derivatives(ones, eta)[0]
    assert score.dtype == dtype
    assert_allclose(score, np.exp(stats.norm.logpdf(wide) - special.log_ndtr(wide)), rtol=1e-5)
    assert_allclose(cloglog.loss(ones, eta), -stats.gumbel_l.logcdf(wide), rtol=1e-5)
    assert_allclose(
        cloglog.derivatives(ones, eta)[0], np.exp(wide) / np.expm1(np.exp(wide)), rtol=1e-5
    )


def test_families_that_cannot_be_meant():
    with pytest.raises(TypeError, match="instance"):
        likelihood_for(Poisson)
    with pytest.raises(TypeError, match="instance"):
        likelihood_for([Gamma(), "poisson"])
    with pytest.raises(ValueError, match="log link only"):
        likelihood_for(NegativeBinomial(links.Sqrt()))
    with pytest.raises(ValueError, match="alpha must be positive"):
        likelihood_for(NegativeBinomial(alpha=0))


def test_layers_share_a_likelihood_only_if_their_links_are_equal():
    chosen = [links.Probit(), links.Probit(), links.Cauchy()]
    chosen += [links.CDFLink(stats.t(df)) for df in (3, 3, 9)]
    members = likelihood_for([Binomial(link, check_link=False) for link in chosen]).members
    assert [np.arange(6)[layers].tolist() for _, layers in members] == [[0, 1], [2], [3, 4], [5]]

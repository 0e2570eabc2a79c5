"""The Gaussian, Poisson and Bernoulli likelihoods under their canonical links."""

import numpy as np
from scipy import special

from mlnet._typing import Array
from mlnet.families.base import Derivatives, Likelihood


class GaussianIdentity(Likelihood):
    """``y ~ Normal(eta, scale)``."""

    support = "finite"
    has_scale = True

    def in_support(self, y: Array) -> Array:
        return np.isfinite(y)

    def mean(self, eta: Array) -> Array:
        return eta.copy()

    def link(self, mean: Array) -> Array:
        return mean.copy()

    def derivatives(self, y: Array, eta: Array, with_loss: bool = False) -> Derivatives:
        score = y - eta
        return Derivatives(score, np.ones_like(eta), 0.5 * score * score if with_loss else None)

    def weight_slope(self, eta: Array) -> float:
        return 0.0

    def deviance(self, y: Array, eta: Array) -> Array:
        return np.square(y - eta)

    def saturated_loglike(self, y: Array, scale: float) -> Array:
        return np.full(y.shape, -0.5 * np.log(2 * np.pi * scale))

    def sample(self, mean: Array, scale: float, rng: np.random.Generator) -> Array:
        return rng.normal(mean, np.sqrt(scale))


class PoissonLog(Likelihood):
    """``y ~ Poisson(exp(eta))``; a pseudo-likelihood where ``y`` is not a count."""

    support = "finite and not negative"
    limits = (0.0, np.inf)
    log_link = True

    def in_support(self, y: Array) -> Array:
        return np.isfinite(y) & (y >= 0)

    def mean(self, eta: Array) -> Array:
        return np.exp(eta)

    def link(self, mean: Array) -> Array:
        return np.log(mean)

    def derivatives(self, y: Array, eta: Array, with_loss: bool = False) -> Derivatives:
        mean = np.exp(eta)
        loss = None
        if with_loss:
            loss = y * eta
            np.subtract(mean, loss, out=loss)
        return Derivatives(y - mean, mean, loss)

    def weight_slope(self, eta: Array) -> float:
        return 1.0

    def deviance(self, y: Array, eta: Array) -> Array:
        return 2 * (special.xlogy(y, y) - y * (eta + 1) + np.exp(eta))

    def saturated_loglike(self, y: Array, scale: float) -> Array:
        return special.xlogy(y, y) - y - special.gammaln(y + 1)

    def sample(self, mean: Array, scale: float, rng: np.random.Generator) -> Array:
        return rng.poisson(mean)


class Logit(Likelihood):
    """``y ~ Bernoulli(1 / (1 + exp(-eta)))``."""

    support = "0 or 1"
    limits = (0.0, 1.0)
    known_variance = True

    def in_support(self, y: Array) -> Array:
        return (y == 0) | (y == 1)

    def mean(self, eta: Array) -> Array:
        return special.expit(eta)

    def link(self, mean: Array) -> Array:
        return special.logit(mean)

    def derivatives(self, y: Array, eta: Array, with_loss: bool = False) -> Derivatives:
        # One exponential serves all three terms, and no probability is subtracted from one.
        against = _odds_against(eta)
        total = against + 1
        success = 1 / total
        failure = np.multiply(against, success, out=against)
        absent = 1 - y
        score = y * failure
        score -= absent * success
        loss = None
        if with_loss:
            loss = np.log(total, out=total)
            loss += np.multiply(absent, eta, out=absent)
            # Restores the linear tail that the cap on the odds cuts off.
            if eta.min() < -(cap := _largest_exponent(eta)):
                loss -= np.minimum(eta + cap, 0)
        return Derivatives(score, np.multiply(success, failure, out=success), loss)

    def weight_slope(self, eta: Array) -> Array:
        return 1 - 2 / (1 + _odds_against(eta))

    def deviance(self, y: Array, eta: Array) -> Array:
        return 2 * np.logaddexp(0, (1 - 2 * y) * eta)

    def saturated_loglike(self, y: Array, scale: float) -> Array:
        return np.zeros(y.shape)

    def sample(self, mean: Array, scale: float, rng: np.random.Generator) -> Array:
        return (rng.random(mean.shape) < mean).astype(np.uint8)


def _largest_exponent(eta: Array) -> float:
    return 80.0 if eta.dtype == np.float32 else 700.0


def _odds_against(eta: Array) -> Array:
    exponent = np.negative(eta)
    if exponent.max() > (cap := _largest_exponent(eta)):
        np.minimum(exponent, cap, out=exponent)
    return np.exp(exponent, out=exponent)

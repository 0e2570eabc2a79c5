"""The Gaussian, Poisson and Bernoulli likelihoods under their canonical links."""

import numpy as np
from scipy import special

from mlnet._typing import Array
from mlnet.families.base import Likelihood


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

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        return y - eta, np.ones_like(eta)

    def loss(self, y: Array, eta: Array) -> Array:
        return 0.5 * np.square(y - eta)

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

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        mean = np.exp(eta)
        return y - mean, mean

    def loss(self, y: Array, eta: Array) -> Array:
        return np.exp(eta) - y * eta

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

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        # One exponential gives both probabilities, and neither is subtracted from one.
        success = _odds(eta)
        failure = success + 1
        np.divide(1, failure, out=failure)
        success *= failure
        score = y - 1
        score *= success
        score += y * failure
        return score, np.multiply(success, failure, out=success)

    def loss(self, y: Array, eta: Array) -> Array:
        against = (1 - 2 * y) * eta
        return np.maximum(against, 0) + np.log1p(np.exp(-np.abs(against)))

    def weight_slope(self, eta: Array) -> Array:
        return 2 / (1 + _odds(eta)) - 1

    def deviance(self, y: Array, eta: Array) -> Array:
        return 2 * self.loss(y, eta)

    def saturated_loglike(self, y: Array, scale: float) -> Array:
        return np.zeros(y.shape)

    def sample(self, mean: Array, scale: float, rng: np.random.Generator) -> Array:
        return (rng.random(mean.shape) < mean).astype(np.uint8)


def _odds(eta: Array) -> Array:
    """``exp(eta)``, kept finite."""
    cap = 80.0 if eta.dtype == np.float32 else 700.0
    return np.exp(np.minimum(eta, cap) if eta.max() > cap else eta)

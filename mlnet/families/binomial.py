"""The binomial likelihood under its three usual links, exact far into the tails."""

from abc import abstractmethod
from typing import Any

import numpy as np
from scipy import special

from mlnet._typing import Array
from mlnet.families.base import Likelihood


class BinomialLink(Likelihood):
    """All follows from how fast the logs of the two probabilities change."""

    @abstractmethod
    def hazards(self, eta: Array) -> tuple[Array, Array]:
        """The slope of the mean over the probability of a success, and over that of a failure."""

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        up, down = self.hazards(eta)
        score = y - 1
        score *= down
        score += y * up
        return score, np.multiply(up, down, out=down)

    def score_slope(self, eta: Array) -> Array | float:
        if self.canonical:
            return 0.0
        up, down = self.hazards(eta)
        return self.mean_curvature(eta) - up + down

    def deviance(self, y: Array, eta: Array) -> Array:
        entropy = 0 if self.known_variance else special.entr(y) + special.entr(1 - y)
        return 2 * (self.loss(y, eta) - entropy)

    def loglike(self, y: Array, eta: Array, scale: Any, weights: Any = 1.0) -> Array:
        return -weights * self.loss(y, eta)


class Logit(BinomialLink):
    """``mean = 1 / (1 + exp(-eta))``."""

    canonical = True

    def mean(self, eta: Array) -> Array:
        return special.expit(eta)

    def hazards(self, eta: Array) -> tuple[Array, Array]:
        # One exponential gives both probabilities, and neither is subtracted from one.
        success = _finite_exp(eta)
        failure = success + 1
        np.divide(1, failure, out=failure)
        success *= failure
        return failure, success

    def loss(self, y: Array, eta: Array) -> Array:
        return np.maximum(eta, 0) - y * eta + np.log1p(np.exp(-np.abs(eta)))

    def mean_curvature(self, eta: Array) -> Array:
        return 2 / (1 + _finite_exp(eta)) - 1


class Probit(BinomialLink):
    """The mean is the normal distribution function of ``eta``."""

    unit = float(np.sqrt(3) / np.pi)

    def mean(self, eta: Array) -> Array:
        return special.ndtr(eta)

    def hazards(self, eta: Array) -> tuple[Array, Array]:
        density = np.exp(-0.5 * np.square(eta)) / float(np.sqrt(2 * np.pi))
        unlikely = float(np.sqrt(2 / np.pi)) / special.erfcx(np.abs(eta) * float(np.sqrt(0.5)))
        likely = density / (1 - density / unlikely)
        return np.where(eta > 0, likely, unlikely), np.where(eta > 0, unlikely, likely)

    def loss(self, y: Array, eta: Array) -> Array:
        if self.known_variance:
            return -special.log_ndtr((2 * y - 1) * eta)
        return -y * special.log_ndtr(eta) - (1 - y) * special.log_ndtr(-eta)

    def mean_curvature(self, eta: Array) -> Array:
        return -eta


class CLogLog(BinomialLink):
    """``mean = 1 - exp(-exp(eta))``: the chance that a Poisson count is not zero."""

    def mean(self, eta: Array) -> Array:
        return -np.expm1(-_finite_exp(eta))

    def hazards(self, eta: Array) -> tuple[Array, Array]:
        rate = _finite_exp(eta)
        return 1 / special.exprel(rate), rate

    def loss(self, y: Array, eta: Array) -> Array:
        rate = _finite_exp(eta)
        rare = np.minimum(eta, 0) + np.log(special.exprel(-np.minimum(rate, 1)))
        log_success = np.where(eta < 0, rare, np.log1p(-np.exp(-np.maximum(rate, 1))))
        return (1 - y) * rate - y * log_success

    def mean_curvature(self, eta: Array) -> Array:
        return 1 - _finite_exp(eta)


def _finite_exp(eta: Array) -> Array:
    cap = 80.0 if eta.dtype == np.float32 else 700.0
    return np.exp(np.minimum(eta, cap) if eta.max() > cap else eta)

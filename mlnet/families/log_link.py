"""Counts and positive flows whose mean is ``exp(eta)``."""

from typing import Any

import numpy as np
from scipy import special
from statsmodels.genmod import families

from mlnet._typing import Array
from mlnet.families.base import Likelihood

#: An estimated dispersion stops here: below it the digamma function has no digits left.
MIN_ALPHA = 1e-6


class NegativeBinomial(families.NegativeBinomial):
    """statsmodels' family, with the variance ``mean + alpha mean^2``.

    Parameters
    ----------
    link : statsmodels link, optional
        The logarithm by default.
    alpha : float, optional
        The overdispersion. By default it is estimated; the estimate is ``results.family.alpha``.
    check_link : bool
        Whether statsmodels checks that the link suits the family.
    """

    def __init__(
        self, link: Any = None, alpha: float | None = None, check_link: bool = True
    ) -> None:
        super().__init__(link, 1.0 if alpha is None else alpha, check_link)
        self.estimated = alpha is None


class LogLink(Likelihood):
    """What they share."""

    def mean(self, eta: Array) -> Array:
        return np.exp(eta)

    def link(self, mean: Array) -> Array:
        return np.log(mean)

    def mean_curvature(self, eta: Array) -> float:
        return 1.0


class PoissonLog(LogLink):
    """A pseudo-likelihood where ``y`` is not a count."""

    canonical = True

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        mean = np.exp(eta)
        return y - mean, mean

    def loss(self, y: Array, eta: Array) -> Array:
        return np.exp(eta) - y * eta

    def deviance(self, y: Array, eta: Array) -> Array:
        return 2 * (special.xlogy(y, y) - y * (eta + 1) + np.exp(eta))

    def loglike(self, y: Array, eta: Array, scale: Any, weights: Any = 1.0) -> Array:
        if self.has_scale:
            return super().loglike(y, eta, scale)
        return weights * (-self.loss(y, eta) - special.gammaln(y + 1))


class GammaLog(LogLink):
    """The variance is ``scale mean^2``."""

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        return y * np.exp(-eta) - 1, np.ones_like(eta)

    def loss(self, y: Array, eta: Array) -> Array:
        return y * np.exp(-eta) + eta

    def score_slope(self, eta: Array) -> float:
        return -1.0

    def deviance(self, y: Array, eta: Array) -> Array:
        return 2 * (self.loss(y, eta) - np.log(y) - 1)


class NegativeBinomialLog(LogLink):
    """The variance is ``mean + alpha mean^2``."""

    def __init__(self, family: families.Family, trials: bool = False) -> None:
        super().__init__(family, trials)
        self.adaptive = getattr(family, "estimated", False)

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        mean = np.exp(eta)
        inflation = 1 + self._alpha * mean
        return (y - mean) / inflation, mean / inflation

    def loss(self, y: Array, eta: Array) -> Array:
        return (y + 1 / self._alpha) * np.log1p(self._alpha * np.exp(eta)) - y * eta

    def score_slope(self, eta: Array) -> Array:
        return 1 / (1 + self._alpha * np.exp(eta)) - 1

    def deviance(self, y: Array, eta: Array) -> Array:
        least = (y + 1 / self._alpha) * np.log1p(self._alpha * y) - special.xlogy(y, y)
        return 2 * (self.loss(y, eta) - least)

    @property
    def _alpha(self) -> float:
        return float(self.family.alpha)

    @property
    def nuisance(self) -> Array:
        return np.full(int(self.adaptive), self._alpha)

    def started(self, mean: Array, variance: Array) -> Likelihood:
        if not self.adaptive:
            return self
        return self._at(float(np.nansum(variance - mean) / np.nansum(mean**2)))

    @property
    def _secant(self) -> tuple[float, float]:
        return self._alpha, 1.01 * self._alpha + 100 * MIN_ALPHA

    def tuning_terms(self, y: Array, eta: Array) -> list[Array]:
        """The score in ``alpha`` at two values of it, and the information in ``eta``."""
        if not self.adaptive:
            return []
        y, mean = y.astype(float), np.exp(eta, dtype=float)

        def score(alpha: float) -> Array:
            gammas = special.psi(y + 1 / alpha) - special.psi(1 / alpha)
            return (
                (np.log1p(alpha * mean) - gammas) / alpha + (y - mean) / (1 + alpha * mean)
            ) / alpha

        return [*map(score, self._secant), mean / (1 + self._alpha * mean)]

    def tuned(self, sums: Array, counts: Array, leverage: float) -> Likelihood:
        """One secant step on the profile likelihood, adjusted as by Cox and Reid."""
        if not self.adaptive:
            return self
        (alpha, beside), (here, there, weight) = self._secant, sums[:3].sum(axis=1)
        score, curvature = here + leverage * weight / 2, (here - there) / (beside - alpha)
        step = score / curvature if curvature > 0 else np.copysign(alpha / 2, score)
        return self._at(float(np.clip(alpha + step, alpha / 5, 5 * beside)))

    def _at(self, alpha: float) -> Likelihood:
        return self._with(family=NegativeBinomial(alpha=max(alpha, MIN_ALPHA)))

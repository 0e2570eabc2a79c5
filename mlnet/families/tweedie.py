"""Flows whose variance is a power of their mean."""

from typing import Any

import numpy as np
from scipy import special
from statsmodels.genmod import families

from mlnet._typing import Array
from mlnet.families.base import Likelihood
from mlnet.families.log_link import LogLink

START_POWER = 1.5
#: The series for the density is summed over this many terms on each side of its largest.
SERIES_TERMS = 16


class Tweedie(families.Tweedie):
    """The family for flows, with the variance ``scale * mean^p`` and by default an estimated ``p``.

    Parameters
    ----------
    link : statsmodels link, optional
        The log link by default. Any other needs a ``var_power``.
    var_power : float, optional
        Given a power, this is statsmodels' family. By default the power is estimated, between 1
        and 2, and reported as ``results.family.var_power``.
    eql, check_link : bool
        As in statsmodels.

    Notes
    -----
    The power only weights the cells. The estimates are consistent at any power if the mean is
    right, and most precise at the true one. It is estimated from the squared Pearson residuals,
    so the flows need not have a Tweedie distribution.
    """

    def __init__(
        self,
        link: Any = None,
        var_power: float | None = None,
        eql: bool = False,
        check_link: bool = True,
    ) -> None:
        super().__init__(link, START_POWER if var_power is None else var_power, eql, check_link)
        self.estimated = var_power is None


class TweedieLog(LogLink):
    """The variance is ``scale mean^p``, for any ``p`` but 1 and 2."""

    def __init__(self, family: families.Family, trials: bool = False) -> None:
        super().__init__(family, trials)
        self.estimates_power = getattr(family, "estimated", False)

    @property
    def _power(self) -> float:
        return float(self.family.var_power)

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        weight = np.exp((2 - self._power) * eta)
        return y * np.exp((1 - self._power) * eta) - weight, weight

    def loss(self, y: Array, eta: Array) -> Array:
        one, two = 1 - self._power, 2 - self._power
        return np.exp(two * eta) / two - y * np.exp(one * eta) / one

    def score_slope(self, eta: Array) -> float:
        return 1 - self._power

    def deviance(self, y: Array, eta: Array) -> Array:
        one, two = 1 - self._power, 2 - self._power
        return 2 * (self.loss(y, eta) + y**two / (one * two))

    def loglike(self, y: Array, eta: Array, scale: Any, weights: Any = 1.0) -> Array:
        """statsmodels' density overflows at powers near 1, so the series is summed in logs."""
        if self.family.eql or not 1 < self._power < 2:
            return super().loglike(y, eta, scale, weights)
        y, scale = y.astype(float), np.broadcast_to(np.ravel(scale)[0] / weights, y.shape)
        values = -self.loss(y, eta.astype(float)) / scale
        values[y > 0] += _log_series(y[y > 0], self._power, scale[y > 0])
        return values

    @property
    def nuisance(self) -> Array:
        """An estimated power, as the ratio of the variances at means that differ tenfold."""
        return np.full(int(self.estimates_power), 10**self._power)

    def with_power(self, power: float) -> Likelihood:
        return self._with(family=Tweedie(var_power=power, eql=self.family.eql))


def _log_series(y: Array, power: float, scale: Array) -> Array:
    """The part of the log density of a positive ``y`` that is free of the mean.

    It is a sum over the number of gamma variables that add up to ``y`` (Dunn and Smyth 2005). The
    terms form a bell curve, so where that is wide, evenly spaced terms stand for the others.
    """
    shape = (2 - power) / (power - 1)
    log_ratio = shape * np.log(y / (scale * (power - 1))) - np.log(scale * (2 - power))
    mode = np.maximum(np.round(y ** (2 - power) / (scale * (2 - power))), 1)
    stride = np.ceil(np.sqrt(mode * (power - 1)) / 2.5)

    def term(step: int) -> Array:
        count = np.maximum(mode + step * stride, 0)
        return count * log_ratio - special.gammaln(count + 1) - special.gammaln(count * shape)

    peak = term(0)
    total = sum(np.exp(term(step) - peak) for step in range(-SERIES_TERMS, SERIES_TERMS + 1))
    return peak + np.log(total * stride) - np.log(y)

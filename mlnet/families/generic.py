"""Any other family and link, through statsmodels' own methods."""

import numpy as np

from mlnet._typing import Array
from mlnet.families.base import Likelihood


class Generic(Likelihood):
    """Slower than the others, and NaN wherever ``eta`` gives no valid mean."""

    adaptive = True

    def derivatives(self, y: Array, eta: Array) -> tuple[Array, Array]:
        mean, slope, variance = self._parts(eta)
        factor = slope / variance
        return ((y - mean) * factor).astype(eta.dtype), (slope * factor).astype(eta.dtype)

    def loss(self, y: Array, eta: Array) -> Array:
        return self.deviance(y, eta) / 2

    def mean_curvature(self, eta: Array) -> Array:
        link, wide = self.family.link, eta.astype(float)
        return np.asarray(link.inverse_deriv2(wide) / link.inverse_deriv(wide), eta.dtype)

    def score_slope(self, eta: Array) -> Array:
        mean, slope, variance = self._parts(eta)
        growth = self.family.variance.deriv(mean) * slope / variance
        return self.mean_curvature(eta) - growth.astype(eta.dtype)

    def deviance(self, y: Array, eta: Array) -> Array:
        return np.square(self.family.resid_dev(y.astype(float), self._parts(eta)[0]))

    def started(self, mean: Array, variance: Array) -> Likelihood:
        typical = np.where(np.isnan(mean), np.nanmean(mean), mean)[:, None, None]
        eta = self.link(typical)
        # The change in eta that would change the mean by its distance from zero, or from one.
        room = np.minimum(np.abs(typical), self.limits[1] - typical)
        unit = np.median(room / np.abs(self.family.link.inverse_deriv(eta)))
        return self._with(unit=float(unit), interior=eta)

    def select(self, layers: slice | Array) -> Likelihood:
        return self if self.interior is None else self._with(interior=self.interior[layers])

    def _parts(self, eta: Array) -> tuple[Array, Array, Array]:
        """The mean, its slope and its variance."""
        link, wide = self.family.link, eta.astype(float)
        mean = link.inverse(wide)
        mean = np.where((self.limits[0] <= mean) & (mean <= self.limits[1]), mean, np.nan)
        return mean, link.inverse_deriv(wide), self.family.variance(mean)

"""Estimates from ordered layers as a time series."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse

from mlnet._typing import Array

#: Longer series are averaged over runs of consecutive layers, down to this many points.
MAX_POINTS = 400
#: A layer this many typical increments away from both its neighbours is an additive outlier.
OUTLIER_THRESHOLD = 3.5
MAD_OF_NORMAL = 0.6745
#: In standard errors: the solver's tolerance alone can move estimates this far.
MIN_VARIATION = 1e-3
#: Seasonal dummies repeat at least this share of a step if their cycle is seen under six times.
MIN_ECHO = 0.18


class Series(NamedTuple):
    """``B`` points in time.

    Attributes
    ----------
    values : (B, q)
    times : (B,)
        In units of the usual spacing.
    variances : (B,)
        What estimation adds to the variance of a point, summed over its entries.
    controls : (B, c)
    n_doubtful
        How many of the controls, at the end, may do more harm than good. Dummies for the weeks of
        three years repeat every irregularity in the other two, so a break has to stand out both
        with and without them.
    """

    values: Array
    times: Array
    variances: Array
    controls: Array
    n_doubtful: int = 0

    def binned(self, boundaries: Sequence[int] = ()) -> tuple["Series", sparse.csr_array, Array]:
        """Precision-weighted means of runs of layers, their weights, and each run's first layer.

        There are about `MAX_POINTS` runs at most, and one starts at each of the ``boundaries``.
        """
        count = len(self.times)
        width = -(-count // MAX_POINTS)
        edges = pairwise([0, *boundaries, count])
        starts = np.concatenate([np.arange(start, stop, width) for start, stop in edges])
        point = np.searchsorted(starts, np.arange(count), side="right") - 1
        weights = 1 / self.noise()
        weights /= np.bincount(point, weights)[point]
        mix = sparse.csr_array((weights, (point, np.arange(count))))
        series = Series(
            mix @ self.values,
            mix @ self.times / width,
            mix**2 @ self.variances,
            mix @ self.controls,
        )
        return series, mix, starts

    def take(self, order: Array) -> "Series":
        """The points in another order, at the same times."""
        return self._replace(
            values=self.values[order],
            variances=self.variances[order],
            controls=self.controls[order],
        )

    @property
    def is_flat(self) -> bool:
        """Whether it varies so much less than its sampling error that the rest is rounding."""
        spread = np.ptp(self.controlled(), axis=0).max()
        return bool(spread <= MIN_VARIATION * np.sqrt(np.median(self.variances)))

    def variants(self) -> list["Series"]:
        """The series, and that without its doubtful controls if it has any."""
        if not self.n_doubtful:
            return [self]
        return [self, self._replace(controls=self.controls[:, : -self.n_doubtful], n_doubtful=0)]

    def fixed_design(self) -> Array:
        """A constant and the controls."""
        return np.column_stack([np.ones(len(self.times)), self.controls])

    @property
    def n_controls(self) -> int:
        """How many of the controls are linearly independent, given a constant."""
        design = self.fixed_design()
        return int(np.linalg.matrix_rank(design / np.linalg.norm(design, axis=0).clip(1e-300))) - 1

    def controlled(self) -> Array:
        """The values less their fit on the controls and a constant."""
        design = self.fixed_design()
        return self.values - design @ np.linalg.lstsq(design, self.values)[0]

    def echoes(self) -> Array:
        """``(B, B)``: marks the dates at which the controls repeat much of a step at another date.

        Dummies for a cycle that is seen three times take a third of any step for a season, and so
        put its opposite into the other cycles.
        """
        changes = np.diff(self.controls, axis=0, prepend=self.controls[:1])
        return changes @ np.linalg.pinv(changes) > MIN_ECHO

    def noise(self) -> Array:
        """The variance of each point's white-noise part, relative to the mean over the points."""
        jumps = np.sum(np.diff(self.controlled(), axis=0) ** 2, axis=1)
        own = max(np.median(jumps) / 2 - np.median(self.variances), 0) + self.variances
        return own / own.mean() if own.min() > 0 else np.ones(len(own))

    def noise_with_outliers(self) -> Array:
        """`noise`, raised at each additive outlier so that it is not taken for two breaks."""
        noise, values = self.noise(), self.controlled()
        spreads = np.sqrt((noise[1:] + noise[:-1]) / 2)[:, None]
        typical = np.median(np.abs(np.diff(values, axis=0)) / spreads, axis=0) / MAD_OF_NORMAL
        # A running median of three follows a step but not an outlier.
        spikes = np.abs(values - ndimage.median_filter(values, (3, 1), mode="mirror"))
        sizes = np.max(spikes / np.maximum(typical, 1e-100), axis=1) / np.sqrt(noise)
        return noise * np.where(sizes > OUTLIER_THRESHOLD, 2 * sizes**2, 1)


def simulated_pvalue(statistic: float, draws: Array) -> float:
    """The share of the draws under the null, with the statistic itself, that reach it."""
    return float((1 + np.sum(draws >= statistic)) / (1 + len(draws)))

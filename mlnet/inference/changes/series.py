"""The matrices of ordered layers as a time series."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, sparse

from mlnet._typing import Array

#: Longer series are averaged over runs of consecutive layers, down to this many points.
MAX_POINTS = 400
#: A layer this many typical increments away from both its neighbours is an additive outlier.
OUTLIER_THRESHOLD = 3.5
MAD_OF_NORMAL = 0.6745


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
    """

    values: Array
    times: Array
    variances: Array
    controls: Array

    def binned(self, boundary: int | None = None) -> tuple["Series", sparse.csr_array, Array]:
        """Precision-weighted means of runs of layers, their weights, and each run's first layer.

        There are about `MAX_POINTS` runs at most, and one of them starts at ``boundary``.
        """
        count = len(self.times)
        width = -(-count // MAX_POINTS)
        starts, point = np.unique(
            (np.arange(count) - (boundary or 0)) // width, return_index=True, return_inverse=True
        )[1:]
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
        return Series(self.values[order], self.times, self.variances[order], self.controls[order])

    def controlled(self) -> Array:
        """The values less their fit on the controls and a constant."""
        design = np.column_stack([np.ones(len(self.times)), self.controls])
        return self.values - design @ np.linalg.lstsq(design, self.values)[0]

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


def step_design(count: int, dates: Array) -> Array:
    """``(count, dates)``: one from each date on."""
    return 1.0 * (np.arange(count)[:, None] >= dates)


def simulated_pvalue(statistic: float, draws: Array) -> float:
    """The largest p-value that any row of draws under the null gives."""
    return float((1 + np.sum(draws >= statistic, axis=-1).max()) / (1 + draws.shape[-1]))

"""Whether the change from one layer to the next stands out from the other changes."""

import numpy as np

from mlnet._typing import Array
from mlnet.inference.changes.series import Series
from mlnet.inference.wald import wald_pvalue
from mlnet.predictor.blocks import invert_stack


def jump_pvalues(series: Series, covariances: Array) -> Array:
    """Hotelling's test of each increment against the others; NaN if there are too few.

    Its two neighbours are left out as well, since one outlying layer makes two jumps. Where an
    increment's sampling covariance exceeds the median one, the excess is added to its variance.
    """
    jumps, gaps = np.diff(series.values, axis=0), np.diff(series.times)
    count, width = jumps.shape
    if count - 4 < width + 1:
        return np.full(count, np.nan)
    jumps = jumps / np.sqrt(np.maximum(gaps, 1))[:, None]

    def others(values: Array) -> Array:
        padded = np.pad(values, [(1, 1)] + [(0, 0)] * (values.ndim - 1))
        return values.sum(axis=0) - padded[:-2] - values - padded[2:]

    number = others(np.ones(count))[:, None, None]
    mean = others(jumps[..., None]) / number
    spread = (others(jumps[:, :, None] * jumps[:, None]) - number * mean * mean.mT) / (number - 1)
    sizes, axes = np.linalg.eigh(covariances - np.median(covariances, axis=0))
    spread = spread * (1 + 1 / number) + (axes * sizes.clip(0)[:, None]) @ axes.mT
    excess = jumps[..., None] - mean
    statistics = (excess.mT @ invert_stack(spread) @ excess).ravel()
    # Differences of white noise have autocorrelation -1/2, which leaves two thirds of the df.
    return wald_pvalue(statistics, width, np.maximum(2 * (number.ravel() - 1) / 3, width))

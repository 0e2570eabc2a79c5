"""Fewer columns, for a series that has more of them than its length can bear."""

import numpy as np

from mlnet.inference.changes.likelihood import ErrorModel
from mlnet.inference.changes.series import Series

#: The degrees of freedom that are kept for each component that is tested, and for each break.
DF_PER_TERM = 3


def reduced(series: Series, drifting: bool, max_components: int | None) -> Series:
    """The series itself if it has few enough columns, and otherwise its `leading_components`."""
    count, width = series.values.shape
    bearable = max(1, (count - 1 - drifting - series.n_controls) // DF_PER_TERM)
    kept = min(width, bearable, max_components or width)
    return series if kept == width else leading_components(series, drifting, kept)


def leading_components(series: Series, drifting: bool, count: int) -> Series:
    """The series along the directions in which it varies most, with each frequency counted alike.

    Ordinary principal components of many random walks are smooth waves, which would pass for
    gradual breaks. Scaling each frequency to unit length leaves the spectrum as it was. The columns
    should be in comparable units.
    """
    waves = ErrorModel(series, drifting, series.noise()).projection @ series.values
    waves /= np.linalg.norm(waves, axis=1, keepdims=True).clip(1e-300)
    loadings = np.linalg.svd(waves, full_matrices=False)[2][:count].T
    jumps = np.diff(series.controlled(), axis=0)
    # Sampling error keeps its share of the variation.
    share = np.sum((jumps @ loadings) ** 2) / np.sum(jumps**2)
    return series._replace(values=series.values @ loadings, variances=series.variances * share)

"""The path that the breaks give to a series, for figures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from mlnet._typing import Array
from mlnet.inference.changes.found import Break, profiles
from mlnet.inference.changes.series import Series

#: The bandwidth with which drift is smoothed, as a share of the series.
BANDWIDTH = 0.05


class FittedPath(NamedTuple):
    """Two ``(B, q)`` arrays: the breaks on the level between them, and the series less controls."""

    fit: Array
    adjusted: Array


def fitted_path(
    series: Series, drifting: bool, breaks: Sequence[Break], shifts: Array
) -> FittedPath:
    """``shifts`` are the sizes of the breaks. What they leave is fitted by least squares."""
    count, times = len(series.times), series.times
    moves = profiles(count, breaks) @ shifts
    trend = (times - times.mean())[:, None] * drifting
    controls, rest = series.controls - series.controls.mean(axis=0), series.values - moves
    coef = np.linalg.lstsq(np.column_stack([trend, controls]), rest)[0]
    fit = moves + rest.mean(axis=0) + trend * coef[0]
    adjusted = series.values - controls @ coef[1:]
    drift = ndimage.gaussian_filter1d(adjusted - fit, max(BANDWIDTH * count, 2), axis=0)
    return FittedPath(fit + drifting * drift, adjusted)

"""Equality of the two directions of a pair, up to rounding."""

from typing import Any

import numpy as np

from mlnet._typing import Array

#: As a share of the range of a layer's values. It admits data that passed through single precision.
MAX_ASYMMETRY = 1e-6


def rounding_tolerance(least: Any, greatest: Any, dtype: np.dtype) -> Array:
    """By how much two directions may differ, in a layer whose values span this range.

    The range sets the scale, so that a large mean does not make a directed network look symmetric.
    """
    if dtype.kind != "f":
        return np.zeros(np.shape(least))
    size = np.maximum(np.abs(least), np.abs(greatest))
    return np.asarray(MAX_ASYMMETRY * (greatest - least) + 4 * np.finfo(dtype).eps * size)

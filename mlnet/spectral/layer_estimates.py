"""Estimates for each layer, whose covariance is computed only between the layers asked about."""

from collections.abc import Callable
from functools import cache

import numpy as np

from mlnet._typing import Array


class LayerEstimates:
    """``(L, m)`` values. ``between(first, second)`` is the ``(m, m)`` covariance of two layers'."""

    def __init__(self, values: Array, between: Callable[[int, int], Array]) -> None:
        self.values, self._between = values, cache(between)

    def between(self, first: int, second: int) -> Array:
        return self._between(first, second) if first <= second else self._between(second, first).T

    @property
    def variances(self) -> Array:
        return np.array([np.diag(self.between(m, m)) for m in range(len(self.values))]).clip(0)

    def covariance(self, columns: Array) -> Array:
        """That of some of the flattened values."""
        layers, entries = np.divmod(columns, self.values.shape[1])
        involved, slots = np.unique(layers, return_inverse=True)
        whole = np.block([[self.between(a, b) for b in involved] for a in involved])
        kept = slots * self.values.shape[1] + entries
        return whole[np.ix_(kept, kept)]

    def among(self, marked: Array) -> "LayerEstimates":
        """These as the marked ones of more layers. The others' are NaN."""
        slots, known = np.cumsum(marked) - 1, np.where(marked, 1, np.nan)
        return LayerEstimates(
            self.values[slots] * known[:, None],
            lambda a, b: self.between(max(slots[a], 0), max(slots[b], 0)) * known[a] * known[b],
        )

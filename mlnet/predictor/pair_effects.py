"""One fixed effect for each ordered pair, as in three-way gravity."""

import numpy as np

from mlnet._typing import Array
from mlnet.engine.absorbed import AbsorbedEffects
from mlnet.engine.tiles import Tile


class PairEffects(AbsorbedEffects):
    """They absorb whatever is constant in a pair, which includes the mean connection matrix."""

    def __init__(self, n_senders: int, n_receivers: int) -> None:
        self.shape = (n_senders, n_receivers)

    def on_cells(self, effects: Array) -> Array:
        return effects.reshape(1, *self.shape)

    def sums(self, values: Array, tile: Tile) -> Array:
        by_pair = np.zeros(self.shape)
        by_pair[tile.rows, tile.columns] = values.sum(axis=0, dtype=float)
        return by_pair.ravel()

    def spanning(self, matrix: Array) -> Array:
        return matrix.ravel()

    def count_parameters(self, used: Array, n_shared: int, symmetric: bool) -> int:
        # The effects are collinear with one layer's worth of the other parameters.
        used = used.reshape(self.shape)
        return int(np.count_nonzero(np.triu(used) if symmetric else used)) - n_shared

"""One fixed effect for each pair, as in three-way gravity."""

import numpy as np

from mlnet._typing import Array
from mlnet.engine.absorbed import AbsorbedEffects
from mlnet.engine.tiles import Tile


class PairEffects(AbsorbedEffects):
    """One for each ordered pair. They absorb all that is constant, such as the mean matrix."""

    span_any_matrix = True

    def __init__(self, n_senders: int, n_receivers: int) -> None:
        self.shape = (n_senders, n_receivers)

    def on_cells(self, effects: Array) -> Array:
        return effects.reshape(1, *self.shape)

    def sums(self, values: Array, tile: Tile) -> Array:
        by_pair = np.zeros(self.shape)
        by_pair[tile.rows, tile.columns] = values.sum(axis=0, dtype=float)
        return self.tied(by_pair.ravel())

    def spanning(self, matrix: Array) -> Array:
        return matrix.ravel()

    def count_parameters(self, used: Array, n_shared: int, symmetric: bool) -> int:
        # The effects are collinear with one layer's worth of the other parameters.
        used = used.reshape(self.shape)
        return int(np.count_nonzero(np.triu(used) if symmetric else used)) - n_shared


class SymmetricPairEffects(PairEffects):
    """One effect for both directions of a pair, kept as a symmetric matrix.

    They absorb only the symmetric part of the mean latent term. Its other part identifies the mean
    connection matrix, which therefore remains a parameter.
    """

    span_any_matrix = False

    def __init__(self, n_nodes: int) -> None:
        super().__init__(n_nodes, n_nodes)
        self.multiplicity = 2 - np.eye(n_nodes, dtype=np.int8).ravel()

    def tied(self, effects: Array) -> Array:
        matrices = effects.reshape(*effects.shape[:-1], *self.shape)
        return ((matrices + matrices.mT) / 2).reshape(effects.shape)

    def count_parameters(self, used: Array, n_shared: int, symmetric: bool) -> int:
        # They are collinear with one effect of each node that it has as sender and as receiver.
        used = used.reshape(self.shape)
        return int(np.count_nonzero(np.triu(used)) - np.count_nonzero(used.any(axis=0)))

"""Fixed effects that the predictor has beside the degree effects, as the sweeps see them."""

from math import prod

import numpy as np

from mlnet._typing import Array
from mlnet.engine.tiles import Tile


class AbsorbedEffects:
    """A set of dummies whose coefficients are estimated, but are of no interest in themselves.

    This class is the empty set; `mlnet.predictor.pair_effects.PairEffects` is a full one. In a
    vector of linear coefficients the effects come after those of the covariates.

    Attributes
    ----------
    shape
        That of the effects when they are laid out for the user.
    """

    shape: tuple[int, ...] = (0, 0)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __bool__(self) -> bool:
        return self.size > 0

    def on_cells(self, effects: Array) -> Array:
        """The effect of each cell, as an array that broadcasts to ``(T, n1, n2)``."""
        return np.zeros((1, 1, 1), effects.dtype)

    def sums(self, values: Array, tile: Tile) -> Array:
        """``(size,)``: the sum of a tile's values over the cells of each dummy."""
        return np.zeros(0)

    def spanning(self, matrix: Array) -> Array:
        """``(size,)``: the effects that add an ``(n1, n2)`` matrix to every layer."""
        return np.zeros(0)

    def count_parameters(self, used: Array, n_shared: int, symmetric: bool) -> int:
        """How many parameters the ``used`` effects add to a model.

        ``n_shared`` is the number of parameters of one layer: its degree effects and its matrix.
        """
        return 0

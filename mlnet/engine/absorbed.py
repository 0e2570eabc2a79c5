"""The interface to further fixed effects, beyond the sender and receiver (degree) effects."""

from math import prod

import numpy as np

from mlnet._typing import Array
from mlnet.engine.tiles import Tile


class AbsorbedEffects:
    """A set of dummy variables whose coefficients are nuisance parameters.

    This base class has no dummies; `mlnet.predictor.pair_effects.PairEffects` has one for each
    pair. In a vector of linear coefficients, the effects come after those of the covariates.

    Attributes
    ----------
    shape
        The shape in which the effects are reported.
    span_any_matrix
        Whether they can stand in for any term that is the same in all layers.
    multiplicity
        How many entries of the vector of effects are tied to be each one's copy, itself included.
    """

    shape: tuple[int, ...] = (0, 0)
    span_any_matrix = False
    multiplicity: Array | int = 1

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __bool__(self) -> bool:
        return self.size > 0

    def on_cells(self, effects: Array) -> Array:
        """The effect of each cell, as an array that broadcasts to ``(T, n1, n2)``."""
        return np.zeros((1, 1, 1), effects.dtype)

    def sums(self, values: Array, tile: Tile) -> Array:
        """``(size,)``: the sum of a tile's values over the cells of each dummy, `tied`."""
        return np.zeros(0)

    def tied(self, effects: Array) -> Array:
        """The mean over the effects that are constrained to be equal, along the last axis."""
        return effects

    def spanning(self, matrix: Array) -> Array:
        """``(size,)``: the effects that add an ``(n1, n2)`` matrix to every layer.

        They are not `tied`, so they may serve only as an offset.
        """
        return np.zeros(0)

    def count_parameters(self, used: Array, n_shared: int, symmetric: bool) -> int:
        """How many parameters the ``used`` effects add to a model.

        ``n_shared`` is the number of parameters of one layer: its degree effects and its matrix.
        """
        return 0

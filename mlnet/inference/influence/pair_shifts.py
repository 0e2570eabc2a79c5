"""Partial pair effects out of many functions of the cells at once.

Pair effects tie the layers together, so each function needs a regression of its own on them. With
the layers' own parameters eliminated, a step of all these regressions is a few large matrix
products, and not one sweep for each function.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.absorbed import AbsorbedEffects
from mlnet.engine.source import Cells, Source
from mlnet.engine.tiles import whole_tile
from mlnet.inference.influence.base import CellFunctions
from mlnet.inference.influence.jacobian import Jacobian
from mlnet.optimize.linear import conjugate_gradients
from mlnet.predictor.blocks import reciprocal


class PairShifts(NamedTuple):
    """What pair effects add to each of ``P`` functions: a matrix, less its fit in every layer.

    Attributes
    ----------
    shifts : (n1, n2, P)
    slopes : (T, m, P)
        Their coefficients on each layer's own parameters.
    """

    jacobian: Jacobian
    shifts: Array
    slopes: Array

    def on(self, cells: Cells) -> Array:
        layers, rows, columns = cells.tile
        matrix, by_row, by_column = (p.mT for p in self.jacobian.split_own(self.slopes[layers]))
        values = -np.tensordot(matrix, self.jacobian.entries[:, rows, columns], 1)
        values += np.moveaxis(self.shifts[rows, columns], -1, 0)
        values -= by_row[:, :, rows, None]
        values -= by_column[:, :, None, columns]
        return values

    def through_layers(self, cells: Cells, scores: Array) -> Array:
        _, rows, columns = cells.tile
        errors = scores.sum(axis=0)[..., None] * self.shifts[rows, columns]
        errors -= self.jacobian.own_through_layers(self.slopes, cells.tile, scores)
        return np.moveaxis(errors, -1, 0)


class PairRegression:
    """Weighted regressions on the pair effects and on the layers' own parameters.

    Values for ``P`` functions and all ordered pairs are ``(P, n1 n2)``.

    Parameters
    ----------
    weight, own_inverse
        As in `BlockArrowInverse`.
    """

    def __init__(
        self,
        source: Source,
        absorbed: AbsorbedEffects,
        jacobian: Jacobian,
        weight: Array,
        own_inverse: Array,
    ) -> None:
        self._absorbed, self._jacobian = absorbed, jacobian
        self._weight, self._own_inverse = weight, own_inverse
        self.cells = Cells(source, whole_tile(source.shape))

    def sums(self, functions: CellFunctions | PairShifts) -> Array:
        """The functions' cross-information with each pair's effect."""
        sums = functions.through_layers(self.cells, self._weight)
        return self._absorbed.tied(sums.reshape(len(sums), self._absorbed.size))

    def solve(
        self, sums: Array, tolerance: Array, explained: Callable[[Array], Array] | None = None
    ) -> Array:
        """The effects that make functions with these `sums` orthogonal to them.

        ``tolerance`` is the error allowed in each function's information. ``explained`` multiplies
        by the information about the effects that any further parameters take up.
        """
        diagonal = reciprocal(self._absorbed.tied(self._weight.sum(axis=0).ravel()))

        def product(shifts: Array) -> Array:
            within = self.sums(self.functions(shifts))
            return within if explained is None else within - explained(shifts)

        return conjugate_gradients(product, lambda rest: rest * diagonal, -sums, tolerance).value

    def functions(self, shifts: Array) -> PairShifts:
        """Effects as functions of the cells, with each layer's own parameters partialled out."""
        weight = self._weight
        matrices = np.ascontiguousarray(shifts.T).reshape(*weight.shape[1:], len(shifts))
        sums = [
            np.tensordot(weight[:, None] * self._jacobian.entries, matrices, 2),
            (weight.swapaxes(0, 1) @ matrices).swapaxes(0, 1),
            (weight.transpose(2, 0, 1).copy() @ matrices.swapaxes(0, 1)).swapaxes(0, 1),
        ]
        return PairShifts(self._jacobian, matrices, self._own_inverse @ np.concatenate(sums, 1))

"""The varying covariates as functions of the cells, one for each of their coefficients."""

from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.coefficients import layer_slopes
from mlnet.engine.source import Cells
from mlnet.inference.influence.base import CellFunctions, Directions, Influence
from mlnet.inference.influence.pair_shifts import PairShifts


class VaryingScores(NamedTuple):
    """`CellFunctions` whose products with the cells' scores are the varying coefficients' scores.

    Attributes
    ----------
    residuals
        One function for each covariate. That of a coefficient is this in its layer, and zero in
        the others.
    kept : (q, T) bool
        The layers that have a coefficient.
    before
        Other functions, which come first.
    """

    residuals: Directions
    kept: Array
    pairs: PairShifts | None = None
    before: CellFunctions | None = None

    def on(self, cells: Cells, transpose: bool = False) -> Array:
        (terms, layers), own = np.nonzero(self.kept), self.residuals.on(cells)
        layers = layers - cells.tile.layers.start
        here = np.flatnonzero((layers >= 0) & (layers < len(own)))
        shape = len(own), len(terms), *own.shape[2:]
        values = np.zeros(shape, own.dtype) if self.pairs is None else self.pairs.on(cells)
        values[layers[here], here] += own[layers[here], terms[here]]
        if self.before is not None:
            values = np.concatenate([self.before.on(cells), values], axis=1)
        return values.swapaxes(2, 3) if transpose else values

    def combined(self, weights: Array, cells: Cells) -> Array:
        """``(T, len(weights), rows, columns)``: combinations of these functions, without them."""
        first, own = np.split(weights, [weights.shape[1] - int(self.kept.sum())], axis=1)
        slopes = layer_slopes(own, len(self.kept), self.kept)[cells.tile.layers]
        values = np.einsum("tpq,tqij->tpij", slopes, self.residuals.on(cells))
        if (pairs := self.pairs) is not None:
            values += PairShifts(pairs.jacobian, pairs.shifts @ own.T, pairs.slopes @ own.T).on(
                cells
            )
        if self.before is not None:
            values += np.einsum("pq,tqij->tpij", first, self.before.on(cells), optimize=True)
        return values

    def through_layers(self, cells: Cells, scores: Array) -> Array:
        errors = (self.residuals.on(cells).swapaxes(0, 1) * scores)[self.kept]
        if self.pairs is not None:
            errors = errors + self.pairs.through_layers(cells, scores)
        if self.before is None:
            return errors
        return np.concatenate([self.before.through_layers(cells, scores), errors])


def linear_directions(influence: Influence) -> tuple[Directions, Array]:
    """The blockwise influence on some combinations of the coefficients, and those combinations.

    Without varying coefficients, these are the coefficients themselves.
    """
    assert influence.blockwise is not None
    functions, free = influence.blockwise.directions, influence.free_combinations
    directions = functions.before if isinstance(functions, VaryingScores) else functions
    assert isinstance(directions, Directions)
    return directions, np.eye(len(influence.conditioning.basis)) if free is None else free

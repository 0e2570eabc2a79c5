"""Partial pair effects out of the varying covariates.

Pair effects tie the layers together, so each coefficient needs a regression of its own on them. All
are solved at once, with the other parameters eliminated, which makes each step a few large matrix
products instead of one sweep for each coefficient.
"""

import numpy as np

from mlnet._typing import Array
from mlnet.engine.absorbed import AbsorbedEffects
from mlnet.engine.source import Cells
from mlnet.engine.tiles import whole_tile
from mlnet.inference.influence.base import Directions
from mlnet.inference.influence.block_arrow import BlockArrowInverse
from mlnet.inference.influence.jacobian import PartialledJacobian
from mlnet.inference.influence.varying_scores import PairShifts, VaryingScores
from mlnet.optimize.linear import conjugate_gradients
from mlnet.predictor.blocks import reciprocal

#: The error allowed in a coefficient's information, as a share of what it has without the effects.
TOLERANCE = 1e-10


class PairFit:
    """The pair effects to add to each coefficient's covariate, to make it orthogonal to them.

    Parameters
    ----------
    scores, cross : VaryingScores and (P, G)
        The covariates without the effects, and their cross-information with the shared parameters.

    Attributes
    ----------
    scores
        Those with the effects.
    information : (P, P)
        What the effects add to the information that the layers' own parameters leave.
    """

    def __init__(
        self,
        factored: BlockArrowInverse,
        absorbed: AbsorbedEffects,
        scores: VaryingScores,
        cross: Array,
    ) -> None:
        self._factored, weight = factored, factored.weight
        self._cells = Cells(factored.source, whole_tile(weight.shape))
        shared, own = (
            self._by_pair(factored.slopes),
            _rows(scores.through_layers(self._cells, weight)),
        )
        steps = factored.shared_inverse @ shared
        diagonal = reciprocal(absorbed.tied(weight.sum(axis=0).ravel()))

        def within_layers(shifts: Array) -> Array:
            return _rows(self._fitted(shifts).through_layers(self._cells, weight))

        sizes = np.sum(weight[:, None] * scores.residuals.on(self._cells) ** 2, axis=(2, 3))
        self._shifts = shifts = conjugate_gradients(
            lambda shifts: absorbed.tied(within_layers(shifts) - shifts @ shared.T @ steps),
            lambda residual: residual * diagonal,
            absorbed.tied(cross @ steps - own),
            TOLERANCE * sizes.T[scores.kept],
        ).value
        half = (own + within_layers(shifts) / 2) @ shifts.T
        self.information = half + half.T
        self.scores = scores._replace(pairs=self._fitted(shifts))

    def shared_cross(self, slopes: Array) -> Array:
        """``(P, G)``: what they add to the cross-information with the shared parameters."""
        return self._shifts @ self._by_pair(slopes).T

    def cross_information(self, functions: Directions) -> Array:
        """``(T, S, P)``: what they add to that with some functions of the cells, layer by layer."""
        weighted = functions.on(self._cells) * self._factored.weight[:, None]
        return np.tensordot(weighted, self._as_matrices(self._shifts), 2)

    def _by_pair(self, slopes: Array) -> Array:
        partialled = PartialledJacobian(self._factored.jacobian, slopes)
        return _rows(partialled.through_layers(self._cells, self._factored.weight))

    def _as_matrices(self, shifts: Array) -> Array:
        return np.ascontiguousarray(shifts.T).reshape(*self._factored.weight.shape[1:], len(shifts))

    def _fitted(self, shifts: Array) -> PairShifts:
        factored, matrices = self._factored, self._as_matrices(shifts)
        weight, jacobian = factored.weight, factored.jacobian
        sums = [
            np.tensordot(weight[:, None] * jacobian.entries, matrices, 2),
            (weight.swapaxes(0, 1) @ matrices).swapaxes(0, 1),
            (weight.transpose(2, 0, 1).copy() @ matrices.swapaxes(0, 1)).swapaxes(0, 1),
        ]
        return PairShifts(jacobian, matrices, factored.own_inverse @ np.concatenate(sums, axis=1))


def _rows(matrices: Array) -> Array:
    return matrices.reshape(len(matrices), matrices.shape[1] * matrices.shape[2])

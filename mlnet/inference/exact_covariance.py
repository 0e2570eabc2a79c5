"""The pair-clustered sandwich of the joint likelihood, with nothing left out.

Each pair's scores move all positions and coefficients, and those move every layer's matrix.
"""

from abc import abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import sweep
from mlnet.engine.tiles import by_pair_block
from mlnet.inference.covariance import Covariance, GroupErrors, Spread
from mlnet.inference.normalize import linear_moves
from mlnet.inference.pair_block import PairBlock
from mlnet.predictor.blocks import invert_stack, with_ones
from mlnet.predictor.factors import gram


class PairErrors(NamedTuple):
    """What some pairs, along the last axis, add to the errors.

    Attributes
    ----------
    compared
        ``connection`` as it counts in a comparison of whole matrices. That leaves out the linear
        map which best accounts for the positions' error, each node counting by its information.
        The map is large where poorly measured nodes sway the normalisation.
    """

    coef: Array
    connection: Array
    compared: Array


class KeptCovariance(Covariance):
    """Keeps every pair's effect on the matrices, so that a test is one product."""

    pair_errors: list[PairErrors]

    @abstractmethod
    def between_nodes(self, side: int) -> Array:
        """``(n, k, n, k)``: the covariance of all of one side's positions."""

    def group_errors(self, layers: Array, turned: bool) -> Iterator[GroupErrors]:
        for coef, connection, compared in self.pair_errors:
            yield GroupErrors(coef, (connection if turned else compared)[layers])

    def node_difference(self, side: int, first: int, second: int) -> Array:
        cross, blocks = (
            self.between_nodes(side)[first, :, second],
            (self.sender, self.receiver)[side].blocks,
        )
        return blocks[first] + blocks[second] - cross - cross.T


class ExactCovariance(KeptCovariance):
    """Computes those effects from the factored information."""

    def _sum_squares(self) -> None:
        exact, source = self.influence.exact, self.influence.surface.source
        assert exact is not None
        self._exact, arrow = exact, exact.arrow
        n_layers, n_entries, size = arrow.curvature.shape
        own_inverse = arrow.own_inverse[:, :n_entries, :n_entries]
        response = arrow.response[:, :n_entries] - own_inverse @ arrow.curvature
        self._response = exact.gains.connection @ response
        self._tiles = by_pair_block(
            source.shape, 4 * (n_entries + size // n_layers), source.bipartite
        )

        self._moves = linear_moves(self.structure.connection)
        sides = zip(self.structure.positions, self.influence.information[1:], strict=True)
        self._regressions = [_regression(*side, self.influence.centred) for side in sides]

        angles = Spread.zeros(1, self.rotation.angles.shape[1])
        spreads = (angles, self.coef, self.connection, self.sender, self.receiver)
        self.pair_errors = []
        self._between_nodes: dict[int, Array] = {}
        for _, (errors, parts) in sweep(source, self._on_block, self._tiles):
            self.pair_errors.append(errors)
            for spread, part in zip(spreads, parts, strict=True):
                spread.add(part)
        self.angle_bse = np.sqrt(angles.variance[0, : self.n_angles])

    def _reported_errors(self, cells: Cells) -> tuple[Array, Array, list[Array]]:
        """Each pair's effect on the angles, the shared parameters, and the reported estimates."""
        exact, arrow, rotation = self._exact, self._exact.arrow, self.rotation
        block = PairBlock(self.influence, self.grouping, cells)
        direct = block.errors(exact.direct).astype(float, copy=False)
        halves = [self._partialled_scores(half, scores[:, 0]) for half, scores in block.halves]
        scores = block.fold(halves[0], halves[-1].swapaxes(1, 2))
        scores += np.tensordot(arrow.curvature, direct, axes=((0, 1), (0, 1)))
        shared = arrow.observed_inverse @ scores

        sender, receiver, _ = arrow.design.split_shared(shared)
        unturned = [
            exact.gains.connection @ direct - np.tensordot(self._response, shared, 1),
            exact.gains.sender @ sender.swapaxes(0, 1),
            exact.gains.receiver @ receiver.swapaxes(0, 1),
        ]
        angles = np.tensordot(rotation.angles, unturned[0], axes=((0, 2), (0, 1)))
        turns = (rotation.connection, rotation.sender, rotation.receiver)
        turned = [
            e + np.tensordot(turn, angles, 1) for e, turn in zip(unturned, turns, strict=True)
        ]
        return angles, shared, turned

    def _on_block(self, cells: Cells) -> tuple[PairErrors, list[Spread]]:
        angles, shared, turned = self._reported_errors(cells)
        coef = self._exact.arrow.design.split_shared(shared)[-1]
        spreads = [Spread.of(errors) for errors in (angles[None], coef[None], *turned)]
        axes = [
            (regression @ errors.swapaxes(0, 1)).reshape(len(regression) ** 2, coef.shape[-1])
            for regression, errors in zip(self._regressions, turned[1:], strict=True)
        ]
        compared = turned[0] + np.tensordot(self._moves, np.concatenate(axes), 1)
        return PairErrors(coef.copy(), turned[0], compared), spreads

    def _partialled_scores(self, cells: Cells, scores: Array) -> Array:
        """``(G, rows, columns)``: the score for the shared parameters, with layers refitted."""
        arrow, (_, rows, columns) = self._exact.arrow, cells.tile
        design = arrow.design
        matrix, by_row, by_column = design.split_own(arrow.response)
        weighted = scores[:, None] * design.entries[:, rows, columns]
        result = np.tensordot(weighted, matrix, axes=((0, 1), (0, 1)))
        if design.predictor.free_effects:
            result += scores.transpose(1, 2, 0).copy() @ by_row[:, rows].swapaxes(0, 1)
            result += (scores.T.copy() @ by_column[:, columns].swapaxes(0, 1)).swapaxes(0, 1)
        result = np.moveaxis(np.negative(result, out=result), -1, 0)

        sender, receiver, coef = design.split_shared(result)
        i, j = np.indices(scores.shape[1:])
        regressors = design.positions
        sender[:, rows.start + i, i, j] += np.einsum(
            "tij,taj->aij", scores, regressors.rows[..., columns]
        )
        receiver[:, columns.start + j, i, j] += np.einsum(
            "tij,tai->aij", scores, regressors.columns[..., rows]
        )
        for total, covariate in zip(coef, cells.covariates, strict=True):
            total += np.sum(scores * covariate, axis=0)
        return result

    def between_nodes(self, side: int) -> Array:
        # The nodes' errors are not kept, and one more sweep serves every comparison.
        def kernel(cells: Cells) -> Array:
            errors = self._reported_errors(cells)[2][1 + side]
            return gram(errors.reshape(errors[..., 0].size, errors.shape[-1]))

        if side not in self._between_nodes:
            parts = sweep(self.influence.surface.source, kernel, self._tiles)
            shape = self.structure.positions[side].T.shape
            self._between_nodes[side] = np.reshape(sum(part for _, part in parts), (*shape, *shape))
        return self._between_nodes[side]


def _regression(positions: Array, information: Array, centred: bool) -> Array:
    """``(k, k, n)``: takes each dimension's errors to their weighted slopes on the positions."""
    design = with_ones(positions, centred)
    weighted = design * information.T[:, None]
    return (invert_stack(gram(weighted, design)) @ weighted)[:, :-1]

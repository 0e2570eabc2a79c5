"""The Jacobian of the joint predictor, split by whose parameters it multiplies.

A layer's own ``m`` parameters are the entries of its matrix, then any sender and receiver effects.
The ``G`` shared ones are the positions, node by node, and then the coefficients that are common to
all layers. Those that vary by layer are held fixed; see `mlnet.inference.influence.varying`.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells, Source
from mlnet.engine.sweep import Sides
from mlnet.engine.tiles import Tile
from mlnet.predictor.tucker import Tucker


@dataclass(frozen=True, eq=False)
class Jacobian:
    """What each parameter multiplies, at one point.

    Attributes
    ----------
    sender, receiver : (rows, n)
    matrices : (T, rows, rows)
        The latent term is ``sender' matrices[t] receiver``.
    free_entries
        The positions in a flattened matrix that are parameters of its layer.
    movable
        How many leading rows of ``sender`` and of ``receiver`` are parameters.
    """

    sender: Array
    receiver: Array
    matrices: Array
    free_entries: Array
    movable: tuple[int, int]
    free_effects: bool
    n_coef: int

    @classmethod
    def at(cls, predictor: Tucker, params: Array, n_coef: int | None = None) -> "Jacobian":
        at = predictor.structure(params)
        pattern, matrices = predictor.pattern(at), predictor.interacting(params)
        free = pattern.entries, pattern.movable, predictor.free_effects
        return cls(at.sender, at.receiver, matrices, *free, len(at.coef[:n_coef]))

    @property
    def n_nodes(self) -> tuple[int, int]:
        return self.sender.shape[1], self.receiver.shape[1]

    @property
    def n_entries(self) -> int:
        return len(self.free_entries)

    @property
    def n_own(self) -> int:
        return self.n_entries + self.free_effects * sum(self.n_nodes)

    @property
    def n_coordinates(self) -> list[int]:
        """The shared parameters of all senders, and of all receivers."""
        return [k * n for k, n in zip(self.movable, self.n_nodes, strict=True)]

    @property
    def n_shared(self) -> int:
        return sum(self.n_coordinates) + self.n_coef

    @cached_property
    def entries(self) -> Array:
        """``(entries, n1, n2)``: what each entry of a layer's matrix multiplies."""
        a, b = np.divmod(self.free_entries, max(len(self.receiver), 1))
        return self.sender[a, :, None] * self.receiver[b, None]

    @cached_property
    def positions(self) -> Sides:
        """``(T, k, n)``: what a sender's position multiplies at each receiver, and the reverse."""
        matrices, (k1, k2) = self.matrices, self.movable
        return Sides(matrices[:, :k1] @ self.receiver, matrices.mT[:, :k2] @ self.sender)

    def split_own(self, values: Array, axis: int = 1) -> list[Array]:
        """The parts for the matrix, the sender effects and the receiver effects."""
        return np.split(values, np.cumsum([self.n_entries, self.n_nodes[0]]), axis=axis)

    def split_shared(self, values: Array) -> list[Array]:
        """From ``(G, ...)``: the senders and the receivers as ``(k, n, ...)``, and the rest."""
        *sides, coef = np.split(values, np.cumsum(self.n_coordinates))
        return [
            part.reshape(n, k, *values.shape[1:]).swapaxes(0, 1)
            for part, n, k in zip(sides, self.n_nodes, self.movable, strict=True)
        ] + [coef]

    def own_through_layers(self, slopes: Array, tile: Tile, scores: Array) -> Array:
        """``(rows, columns, G)``: the scores times ``G`` predictors, summed over the layers.

        ``slopes`` are the ``(T, m, G)`` values of the own parameters in those predictors.
        """
        (matrix, by_row, by_column), (_, rows, columns) = self.split_own(slopes), tile
        weighted = scores[:, None] * self.entries[:, rows, columns]
        result = np.tensordot(weighted, matrix, axes=((0, 1), (0, 1)))
        if self.free_effects:
            result += scores.transpose(1, 2, 0).copy() @ by_row[:, rows].swapaxes(0, 1)
            result += (scores.T.copy() @ by_column[:, columns].swapaxes(0, 1)).swapaxes(0, 1)
        return result


class PartialledJacobian(NamedTuple):
    """The Jacobian in the shared parameters, with each layer's own ones partialled out.

    As in the Frisch-Waugh-Lovell theorem, ``slopes`` are the ``(T, m, G)`` coefficients of the
    shared columns on the own ones. These are `CellFunctions` on tiles through all layers. Any
    ``shifts``, ``(n1, n2, G)``, are added in every layer, to partial out pair effects too.
    """

    jacobian: Jacobian
    slopes: Array
    shifts: Array | None = None

    def at_pairs(self, senders: Array, receivers: Array, source: Source) -> Array:
        """``(a, b, T, G)``: its rows for two ``(a, b)`` arrays of nodes."""
        jacobian = self.jacobian
        matrix, rows, columns = (part.swapaxes(0, 1) for part in jacobian.split_own(self.slopes))
        entries = -jacobian.entries[:, senders, receivers].reshape(len(matrix), senders.size).T
        result = np.empty((*senders.shape, *matrix.shape[1:]))
        flat = result.reshape(senders.size, *matrix.shape[1:])
        np.matmul(entries, matrix.swapaxes(0, 1), out=flat.swapaxes(0, 1))
        if jacobian.free_effects:
            result -= rows[senders]
            result -= columns[receivers]
        if self.shifts is not None:
            result += self.shifts[senders, receivers][..., None, :]
        by_sender, by_receiver, by_coef = jacobian.split_shared(np.moveaxis(result, -1, 0))
        a, b = np.indices(senders.shape)
        by_sender[:, senders, a, b] += jacobian.positions.rows.transpose(1, 2, 0)[:, receivers]
        by_receiver[:, receivers, a, b] += jacobian.positions.columns.transpose(1, 2, 0)[:, senders]
        for column, x in zip(by_coef, source.covariates[: jacobian.n_coef], strict=True):
            column += np.moveaxis(np.broadcast_to(x, source.shape)[:, senders, receivers], 0, -1)
        return result

    def on(self, cells: Cells, transpose: bool = False) -> Array:
        senders, receivers = np.mgrid[cells.tile.rows, cells.tile.columns]
        values = self.at_pairs(senders, receivers, cells.source).transpose(2, 3, 0, 1)
        return values.swapaxes(2, 3) if transpose else values

    def through_layers(self, cells: Cells, scores: Array) -> Array:
        jacobian, (_, rows, columns) = self.jacobian, cells.tile
        result = jacobian.own_through_layers(self.slopes, cells.tile, scores)
        if self.shifts is not None:
            result -= scores.sum(axis=0)[..., None] * self.shifts[rows, columns]
        result = np.moveaxis(np.negative(result, out=result), -1, 0)

        sender, receiver, coef = jacobian.split_shared(result)
        (i, j), (of_sender, of_receiver) = np.indices(scores.shape[1:]), jacobian.positions
        sender[:, rows.start + i, i, j] += np.einsum(
            "tij,taj->aij", scores, of_sender[..., columns]
        )
        receiver[:, columns.start + j, i, j] += np.einsum(
            "tij,tai->aij", scores, of_receiver[..., rows]
        )
        for total, covariate in zip(coef, cells.covariates[: jacobian.n_coef], strict=True):
            total += np.sum(scores * covariate, axis=0)
        return result

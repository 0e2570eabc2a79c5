"""Covariances from influences: multiply by the scores, sum within groups, and square.

An entry of a layer's matrix errs by a direct part, from that layer's cells, and by a part that
runs through a few shared quantities: the coefficients and the angles of the normalising rotation.
Only the blocks of each layer are stored. Any other part is computed when a test asks for it.
"""

from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides, sweep
from mlnet.engine.tiles import by_pair_block
from mlnet.inference.bias import leverage
from mlnet.inference.influence import Directions, Influence
from mlnet.inference.normalize import rotation_derivative
from mlnet.predictor.factors import gram
from mlnet.predictor.structure import Structure

CovType = Literal["pair", "HC0", "nonrobust"]


class Grouping(NamedTuple):
    """Which cells are taken to be independent, and what stands in for their scores.

    ``corrected`` divides each score by the root of one minus its leverage. ``scale`` is the
    dispersion that ``"nonrobust"`` assumes.
    """

    cov_type: CovType
    corrected: bool
    scale: float


class _PairBlock:
    """The cells of a tile and of its mirror, summed into independent groups."""

    def __init__(self, influence: Influence, grouping: Grouping, cells: Cells) -> None:
        self._influence, self._grouping = influence, grouping
        tile = cells.tile
        self.on_diagonal = tile.rows == tile.columns
        self.cells = cells
        self.mirror = cells if self.on_diagonal else Cells(cells.source, tile.mirror)
        self.scores = self._scores(cells)
        self.mirror_scores = self.scores if self.on_diagonal else self._scores(self.mirror)
        self._swapped_scores = np.ascontiguousarray(self.mirror_scores.swapaxes(2, 3))

    def errors(self, directions: Directions) -> Array:
        """What each pair, or each cell, adds to the error in each layer: ``(T, q, groups)``."""
        values = directions.on(self.cells)
        values *= self.scores
        paired = self._grouping.cov_type == "pair" or self.cells.source.symmetric
        if self.on_diagonal and not paired:
            return _flat(values)
        mirrored = directions.on(self.mirror, transpose=True)
        mirrored *= self._swapped_scores
        if not paired:
            return np.concatenate([_flat(values), _flat(mirrored)], axis=-1)
        values += mirrored
        if self.on_diagonal:
            size = values.shape[-1]
            values *= (np.tri(size) - np.eye(size) / 2).astype(values.dtype)
        return _flat(values)

    def over_layers(self, errors: Array) -> Array:
        """Sum over the layers if a group runs through them."""
        return errors.sum(axis=0, keepdims=True) if self._grouping.cov_type == "pair" else errors

    def node_squares(self, directions: Directions, subscripts: str) -> list[Array]:
        """Each node's sum of squared errors from the tile, and from a distinct mirror."""
        halves = [(self.cells, self.scores), (self.mirror, self.mirror_scores)]
        squares = []
        for cells, scores in halves[: 2 - self.on_diagonal]:
            values = directions.on(cells)
            values *= scores
            values = self.over_layers(values)
            squares.append(np.einsum(subscripts, values, values))
        return squares

    def _scores(self, cells: Cells) -> Array:
        surface, share = self._influence.surface, self._influence.leverage
        score, weight = surface.likelihood.derivatives(cells.y, surface.eta(cells))
        if self._grouping.cov_type == "nonrobust":
            score = np.sqrt(self._grouping.scale * weight)
        elif self._grouping.corrected:
            hat = leverage(share, weight, cells) if isinstance(share, Sides) else share
            score *= (1 - hat) ** -0.5
        return cells.weigh(score)[:, None]


def _flat(values: Array) -> Array:
    return values.reshape(*values.shape[:2], values.shape[2] * values.shape[3])


class Covariance:
    """The covariance of the coefficients, the connection matrices and each node's position.

    Attributes
    ----------
    coef : (p, p)
    connection : (T, k1 k2, k1 k2)
    sender, receiver : (k, k, n)
    angle_bse : (r,)
        The standard errors of the angles of the rotation.
    direct : (T, k1 k2, k1 k2)
        The part of ``connection`` that comes from the layer's own cells.
    """

    def __init__(self, influence: Influence, structure: Structure, grouping: Grouping) -> None:
        self._influence, self.grouping = influence, grouping
        self._rotation = rotation = rotation_derivative(structure)
        self._n_coef = n_coef = len(structure.coef)
        self.direct, self._cross, self._shared, nodes = self._sum_squares(structure)

        # The coefficients move the matrices, and through them the rotation.
        turns = [rotation.connection, rotation.sender, rotation.receiver]
        responses = influence.response or [np.zeros((*turn.shape[:-1], 0)) for turn in turns]
        self._unturned = np.concatenate([responses[0], np.zeros_like(turns[0])], axis=-1)
        coef_angles = np.sum(rotation.angles @ responses[0], axis=0)
        self._loadings, *node_loadings = (
            np.concatenate([response + turn @ coef_angles, turn], axis=-1)
            for response, turn in zip(responses, turns, strict=True)
        )

        if influence.shrinkage is not None:
            self.direct += influence.shrinkage.connection
            nodes = [a + b for a, b in zip(nodes, influence.shrinkage[1:], strict=True)]
        self.coef = self._shared[:n_coef, :n_coef]
        self.angle_bse = np.sqrt(np.diag(self._shared)[n_coef:])
        self.connection = self.direct + _through_shared(self._loadings, self._cross, self._shared)
        self.sender, self.receiver = (
            own + np.einsum("ang,bng->abn", loadings @ self._shared, loadings)
            for own, loadings in zip(nodes, node_loadings, strict=True)
        )

    def of_contrasts(self, coef: Array, layers: Array, weights: Array, turned: bool) -> Array:
        """The covariance of ``q`` linear combinations of the estimates.

        Parameters
        ----------
        coef : (q, p)
        layers : (s,)
            The layers that they involve.
        weights : (q, s, k1 k2)
        turned
            Whether to count the error in the normalising rotation.
        """
        loadings = np.tensordot(weights, (self._loadings if turned else self._unturned)[layers], 2)
        loadings[:, : self._n_coef] += coef
        cross = np.tensordot(weights, self._cross[layers], 2)
        flat = weights.reshape(len(weights), -1)
        if self.grouping.cov_type == "pair" and len(layers) > 1:
            direct = self._direct_across_layers(layers, flat)
            if self._influence.shrinkage is not None:
                direct += _within_layers(weights, self._influence.shrinkage.connection[layers])
        else:
            direct = _within_layers(weights, self.direct[layers])
        return direct + _through_shared(loadings, cross, self._shared)

    def full(self) -> Array:
        """The whole matrix: the coefficients, then each layer's entries."""
        n_layers, n_entries, n_shared = self._loadings.shape
        size, padding = n_layers * n_entries, ((self._n_coef, 0), (0, 0))
        if self.grouping.cov_type == "pair" and size:
            direct = self._direct_across_layers(np.arange(n_layers), None)
            if self._influence.shrinkage is not None:
                direct += block_diag(*self._influence.shrinkage.connection)
        else:
            direct = block_diag(*self.direct)
        loadings = np.vstack(
            [np.eye(self._n_coef, n_shared), self._loadings.reshape(size, n_shared)]
        )
        cross = np.pad(self._cross.reshape(size, n_shared), padding)
        return np.pad(direct, (self._n_coef, 0)) + _through_shared(loadings, cross, self._shared)

    def _sum_squares(self, structure: Structure) -> tuple[Array, Array, Array, list[Array]]:
        influence, source = self._influence, self._influence.surface.source
        n_layers, n_angles, n_entries = self._rotation.angles.shape
        angles = self._rotation.angles.astype(source.dtype)

        def kernel(cells: Cells) -> tuple[list[Array], list[Array], list[Array]]:
            block = _PairBlock(influence, self.grouping, cells)
            direct = block.errors(influence.connection)
            if self.grouping.cov_type == "pair":
                stacked = direct.reshape(n_layers * n_entries, direct.shape[-1])
                shared = (angles.swapaxes(0, 1).reshape(n_angles, len(stacked)) @ stacked)[None]
            else:
                shared = angles @ direct
            if influence.coef is not None:
                coef = block.over_layers(block.errors(influence.coef))
                shared = np.concatenate([coef, shared], axis=1)
            return (
                [gram(direct), gram(direct, shared), gram(shared).sum(axis=0)],
                block.node_squares(influence.sender, "taij,tbij->abi"),
                block.node_squares(influence.receiver, "taij,tbij->abj"),
            )

        n_shared = self._n_coef + n_angles
        direct = np.zeros((n_layers, n_entries, n_entries))
        cross, shared = np.zeros((n_layers, n_entries, n_shared)), np.zeros((n_shared, n_shared))
        nodes = [np.zeros((len(side), *side.shape)) for side in structure.positions]
        tiles = by_pair_block(source.shape, n_entries + self._n_coef)
        for tile, (sums, senders, receivers) in sweep(source, kernel, tiles):
            for total, part in zip((direct, cross, shared), sums, strict=True):
                total += part
            for half, sender, receiver in zip(
                (tile, tile.mirror), senders, receivers, strict=False
            ):
                nodes[0][..., half.rows] += sender
                nodes[1][..., half.columns] += receiver
        return direct, cross, shared, nodes

    def _direct_across_layers(self, layers: Array, weights: Array | None) -> Array:
        influence = self._influence
        if len(layers) < len(self.direct):
            share = influence.leverage
            influence = replace(
                influence,
                surface=influence.surface.select(layers),
                connection=Directions(influence.connection.thin.select(layers)),
                leverage=share.select(layers) if isinstance(share, Sides) else share,
            )
        source = influence.surface.source
        tiles = by_pair_block(source.shape, self.direct.shape[1])

        def kernel(cells: Cells) -> Array:
            errors = _PairBlock(influence, self.grouping, cells).errors(influence.connection)
            stacked = errors.reshape(-1, errors.shape[-1]).astype(np.float64)
            return stacked if weights is None else weights @ stacked

        size = len(layers) * self.direct.shape[1] if weights is None else len(weights)
        total = np.zeros((size, size))
        for _, errors in sweep(source, kernel, tiles):
            total += gram(errors)
        return total


def _within_layers(weights: Array, blocks: Array) -> Array:
    return np.einsum("qsa,sab,rsb->qr", weights, blocks, weights, optimize=True)


def _through_shared(loadings: Array, cross: Array, shared: Array) -> Array:
    """What the shared quantities add to the covariance of the direct parts."""
    half = gram(loadings, cross + loadings @ shared / 2)
    return half + half.swapaxes(-1, -2)

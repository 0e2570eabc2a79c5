"""The exact inverse of the joint information, for problems small enough to factor.

Each layer's own parameters (its matrix, then its sender and receiver effects) meet the other
layers' only through the shared ones (the positions node by node, then the coefficients). The
information is therefore an arrow, and eliminating the layers leaves one dense matrix.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import linalg

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides, sweep
from mlnet.engine.tiles import whole_layers
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import reciprocal
from mlnet.predictor.structure import Structure

#: Added to a unit diagonal, for the directions in which a sparse layer has no information.
JITTER = 1e-10


def arrow_cost(shape: tuple[int, ...], rank: tuple[int, ...], n_coef: int) -> tuple[float, float]:
    """About how many bytes and floating-point operations the exact covariance takes."""
    n_layers, n, _ = shape
    entries, shared = rank[0] * rank[1], n * sum(rank) + n_coef
    own = entries + 2 * n
    held = n_layers * (own * (own + shared) + n**2 * (6 + entries / 2)) + 4 * shared**2
    by_layer = n_layers * own * (own**2 + own * shared + shared**2)
    by_pair = n**2 * shared * (shared / 2 + n_layers * (2 + 2 * entries))
    return 8.0 * held, 2.0 * (by_layer + by_pair)


class _Layers(NamedTuple):
    """What some layers contribute; see `Arrow`."""

    score: Array
    weight: Array
    own_inverse: Array
    response: Array
    curvature: Array
    own_variance: Array
    mirror_covariance: Array


class Arrow:
    """The factored information at a maximum, with the positions held centred and orthonormal.

    Attributes
    ----------
    score, weight : (T, n, n)
    own_inverse : (T, m, m)
        The inverse information about each layer's ``m`` own parameters.
    response : (T, m, G)
        Minus how they move with the ``G`` shared parameters.
    shared_inverse : (G, G)
    own_variance, mirror_covariance : (T, n, n)
        What the own parameters add to the variance of a cell's predictor, and to its covariance
        with the reverse cell's.
    curvature : (T, k1 k2, G)
    observed_inverse : (G, G)
        The residuals' part of the Hessian between the matrices and the shared parameters, and
        ``shared_inverse`` with all such parts counted. Unless ``observed``, that part is taken
        at its mean of zero.
    """

    def __init__(self, point: Point, at: Structure, nodes: Sides, observed: bool) -> None:
        self.point, self.at = point, at
        source = point.problem.source
        self.n_entries = n_entries = at.connection[0].size
        size = at.sender.size + at.receiver.size + len(at.coef)
        information, bend = np.zeros((2, size, size))
        stored: list[Array] = []
        tiles = whole_layers(source.shape, n_entries + 4 * (len(at.sender) + len(at.receiver)))
        for tile, (layers, *sums) in sweep(source, partial(_eliminate, point, at, observed), tiles):
            stored = stored or [np.empty((source.shape[0], *part.shape[1:])) for part in layers]
            for whole, part in zip(stored, layers, strict=True):
                whole[tile.layers] = part
            information += sums[0]
            bend += sums[1]
        self.score, self.weight, self.own_inverse, self.response, self.curvature = stored[:5]
        self.own_variance, self.mirror_covariance = stored[5:]

        constraints = linalg.block_diag(
            *(
                np.kron(np.vstack([positions, live]).T, np.eye(len(positions)))
                for positions, live in zip(at.positions, nodes, strict=True)
            ),
            np.zeros((len(at.coef), 0)),
        )
        scale = np.sqrt(reciprocal(np.diag(information)))
        self.shared_inverse = _constrained_inverse(information, scale, constraints, np.linalg.inv)
        self.observed_inverse = self.shared_inverse
        try:
            if observed:
                self.observed_inverse = _constrained_inverse(
                    information + bend, scale, constraints, _definite_inverse
                )
        except np.linalg.LinAlgError:
            # Only short of a maximum, or along a direction that is flat to rounding.
            self.curvature[:] = 0

    def solve(self, score: Array) -> Array:
        """Solve with the Gauss-Newton part of the Hessian."""
        predictor, at = self.point.problem.predictor, self.at
        given = Structure(*predictor.split(score))
        own = np.hstack([given.connection.reshape(len(at.connection), -1), *given.effects])
        shared = predictor.join([given.sender.T, given.receiver.T, given.coef])
        shared = self.shared_inverse @ (shared - np.tensordot(own, self.response, 2))
        own = (self.own_inverse @ own[..., None])[..., 0] - self.response @ shared
        *positions, coef = self.split_shared(shared)
        return predictor.join([*positions, *self.split_own(own), coef])

    def split_own(self, values: Array, axis: int = 1) -> list[Array]:
        """The parts for the matrix, the sender effects and the receiver effects."""
        return np.split(values, np.cumsum([self.n_entries, self.at.sender.shape[1]]), axis=axis)

    def split_shared(self, values: Array) -> list[Array]:
        """From ``(G, ...)``: the senders and the receivers as ``(k, n, ...)``, and the rest."""
        *sides, coef = np.split(values, np.cumsum([side.size for side in self.at.positions]))
        return [
            part.reshape(*side.T.shape, *values.shape[1:]).swapaxes(0, 1)
            for part, side in zip(sides, self.at.positions, strict=True)
        ] + [coef]


def entry_regressors(at: Structure) -> Array:
    """``(k1 k2, n, n)``: what each entry of a connection matrix multiplies."""
    products = at.sender[:, None, :, None] * at.receiver[None, :, None, :]
    return products.reshape(at.connection[0].size, *products.shape[2:])


def position_regressors(at: Structure, layers: slice) -> Sides:
    """``(T, k, n)``: what a sender's position multiplies at each receiver, and the reverse."""
    connection = at.connection[layers]
    return Sides(connection @ at.receiver, connection.swapaxes(1, 2) @ at.sender)


def _eliminate(
    point: Point, at: Structure, observed: bool, cells: Cells
) -> tuple[_Layers, Array, Array]:
    score, weight = (part.astype(float) for part in point.surface.residuals(cells))
    # The ridge acts as a cell of the interaction alone that was observed to be zero.
    ridge, entries = point.problem.ridge, entry_regressors(at)
    own_inverse = _own_inverse(weight, weight + ridge, entries)
    between, shared = _shared_information(at, cells, weight, weight + ridge, entries)
    response = own_inverse @ between
    shared -= np.tensordot(between, response, axes=((0, 1), (0, 1)))

    connection = at.connection[cells.tile.layers]
    pulled = observed * (score - ridge * (at.sender.T @ connection @ at.receiver))
    curvature, direct = _curvature(at, connection, pulled, len(shared))
    count = len(entries)
    moved = response[:, :count] - own_inverse[:, :count, :count] @ curvature / 2
    half = np.tensordot(curvature, moved, axes=((0, 1), (0, 1))) - direct
    layers = _Layers(
        score, weight, own_inverse, response, curvature, *_own_variances(own_inverse, entries)
    )
    return layers, shared, half + half.T


def _own_inverse(weight: Array, penalised: Array, entries: Array) -> Array:
    (count, n, _), nodes = entries.shape, np.arange(weight.shape[1])
    rows, columns = count + nodes, count + n + nodes
    half = np.zeros((len(weight), count + 2 * n, count + 2 * n))
    flat = entries.reshape(count, n * n)
    half[:, :count, :count] = (penalised.reshape(-1, 1, n * n) * flat) @ flat.T / 2
    half[:, :count, rows] = np.einsum("tij,eij->tei", weight, entries)
    half[:, :count, columns] = np.einsum("tij,eij->tej", weight, entries)
    half[:, rows, rows], half[:, columns, columns] = weight.sum(axis=2) / 2, weight.sum(axis=1) / 2
    half[:, count : count + n, count + n :] = weight
    information = half + half.swapaxes(1, 2)

    diagonal = np.einsum("taa->ta", information)
    scale = np.sqrt(reciprocal(diagonal))
    # Raising every sender's effect and lowering every receiver's changes nothing.
    shift = np.sqrt(diagonal) * np.repeat([0, 1, -1], [count, n, n])
    shift *= np.sqrt(reciprocal(np.sum(shift**2, axis=1, keepdims=True)))
    outer = scale[:, :, None] * scale[:, None]
    regular = information * outer + shift[:, :, None] * shift[:, None]
    return np.linalg.inv(regular + JITTER * np.eye(regular.shape[1])) * outer


def _shared_information(
    at: Structure, cells: Cells, weight: Array, penalised: Array, entries: Array
) -> tuple[Array, Array]:
    """The information between own and shared parameters, and among the shared ones."""
    n_layers, n, _ = weight.shape
    nodes, regressors = np.arange(n), position_regressors(at, cells.tile.layers)
    covariates = np.array(cells.covariates, dtype=float).reshape(len(at.coef), *weight.shape)
    weighted = weight * covariates
    between, diagonal, with_coef = [], [], []
    for side, regressor in enumerate(regressors):
        k, per_node = regressor.shape[1], regressor.swapaxes(1, 2)
        plain, ridged, products, by_covariate = (
            values.swapaxes(-1, -2) if side else values
            for values in (weight, penalised, entries, weighted)
        )
        own = np.zeros((n_layers, n, n, k))
        own[:, nodes, nodes] = plain @ per_node
        other = plain.swapaxes(1, 2)[..., None] * per_node[:, :, None]
        matrix = (ridged[:, None] * products) @ per_node[:, None]
        parts = [matrix, other, own] if side else [matrix, own, other]
        between.append(np.concatenate(parts, axis=1).reshape(n_layers, len(entries) + 2 * n, n * k))
        blocks = np.einsum("tij,tja,tjb->iab", ridged, per_node, per_node, optimize=True)
        diagonal.append(linalg.block_diag(*blocks) if k else np.zeros((0, 0)))
        with_coef.append((by_covariate @ per_node).sum(axis=1).reshape(len(at.coef), n * k))
    sums = [np.tensordot(weighted, entries, ((2, 3), (1, 2))), weighted.sum(3), weighted.sum(2)]
    between.append(np.concatenate(sums, axis=2).transpose(1, 2, 0))

    across = np.einsum("tij,taj,tbi->iajb", penalised, *regressors, optimize=True)
    across = across.reshape(at.sender.size, at.receiver.size)
    coef = np.tensordot(weighted, covariates, ((1, 2, 3), (1, 2, 3)))
    shared = np.block(
        [
            [diagonal[0], across, with_coef[0].T],
            [across.T, diagonal[1], with_coef[1].T],
            [*with_coef, coef],
        ]
    )
    return np.concatenate(between, axis=2), shared


def _curvature(at: Structure, connection: Array, score: Array, size: int) -> tuple[Array, Array]:
    """The scores times the second derivatives of the predictor.

    The first part is between the matrices and the shared parameters. The second is the block
    between senders and receivers, above the diagonal only.
    """
    n_layers, k1, k2 = connection.shape
    first, last = at.sender.size, at.sender.size + at.receiver.size
    with_matrix, direct = np.zeros((n_layers, k1 * k2, size)), np.zeros((size, size))
    by_sender = np.einsum("tib,ac->tabic", score @ at.receiver.T, np.eye(k1))
    by_receiver = np.einsum("taj,bc->tabjc", at.sender @ score, np.eye(k2))
    with_matrix[..., :first] = by_sender.reshape(n_layers, k1 * k2, first)
    with_matrix[..., first:last] = by_receiver.reshape(n_layers, k1 * k2, last - first)
    across = np.tensordot(score, connection, (0, 0)).transpose(0, 2, 1, 3)
    direct[:first, first:last] = across.reshape(first, last - first)
    return with_matrix, direct


def _own_variances(inverse: Array, entries: Array) -> tuple[Array, Array]:
    count, n, _ = entries.shape
    matrix, rows, columns = slice(count), slice(count, count + n), slice(count + n, None)
    half = np.tensordot(inverse[:, matrix, matrix], entries, 1) / 2
    half += inverse[:, matrix, rows, None] + inverse[:, matrix, None, columns]
    row, column, both = (
        np.einsum("tii->ti", inverse[:, a, b])
        for a, b in ((rows, rows), (columns, columns), (rows, columns))
    )
    own = np.einsum("teij,eij->tij", half, entries) + inverse[:, rows, columns]
    mirror = np.einsum("teij,eji->tij", half, entries) + both[:, :, None]
    mirror = mirror + mirror.swapaxes(1, 2) + inverse[:, rows, rows] + inverse[:, columns, columns]
    return 2 * own + row[:, :, None] + column[:, None], mirror * ~np.eye(n, dtype=bool)


def _definite_inverse(matrix: Array) -> Array:
    root = np.linalg.inv(np.linalg.cholesky(matrix))
    return root.T @ root


def _constrained_inverse(
    matrix: Array, scale: Array, constraints: Array, invert: Callable[[Array], Array]
) -> Array:
    """The inverse on the directions that are orthogonal to the columns of ``constraints``."""
    basis = np.linalg.qr(scale[:, None] * constraints)[0]

    def projected(values: Array) -> Array:
        values = values - basis @ (basis.T @ values)
        return values - values @ basis @ basis.T

    outer = np.outer(scale, scale)
    regular = projected(matrix * outer) + basis @ basis.T + np.diag(np.where(scale, JITTER, 1))
    return projected(invert(regular)) * outer

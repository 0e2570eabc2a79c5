"""The information of a few whole layers, with their own parameters eliminated.

A layer's own parameters are the entries of its matrix, then any sender and receiver effects. The
shared ones are the positions node by node, then the coefficients.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import reciprocal
from mlnet.predictor.tucker import Tucker

#: Added to a unit diagonal, for the directions in which a sparse layer has no information.
JITTER = 1e-10


class Design:
    """What each parameter of a `Tucker` predictor multiplies, at one point."""

    def __init__(self, predictor: Tucker, params: Array) -> None:
        self.predictor, self.params, self.at = predictor, params, predictor.structure(params)
        self.pattern, self.matrices = predictor.pattern(self.at), predictor.interacting(params)
        self.n_nodes = [len(live) for live in predictor.nodes]
        self.n_entries = len(self.pattern.entries)
        self.shared_sizes = [k * n for k, n in zip(self.pattern.movable, self.n_nodes, strict=True)]
        self.n_shared = sum(self.shared_sizes) + len(self.at.coef)
        self.n_own = self.n_entries + predictor.free_effects * sum(self.n_nodes)

    @cached_property
    def entries(self) -> Array:
        """``(entries, n1, n2)``: what each entry of a layer's matrix multiplies."""
        a, b = np.divmod(self.pattern.entries, max(len(self.at.receiver), 1))
        return self.at.sender[a, :, None] * self.at.receiver[b, None]

    @cached_property
    def positions(self) -> Sides:
        """``(T, k, n)``: what a sender's position multiplies at each receiver, and the reverse."""
        matrices, (k1, k2) = self.matrices, self.pattern.movable
        return Sides(matrices[:, :k1] @ self.at.receiver, matrices.mT[:, :k2] @ self.at.sender)

    def split_own(self, values: Array, axis: int = 1) -> list[Array]:
        """The parts for the matrix, the sender effects and the receiver effects."""
        return np.split(values, np.cumsum([self.n_entries, self.n_nodes[0]]), axis=axis)

    def split_shared(self, values: Array) -> list[Array]:
        """From ``(G, ...)``: the senders and the receivers as ``(k, n, ...)``, and the rest."""
        *sides, coef = np.split(values, np.cumsum(self.shared_sizes))
        return [
            part.reshape(n, k, *values.shape[1:]).swapaxes(0, 1)
            for part, n, k in zip(sides, self.n_nodes, self.pattern.movable, strict=True)
        ] + [coef]


class Layers(NamedTuple):
    """What some layers contribute; see `Arrow`."""

    score: Array
    weight: Array
    own_inverse: Array
    response: Array
    curvature: Array
    own_variance: Array
    mirror_covariance: Array


def eliminate(
    point: Point, design: Design, observed: bool, cells: Cells
) -> tuple[Layers, Array, Array]:
    """The layers' parts, what they add to the shared information, and to its residual part."""
    score, weight = (part.astype(float) for part in point.surface.residuals(cells))
    # The ridge acts as a cell of the interaction alone that was observed to be zero.
    ridge, at = cells.tile.cut(point.problem.ridges), design.at
    own_inverse = _own_inverse(design, weight, weight + ridge)
    between, shared = _shared_information(design, cells, weight, weight + ridge)
    response = own_inverse @ between
    shared -= np.tensordot(between, response, axes=((0, 1), (0, 1)))

    matrices = design.matrices[cells.tile.layers]
    pulled = observed * (score - ridge * (at.sender.T @ matrices @ at.receiver))
    curvature, direct = _curvature(design, matrices, pulled)
    count = design.n_entries
    moved = response[:, :count] - own_inverse[:, :count, :count] @ curvature / 2
    half = np.tensordot(curvature, moved, axes=((0, 1), (0, 1))) - direct
    variances = _own_variances(design, own_inverse, cells.source.bipartite)
    return (
        Layers(score, weight, own_inverse, response, curvature, *variances),
        shared,
        half + half.T,
    )


def _own_inverse(design: Design, weight: Array, penalised: Array) -> Array:
    entries, count, (n1, n2) = design.entries, design.n_entries, design.n_nodes
    half, shift = np.zeros((len(weight), design.n_own, design.n_own)), np.zeros(design.n_own)
    flat = entries.reshape(count, n1 * n2)
    half[:, :count, :count] = (penalised.reshape(-1, 1, n1 * n2) * flat) @ flat.T / 2
    if design.predictor.free_effects:
        rows, columns = count + np.arange(n1), count + n1 + np.arange(n2)
        half[:, :count, rows] = np.einsum("tij,eij->tei", weight, entries)
        half[:, :count, columns] = np.einsum("tij,eij->tej", weight, entries)
        half[:, rows, rows], half[:, columns, columns] = weight.sum(2) / 2, weight.sum(1) / 2
        half[:, count : count + n1, count + n1 :] = weight
        # Raising every sender's effect and lowering every receiver's changes nothing.
        shift[rows], shift[columns] = 1, -1
    information = half + half.swapaxes(1, 2)

    diagonal = np.einsum("taa->ta", information)
    scale, idle = np.sqrt(reciprocal(diagonal)), np.sqrt(diagonal) * shift
    idle *= np.sqrt(reciprocal(np.sum(idle**2, axis=1, keepdims=True)))
    outer = scale[:, :, None] * scale[:, None]
    regular = information * outer + idle[:, :, None] * idle[:, None]
    return np.linalg.inv(regular + JITTER * np.eye(design.n_own)) * outer


def _shared_information(
    design: Design, cells: Cells, weight: Array, penalised: Array
) -> tuple[Array, Array]:
    """The information between own and shared parameters, and among the shared ones."""
    n_layers, n_coef, entries = len(weight), len(design.at.coef), design.entries
    regressors = [side[cells.tile.layers] for side in design.positions]
    with_effects = design.predictor.free_effects
    covariates = np.array(cells.covariates, dtype=float).reshape(n_coef, *weight.shape)
    weighted = weight * covariates
    between, diagonal, with_coef = [], [], []
    for side, regressor in enumerate(regressors):
        n, k, per_node = design.n_nodes[side], regressor.shape[1], regressor.swapaxes(1, 2)
        plain, ridged, products, by_covariate = (
            values.swapaxes(-1, -2) if side else values
            for values in (weight, penalised, entries, weighted)
        )
        parts = [(ridged[:, None] * products) @ per_node[:, None]]
        if with_effects:
            own = np.zeros((n_layers, n, n, k))
            own[:, np.arange(n), np.arange(n)] = plain @ per_node
            other = plain.swapaxes(1, 2)[..., None] * per_node[:, :, None]
            parts += [other, own] if side else [own, other]
        between.append(np.concatenate(parts, axis=1).reshape(n_layers, design.n_own, n * k))
        blocks = np.einsum("tij,tja,tjb->iab", ridged, per_node, per_node, optimize=True)
        diagonal.append(linalg.block_diag(*blocks) if k else np.zeros((0, 0)))
        with_coef.append((by_covariate @ per_node).sum(axis=1).reshape(n_coef, n * k))
    sums = [np.tensordot(weighted, entries, ((2, 3), (1, 2))), weighted.sum(3), weighted.sum(2)]
    between.append(np.concatenate(sums[: 3 if with_effects else 1], axis=2).transpose(1, 2, 0))

    across = np.einsum("tij,taj,tbi->iajb", penalised, *regressors, optimize=True)
    across = across.reshape(design.shared_sizes)
    coef = np.tensordot(weighted, covariates, ((1, 2, 3), (1, 2, 3)))
    shared = np.block(
        [
            [diagonal[0], across, with_coef[0].T],
            [across.T, diagonal[1], with_coef[1].T],
            [*with_coef, coef],
        ]
    )
    return np.concatenate(between, axis=2), shared


def _curvature(design: Design, matrices: Array, score: Array) -> tuple[Array, Array]:
    """The scores times the second derivatives of the predictor.

    The first part is between the matrices and the shared parameters. The second is the block
    between senders and receivers, above the diagonal only.
    """
    at, (k1, k2), size = design.at, design.pattern.movable, design.n_shared
    a, b = np.divmod(design.pattern.entries, max(len(at.receiver), 1))
    first, last = np.cumsum(design.shared_sizes)
    with_matrix, direct = np.zeros((len(score), len(a), size)), np.zeros((size, size))
    by_sender = (at.receiver[b] @ score.mT)[..., None] * (a[:, None, None] == np.arange(k1))
    by_receiver = (at.sender[a] @ score)[..., None] * (b[:, None, None] == np.arange(k2))
    with_matrix[..., :first] = by_sender.reshape(len(score), len(a), first)
    with_matrix[..., first:last] = by_receiver.reshape(len(score), len(a), last - first)
    across = np.tensordot(score, matrices[:, :k1, :k2], (0, 0)).transpose(0, 2, 1, 3)
    direct[:first, first:last] = across.reshape(first, last - first)
    return with_matrix, direct


def _own_variances(design: Design, inverse: Array, bipartite: bool) -> tuple[Array, Array]:
    entries, count, n = design.entries, design.n_entries, design.n_nodes[0]
    matrix, rows, columns = slice(count), slice(count, count + n), slice(count + n, None)
    half = np.tensordot(inverse[:, matrix, matrix], entries, 1) / 2
    own = mirror = np.zeros(1)
    if design.predictor.free_effects:
        half += inverse[:, matrix, rows, None] + inverse[:, matrix, None, columns]
        row, column = (np.einsum("tii->ti", inverse[:, side, side]) for side in (rows, columns))
        own = 2 * inverse[:, rows, columns] + row[:, :, None] + column[:, None]
        if not bipartite:
            both = np.einsum("tii->ti", inverse[:, rows, columns])[:, :, None]
            mirror = both + (inverse[:, rows, rows] + inverse[:, columns, columns]) / 2
    own = own + 2 * np.einsum("teij,eij->tij", half, entries)
    if bipartite:
        return own, np.zeros((len(own), 1, 1))
    mirror = mirror + np.einsum("teij,eji->tij", half, entries)
    return own, (mirror + mirror.swapaxes(1, 2)) * ~np.eye(n, dtype=bool)

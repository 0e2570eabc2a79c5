"""The information of a few whole layers, with each layer's own parameters eliminated."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.inference.influence.jacobian import Jacobian
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import reciprocal

#: Added to a unit diagonal, for the directions in which a sparse layer has no information.
JITTER = 1e-10


class Layers(NamedTuple):
    """What some layers contribute; see `BlockArrowInverse`."""

    score: Array
    weight: Array
    own_inverse: Array
    slopes: Array
    curvature: Array
    own_variance: Array
    mirror_covariance: Array


def eliminate(
    point: Point, jacobian: Jacobian, observed: bool, cells: Cells
) -> tuple[Layers, Array, Array]:
    """The layers' own parts, and what they add to two ``(G, G)`` Schur complements.

    The first is that of the information. The second is what the ``observed`` Hessian adds to it.
    """
    score, weight = (part.astype(float) for part in point.surface.residuals(cells))
    # The ridge is the likelihood of an extra observation of zero on each cell's latent term.
    ridge = cells.tile.cut(point.problem.ridges)
    own_inverse = _own_inverse(jacobian, weight, weight + ridge)
    between, shared = _shared_information(jacobian, cells, weight, weight + ridge)
    slopes = own_inverse @ between
    shared -= np.tensordot(between, slopes, axes=((0, 1), (0, 1)))

    matrices = jacobian.matrices[cells.tile.layers]
    penalised_score = observed * (
        score - ridge * (jacobian.sender.T @ matrices @ jacobian.receiver)
    )
    curvature, direct = _curvature(jacobian, matrices, penalised_score)
    count = jacobian.n_entries
    moved = slopes[:, :count] - own_inverse[:, :count, :count] @ curvature / 2
    half = np.tensordot(curvature, moved, axes=((0, 1), (0, 1))) - direct
    variances = _own_variances(jacobian, own_inverse, cells.source.bipartite)
    return (
        Layers(score, weight, own_inverse, slopes, curvature, *variances),
        shared,
        half + half.T,
    )


def _own_inverse(jacobian: Jacobian, weight: Array, penalised: Array) -> Array:
    entries, count, (n1, n2) = jacobian.entries, jacobian.n_entries, jacobian.n_nodes
    half, shift = np.zeros((len(weight), jacobian.n_own, jacobian.n_own)), np.zeros(jacobian.n_own)
    flat = entries.reshape(count, n1 * n2)
    half[:, :count, :count] = (penalised.reshape(-1, 1, n1 * n2) * flat) @ flat.T / 2
    if jacobian.free_effects:
        rows, columns = count + np.arange(n1), count + n1 + np.arange(n2)
        half[:, :count, rows] = np.einsum("tij,eij->tei", weight, entries)
        half[:, :count, columns] = np.einsum("tij,eij->tej", weight, entries)
        half[:, rows, rows], half[:, columns, columns] = weight.sum(2) / 2, weight.sum(1) / 2
        half[:, count : count + n1, count + n1 :] = weight
        # Raising every sender's effect and lowering every receiver's changes nothing.
        shift[rows], shift[columns] = 1, -1
    information = half + half.swapaxes(1, 2)

    diagonal = np.einsum("taa->ta", information)
    scale, redundant = np.sqrt(reciprocal(diagonal)), np.sqrt(diagonal) * shift
    redundant *= np.sqrt(reciprocal(np.sum(redundant**2, axis=1, keepdims=True)))
    outer = scale[:, :, None] * scale[:, None]
    regular = information * outer + redundant[:, :, None] * redundant[:, None]
    return np.linalg.inv(regular + JITTER * np.eye(jacobian.n_own)) * outer


def _shared_information(
    jacobian: Jacobian, cells: Cells, weight: Array, penalised: Array
) -> tuple[Array, Array]:
    """The information between own and shared parameters, and among the shared ones."""
    n_layers, n_coef, entries = len(weight), jacobian.n_coef, jacobian.entries
    regressors = [side[cells.tile.layers] for side in jacobian.positions]
    with_effects = jacobian.free_effects
    covariates = np.array(cells.covariates[:n_coef], dtype=float).reshape(n_coef, *weight.shape)
    weighted = weight * covariates
    between, diagonal, with_coef = [], [], []
    for side, regressor in enumerate(regressors):
        n, k, per_node = jacobian.n_nodes[side], regressor.shape[1], regressor.swapaxes(1, 2)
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
        between.append(np.concatenate(parts, axis=1).reshape(n_layers, jacobian.n_own, n * k))
        blocks = np.einsum("tij,tja,tjb->iab", ridged, per_node, per_node, optimize=True)
        diagonal.append(linalg.block_diag(*blocks) if k else np.zeros((0, 0)))
        with_coef.append((by_covariate @ per_node).sum(axis=1).reshape(n_coef, n * k))
    sums = [np.tensordot(weighted, entries, ((2, 3), (1, 2))), weighted.sum(3), weighted.sum(2)]
    between.append(np.concatenate(sums[: 3 if with_effects else 1], axis=2).transpose(1, 2, 0))

    across = np.einsum("tij,taj,tbi->iajb", penalised, *regressors, optimize=True)
    across = across.reshape(jacobian.n_coordinates)
    coef = np.tensordot(weighted, covariates, ((1, 2, 3), (1, 2, 3)))
    shared = np.block(
        [
            [diagonal[0], across, with_coef[0].T],
            [across.T, diagonal[1], with_coef[1].T],
            [*with_coef, coef],
        ]
    )
    return np.concatenate(between, axis=2), shared


def _curvature(jacobian: Jacobian, matrices: Array, score: Array) -> tuple[Array, Array]:
    """The scores times the second derivatives of the predictor.

    The first part is between the matrices and the shared parameters. The second is the block
    between senders and receivers, above the diagonal only.
    """
    (k1, k2), size = jacobian.movable, jacobian.n_shared
    a, b = np.divmod(jacobian.free_entries, max(len(jacobian.receiver), 1))
    first, last = np.cumsum(jacobian.n_coordinates)
    with_matrix, direct = np.zeros((len(score), len(a), size)), np.zeros((size, size))
    by_sender = (jacobian.receiver[b] @ score.mT)[..., None] * (a[:, None, None] == np.arange(k1))
    by_receiver = (jacobian.sender[a] @ score)[..., None] * (b[:, None, None] == np.arange(k2))
    with_matrix[..., :first] = by_sender.reshape(len(score), len(a), first)
    with_matrix[..., first:last] = by_receiver.reshape(len(score), len(a), last - first)
    across = np.tensordot(score, matrices[:, :k1, :k2], (0, 0)).transpose(0, 2, 1, 3)
    direct[:first, first:last] = across.reshape(first, last - first)
    return with_matrix, direct


def _own_variances(jacobian: Jacobian, inverse: Array, bipartite: bool) -> tuple[Array, Array]:
    entries, count, n = jacobian.entries, jacobian.n_entries, jacobian.n_nodes[0]
    matrix, rows, columns = slice(count), slice(count, count + n), slice(count + n, None)
    half = np.tensordot(inverse[:, matrix, matrix], entries, 1) / 2
    own = mirror = np.zeros(1)
    if jacobian.free_effects:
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

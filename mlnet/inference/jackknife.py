"""CR3: each pair's residuals as they would be had the fit left that pair out."""

from functools import partial

import numpy as np

from mlnet._typing import Array
from mlnet.engine.sweep import Sides
from mlnet.inference.arrow import Arrow
from mlnet.optimize.linear import conjugate_gradients
from mlnet.predictor.blocks import reciprocal

#: The hat matrix is scaled by this, so that a cell which is fitted exactly stays finite.
DAMPING = 0.99
#: A pair with less leverage than this on the shared parameters is corrected within layers only.
NEGLIGIBLE = 0.08
BATCH_VALUES = 2_000_000


def jackknife_scores(arrow: Arrow, position_variance: Sides) -> Array:
    """``(T, n1, n2)``: each pair's scores times ``(I - H)^-1``, for its block of the hat matrix.

    ``position_variance`` is roughly what the positions add to the variance of the predictor.
    """
    bipartite = arrow.point.problem.source.bipartite

    def reverse(values: Array) -> Array:
        # A bipartite cell is its own pair. It stands in for a reverse with which it shares nothing.
        return values if bipartite else values.mT

    root = np.sqrt(arrow.weight)
    pearson = arrow.score * reciprocal(root)
    diagonal = 1 - DAMPING * np.minimum(arrow.weight * arrow.own_variance, 1)
    mirror = -DAMPING * root * reverse(root) * arrow.mirror_covariance
    determinant = np.maximum(diagonal * reverse(diagonal) - mirror**2, (1 - DAMPING) ** 2)
    inverse = reverse(diagonal) / determinant, -mirror / determinant
    adjusted = inverse[0] * pearson + inverse[1] * reverse(pearson)

    leverage = np.sum(
        arrow.weight * (position_variance.rows.mT @ position_variance.columns), axis=0
    )
    leverage += _coef_leverage(arrow)
    pairs = np.argwhere(
        leverage > NEGLIGIBLE if bipartite else np.triu(leverage + leverage.T > NEGLIGIBLE)
    )
    n_layers, size, directions = len(root), len(arrow.shared_inverse), 2 - bipartite
    batch = max(1, BATCH_VALUES // (2 * n_layers * max(size, 1)))
    for start in range(0, len(pairs), batch):
        ends = pairs[start : start + batch]
        senders, receivers = ends[:, :directions], ends[:, ::-1][:, :directions]
        by_pair = partial(_by_pair, senders, receivers)
        weights = by_pair(root)
        weights[ends[:, 0] == ends[:, 1], n_layers:] = 0
        slopes = _partialled_jacobian(arrow, senders, receivers).reshape(*weights.shape, size)
        slopes *= weights[..., None]
        change = _solve_pairs(
            slopes,
            arrow.shared_inverse,
            (by_pair(diagonal), by_pair(mirror)),
            (by_pair(inverse[0]), by_pair(inverse[1])),
            by_pair(adjusted),
        ).reshape(-1, directions, n_layers)
        # A self-loop stands twice, and its first copy is the one that counts.
        for direction in reversed(range(directions)):
            adjusted[:, senders[:, direction], receivers[:, direction]] += change[:, direction].T
    return adjusted * root


def _by_pair(senders: Array, receivers: Array, values: Array) -> Array:
    """``(pairs, 2 T)``: each pair's cells in one direction, then in the other."""
    return values[:, senders, receivers].transpose(1, 2, 0).reshape(len(senders), -1)


def _solve_pairs(
    slopes: Array,
    shared_inverse: Array,
    within: tuple[Array, Array],
    inverse: tuple[Array, Array],
    start: Array,
) -> Array:
    """What the shared parameters add to residuals that are already corrected within layers."""

    def in_layers(blocks: tuple[Array, Array], values: Array) -> Array:
        return blocks[0] * values + blocks[1] * np.roll(values, values.shape[1] // 2, axis=1)

    def through_shared(values: Array) -> Array:
        moved = (values[:, None] @ slopes)[:, 0] @ shared_inverse
        return DAMPING * (slopes @ moved[..., None])[..., 0]

    target = through_shared(start)
    return conjugate_gradients(
        lambda values: in_layers(within, values) - through_shared(values),
        lambda values: in_layers(inverse, values),
        target,
        1e-9 * np.vecdot(target, target),
    ).value


def _partialled_jacobian(arrow: Arrow, senders: Array, receivers: Array) -> Array:
    """``(pairs, 2, T, G)``: how a cell moves with the shared parameters with its layer refitted."""
    design = arrow.design
    matrix, rows, columns = (part.swapaxes(0, 1) for part in design.split_own(arrow.response))
    entries = -design.entries[:, senders, receivers].reshape(len(matrix), senders.size).T
    slopes = np.empty((*senders.shape, *matrix.shape[1:]))
    np.matmul(
        entries,
        matrix.swapaxes(0, 1),
        out=slopes.reshape(senders.size, *matrix.shape[1:]).swapaxes(0, 1),
    )
    if design.predictor.free_effects:
        slopes -= rows[senders]
        slopes -= columns[receivers]
    by_sender, by_receiver, by_coef = design.split_shared(np.moveaxis(slopes, -1, 0))
    pair, direction = np.indices(senders.shape)
    regressors = design.positions
    by_sender[:, senders, pair, direction] += regressors.rows.transpose(1, 2, 0)[:, receivers]
    by_receiver[:, receivers, pair, direction] += regressors.columns.transpose(1, 2, 0)[:, senders]
    source = arrow.point.problem.source
    for slope, covariate in zip(by_coef, source.covariates, strict=True):
        slope += np.moveaxis(np.broadcast_to(covariate, source.shape)[:, senders, receivers], 0, -1)
    return slopes


def _coef_leverage(arrow: Arrow) -> Array | float:
    """Each pair's leverage on the coefficients, were the positions known."""
    source, count = arrow.point.problem.source, len(arrow.design.at.coef)
    if not count:
        return 0.0
    matrix, rows, columns = arrow.design.split_own(arrow.response[..., -count:])
    entries, variance = arrow.design.entries, arrow.shared_inverse[-count:, -count:]
    total = np.zeros(source.shape[1:])
    for t, weight in enumerate(arrow.weight):
        rest = np.stack([np.broadcast_to(x, source.shape)[t] for x in source.covariates], axis=-1)
        rest -= rows[t, :, None] + columns[t] + np.tensordot(entries, matrix[t], (0, 0))
        total += weight * np.vecdot(rest @ variance, rest)
    return total

"""CR3: each pair's residuals as they would be had the fit left that pair out.

To first order these are ``(I - H_pp)^-1`` times its Pearson residuals, where ``H_pp`` is the pair's
block of the hat matrix (Mancl and DeRouen 2001; Bell and McCaffrey 2002).
"""

from functools import partial

import numpy as np

from mlnet._typing import Array
from mlnet.engine.sweep import Sides
from mlnet.inference.influence.block_arrow import BlockArrowInverse
from mlnet.inference.influence.jacobian import PartialledJacobian
from mlnet.optimize.linear import conjugate_gradients
from mlnet.policy import Policy
from mlnet.predictor.blocks import reciprocal

BATCH_VALUES = 2_000_000


def jackknife_scores(
    factored: BlockArrowInverse,
    position_variance: Sides,
    policy: Policy,
    varying: tuple[Array, Array] | None = None,
) -> Array:
    """``(T, n1, n2)``: the scores that go with those residuals.

    The layers' own parameters couple only a cell and its reverse, and are dealt with in closed
    form. ``position_variance``, roughly what the positions add to the variance of the predictor,
    picks the pairs for which the shared parameters are then worth a solve. Any ``varying``
    coefficients are further own parameters, as `VaryingFit.as_own_parameters` gives them.
    """
    bipartite, damping = factored.source.bipartite, policy.hat_damping
    partialled = PartialledJacobian(factored.jacobian, factored.slopes, factored.shifts)

    def reverse(values: Array) -> Array:
        # A bipartite cell is its own pair. It stands in for a reverse with which it shares nothing.
        return values if bipartite else values.mT

    own_variance, mirror_covariance = factored.own_variance, factored.mirror_covariance
    shared_inverse = factored.shared_inverse
    if varying is not None:
        own, cross = varying
        own_variance = own_variance + np.sum(own**2, axis=1)
        if not bipartite:
            mirrored = np.sum(own * own.mT, axis=1) * ~np.eye(own.shape[-1], dtype=bool)
            mirror_covariance = mirror_covariance + mirrored
        lost = shared_inverse @ np.tensordot(cross, cross, ((0, 1), (0, 1)))
        shared_inverse = np.linalg.solve(np.eye(len(lost)) - lost, shared_inverse)

    root = np.sqrt(factored.weight)
    pearson = factored.score * reciprocal(root)
    diagonal = 1 - damping * np.minimum(factored.weight * own_variance, 1)
    mirror = -damping * root * reverse(root) * mirror_covariance
    determinant = np.maximum(diagonal * reverse(diagonal) - mirror**2, (1 - damping) ** 2)
    inverse = reverse(diagonal) / determinant, -mirror / determinant
    adjusted = inverse[0] * pearson + inverse[1] * reverse(pearson)

    leverage = np.sum(
        factored.weight * (position_variance.rows.mT @ position_variance.columns), axis=0
    )
    leverage += _coef_leverage(factored, inverse[0])
    pairs = np.argwhere(
        leverage > policy.negligible_leverage
        if bipartite
        else np.triu(leverage + leverage.T > policy.negligible_leverage)
    )
    n_layers, size, directions = len(root), len(factored.shared_inverse), 2 - bipartite
    batch = max(1, BATCH_VALUES // (2 * n_layers * max(size, 1)))
    for start in range(0, len(pairs), batch):
        ends = pairs[start : start + batch]
        senders, receivers = ends[:, :directions], ends[:, ::-1][:, :directions]
        by_pair = partial(_by_pair, senders, receivers)
        weights = by_pair(root)
        weights[ends[:, 0] == ends[:, 1], n_layers:] = 0
        slopes = partialled.at_pairs(senders, receivers, factored.source)
        if varying is not None:
            slopes -= np.einsum("tqab,tqg->abtg", own[:, :, senders, receivers], cross)
        slopes = slopes.reshape(*weights.shape, size)
        slopes *= weights[..., None]
        change = _solve_pairs(
            slopes,
            damping * shared_inverse,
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
        return (slopes @ moved[..., None])[..., 0]

    target = through_shared(start)
    return conjugate_gradients(
        lambda values: in_layers(within, values) - through_shared(values),
        lambda values: in_layers(inverse, values),
        target,
        1e-9 * np.vecdot(target, target),
    ).value


def _coef_leverage(factored: BlockArrowInverse, inflation: Array) -> Array | float:
    """Each pair's leverage on the coefficients, were the positions known.

    It counts against what the layer's own parameters leave of a residual, which is one over the
    ``inflation``. That is little for a pair that carries most of its nodes' flows.
    """
    source, count = factored.source, factored.jacobian.n_coef
    if not count:
        return 0.0
    matrix, rows, columns = factored.jacobian.split_own(factored.slopes[..., -count:])
    entries, variance = factored.jacobian.entries, factored.shared_inverse[-count:, -count:]
    total = np.zeros(source.shape[1:])
    for t, weight in enumerate(factored.weight * inflation):
        common = source.covariates[:count]
        rest = np.stack([np.broadcast_to(x, source.shape)[t] for x in common], axis=-1)
        rest -= rows[t, :, None] + columns[t] + np.tensordot(entries, matrix[t], (0, 0))
        total += weight * np.vecdot(rest @ variance, rest)
    return total

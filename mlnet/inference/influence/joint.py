"""The influence of each cell on the maximum of a likelihood in both sides' positions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.design.covariates import Conditioning
from mlnet.engine.sweep import Sides
from mlnet.inference.influence.base import Blocks, Directions, Influence, SharedInfluence
from mlnet.inference.influence.block_arrow import BlockArrowInverse
from mlnet.inference.influence.coefficients import coefficient_influence
from mlnet.inference.influence.jacobian import Jacobian, PartialledJacobian
from mlnet.inference.influence.layers import layer_directions, layer_inverse
from mlnet.inference.influence.sparse_layers import regressor_noise
from mlnet.inference.leverage import Leverage
from mlnet.optimize.point import Point
from mlnet.policy import Policy
from mlnet.predictor.blocks import noise_inflation, reciprocal, stack
from mlnet.predictor.node_blocks import NodeBlocks, PositionedBlocks
from mlnet.predictor.normalize import nearest_rotation
from mlnet.predictor.structure import Structure
from mlnet.predictor.tucker import Tucker


class JointFit(NamedTuple):
    """A joint maximum without absorbed effects, and what has been learnt of it.

    Attributes
    ----------
    saturation : (T, 1, 1)
        See `mlnet.inference.influence.sparse_layers`.
    corrected
        Whether the reported estimates have had their bias removed.
    derivative : (T, 1, 1)
        That of each corrected matrix in the plain one, but for the penalty's part.
    """

    point: Point
    jacobian: Jacobian
    leverage: Leverage
    conditioning: Conditioning
    dispersion: float
    saturation: Array
    corrected: bool
    derivative: Array


def node_regressors(point: Point, inverses: Sequence[Array] | None = None) -> list[Directions]:
    """What a sender's and a receiver's position multiply, times an ``(n, q, k)`` matrix each."""
    blocks, dtype = point.blocks, point.problem.source.dtype
    assert isinstance(blocks, PositionedBlocks)
    sides = (blocks.senders, blocks.receivers)
    if inverses is None:
        inverses = [
            np.tile(np.eye(side.chain.shape[1]), (side.mean.shape[-1], 1, 1)) for side in sides
        ]
    sender, receiver = (
        _own_factors(*side).astype(dtype) for side in zip(sides, inverses, strict=True)
    )
    rows, columns = (side[:, None] for side in point.regressors)
    return [Directions(Sides(sender, columns)), Directions(Sides(rows, receiver))]


def joint_influence(
    fit: JointFit,
    reported: Structure,
    coef_directions: Sequence[Array],
    free: Array,
    factored: BlockArrowInverse | None,
    policy: Policy,
) -> Influence:
    """The influence on the ``reported`` estimates. It is exact with ``factored`` information.

    ``coef_directions`` and ``free`` are as in `coefficient_directions`.
    """
    point, jacobian, predictor = fit.point, fit.jacobian, fit.point.problem.predictor
    assert isinstance(predictor, Tucker)
    own = predictor.interaction(point.params).positions
    rotations = list(map(nearest_rotation, own, reported.positions))
    # These take all rows of the parameters to the reported dimensions.
    axes = [
        np.pad(rotation, ((0, 0), (0, len(rows) - len(rotation))))
        for rotation, rows in zip(rotations, (jacobian.sender, jacobian.receiver), strict=True)
    ]
    steps = layer_inverse(point, jacobian, factored)
    layers, layer_noise = _layer_part(fit, steps[0], np.kron(*axes)[:, jacobian.free_entries])
    # The observed Hessian has the noise of the matrices taken out already.
    counted = not policy.regressor_noise or (factored is not None and factored.observed)
    noises = regressor_noise(point, jacobian, (not counted) * layer_noise)
    nodes = [_node_part(fit, side, axes[side], noises[side]) for side in (0, 1)]
    derivative, shrinkage, inverse, information = (
        Blocks(*parts) for parts in zip(layers, *nodes, strict=True)
    )
    extra = Blocks(*(policy.penalty_error * part for part in shrinkage))
    reported_inverse = inverse.connection @ np.kron(*axes)[:, jacobian.free_entries].T
    extra.connection[:] += fit.dispersion * fit.saturation * reported_inverse

    blockwise, common_information = coefficient_influence(point, coef_directions, free, rotations)
    if common_information is not None:
        information = information._replace(connection=common_information)
    sender, receiver = node_regressors(point, inverse[1:])
    return Influence(
        point.surface,
        layer_directions(point, jacobian, *(derivative.connection @ step for step in steps)),
        sender,
        receiver,
        fit.leverage,
        information,
        fit.conditioning,
        blockwise,
        None if factored is None or predictor.common else _exact_part(factored, derivative),
        extra,
        centred=predictor.centred,
    )


class _Part(NamedTuple):
    """For each layer's entries, or each node's position, as stacks of matrices.

    Attributes
    ----------
    derivative
        Of the reported estimates in the parameters of the maximum.
    shrinkage
        The mean square of the error that a penalty leaves.
    inverse
        Takes the block's own scores to the reported estimates.
    information
        One over the model's variance of each reported estimate.
    """

    derivative: Array
    shrinkage: Array
    inverse: Array
    information: Array


def _layer_part(fit: JointFit, inverse: Array, axes: Array) -> tuple[_Part, Array]:
    """Also the sampling variance of each layer's free entries."""
    problem, jacobian = fit.point.problem, fit.jacobian
    flat = jacobian.matrices.reshape(len(inverse), -1)
    entries = flat[:, jacobian.free_entries] / problem.units[:, 0]
    moment = problem.units**2 * (entries.T @ entries) / len(entries)
    share = problem.ridges * np.prod(_node_counts(fit)) * inverse * entries.any(axis=0)
    derivative, shrinkage = _unshrunk(share, moment, axes, fit.corrected * (1 - fit.saturation))
    part = _Part(
        fit.derivative * derivative, shrinkage, axes @ inverse, _information(inverse, axes)
    )
    return part, fit.dispersion * (inverse - share @ inverse)


def _node_part(fit: JointFit, side: int, axes: Array, noise: Array) -> _Part:
    blocks, matrices = fit.point.blocks, fit.jacobian.matrices
    assert isinstance(blocks, PositionedBlocks)
    inverse = np.moveaxis((blocks.senders, blocks.receivers)[side].positions.inverse, -1, 0)
    matrices, k = matrices.mT if side else matrices, inverse.shape[-1]
    ridge = np.sum(fit.point.problem.ridges * matrices @ matrices.mT, axis=0)[:k, :k]
    share = _node_counts(fit)[1 - side] * inverse @ ridge
    derivative, shrinkage = _unshrunk(share, np.eye(k), axes[:, :k], fit.corrected)
    derivative = derivative @ noise_inflation(inverse, noise)
    return _Part(derivative, shrinkage, derivative @ inverse, _information(inverse, axes[:, :k]))


def _exact_part(factored: BlockArrowInverse, derivative: Blocks) -> SharedInfluence:
    """The partitioned inverse of the Hessian, applied to the partialled scores."""
    jacobian, slopes, inverse = (
        factored.jacobian,
        factored.observed_slopes,
        factored.observed_inverse,
    )
    sender, receiver, coef = jacobian.split_shared(inverse)
    response = Blocks(
        -derivative.connection @ slopes[:, : jacobian.n_entries] @ inverse,
        derivative.sender @ sender.swapaxes(0, 1),
        derivative.receiver @ receiver.swapaxes(0, 1),
    )
    return SharedInfluence(PartialledJacobian(jacobian, slopes, factored.shifts), coef, response)


def _node_counts(fit: JointFit) -> list[int]:
    predictor = fit.point.problem.predictor
    assert isinstance(predictor, Tucker)
    return [int(np.count_nonzero(weights)) for weights in predictor.nodes]


def _information(variance: Array, axes: Array) -> Array:
    return reciprocal(np.einsum("naa->na", axes @ variance @ axes.T))


def _unshrunk(
    share: Array, second_moment: Array, axes: Array, corrected: Array | bool
) -> tuple[Array, Array]:
    """The derivative of the reported estimates, and the mean square of the shrinkage left in them.

    The ridge shrinks an estimate by the matrix ``A = share``. The bias correction multiplies it by
    ``I + A``, which leaves ``A^2`` of a parameter with the given second moment.
    """
    derivative = axes @ (np.eye(share.shape[-1]) + corrected * share)
    left = axes @ (share + corrected * (share @ share - share))
    return derivative, left @ second_moment @ left.swapaxes(1, 2)


def _own_factors(blocks: NodeBlocks, inverse: Array) -> Array:
    """Coefficients on a node's regressors that give a cell's influence on its position."""
    slopes = np.einsum("nab,tbc->tacn", inverse, blocks.chain, optimize=True)
    return stack(slopes, -np.sum(slopes * blocks.mean[:, None], axis=2, keepdims=True))

"""The influence of each cell on the maximum of the joint likelihood."""

from collections.abc import Sequence

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides, margins
from mlnet.inference.arrow import Arrow
from mlnet.inference.influence import Blocks, Directions, Exact, Influence
from mlnet.inference.normalize import nearest_rotation, standardized_direction
from mlnet.optimize.demean import fit_effects
from mlnet.optimize.hessian import solve
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import invert_stack, reciprocal, stack, with_ones
from mlnet.predictor.factors import with_effects
from mlnet.predictor.structure import Structure
from mlnet.predictor.tucker import NodeBlocks, TuckerBlocks


def coefficient_directions(point: Point, at: Structure) -> list[Array]:
    """The columns of the inverse Hessian that belong to the coefficients."""
    units = np.eye(len(at.coef))
    tolerance = 1e-7 if point.problem.source.dtype is np.float32 else 1e-13
    rest = np.zeros(point.params.size - len(units))
    return [solve(point, np.concatenate([rest, unit]), relative=tolerance)[0] for unit in units]


def joint_influence(
    point: Point,
    reported: Structure,
    coef_directions: Sequence[Array],
    variance: Sides,
    nodes: Sides,
    corrected: bool,
    arrow: Arrow | None,
) -> Influence:
    """The influence at the maximum ``point``, on the axes of the ``reported`` estimate."""
    problem, blocks = point.problem, point.blocks
    assert isinstance(blocks, TuckerBlocks)
    at, dtype = Structure(*problem.predictor.split(point.params)), problem.source.dtype
    axes = list(map(nearest_rotation, at.positions, reported.positions))
    n_layers, k1, k2 = at.connection.shape
    counts = [int(live.sum()) for live in nodes]

    if arrow is None:
        information, effects = _demeaned_regressors(point, at)
        inverse = invert_stack(information)
        steps = [inverse, -inverse @ effects.rows, -inverse @ effects.columns]
    else:
        steps = arrow.split_own(arrow.own_inverse[:, : k1 * k2], axis=2)

    def layer_directions(matrices: Array, rows: Array, columns: Array) -> Directions:
        left = matrices.reshape(n_layers, k1 * k2, k1, k2).swapaxes(2, 3) @ at.sender
        return Directions(with_effects(left, at.receiver[None, None], rows, columns).astype(dtype))

    entries = at.connection.reshape(n_layers, k1 * k2)
    layer_ridge = problem.ridge * np.prod(counts) * steps[0]
    shrunk = [_shrinkage(layer_ridge, entries.T @ entries / n_layers, np.kron(*axes), corrected)]
    own, informations = [], [_information(steps[0], np.kron(*axes))]
    for side, node_blocks, count, axis in zip(
        (at, at.transposed), (blocks.senders, blocks.receivers), counts[::-1], axes, strict=True
    ):
        energy = np.einsum("tab,tcb->ac", side.connection, side.connection)
        inverse = np.moveaxis(node_blocks.positions.inverse, -1, 0)
        pull = problem.ridge * count * inverse @ energy
        shrunk.append(_shrinkage(pull, np.eye(len(energy)), axis, corrected))
        own.append(_own_factors(node_blocks, shrunk[-1][0] @ inverse))
        informations.append(_information(inverse, axis))
    gains, pulls = (Blocks(*parts) for parts in zip(*shrunk, strict=True))

    coef, response = None, None
    if coef_directions:
        coef, response = _coefficients(point, at, coef_directions, axes, nodes)
    regressors = Sides(*(side[:, None] for side in point.regressors))
    return Influence(
        point.surface,
        layer_directions(*(gains.connection @ step for step in steps)),
        Directions(Sides(own[0], regressors.columns).astype(dtype)),
        Directions(Sides(regressors.rows, own[1]).astype(dtype)),
        variance,
        Blocks(*informations),
        coef,
        response,
        pulls if problem.ridge else None,
        None if arrow is None else Exact(arrow, layer_directions(*steps), gains),
    )


def _demeaned_regressors(point: Point, at: Structure) -> tuple[Array, Sides]:
    """Each layer's information about its matrix given its degree effects, and those effects."""
    source = point.problem.source
    n_layers, k1, k2 = at.connection.shape

    def weight(cells: Cells) -> Array:
        return point.residuals(cells)[1]

    probe = Sides(with_ones(at.sender[None]), with_ones(at.receiver[None]))
    ((rows, columns),), _ = margins(source, lambda cells: ([weight(cells)], ()), [probe])
    sums = Sides(
        (at.sender[:, None] * rows[:, None, :-1]).reshape(n_layers, k1 * k2, source.shape[1]),
        (columns[:, :-1, None] * at.receiver).reshape(n_layers, k1 * k2, source.shape[2]),
    )
    products = at.sender[:, None] * at.sender
    raw = np.tensordot(point.information.rows[:, :-1, :-1], products, axes=(3, 2))
    raw = raw.transpose(0, 3, 1, 4, 2).reshape(n_layers, k1 * k2, k1 * k2)
    tolerance = (1e-6 if source.dtype is np.float32 else 1e-11) * np.einsum("taa->ta", raw)
    effects = fit_effects(source, weight, Sides(rows[:, -1:], columns[:, -1:]), sums, tolerance)
    explained = sum(total @ fit.swapaxes(1, 2) for total, fit in zip(sums, effects, strict=True))
    information = raw - explained
    return (information + information.swapaxes(1, 2)) / 2, effects


def _information(variance: Array, axes: Array) -> Array:
    return reciprocal(np.einsum("naa->na", axes @ variance @ axes.T))


def _shrinkage(
    pull: Array, second_moment: Array, axes: Array, corrected: bool
) -> tuple[Array, Array]:
    """What takes errors to the reported estimates, and the mean square of the ridge's pull.

    The ridge shrinks an estimate by the share ``A = pull``. The bias correction multiplies it by
    ``I + A``, which leaves ``A^2`` of a parameter with the given second moment.
    """
    gain = axes @ (np.eye(len(axes)) + corrected * pull)
    left = axes @ (pull @ pull if corrected else pull)
    return gain, left @ second_moment @ left.swapaxes(1, 2)


def _own_factors(blocks: NodeBlocks, inverse: Array) -> Array:
    """Coefficients on a node's regressors that give a cell's influence on its position."""
    slopes = np.einsum("nab,tbc->tacn", inverse, blocks.chain, optimize=True)
    return stack(slopes, -np.sum(slopes * blocks.mean[:, None], axis=2, keepdims=True))


def _coefficients(
    point: Point, at: Structure, directions: Sequence[Array], axes: Sequence[Array], nodes: Sides
) -> tuple[Directions, Blocks]:
    predictor = point.problem.predictor
    steps = [Structure(*predictor.split(direction)) for direction in directions]
    tangents = [point.factors.tangent(predictor.push(point.params, step)) for step in directions]
    thin = Sides(*(np.stack(side, axis=1) for side in zip(*tangents, strict=True)))
    variance = np.array([step.coef for step in steps])
    moved = [standardized_direction(at, step, nodes).rotated(*axes) for step in steps]
    precision = np.linalg.inv(variance)
    connection, sender, receiver = (
        np.stack([getattr(step, name) for step in moved], axis=-1) @ precision
        for name in Blocks._fields
    )
    n_layers, k1, k2 = at.connection.shape
    return (
        Directions(thin.astype(point.problem.source.dtype), variance),
        Blocks(
            connection.reshape(n_layers, k1 * k2, len(steps)),
            sender.swapaxes(0, 1),
            receiver.swapaxes(0, 1),
        ),
    )

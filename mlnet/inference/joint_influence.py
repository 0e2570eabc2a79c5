"""The influence of each cell on the maximum of the joint likelihood."""

from collections.abc import Sequence

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides, margins
from mlnet.inference.influence import CoefResponse, Directions, Influence, Shrinkage
from mlnet.inference.normalize import nearest_rotation, standardized_direction
from mlnet.optimize.demean import fit_effects
from mlnet.optimize.hessian import solve
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import invert_stack, stack, with_ones
from mlnet.predictor.factors import with_effects
from mlnet.predictor.structure import Structure
from mlnet.predictor.tucker import NodeBlocks, TuckerBlocks


def coefficient_directions(point: Point, at: Structure) -> list[Array]:
    """The columns of the inverse Hessian that belong to the coefficients."""
    units = np.eye(len(at.coef))
    tolerance = 1e-7 if point.problem.source.dtype is np.float32 else 1e-13
    rest = np.zeros(point.params.size - len(units))
    return [
        solve(
            point, np.concatenate([rest, unit]), exact=at.sender.size > 0, relative=tolerance
        ).value
        for unit in units
    ]


def joint_influence(
    point: Point,
    reported: Structure,
    coef_directions: Sequence[Array],
    variance: Sides,
    nodes: Sides,
    corrected: bool,
) -> Influence:
    """The influence at the maximum ``point``, on the axes of the ``reported`` estimate."""
    problem, blocks = point.problem, point.blocks
    assert isinstance(blocks, TuckerBlocks)
    at, dtype = Structure(*problem.predictor.split(point.params)), problem.source.dtype
    axes = [nearest_rotation(*pair) for pair in zip(at.positions, reported.positions, strict=True)]
    n_layers, k1, k2 = at.connection.shape
    counts = [int(live.sum()) for live in nodes]

    information, effects = _demeaned_regressors(point, at)
    entries = at.connection.reshape(n_layers, k1 * k2)
    inverse, layer_pull = _with_shrinkage(
        invert_stack(information),
        problem.ridge * np.prod(counts) * np.eye(k1 * k2),
        entries.T @ entries / n_layers,
        np.kron(*axes),
        corrected,
    )
    steps = inverse.reshape(n_layers, k1 * k2, k1, k2).swapaxes(2, 3) @ at.sender
    connection = with_effects(
        steps, at.receiver[None, None], -inverse @ effects.rows, -inverse @ effects.columns
    )

    regressors = Sides(*(side[:, None] for side in point.regressors))
    own, pulls = [], []
    for side, node_blocks, count, axis in zip(
        (at, at.transposed), (blocks.senders, blocks.receivers), counts[::-1], axes, strict=True
    ):
        energy = np.einsum("tab,tcb->ac", side.connection, side.connection)
        inverse, pull = _with_shrinkage(
            np.moveaxis(node_blocks.positions.inverse, -1, 0),
            problem.ridge * count * energy,
            np.eye(len(energy)),
            axis,
            corrected,
        )
        own.append(_own_factors(node_blocks, inverse))
        pulls.append(np.moveaxis(pull, 0, -1))

    coef, response = None, None
    if coef_directions:
        coef, response = _coefficients(point, at, coef_directions, axes, nodes)
    return Influence(
        point.surface,
        Directions(connection.astype(dtype)),
        Directions(Sides(own[0], regressors.columns).astype(dtype)),
        Directions(Sides(regressors.rows, own[1]).astype(dtype)),
        variance,
        coef,
        response,
        Shrinkage(layer_pull, *pulls),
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


def _with_shrinkage(
    inverse: Array, ridge: Array, second_moment: Array, axes: Array, corrected: bool
) -> tuple[Array, Array]:
    """The map from scores to errors on the reported axes, and the mean square of the ridge's pull.

    The ridge shrinks an estimate by ``A = inverse ridge``. The bias correction multiplies it by
    ``I + A``, which leaves ``A^2`` of a parameter with the given second moment.
    """
    pull = inverse @ ridge
    if corrected:
        inverse, pull = inverse + pull @ inverse, pull @ pull
    pull = axes @ pull
    return axes @ inverse, pull @ second_moment @ pull.swapaxes(1, 2)


def _own_factors(blocks: NodeBlocks, inverse: Array) -> Array:
    """Coefficients on a node's regressors that give a cell's influence on its position."""
    slopes = np.einsum("nab,tbc->tacn", inverse, blocks.chain, optimize=True)
    return stack(slopes, -np.sum(slopes * blocks.mean[:, None], axis=2, keepdims=True))


def _coefficients(
    point: Point, at: Structure, directions: Sequence[Array], axes: Sequence[Array], nodes: Sides
) -> tuple[Directions, CoefResponse]:
    predictor = point.problem.predictor
    steps = [Structure(*predictor.split(direction)) for direction in directions]
    tangents = [point.factors.tangent(predictor.push(point.params, step)) for step in directions]
    thin = Sides(*(np.stack(side, axis=1) for side in zip(*tangents, strict=True)))
    variance = np.array([step.coef for step in steps])
    moved = [standardized_direction(at, step, nodes).rotated(*axes) for step in steps]
    precision = np.linalg.inv(variance)
    connection, sender, receiver = (
        np.stack([getattr(step, name) for step in moved], axis=-1) @ precision
        for name in CoefResponse._fields
    )
    n_layers, k1, k2 = at.connection.shape
    return (
        Directions(thin.astype(point.problem.source.dtype), variance),
        CoefResponse(connection.reshape(n_layers, k1 * k2, len(steps)), sender, receiver),
    )

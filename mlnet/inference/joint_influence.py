"""The influence of each cell on the maximum of a likelihood in both sides' positions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.margins import margins
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides
from mlnet.inference.arrow import Arrow
from mlnet.inference.influence import Blocks, Directions, Exact, Influence
from mlnet.inference.layer_elimination import Design
from mlnet.inference.normalize import nearest_rotation, standardized_direction
from mlnet.inference.thin_layers import regressor_noise
from mlnet.optimize.demean import fit_effects
from mlnet.optimize.hessian import solve
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import invert_stack, noise_inflation, reciprocal, stack, with_ones
from mlnet.predictor.factors import with_effects
from mlnet.predictor.mode3 import Mode3Blocks
from mlnet.predictor.node_blocks import NodeBlocks, PositionedBlocks
from mlnet.predictor.structure import Structure


class LayerTerms(NamedTuple):
    """Whether the bias is removed, each layer's `correction_gain` and `thinness`, and the unit."""

    corrected: bool
    gain: Array
    thin: Array
    dispersion: float


def coefficient_directions(point: Point, arrow: Arrow | None = None) -> list[Array]:
    """The columns of the inverse Hessian that belong to the coefficients."""
    source, size = point.problem.source, point.params.size
    first = size - source.n_dummies - len(source.covariates)
    targets = np.eye(len(source.covariates), size, first)
    # Without latent dimensions the factored information is the whole Hessian.
    if arrow is not None and not point.factors.left.size:
        return list(map(arrow.solve, targets))
    return [_solved(point, target) for target in targets]


def _solved(point: Point, target: Array) -> Array:
    tolerance = 1e-7 if point.problem.source.dtype is np.float32 else 1e-13
    # Under a link that is not canonical the observed information is the expected one plus noise.
    return solve(point, target, relative=tolerance, expected=True)[0]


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
    point: Point,
    design: Design,
    reported: Structure,
    coef_directions: Sequence[Array],
    variance: Sides,
    arrow: Arrow | None,
    layers: LayerTerms,
) -> Influence:
    """The influence at the maximum ``point``, on the axes of the ``reported`` estimate."""
    corrected, layer_gain, thin, dispersion = layers
    problem, blocks, predictor, at = point.problem, point.blocks, design.predictor, design.at
    assert isinstance(blocks, PositionedBlocks)
    own_entries, counts = design.pattern.entries, [int(live.sum()) for live in predictor.nodes]
    rotations = list(
        map(nearest_rotation, predictor.interaction(point.params).positions, reported.positions)
    )
    # These take all rows of the parameters to the reported ones.
    axes = [
        np.pad(r, ((0, 0), (0, len(rows) - len(r))))
        for r, rows in zip(rotations, at.positions, strict=True)
    ]
    entry_axes = np.kron(*axes)[:, own_entries]

    steps = _layer_steps(point, design, arrow)
    entries = (
        design.matrices.reshape(len(design.matrices), -1)[:, own_entries] / problem.units[:, 0]
    )
    moment = problem.units**2 * (entries.T @ entries) / len(entries)
    pull = problem.ridges * np.prod(counts) * steps[0] * entries.any(axis=0)
    shrunk, informations = (
        [_shrinkage(pull, moment, entry_axes, corrected * (1 - thin))],
        [_information(steps[0], entry_axes)],
    )
    inverses, counted = [], arrow is not None and arrow.observed
    noises = regressor_noise(
        point, design, (not counted) * dispersion * (steps[0] - pull @ steps[0])
    )
    for side, node_blocks in enumerate((blocks.senders, blocks.receivers)):
        matrices, count, axis = (
            design.matrices.mT if side else design.matrices,
            counts[1 - side],
            axes[side],
        )
        inverse = np.moveaxis(node_blocks.positions.inverse, -1, 0)
        movable = inverse.shape[-1]
        energy = np.sum(problem.ridges * matrices @ matrices.mT, axis=0)[:movable, :movable]
        gain, left = _shrinkage(
            count * inverse @ energy, np.eye(movable), axis[:, :movable], corrected
        )
        shrunk.append((gain @ noise_inflation(inverse, noises[side]), left))
        inverses.append(shrunk[-1][0] @ inverse)
        informations.append(_information(inverse, axis[:, :movable]))
    gains, pulls = (Blocks(*parts) for parts in zip(*shrunk, strict=True))

    gains.connection[:] *= layer_gain
    pulls.connection[:] += dispersion * thin * (entry_axes @ steps[0] @ entry_axes.T)

    shared, response = list(coef_directions), None
    if shared or predictor.common:
        response = _responses(design, coef_directions, rotations)
    if predictor.common:
        more, response, informations[0] = _with_common_matrix(point, design, rotations, response)
        shared += more
    exact = None
    if arrow is not None and not predictor.common:
        exact = Exact(arrow, _layer_directions(point, design, *steps), gains)
    sender, receiver = node_regressors(point, inverses)
    return Influence(
        point.surface,
        _layer_directions(point, design, *(gains.connection @ step for step in steps)),
        sender,
        receiver,
        variance,
        Blocks(*informations),
        _as_directions(point, shared) if shared else None,
        response,
        pulls,
        exact,
        centred=predictor.centred,
    )


def _layer_steps(point: Point, design: Design, arrow: Arrow | None) -> list[Array]:
    """How each layer's entries and effects move with the score of each entry, positions fixed."""
    if arrow is not None:
        return design.split_own(arrow.own_inverse[:, : design.n_entries], axis=2)
    if isinstance(point.blocks, Mode3Blocks):
        return design.split_own(point.blocks.layer_variance, axis=2)
    if not design.n_entries:
        return design.split_own(np.zeros((len(design.matrices), 0, design.n_own)), axis=2)
    information, effects = _demeaned_regressors(point, design.at)
    inverse = invert_stack(information)
    return [inverse, -inverse @ effects.rows, -inverse @ effects.columns]


def _layer_directions(
    point: Point, design: Design, entries: Array, rows: Array, columns: Array
) -> Directions:
    at, dtype = design.at, point.problem.source.dtype
    matrices = np.zeros((*entries.shape[:2], at.connection[0].size), dtype)
    matrices[..., design.pattern.entries] = entries
    left = matrices.reshape(*entries.shape[:2], *at.connection.shape[1:]).mT @ at.sender.astype(
        dtype
    )
    thin = Sides(left, at.receiver[None, None])
    if design.predictor.free_effects:
        thin = with_effects(*thin, rows, columns)
    return Directions(thin.astype(dtype))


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
    pull: Array, second_moment: Array, axes: Array, corrected: Array | bool
) -> tuple[Array, Array]:
    """What takes errors to the reported estimates, and the mean square of the ridge's pull.

    The ridge shrinks an estimate by the share ``A = pull``. The bias correction multiplies it by
    ``I + A``, which leaves ``A^2`` of a parameter with the given second moment.
    """
    gain = axes @ (np.eye(pull.shape[-1]) + corrected * pull)
    left = axes @ (pull + corrected * (pull @ pull - pull))
    return gain, left @ second_moment @ left.swapaxes(1, 2)


def _own_factors(blocks: NodeBlocks, inverse: Array) -> Array:
    """Coefficients on a node's regressors that give a cell's influence on its position."""
    slopes = np.einsum("nab,tbc->tacn", inverse, blocks.chain, optimize=True)
    return stack(slopes, -np.sum(slopes * blocks.mean[:, None], axis=2, keepdims=True))


def _as_directions(point: Point, directions: Sequence[Array]) -> Directions:
    steps = [point.problem.predictor.push(point.params, direction) for direction in directions]
    tangents = map(point.factors.tangent, steps)
    thin = Sides(*(np.stack(side, axis=1) for side in zip(*tangents, strict=True)))
    return Directions(
        thin.astype(point.problem.source.dtype), np.array([step.coef for step in steps])
    )


def _responses(design: Design, directions: Sequence[Array], rotations: Sequence[Array]) -> Blocks:
    """How the matrices and positions move with the coefficients."""
    at, predictor, count = design.at, design.predictor, len(directions)
    steps = [predictor.structure(direction) for direction in directions]
    moved = [
        standardized_direction(at, step, predictor.nodes).rotated(*rotations) for step in steps
    ]
    precision = np.linalg.inv(np.reshape([step.coef for step in steps], (count, count)))

    def slopes(name: str) -> Array:
        values = np.reshape(
            [getattr(step, name) for step in moved], (count, *getattr(at, name).shape)
        )
        return np.moveaxis(values, 0, -1) @ precision

    connection, sender, receiver = map(slopes, Blocks._fields)
    return Blocks(
        connection.reshape(len(connection), at.connection[0].size, count),
        sender.swapaxes(0, 1),
        receiver.swapaxes(0, 1),
    )


def _with_common_matrix(
    point: Point, design: Design, rotations: Sequence[Array], response: Blocks | None
) -> tuple[list[Array], Blocks, Array]:
    """The directions of a common matrix's entries, the responses with them, and their information.

    The matrix moves only through the scale and the axes of the positions.
    """
    assert response is not None
    predictor, at = design.predictor, design.at.rotated(*rotations)
    (n_layers, k1, k2), (senders, receivers) = (
        at.connection.shape,
        (live.sum() for live in predictor.nodes),
    )
    targets = np.zeros((k1 * k2, point.params.size))
    for target, (a, b) in zip(targets, np.ndindex(k1, k2), strict=True):
        parts = predictor.structure(target)
        parts.sender[:] = rotations[0].T @ np.outer(at.connection[0, :, b], at.sender[a]) / senders
        parts.receiver[:] = (
            rotations[1].T @ np.outer(at.connection[0, a], at.receiver[b]) / receivers
        )
        parts.connection[:] = np.outer(rotations[0][a], rotations[1][b]) / n_layers
    directions = [
        _solved(point, predictor.join(predictor.tie(predictor.structure(t)))) for t in targets
    ]
    through_own = np.concatenate(
        [0 * response.connection, np.tile(np.eye(k1 * k2), (n_layers, 1, 1))], axis=-1
    )
    sides = (np.pad(side, ((0, 0), (0, 0), (0, k1 * k2))) for side in response[1:])
    information = reciprocal(np.vecdot(targets, np.reshape(directions, targets.shape)))
    return directions, Blocks(through_own, *sides), np.tile(information, (n_layers, 1))

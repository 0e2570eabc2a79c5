"""The influence of each cell on the coefficients, and on a matrix that all layers have."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Source
from mlnet.engine.sweep import Sides
from mlnet.inference.influence.base import Blocks, Directions, SharedInfluence
from mlnet.optimize.hessian import solve
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import reciprocal
from mlnet.predictor.normalize import standardized_direction
from mlnet.predictor.tucker import Tucker


def common_coefficients(source: Source) -> Array:
    """The rows that pick the coefficients which all layers have."""
    return np.eye(source.n_common, source.n_coef)


def coefficient_directions(point: Point, free: Array) -> list[Array]:
    """The columns of the inverse Hessian that belong to some combinations of the coefficients.

    Those are the orthonormal rows of ``free``. The combinations orthogonal to them are held fixed.
    """
    after = point.problem.source.absorbed.size
    targets = np.pad(free, ((0, 0), (point.params.size - after - free.shape[1], after)))
    return [_solved(point, target, free) for target in targets]


def coefficient_influence(
    point: Point, directions: Sequence[Array], free: Array, rotations: Sequence[Array]
) -> tuple[SharedInfluence | None, Array | None]:
    """The shared part of a blockwise influence, and the information about any common matrix.

    ``rotations`` take the positions of the maximum to the reported ones.
    """
    predictor, count, information = point.problem.predictor, len(directions), None
    assert isinstance(predictor, Tucker)
    if not (count or predictor.common):
        return None, None
    response = _responses(point, predictor, directions, free, rotations)
    if predictor.common:
        more, response, information = _with_common_matrix(
            point, predictor, free, rotations, response
        )
        directions = [*directions, *more]
    selected = free.T @ np.eye(count, len(directions))
    return SharedInfluence(_as_directions(point, directions), selected, response), information


class _Restricted(NamedTuple):
    """A preconditioner that keeps a solution's coefficients in the span of the ``free`` rows."""

    point: Point
    free: Array

    def solve(self, score: Array) -> Array:
        return self._projected(self.point.blocks.solve(self._projected(score.copy())))

    def _projected(self, values: Array) -> Array:
        stop = len(values) - self.point.problem.source.absorbed.size
        coef = values[stop - self.free.shape[1] : stop]
        coef[:] = self.free @ coef @ self.free
        return values


def _solved(point: Point, target: Array, free: Array) -> Array:
    tolerance = 1e-7 if point.problem.source.dtype is np.float32 else 1e-13
    # Under a link that is not canonical the observed information is the expected one plus noise.
    blocks = _Restricted(point, free)
    return solve(point, target, relative=tolerance, expected=True, blocks=blocks)[0]


def _as_directions(point: Point, directions: Sequence[Array]) -> Directions:
    steps = [point.problem.predictor.jvp(point.params, direction) for direction in directions]
    tangents = map(point.factors.tangent, steps)
    low_rank = Sides(*(np.stack(side, axis=1) for side in zip(*tangents, strict=True)))
    return Directions(
        low_rank.astype(point.problem.source.dtype), np.array([step.coef for step in steps])
    )


def _responses(
    point: Point,
    predictor: Tucker,
    directions: Sequence[Array],
    free: Array,
    rotations: Sequence[Array],
) -> Blocks:
    """How the matrices and positions move with the coefficients."""
    at, count = predictor.structure(point.params), len(directions)
    steps = [predictor.structure(direction) for direction in directions]
    moved = [
        standardized_direction(at, step, predictor.nodes).rotated(*rotations) for step in steps
    ]
    precision = np.linalg.inv(np.reshape([free @ step.coef for step in steps], (count, count)))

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
    point: Point, predictor: Tucker, free: Array, rotations: Sequence[Array], response: Blocks
) -> tuple[list[Array], Blocks, Array]:
    """The directions of a common matrix's entries, the responses with them, and their information.

    The matrix moves only through the scale and the axes of the positions.
    """
    at = predictor.structure(point.params).rotated(*rotations)
    n_layers, k1, k2 = at.connection.shape
    senders, receivers = (weights / weights.sum() for weights in predictor.nodes)
    targets = np.zeros((k1 * k2, point.params.size))
    for target, (a, b) in zip(targets, np.ndindex(k1, k2), strict=True):
        parts = predictor.structure(target)
        parts.sender[:] = rotations[0].T @ np.outer(at.connection[0, :, b], at.sender[a] * senders)
        parts.receiver[:] = rotations[1].T @ np.outer(
            at.connection[0, a], at.receiver[b] * receivers
        )
        parts.connection[:] = np.outer(rotations[0][a], rotations[1][b]) / n_layers
    directions = [
        _solved(point, predictor.join(predictor.tie(predictor.structure(t))), free) for t in targets
    ]
    through_own = np.concatenate(
        [0 * response.connection, np.tile(np.eye(k1 * k2), (n_layers, 1, 1))], axis=-1
    )
    sides = (np.pad(side, ((0, 0), (0, 0), (0, k1 * k2))) for side in response[1:])
    information = reciprocal(np.vecdot(targets, np.reshape(directions, targets.shape)))
    return directions, Blocks(through_own, *sides), np.tile(information, (n_layers, 1))

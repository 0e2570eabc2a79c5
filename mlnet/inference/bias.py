"""The second-order bias of a maximum, and of the estimates that are read off it.

With ``d`` the first-order error and ``e`` the true scores, the bias solves the Hessian against

    E[ -J' w (c (J d)^2 / 2 + Q(d)) + (dJ + g (J d) J)' (e - w J d) ]

where ``c`` is the bend of the link, ``g`` the slope of the score (zero under a canonical link),
``Q`` the part of the predictor that is quadratic in ``d``, and ``dJ`` the change in the
Jacobian. For independent cells with the family's variance only the first term is left, and it has
a closed form. Otherwise the mean is taken over sign flips of whole pairs' residuals.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.margins import Terms, margins
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides, layer_sums
from mlnet.engine.tiles import mirrored
from mlnet.inference.arrow import Arrow
from mlnet.inference.diagnostics import MOST_VARIANCE
from mlnet.inference.leverage import leverage
from mlnet.inference.normalize import aligned
from mlnet.optimize.hessian import more_damping, solve
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import matrix_function, reciprocal, stack
from mlnet.predictor.factors import Factors, on_cells
from mlnet.predictor.structure import Structure

N_FLIPS = 16
#: The share of a first-order error at which a map's second derivative is taken.
SMALL_STEP = 0.05
#: Positions have unit variance. A linearised error goes on growing where the true one cannot.
MOST_NODE_NOISE = 2.0
MOST_NOISE = 0.5
#: No correction multiplies the largest interaction by more than this.
MOST_GROWTH = 2.0


class Flips(NamedTuple):
    """The mean second-order score, and the first-order error of each flip."""

    score: Array
    errors: list[Array]


def pair_draws(order: Sides, seed: Sequence[int], count: int) -> Array:
    """``(n1, n2)``: an integer below ``count`` for each pair, dealt to the nodes in a given order.

    If both sides have one order they are the same nodes, and a pair is unordered.
    """
    draws = np.random.default_rng(seed).integers(0, count, tuple(map(len, order)), dtype=np.int8)
    if order.rows is order.columns:
        draws = mirrored(draws)
    return draws[np.ix_(*order)]


def pair_signs(order: Sides, seed: Sequence[int]) -> Array:
    """One random sign for each pair."""
    return 1 - 2 * pair_draws(order, seed, 2)


def flip_residuals(
    point: Point,
    variance: Sides,
    order: Sides,
    seed: int,
    arrow: Arrow | None = None,
    jackknifed: Array | None = None,
) -> Flips:
    """Average the second-order terms over sign flips of the residuals.

    The residuals are scaled back up for their leverage: by the ``variance`` of the predictor, or
    half-way to the ``jackknifed`` ones.
    """
    dtype = point.problem.source.dtype

    def residuals(cells: Cells) -> Array:
        score, weight = point.residuals(cells)
        if jackknifed is None:
            return score / np.sqrt(1 - leverage(variance, weight, cells))
        return ((score + cells.tile.cut(jackknifed)) / 2).astype(dtype)

    total, errors = np.zeros_like(point.params), []
    for flip in range(N_FLIPS):
        signs = pair_signs(order, (seed, flip))[None].astype(dtype)

        def flipped(cells: Cells, signs: Array = signs) -> Array:
            return residuals(cells) * cells.tile.cut(signs)

        score = parameter_score(point, flipped)
        if arrow is None:
            errors.append(solve(point, score, damping=1, relative=1e-4)[0])
        else:
            errors.append(arrow.solve(score))
        total += _second_order_score(point, flipped, errors[-1])
    return Flips(total / N_FLIPS, errors)


def parameter_score(point: Point, scores: Callable[[Cells], Array]) -> Array:
    """The score in the parameters that the given scores of the cells make."""

    def kernel(cells: Cells) -> Terms:
        values = scores(cells)
        return [values], cells.against_covariates(values)

    (sums,), coef = margins(point.problem.source, kernel, [point.regressors])
    return point.pull(sums, coef)


def _second_order_score(point: Point, scores: Callable[[Cells], Array], error: Array) -> Array:
    source, predictor = point.problem.source, point.problem.predictor
    at, step = point.factors, predictor.push(point.params, error)
    tangent = at.tangent(step).astype(source.dtype)
    bend = predictor.factors(point.params + error).left - at.left - step.left
    quadratic = Sides(stack(step.left, bend), stack(step.right, at.right)).astype(source.dtype)

    def kernel(cells: Cells) -> Terms:
        weight = point.residuals(cells)[1]
        change = on_cells(tangent, step.coef, cells)
        shift = quadratic.product(cells.tile)
        likelihood, leftover = point.surface.on(cells), scores(cells) - weight * change
        if not likelihood.linear:
            shift += change**2 * (point.surface.bend(cells) / 2)
            most = np.asarray(MOST_VARIANCE * likelihood.unit, shift.dtype)
            np.clip(shift, -most, most, out=shift)
        shift *= -weight
        if not likelihood.canonical:
            shift += point.surface.score_slope(cells) * change * leftover
        return [shift, leftover, leftover], cells.against_covariates(shift)

    probes = [point.regressors, Sides(step.left, step.right), point.regressors]
    (shifted, turned, leftover), coef = margins(source, kernel, probes)
    score = Factors.from_margins(shifted, coef)
    score = score._replace(left=score.left + turned.rows, right=score.right + turned.columns)
    bent = predictor.curvature(error, Factors.from_margins(leftover, coef))
    return predictor.pull(point.params, score) + bent


def remove_bias(point: Point, score: Array, tolerance: float, trust: Array | float = 1.0) -> Array:
    """The parameters less the bias that a second-order ``score`` causes, and the ridge's pull.

    The same solve takes what is left of the way to the maximum. ``trust`` is the share of the
    correction that each parameter takes.
    """
    predictor, target = point.problem.predictor, score + point.ridge_score - point.score
    most = MOST_GROWTH * point.largest_interaction()
    damping, length = 0.0, 1.0
    while True:
        if length == 1:
            bias, damping = solve(
                point, target, damping=damping, relative=1e-10, absolute=tolerance
            )
        corrected = predictor.retract(point.params - length * trust * bias)
        if point.largest_interaction(corrected) <= most:
            return corrected
        # An expansion cannot be followed far along a direction in which the likelihood is flat.
        if damping < 1:
            damping = more_damping(damping)
        else:
            length /= 2


def correction_gain(point: Point, variance: Sides, dispersion: float) -> Array:
    """``(T, 1, 1)``: what removing the bias multiplies a layer's errors by.

    Where the bend of the link changes with the predictor, as for binary data, the bias grows with
    the estimate, and its removal takes a share of the error along.
    """
    likelihood, source = point.problem.likelihood, point.problem.source
    if likelihood.linear or likelihood.log_link:
        return np.ones((1, 1, 1))

    def kernel(cells: Cells) -> list[Array]:
        own, eta = point.surface.on(cells), point.surface.eta(cells)
        step = np.asarray(SMALL_STEP * own.unit, eta.dtype)
        slope = (own.bend(eta + step) - own.bend(eta - step)) / (2 * step)
        return [
            np.where(cells.observed(), slope, 0)
            * leverage(variance, point.residuals(cells)[1], cells)
        ]

    slopes = layer_sums(source, kernel)[0, :, None, None] * reciprocal(point.layer_weights)
    return 1 / (1 - np.clip(dispersion * slopes / 2, -MOST_NOISE, MOST_NOISE))


def deflated(structure: Structure, position_variances: Sides, nodes: Sides) -> Structure:
    """Undo the growth of the connection matrices that comes of normalising noisy positions.

    ``position_variances`` holds each node's covariance, ``(k, k, n)`` on each side. If noise
    is the share ``C`` of the positions' variance, the matrices are too large by ``(I - C)^(-1/2)``.
    """
    factors = []
    for variance, live in zip(position_variances, nodes, strict=True):
        noise = matrix_function(
            np.moveaxis(variance, -1, 0)[live], lambda v: v.clip(0, MOST_NODE_NOISE)
        )
        factors.append(
            matrix_function(noise.mean(axis=0), lambda v: np.sqrt(1 - v.clip(0, MOST_NOISE)))
        )
    return structure._replace(connection=factors[0] @ structure.connection @ factors[1])


def reading_bias(read: Callable[[float, int], Structure], reference: Structure) -> Array:
    """The bias that reading the matrices off unbiased parameters adds, on the reference's axes.

    ``read(step, flip)`` gives the standardised structure with a multiple of one flip's error added.
    """

    def matrices(step: float, flip: int) -> Array:
        return aligned(read(step, flip), reference).connection

    moved = [matrices(step, flip) for flip in range(N_FLIPS) for step in (SMALL_STEP, -SMALL_STEP)]
    return (np.mean(moved, axis=0) - matrices(0.0, 0)) / SMALL_STEP**2

"""Products and solves with the Hessian of the loss, which is never formed."""

from functools import partial

import numpy as np

from mlnet._typing import Array
from mlnet.engine.margins import Terms, margins
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides
from mlnet.optimize.linear import Solution, conjugate_gradients
from mlnet.optimize.point import Point
from mlnet.predictor.base import BlockInverse
from mlnet.predictor.blocks import apply
from mlnet.predictor.factors import Factors, gram, on_cells
from mlnet.predictor.unfolding import UnfoldingBlocks

#: Less damping than this hardly changes a step, so it is rounded to zero, which is Newton's method.
MIN_DAMPING = 1 / 64
#: Damping rises and falls by this factor, so four changes lead from Newton to Gauss-Newton.
DAMPING_STEP = 4.0


def solve(
    point: Point,
    target: Array,
    *,
    damping: float = 0.0,
    relative: float = 0.0,
    absolute: float = 0.0,
    expected: bool = False,
    truncated: bool = False,
    blocks: BlockInverse | None = None,
) -> tuple[Array, float]:
    """Solve ``(G + (1 - damping) R) x = target`` by conjugate gradients.

    The Hessian is ``G + R``, with ``G`` the expected information (the Gauss-Newton matrix) and
    ``R`` the term that is linear in the residuals. The damping is raised until the matrix is
    positive definite, and is returned with the solution. The tolerances apply to the squared
    residual of the system. With ``expected``, ``R`` omits the difference between each cell's
    observed and expected information. A ``truncated`` solve may stop early without a warning.
    ``blocks`` is a preconditioner in place of the point's own.
    """
    blocks = blocks or point.blocks
    enough = max(absolute, relative * float(target @ blocks.solve(target)))
    if not point.factors.left.size and point.problem.likelihood.canonical:
        damping = 1.0
    while True:
        # The blocks hold the expected information, so they are exact under a canonical link only.
        if isinstance(blocks, UnfoldingBlocks) and (
            damping == 1 or point.problem.likelihood.canonical
        ):
            value, definite = _solve_profiled(point, blocks, target, 1 - damping, enough, truncated)
        else:
            multiply = partial(product, point, share=1 - damping, expected=expected)
            value, definite = conjugate_gradients(multiply, blocks.solve, target, enough, truncated)
        if definite or damping == 1:
            return value, damping
        damping = more_damping(damping)


def more_damping(damping: float) -> float:
    return min(max(DAMPING_STEP * damping, MIN_DAMPING), 1.0)


def less_damping(damping: float) -> float:
    return damping / DAMPING_STEP if damping > MIN_DAMPING else 0.0


def product(point: Point, direction: Array, share: float, expected: bool = False) -> Array:
    """``(G + share R) direction``, in the notation of `solve`."""
    source, predictor, ridge = point.problem.source, point.problem.predictor, point.problem.ridges
    at, step = point.factors, predictor.jvp(point.params, direction)
    tangent = at.tangent(step).astype(source.dtype)

    def kernel(cells: Cells) -> Terms:
        score, weight = point.curvatures(cells, 0 if expected else share)
        change = on_cells(tangent, step.coef, cells)
        change *= weight
        return [change, score][: 1 + bool(share)], cells.against_covariates(change)

    probes = [point.regressors, Sides(step.left, step.right)][: 1 + bool(share)]
    sums, coef = margins(source, kernel, probes)
    image = Factors.from_margins(sums[0], coef)
    if share:
        image.left[:] -= share * sums[1].rows
        image.right[:] -= share * sums[1].columns
    if point.problem.ridge:
        sides, steps = (at.left, at.right), (step.left, step.right)
        for own, other in ((0, 1), (1, 0)):
            across = _ridge_across(sides[own], sides[other], steps[other], share)
            image[own][:] += ridge * (gram(sides[other]) @ steps[own] + across)
    result = predictor.vjp(point.params, image) + predictor.own_penalty_hessian(direction)
    if share:
        result -= share * predictor.curvature(direction, point.factor_score)
    return result


def _ridge_across(own: Array, other: Array, other_step: Array, share: float) -> Array:
    """How a step in ``other`` changes the gradient of ``|own' other|^2 / 2`` in ``own``."""
    cross = gram(other, other_step)
    return (cross + share * cross.swapaxes(1, 2)) @ own


def _across(point: Point, side: int, step: Array, share: float) -> Array:
    """Multiply a step on one side by the sender-receiver block of the Hessian.

    The step holds that side's factors, and may hold its degree effects too.
    """
    source, regressors = point.problem.source, point.regressors
    width = regressors.rows.shape[1] - 1
    step = step.astype(source.dtype)

    def sides(moved: Array, other: Array) -> Sides:
        return Sides(other, moved) if side else Sides(moved, other)

    tangent = sides(step, regressors[1 - side][:, : step.shape[1]])

    def kernel(cells: Cells) -> Terms:
        score, weight = point.residuals(cells)
        change = tangent.product(cells.tile)
        change *= weight
        return [change, score][: 1 + bool(share)], ()

    nothing = regressors[1 - side][:1, :0]
    probes = [sides(regressors[side], nothing), sides(step[:, :width], nothing)][: 1 + bool(share)]
    image, *curvature = (sums[1 - side] for sums in margins(source, kernel, probes)[0])
    if share:
        image[:, :width] -= share * curvature[0]
    if point.problem.ridge:
        moved, other = point.factors[side], point.factors[1 - side]
        image[:, :width] += point.problem.ridges * _ridge_across(
            other, moved, step[:, :width], share
        )
    return image


def _solve_profiled(
    point: Point,
    blocks: UnfoldingBlocks,
    target: Array,
    share: float,
    enough: float,
    truncated: bool,
) -> Solution:
    """Solve for the loadings by the Schur complement of the scores, which halves the iterations."""
    predictor = blocks.predictor
    shared = int(predictor.transposed)
    loading_target, score_target = predictor.unfolded(target)
    scores = apply(blocks.score_variance, score_target)
    response = np.zeros_like(scores)

    def to_loadings(step: Array) -> Array:
        return _across(point, 1 - shared, step, share)[:, :-1].sum(axis=0).ravel()

    def multiply(flat: Array) -> Array:
        step = flat.reshape(loading_target.shape)
        response[:] = apply(blocks.score_variance, _across(point, shared, step[None], share))
        return apply(blocks.loadings.information, step).ravel() - to_loadings(response)

    def follow(length: Array) -> None:
        scores[:] -= length * response

    loadings, definite = conjugate_gradients(
        multiply,
        lambda flat: blocks.loadings.solve(flat.reshape(loading_target.shape)).ravel(),
        loading_target.ravel() - to_loadings(scores),
        enough,
        truncated,
        follow,
    )
    return Solution(predictor.join([loadings, scores]), definite)

"""Products and solves with the Hessian of the loss, which is never formed."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides, margins
from mlnet.optimize.linear import Solution, conjugate_gradients
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import apply
from mlnet.predictor.factors import Factors, gram, on_cells
from mlnet.predictor.unfolding import UnfoldingBlocks


def solve(
    point: Point, target: Array, *, exact: bool, relative: float, absolute: float = 0.0
) -> Solution:
    """Solve with the Hessian, or with its Gauss-Newton part if not ``exact`` or not definite.

    The tolerances are those of `conjugate_gradients`.
    """
    blocks = point.blocks
    enough = max(absolute, relative * target @ blocks.solve(target))
    if isinstance(blocks, UnfoldingBlocks):
        solution = _solve_profiled(point, blocks, target, exact, enough)
    else:
        multiply = partial(product, point, exact=exact)
        solution = conjugate_gradients(multiply, blocks.solve, target, enough)
    if solution.definite or not exact:
        return solution
    return Solution(solve(point, target, exact=False, relative=0, absolute=enough).value, False)


def product(point: Point, direction: Array, exact: bool) -> Array:
    """The Hessian times a direction; its Gauss-Newton part unless ``exact``."""
    source, predictor, ridge = point.problem.source, point.problem.predictor, point.problem.ridge
    at, step = point.factors, predictor.push(point.params, direction)
    tangent = at.tangent(step).astype(source.dtype)

    def kernel(cells: Cells) -> tuple[Sequence[Array], Sequence[Any]]:
        score, weight = point.residuals(cells)
        change = on_cells(tangent, step.coef, cells)
        change *= weight
        return [change, score][: 1 + exact], [np.vdot(change, x) for x in cells.covariates]

    probes = [point.regressors, Sides(step.left, step.right)][: 1 + exact]
    sums, coef = margins(source, kernel, probes)
    image = Factors.from_margins(sums[0], coef)
    if exact:
        image.left[:] -= sums[1].rows
        image.right[:] -= sums[1].columns
    if ridge:
        sides, steps = (at.left, at.right), (step.left, step.right)
        for own, other in ((0, 1), (1, 0)):
            across = _ridge_across(sides[own], sides[other], steps[other], exact)
            image[own][:] += ridge * (gram(sides[other]) @ steps[own] + across)
    result = predictor.pull(point.params, image)
    if exact:
        result -= predictor.curvature(direction, point.factor_score)
    return result


def _ridge_across(own: Array, other: Array, other_step: Array, exact: bool) -> Array:
    """How a step in ``other`` changes the gradient of ``|own' other|^2 / 2`` in ``own``."""
    cross = gram(other, other_step)
    return (cross + cross.swapaxes(1, 2) if exact else cross) @ own


def _across(point: Point, side: int, step: Array, exact: bool) -> Array:
    """The block of the Hessian from one side's factors, and effects if given, to the other's."""
    source, regressors = point.problem.source, point.regressors
    width = regressors.rows.shape[1] - 1
    step = step.astype(source.dtype)

    def sides(moved: Array, other: Array) -> Sides:
        return Sides(other, moved) if side else Sides(moved, other)

    tangent = sides(step, regressors[1 - side][:, : step.shape[1]])

    def kernel(cells: Cells) -> tuple[Sequence[Array], Sequence[Any]]:
        score, weight = point.residuals(cells)
        change = tangent.product(cells.tile)
        change *= weight
        return [change, score][: 1 + exact], ()

    nothing = regressors[1 - side][:1, :0]
    probes = [sides(regressors[side], nothing), sides(step[:, :width], nothing)][: 1 + exact]
    image, *curvature = (sums[1 - side] for sums in margins(source, kernel, probes)[0])
    if exact:
        image[:, :width] -= curvature[0]
    if ridge := point.problem.ridge:
        moved, other = point.factors[side], point.factors[1 - side]
        image[:, :width] += ridge * _ridge_across(other, moved, step[:, :width], exact)
    return image


def _solve_profiled(
    point: Point, blocks: UnfoldingBlocks, target: Array, exact: bool, enough: float
) -> Solution:
    """Eliminate an unfolding's scores, whose blocks are known; that halves the iterations."""
    predictor = blocks.predictor
    shared = int(predictor.transposed)
    loading_target, score_target = predictor.unfolded(target)
    scores = apply(blocks.score_variance, score_target)
    response = np.zeros_like(scores)

    def to_loadings(step: Array) -> Array:
        return _across(point, 1 - shared, step, exact)[:, :-1].sum(axis=0).ravel()

    def multiply(flat: Array) -> Array:
        step = flat.reshape(loading_target.shape)
        response[:] = apply(blocks.score_variance, _across(point, shared, step[None], exact))
        return apply(blocks.loadings.information, step).ravel() - to_loadings(response)

    def follow(length: Array) -> None:
        scores[:] -= length * response

    loadings, definite = conjugate_gradients(
        multiply,
        lambda flat: blocks.loadings.solve(flat.reshape(loading_target.shape)).ravel(),
        loading_target.ravel() - to_loadings(scores),
        enough,
        follow,
    )
    return Solution(predictor.join([loadings, scores]), definite)

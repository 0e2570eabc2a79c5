"""The second-order score as a mean over sign flips of whole pairs' residuals.

This is a wild cluster bootstrap of the expansion, so it keeps any variance function and any
dependence within a pair.
"""

from collections.abc import Callable

import numpy as np

from mlnet._typing import Array
from mlnet.design.sample import Sample
from mlnet.engine.margins import Terms, margins
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides
from mlnet.inference.diagnostics import Diagnosed
from mlnet.optimize.hessian import solve
from mlnet.optimize.point import Point
from mlnet.policy import Policy
from mlnet.predictor.blocks import stack
from mlnet.predictor.factors import Factors, on_cells


def flip_residuals(
    fit: Diagnosed, sample: Sample, seed: int, policy: Policy
) -> tuple[Array, list[Array]]:
    """The mean second-order score, and the first-order error of the parameters in each flip."""
    point, dtype = fit.point, fit.point.problem.source.dtype
    total, errors = np.zeros_like(point.params), []
    for flip in range(policy.n_flips):
        signs = sample.pair_signs((seed, flip)).astype(dtype)

        def flipped(cells: Cells, signs: Array = signs) -> Array:
            score, weight = point.residuals(cells)
            # A residual has only the share 1 - h of the variance of its error.
            return score / np.sqrt(1 - fit.leverage.on(weight, cells)) * cells.tile.cut(signs)

        errors.append(solve(point, point.parameter_score(flipped), damping=1, relative=1e-4)[0])
        total += second_order_score(point, flipped, errors[-1], policy.max_predictor_variance)
    return total / policy.n_flips, errors


def second_order_score(
    point: Point, scores: Callable[[Cells], Array], error: Array, max_shift: float
) -> Array:
    """The term inside the expectation, for given cell scores and the error that they cause."""
    source, predictor, fitted = point.problem.source, point.problem.predictor, point.surface
    at, step = point.factors, predictor.jvp(point.params, error)
    tangent = at.tangent(step).astype(source.dtype)
    nonlinear = predictor.factors(point.params + error).left - at.left - step.left
    quadratic = Sides(stack(step.left, nonlinear), stack(step.right, at.right)).astype(source.dtype)

    def kernel(cells: Cells) -> Terms:
        weight = point.residuals(cells)[1]
        change = on_cells(tangent, step.coef, cells)
        shift = quadratic.product(cells.tile)
        likelihood, leftover = fitted.on(cells), scores(cells) - weight * change
        if not likelihood.linear:
            shift += change**2 * (fitted.mean_curvature(cells) / 2)
            limit = np.asarray(max_shift * likelihood.unit, shift.dtype)
            np.clip(shift, -limit, limit, out=shift)
        shift *= -weight
        if not likelihood.canonical:
            shift += fitted.score_slope(cells) * change * leftover
        return [shift, leftover, leftover], cells.against_covariates(shift)

    probes = [point.regressors, Sides(step.left, step.right), point.regressors]
    (shifted, along_step, leftover), coef = margins(source, kernel, probes)
    score = Factors.from_margins(shifted, coef)
    score = score._replace(
        left=score.left + along_step.rows, right=score.right + along_step.columns
    )
    curvature = predictor.curvature(error, Factors.from_margins(leftover, coef))
    return predictor.vjp(point.params, score) + curvature

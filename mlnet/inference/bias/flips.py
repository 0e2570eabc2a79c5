"""The second-order score as a mean over sign flips of whole pairs' residuals.

This is a wild cluster bootstrap of the expansion, so it keeps any variance function and any
dependence within a pair.
"""

from collections.abc import Callable, Iterator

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


def flip_residuals(fit: Diagnosed, sample: Sample, policy: Policy) -> tuple[Array, list[Array]]:
    """The mean second-order score, and the first-order error of the parameters in each flip."""
    point, dtype = fit.point, fit.point.problem.source.dtype
    total, errors = np.zeros_like(point.params), []
    for signs in balanced_signs(sample, policy.n_flips):
        signs = signs.astype(dtype)

        def flipped(cells: Cells, signs: Array = signs) -> Array:
            score, weight = point.residuals(cells)
            if not point.problem.source.absorbed:
                # A residual has only the share 1 - h of the variance of its error. With absorbed
                # effects, h overstates that loss for a pair that they have nearly fitted already.
                score = score / np.sqrt(1 - fit.leverage.on(weight, cells))
            return score * cells.tile.cut(signs)

        errors.append(solve(point, point.parameter_score(flipped), damping=1, relative=1e-4)[0])
        # Only with absorbed effects does the information depend on errors that no residual shows.
        random_hessian = point.problem.source.absorbed and policy.absorbed_bias
        own = signs if random_hessian else None
        total += second_order_score(point, flipped, errors[-1], policy.max_predictor_variance, own)
    return total / policy.n_flips, errors


def balanced_signs(sample: Sample, count: int) -> Iterator[Array]:
    """Signs for the pairs, ``(1, n1, n2)``, as in balanced repeated replication (McCarthy 1969).

    The second-order terms multiply the errors of two pairs, chiefly of two that share a node. A
    pair takes the product of its nodes' rows of a Hadamard matrix, so those products cancel exactly
    among any ``count`` partners that follow each other in size. One fixed random sign for each pair
    makes the others cancel on average. The user's seed plays no part.
    """
    fixed, (senders, receivers) = sample.pair_signs((0, 0, 5)), sample.order
    for flip in range(count):
        rows, columns = ((-1.0) ** np.bitwise_count(flip & side) for side in (senders, receivers))
        yield fixed * np.outer(rows, columns)


def second_order_score(
    point: Point,
    scores: Callable[[Cells], Array],
    error: Array,
    max_shift: float,
    signs: Array | None = None,
) -> Array:
    """The term inside the expectation, for given cell scores and the error that they cause.

    A pair's fitted information holds the error of its own pair effect, which is correlated with its
    scores unless the family's variance is right. With the flip's ``signs``, this adds the term of
    Weidner and Zylkin (2021) for that: each pair's fitted information times its own influence.
    """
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
            if signs is not None:
                shift += change * cells.tile.cut(signs)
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

"""The second-order bias of a maximum, for every estimator."""

from collections.abc import Sequence

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides, margins
from mlnet.optimize.hessian import solve
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import invert, matrix_power, quadratic_form, squares, stack
from mlnet.predictor.structure import Structure

#: No cell is taken to be fitted more closely than this.
MOST_LEVERAGE = 0.9
#: An expansion in the error of the predictor says nothing once its variance is larger than this.
MOST_VARIANCE = 4.0


def predictor_variance(point: Point, factor_variances: Sides) -> Sides:
    """Thin factors of the variance of each fitted ``eta``, at unit dispersion.

    ``factor_variances`` are the covariances that match the row and column blocks of the point's
    information.
    """
    rows, columns = map(quadratic_form, factor_variances)
    left, right = map(squares, point.regressors)
    return Sides(stack(rows, left), stack(right, columns)).astype(point.problem.source.dtype)


def leverage(variance: Sides, weight: Array, cells: Cells) -> Array:
    """The diagonal of the hat matrix on a tile."""
    values = variance.product(cells.tile)
    values *= weight
    return np.clip(values, 0, MOST_LEVERAGE, out=values)


def effective_dispersion(point: Point, variance: Sides) -> float:
    """The ratio of the sandwich to the model variance, averaged over the parameters."""
    if point.problem.likelihood.known_variance:
        return 1.0

    def kernel(cells: Cells) -> tuple[Sequence[Array], Sequence[float]]:
        score, weight = point.residuals(cells)
        share = leverage(variance, weight, cells)
        # Tempered, so that one event in a cell of almost no weight does not decide the ratio.
        spread = share / np.maximum(weight, floor)
        return (), [np.vdot(spread * score, score), np.vdot(spread * weight, 1 - share)]

    floor = 1e-6 * point.total_weight / point.problem.source.y.size
    observed, expected = margins(point.problem.source, kernel)[1]
    return float(observed / expected) if expected > 0 else point.dispersion


def second_order_bias(point: Point, variance: Sides, dispersion: float, tol: float) -> Array:
    """The bias of the parameters, ``H^-1 J' (-k3 q / 2)``, plus the pull of the ridge.

    ``q`` is the variance of the fitted predictor and ``k3`` the third cumulant of a cell. The
    solve also takes what is left of the way to the maximum, to within the tolerance ``tol``.
    """
    source, likelihood = point.problem.source, point.problem.likelihood

    def kernel(cells: Cells) -> tuple[Sequence[Array], Sequence[float]]:
        weight = point.residuals(cells)[1]
        score = dispersion * leverage(variance, weight, cells)
        np.minimum(score, MOST_VARIANCE * weight, out=score)
        score *= -0.5 * likelihood.weight_slope(point.surface.eta(cells))
        return [score], [np.vdot(score, x) for x in cells.covariates]

    target = point.ridge_score - point.score
    if not likelihood.has_scale:
        (sums,), coef = margins(source, kernel, [point.regressors])
        target += point.pull(sums, coef)
    return solve(point, target, exact=True, relative=1e-10, absolute=tol * dispersion).value


def deflated(structure: Structure, position_variances: Sides, nodes: Sides) -> Structure:
    """Undo the growth of the connection matrices that comes of normalising noisy positions.

    ``position_variances`` holds each node's covariance, ``(k, k, n)`` on each side.
    """
    factors = []
    for variance, live in zip(position_variances, nodes, strict=True):
        identity = np.eye(len(variance))
        # V (I + V)^-1 is V to first order, and a node that is all noise counts as just that.
        noise = identity - invert(identity[..., None] + variance[..., live]).mean(axis=-1)
        factors.append(matrix_power(identity + noise, -0.5))
    return structure._replace(connection=factors[0] @ structure.connection @ factors[1])

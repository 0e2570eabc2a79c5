"""Truncated Newton steps with a line search."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.errors import Refusal
from mlnet.optimize.hessian import less_damping, more_damping, solve
from mlnet.optimize.point import Point, Problem

#: Under a nonlinear link, no parameter may change the linear predictor by more than this in one
#: step. That is a factor of 20 in a log-linear mean, beyond which a quadratic model is poor.
MAX_PREDICTOR_STEP = 3.0
#: Thirty halvings shorten a step a billionfold; if that does not help, no shorter step will.
MAX_HALVINGS = 30
#: If the caller takes the last Newton step, its predicted decrement must be this many times below
#: the tolerance, because the prediction is a rough extrapolation.
LAST_STEP_MARGIN = 50
#: The covariance is evaluated before that last step, so the iterate must be close already: the
#: average decrement of this many parameters must be within the tolerance.
LAST_STEP_PARAMETERS = 10


@dataclass(frozen=True)
class Stopping:
    """When to stop.

    Attributes
    ----------
    tol
        The limit for the Newton decrement ``g' H^-1 g`` divided by the dispersion. Its square root
        bounds the distance of any estimate from the maximum, in standard errors.
    on_step
        Called after each step.
    caller_takes_last_step
        The caller will take one more Newton step, so the iteration may stop one step early.
    """

    maxiter: int
    tol: float
    on_step: Callable[[], object] = lambda: None
    caller_takes_last_step: bool = False


class NewtonResult(NamedTuple):
    """Where the iteration ended."""

    point: Point
    iterations: int
    converged: bool


def maximize(
    problem: Problem, start: Array, stopping: Stopping, bound: float = np.inf
) -> NewtonResult:
    """Maximise the penalised likelihood, giving up once the interaction exceeds ``bound``."""
    point = _first_point(problem, problem.predictor.retract(start))
    damping, amplification, iteration = 1.0, 1.0, 0
    previous = 0.0
    while True:
        enough, floor = stopping.tol * point.dispersion, _rounding_floor(point)
        if floor > enough and point.problem.source.dtype is np.float32:
            point.release()
            source = replace(point.problem.source, dtype=np.float64)
            point = Point(replace(point.problem, source=source), point.params)
            continue
        enough = max(enough, floor)
        # The Newton decrement is estimated as the preconditioned norm of the score times their
        # ratio at the last step, `amplification`, which changes slowly.
        norm = float(point.score @ point.blocks.solve(point.score))
        if norm * amplification <= enough:
            return NewtonResult(point, iteration, converged=True)
        if iteration == stopping.maxiter:
            return NewtonResult(point, iteration, converged=False)

        # Inexact Newton: solve the system about as accurately as the last step reduced the score,
        # but tightly if this step may be the final one. The cap on the ratio ensures progress.
        gain = min(norm / previous, 0.7) if previous else 0.1
        finishing = norm * amplification * gain**2 < 10 * enough
        regular = (
            stopping.caller_takes_last_step and iteration > 0 and not (damping or problem.ridge)
        )
        if (
            regular
            and norm
            * amplification
            * max(LAST_STEP_MARGIN * gain**2, LAST_STEP_PARAMETERS / point.params.size)
            <= enough
        ):
            return NewtonResult(point, iteration, converged=True)
        step, used = solve(
            point,
            point.score,
            damping=damping,
            relative=1e-5 if finishing else 0.3 * gain,
            absolute=0.3 * enough / amplification,
            truncated=True,
        )
        amplification, previous = max(1.0, float(step @ point.score) / norm), norm
        point.release()
        found = _line_search(point, _shorten(point, step))
        if found is None:
            return NewtonResult(point, iteration, converged=False)
        point, length = found
        iteration += 1
        stopping.on_step()
        if np.isfinite(bound) and has_diverged(point, bound):
            return NewtonResult(point, iteration, converged=False)
        if length < 1:
            damping = more_damping(used)
        elif used == damping:
            # From a good start, one Gauss-Newton step is enough for Newton's method to take over.
            damping = less_damping(used) if iteration > 1 else 0.0
        else:
            damping = used


def _first_point(problem: Problem, params: Array) -> Point:
    """Move a start that has left the domain of the link towards each layer's mean."""
    interior = problem.likelihood.interior
    for _ in range(MAX_HALVINGS):
        if (point := Point(problem, params)).finite:
            return point
        if interior is None:
            break
        params = (params + problem.predictor.constant_at(params, interior[:, 0])) / 2
    raise Refusal(
        "the likelihood is not finite at the starting values; check that the offset is on the "
        "scale of the linear predictor, and that the link suits the range of the response"
    )


def has_diverged(point: Point, bound: float) -> bool:
    """Whether the latent term exceeds the bound, or a dimension has collapsed onto a few nodes."""
    collapsed = point.problem.predictor.has_collapsed(point.params)
    return collapsed or point.largest_interaction() > bound


def _eta_size(point: Point) -> float:
    """The typical size of the terms that are added up to make the linear predictor."""
    source, factors = point.problem.source, point.factors
    coef, absorbed = np.split(factors.coef, [source.n_coef])
    linear = source.slopes(coef * source.covariate_sizes)
    terms = np.mean(factors.left**2, axis=(0, 2)) @ np.mean(factors.right**2, axis=(0, 2))
    terms += np.mean(factors.row**2) + np.mean(factors.column**2)
    terms += np.sum(linear**2) / len(linear) + np.sum(absorbed**2) / max(len(absorbed), 1)
    terms += source.offset_size**2
    likelihood = point.problem.likelihood
    return float(np.sqrt(terms + (not likelihood.linear) * np.min(likelihood.unit) ** 2))


def _rounding_floor(point: Point) -> float:
    """The smallest Newton decrement that floating-point error allows, with a tenfold margin."""
    error = float(np.finfo(point.problem.source.dtype).eps) * _eta_size(point)
    return 10 * error**2 * point.total_weight


def _shorten(point: Point, step: Array) -> Array:
    """Limit the step to `MAX_PREDICTOR_STEP`, by clipping or by scaling, whichever ascends faster.

    Clipping keeps one node with little data from shortening the step of all the others.
    """
    problem = point.problem
    if problem.likelihood.linear:
        return step
    moves = np.abs(step) * problem.predictor.step_scales(
        point.params, problem.source.covariate_sizes, problem.units
    )
    if moves.max() <= MAX_PREDICTOR_STEP:
        return step
    clipped = step * (MAX_PREDICTOR_STEP / np.maximum(moves, MAX_PREDICTOR_STEP))
    scaled = step * (MAX_PREDICTOR_STEP / moves.max())
    return max(clipped, scaled, key=lambda candidate: candidate @ point.score)


def _line_search(point: Point, step: Array) -> tuple[Point, float] | None:
    problem = point.problem
    for halvings in range(MAX_HALVINGS):
        length = 0.5**halvings
        trial = Point(problem, problem.predictor.retract(point.params + length * step))
        if trial.finite and _improves(point, trial, length * step):
            return trial, length
        trial.release()
    return None


def _improves(point: Point, trial: Point, step: Array) -> bool:
    slope, final_slope = float(step @ point.score), float(step @ trial.score)
    if abs(final_slope) < 0.3 * slope:
        # The slope has nearly vanished (the strong Wolfe curvature condition), so accept the step
        # without a sweep for the loss.
        return True
    size = abs(point.loss) + point.total_weight * _eta_size(point) * (1 + np.sqrt(point.dispersion))
    gain = point.loss - trial.loss
    if abs(gain) < 10 * float(np.finfo(point.problem.source.dtype).eps) * size:
        # The change in the loss is within rounding error, so integrate the slope by the trapezoid
        # rule instead.
        gain = (slope + final_slope) / 2
    # Armijo's condition of sufficient decrease, with its customary constant.
    return bool(gain > 1e-4 * slope)

"""Truncated Newton steps with a line search."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.errors import Refusal
from mlnet.optimize.hessian import less_damping, more_damping, solve
from mlnet.optimize.point import Point, Problem

#: No parameter moves its cells further than this in one step, under a nonlinear link.
LONGEST_MOVE = 3.0
MAX_HALVINGS = 30
#: The step that is left to the caller must promise to end this many times within the tolerance.
SAFETY = 50
#: Covariances are taken before it, where this many parameters together are within the tolerance.
NEARBY = 10


@dataclass(frozen=True)
class Stopping:
    """When to stop.

    Attributes
    ----------
    tol
        For the Newton decrement over the dispersion. Its root bounds how many standard errors any
        estimate still is from the maximum.
    on_step
        Called after each step.
    polished
        The caller takes one more Newton step, so the iteration may stop where that will be enough.
    """

    maxiter: int
    tol: float
    on_step: Callable[[], object] = lambda: None
    polished: bool = False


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
        # The decrement over this cheap norm of the score changes little between steps.
        norm = float(point.score @ point.blocks.solve(point.score))
        if norm * amplification <= enough:
            return NewtonResult(point, iteration, converged=True)
        if iteration == stopping.maxiter:
            return NewtonResult(point, iteration, converged=False)

        # Solving more closely than the last step's gain is wasted, unless that may finish the job.
        gain = min(norm / previous, 0.7) if previous else 0.1
        finishing = norm * amplification * gain**2 < 10 * enough
        regular = stopping.polished and iteration > 0 and not (damping or problem.ridge)
        if (
            regular
            and norm * amplification * max(SAFETY * gain**2, NEARBY / point.params.size) <= enough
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
        if np.isfinite(bound) and has_escaped(point, bound):
            return NewtonResult(point, iteration, converged=False)
        if length < 1:
            damping = more_damping(used)
        elif used == damping:
            # From a good start one Gauss-Newton step leads to where Newton's own are best.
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
        params = (params + problem.predictor.flattened(params, interior[:, 0])) / 2
    raise Refusal(
        "the likelihood is not finite at the starting values; check the scale of the offset, and "
        "that the link can give the means of these data"
    )


def has_escaped(point: Point, bound: float) -> bool:
    """Whether the interaction has outgrown the bound, or the parameters have collapsed."""
    collapsed = point.problem.predictor.has_collapsed(point.params)
    return collapsed or point.largest_interaction() > bound


def _eta_size(point: Point) -> float:
    """The typical size of the terms that are added up to make the linear predictor."""
    source, factors = point.problem.source, point.factors
    coef, absorbed = np.split(factors.coef, [len(source.covariates)])
    terms = np.mean(factors.left**2, axis=(0, 2)) @ np.mean(factors.right**2, axis=(0, 2))
    terms += np.mean(factors.row**2) + np.mean(factors.column**2)
    terms += np.sum((coef * source.covariate_sizes) ** 2) + np.sum(absorbed**2) / max(
        len(absorbed), 1
    )
    terms += source.offset_size**2
    likelihood = point.problem.likelihood
    return float(np.sqrt(terms + (not likelihood.linear) * np.min(likelihood.unit) ** 2))


def _rounding_floor(point: Point) -> float:
    """The decrement that rounding the linear predictor leaves behind."""
    error = float(np.finfo(point.problem.source.dtype).eps) * _eta_size(point)
    return 10 * error**2 * point.total_weight


def _shorten(point: Point, step: Array) -> Array:
    """Rein in single parameters, so that one sparse node does not slow all the others."""
    problem = point.problem
    if problem.likelihood.linear:
        return step
    moves = np.abs(step) * problem.predictor.step_scales(
        point.params, problem.source.covariate_sizes, problem.units
    )
    if moves.max() <= LONGEST_MOVE:
        return step
    clipped = step * (LONGEST_MOVE / np.maximum(moves, LONGEST_MOVE))
    scaled = step * (LONGEST_MOVE / moves.max())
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
        # The step ended close to where the quadratic model put the bottom.
        return True
    size = abs(point.loss) + point.total_weight * _eta_size(point) * (1 + np.sqrt(point.dispersion))
    gain = point.loss - trial.loss
    if abs(gain) < 10 * float(np.finfo(point.problem.source.dtype).eps) * size:
        # The loss has run out of digits; the slopes at both ends have not.
        gain = (slope + final_slope) / 2
    return bool(gain > 1e-4 * slope)

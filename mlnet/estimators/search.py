"""Find the best maximum, with no more penalty than it takes to keep the estimates finite."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.sweep import run_together
from mlnet.errors import Refusal
from mlnet.estimators.starts import Baseline
from mlnet.optimize.newton import NewtonResult, Stopping, has_diverged, maximize
from mlnet.optimize.point import Point, Problem
from mlnet.optimize.settings import Settings
from mlnet.policy import Policy

#: Extra starts are only iterated to this Newton decrement, which is enough to rank their maxima.
ROUGH_TOLERANCE = 0.3
#: A start replaces the best one if its log-likelihood over dispersion is higher by this much. A
#: smaller gain is statistically negligible, and probably the same maximum.
MIN_IMPROVEMENT = 0.1
#: Starts are tried this many at a time. It is fixed so that the number of threads changes nothing.
STARTS_PER_BATCH = 4


class Search(NamedTuple):
    """The best maximum and the penalty it took.

    ``shortfalls`` says how far below it each start ended, in log-likelihood over dispersion.
    """

    best: NewtonResult
    penalty: float
    shortfalls: tuple[float, ...]


def penalised(problem: Problem, baseline: Baseline, penalty: float) -> Problem:
    """The problem with a penalty that does not depend on the unit of ``y``."""
    unit = 1.0 if problem.likelihood.linear else baseline.dispersion
    ridge = penalty * unit / problem.source.side
    return replace(
        problem,
        predictor=problem.predictor.with_penalty(penalty),
        ridge=ridge,
        dispersion=baseline.point.dispersion,
    )


def divergence_bound(problem: Problem, start: Array, baseline: Baseline, policy: Policy) -> float:
    """The root mean square of one node's latent term above which a fit is taken to diverge."""
    predictor, source, bound = problem.predictor, problem.source, policy.max_interaction
    if problem.likelihood.linear:
        # One node cannot explain more than the whole residual sum of squares; allow twice its root.
        bound = 2 * np.sqrt(baseline.dispersion * source.shape[0] * max(source.shape[1:]))
    if predictor.includes_degree_effects:
        bound += predictor.factors(start).largest_interaction(problem.likelihood.unit)
    return bound


def search(
    problem: Problem,
    start: Array,
    baseline: Baseline,
    settings: Settings,
    identified: bool = True,
    others: Callable[[Point, float], Iterator[Array]] = lambda point, penalty: iter(()),
) -> Search:
    """Maximise from ``start``, then from the other starts that ``others`` gives at that penalty.

    There is always a penalty unless the parameters are ``identified`` without one.
    """
    # The bias correction includes one more Newton step, so the tolerance can be looser.
    slack, policy = 10 if settings.bias_correction else 1, settings.policy
    stopping = replace(settings.stopping, tol=slack * settings.stopping.tol)
    bound = divergence_bound(problem, start, baseline, policy)
    if settings.penalty == 0 and not identified:
        raise Refusal(
            "a node or layer has too few usable cells to determine its parameters; leave penalty "
            "at its default"
        )
    penalties = [c for c in policy.penalties if c or identified]
    *trials, last = penalties or [0.0] if settings.penalty is None else [settings.penalty]
    limited = replace(stopping, maxiter=min(stopping.maxiter, policy.max_steps_per_penalty))
    for penalty in trials:
        first = maximize(penalised(problem, baseline, penalty), start, limited, bound)
        if first.iterations == stopping.maxiter:
            return Search(first, penalty, (0.0,))
        if first.converged:
            best, shortfalls = _best_of(
                first, others(first.point, penalty), limited, 2 * bound, settings
            )
            if best is first or (best.converged and not has_diverged(best.point, bound)):
                return Search(best, penalty, shortfalls)
        first.point.release()
    first = maximize(penalised(problem, baseline, last), start, stopping)
    best, shortfalls = _best_of(first, others(first.point, last), stopping, np.inf, settings)
    return Search(best, last, shortfalls)


def _best_of(
    first: NewtonResult,
    starts: Iterator[Array],
    stopping: Stopping,
    bound: float,
    settings: Settings,
) -> tuple[NewtonResult, tuple[float, ...]]:
    """Maximise from a few starts at a time, until enough of them reach the best maximum."""
    batch = list(islice(starts, STARTS_PER_BATCH))
    if not batch:
        return first, (0.0,)
    problem, unit = first.point.problem, first.point.pearson_dispersion()
    # The solver's dispersion weighs cells by their information, and can be far above Pearson's.
    share = unit / first.point.dispersion if first.point.dispersion > unit else 1.0
    rough = replace(
        stopping, tol=max(stopping.tol, share * ROUGH_TOLERANCE), caller_takes_last_step=False
    )
    sources = {problem.source.n_jobs: problem.source}

    def follow(start: Array, n_jobs: int) -> NewtonResult:
        source = sources.setdefault(n_jobs, replace(problem.source, n_jobs=n_jobs))
        other = maximize(replace(problem, source=source), start, rough, bound)
        other.point.release()
        return other

    best, losses = first, [first.point.loss]
    while batch:
        for other in run_together(problem.source, [partial(follow, start) for start in batch]):
            losses.append(other.point.loss)
            if losses[-1] < best.point.loss - MIN_IMPROVEMENT * unit:
                best = other
        agreeing = sum(
            loss <= best.point.loss + settings.policy.agreement * unit for loss in losses
        )
        done = settings.n_starts is None and agreeing >= settings.policy.agreeing_starts
        batch = [] if done else list(islice(starts, STARTS_PER_BATCH))
    if best is not first:
        first.point.release()
        final = maximize(problem, best.point.params, stopping, bound)
        best = final._replace(iterations=best.iterations + final.iterations)
    return best, tuple(max(loss - best.point.loss, 0) / (unit or 1) for loss in losses)

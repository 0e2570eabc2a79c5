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
from mlnet.optimize.newton import Maximum, Stopping, has_escaped, maximize
from mlnet.optimize.point import Point, Problem

#: The values of ``c``, tried in turn, in the penalty ``c / (2 n)`` times the squared interaction.
LADDER = (0.0, 0.02, 0.1, 0.5)
#: On the scale of a nonlinear link, a row whose interaction is this large is running away.
RUNAWAY = 10.0
#: So is a fit that needs more steps than this.
PATIENCE = 60
#: Rival starts are followed to this decrement, and a loss this much lower is another maximum.
ROUGH_TOLERANCE = 0.3
DISTINCT = 0.1
#: Starts are tried this many at a time, until a few end about as well as the best of them.
BATCH = 4
ENOUGH_AGREEING = 3
AS_GOOD = 10.0


class Settings(NamedTuple):
    """The choices that all estimators share. ``None`` lets the data decide."""

    stopping: Stopping
    penalty: float | None
    n_starts: int | None
    bias_correction: bool
    seed: int


class Search(NamedTuple):
    """The best maximum and the penalty it took.

    ``shortfalls`` says how far below it each start ended, in log-likelihood over dispersion.
    """

    maximum: Maximum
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


def runaway_bound(problem: Problem, start: Array, baseline: Baseline) -> float:
    """The interaction of one row beyond which a fit is on its way to infinity."""
    predictor, source, bound = problem.predictor, problem.source, RUNAWAY
    if problem.likelihood.linear:
        # One row cannot hold more than all the residual variation that there is.
        bound = 2 * np.sqrt(baseline.dispersion * source.shape[0] * max(source.shape[1:]))
    if predictor.holds_sizes:
        bound += predictor.factors(start).largest_interaction(problem.likelihood.unit)
    return bound


def search(
    problem: Problem,
    start: Array,
    baseline: Baseline,
    settings: Settings,
    identified: bool = True,
    rivals: Callable[[Point, float], Iterator[Array]] = lambda point, penalty: iter(()),
) -> Search:
    """Maximise from ``start``, then from the other starts that ``rivals`` gives at that penalty.

    There is always a penalty unless the parameters are ``identified`` without one.
    """
    # The solve that removes the bias also takes the last of the way to the maximum.
    slack = 10 if settings.bias_correction else 1
    stopping = replace(settings.stopping, tol=slack * settings.stopping.tol)
    bound = runaway_bound(problem, start, baseline)
    if settings.penalty == 0 and not identified:
        raise Refusal(
            "a node or layer has too few usable cells to determine its parameters; leave penalty "
            "at its default"
        )
    *trials, last = LADDER[not identified :] if settings.penalty is None else [settings.penalty]
    use_all = settings.n_starts is not None
    patient = replace(stopping, maxiter=min(stopping.maxiter, PATIENCE))
    for penalty in trials:
        first = maximize(penalised(problem, baseline, penalty), start, patient, bound)
        if first.iterations == stopping.maxiter:
            return Search(first, penalty, (0.0,))
        if first.converged:
            best, shortfalls = _best_of(
                first, rivals(first.point, penalty), patient, 2 * bound, use_all
            )
            if best is first or (best.converged and not has_escaped(best.point, bound)):
                return Search(best, penalty, shortfalls)
        first.point.release()
    first = maximize(penalised(problem, baseline, last), start, stopping)
    best, shortfalls = _best_of(first, rivals(first.point, last), stopping, np.inf, use_all)
    return Search(best, last, shortfalls)


def _best_of(
    first: Maximum, starts: Iterator[Array], stopping: Stopping, bound: float, use_all: bool
) -> tuple[Maximum, tuple[float, ...]]:
    """Follow the starts a few at a time, until enough of them agree on the best maximum."""
    batch = list(islice(starts, BATCH))
    if not batch:
        return first, (0.0,)
    problem, unit = first.point.problem, first.point.pearson_dispersion()
    # The solver's dispersion weighs cells by their information, and can be far above Pearson's.
    share = unit / first.point.dispersion if first.point.dispersion > unit else 1.0
    rough = replace(stopping, tol=max(stopping.tol, share * ROUGH_TOLERANCE), polished=False)
    sources = {problem.source.n_jobs: problem.source}

    def follow(start: Array, n_jobs: int) -> Maximum:
        source = sources.setdefault(n_jobs, replace(problem.source, n_jobs=n_jobs))
        rival = maximize(replace(problem, source=source), start, rough, bound)
        rival.point.release()
        return rival

    best, losses = first, [first.point.loss]
    while batch:
        for rival in run_together(problem.source, [partial(follow, start) for start in batch]):
            losses.append(rival.point.loss)
            if losses[-1] < best.point.loss - DISTINCT * unit:
                best = rival
        agreeing = sum(loss <= best.point.loss + AS_GOOD * unit for loss in losses)
        batch = list(islice(starts, BATCH)) if use_all or agreeing < ENOUGH_AGREEING else []
    if best is not first:
        first.point.release()
        final = maximize(problem, best.point.params, stopping, bound)
        best = final._replace(iterations=best.iterations + final.iterations)
    return best, tuple(max(loss - best.point.loss, 0) / (unit or 1) for loss in losses)

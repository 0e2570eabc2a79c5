"""Maximise with no more penalty than it takes to keep the estimates finite."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.estimators.starts import Baseline
from mlnet.optimize.newton import Maximum, Stopping, maximize
from mlnet.optimize.point import Problem

#: The values of ``c``, tried in turn, in the penalty ``c / (2 n)`` times the squared interaction.
LADDER = (0.0, 0.02, 0.1, 0.5)
#: On the scale of a nonlinear link, a row whose interaction is this large is running away.
RUNAWAY = 10.0
#: So is a fit that needs more steps than this.
PATIENCE = 60


class Settings(NamedTuple):
    """The choices that all estimators share. A ``penalty`` of ``None`` lets the data decide."""

    stopping: Stopping
    penalty: float | None
    bias_correction: bool
    rng: np.random.Generator


def maximize_bounded(
    problem: Problem, start: Array, baseline: Baseline, settings: Settings, identified: bool
) -> tuple[Maximum, float]:
    """Return the maximum and the penalty it took; there is always one unless ``identified``."""
    n_layers, n_nodes, _ = problem.source.shape
    stopping = settings.stopping
    if problem.likelihood.has_scale:
        # One row cannot hold more than all the residual variation that there is.
        unit, bound = 1.0, 2 * np.sqrt(baseline.dispersion * n_layers * n_nodes)
    else:
        unit, bound = baseline.dispersion, RUNAWAY

    def penalised(penalty: float) -> Problem:
        ridge = penalty * unit / n_nodes
        return replace(problem, ridge=ridge, dispersion=baseline.point.dispersion)

    *trials, last = LADDER[not identified :] if settings.penalty is None else [settings.penalty]
    for penalty in trials:
        patient = replace(stopping, maxiter=min(stopping.maxiter, PATIENCE))
        maximum = maximize(penalised(penalty), start, patient, bound)
        if maximum.converged or maximum.iterations == stopping.maxiter:
            return maximum, penalty
        maximum.point.release()
    return maximize(penalised(last), start, stopping), last

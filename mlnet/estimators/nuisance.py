"""A negative binomial's dispersion, and the layers' scales, estimated beside the predictor.

They only weight the cells, so their error has no first-order effect on the other estimates.
"""

from dataclasses import replace

import numpy as np

from mlnet._typing import Array
from mlnet.design.sample import Sample
from mlnet.engine.source import Cells
from mlnet.engine.sweep import layer_sums
from mlnet.families import Likelihood
from mlnet.optimize.newton import NewtonResult, Stopping, maximize
from mlnet.optimize.point import FittedPredictor

MAX_ROUNDS = 60
#: The largest relative change at which the rounds stop, for a rough fit and for the closest one.
ROUGH, FINEST = 0.1, 1e-7


def started(sample: Sample, likelihood: Likelihood) -> Likelihood:
    """The likelihood with first guesses from the moments of each layer."""
    if not likelihood.adaptive:
        return likelihood
    counts = np.where(sample.layers, sample.counts.rows.sum(axis=1), np.nan)
    mean = sample.totals.rows.sum(axis=1) / counts

    def squares(cells: Cells) -> list[Array]:
        return [
            cells.weigh(np.square(cells.y - cells.tile.cut(np.nan_to_num(mean)[:, None, None])))
        ]

    with np.errstate(divide="ignore", invalid="ignore"):
        return likelihood.started(mean, layer_sums(sample.source, squares)[0] / counts)


def settled(
    maximum: NewtonResult, sample: Sample, stopping: Stopping, leverage: float
) -> NewtonResult:
    """Update the nuisance parameters and the predictor in turn, until neither moves."""
    if not (maximum.converged and maximum.point.problem.likelihood.nuisance.size):
        return maximum
    enough = np.clip(np.sqrt(stopping.tol) / 30, FINEST, ROUGH)
    for _ in range(MAX_ROUNDS):
        problem, surface = maximum.point.problem, maximum.point.surface

        def terms(cells: Cells, surface: FittedPredictor = surface) -> list[Array]:
            each = surface.on(cells).tuning_terms(cells.y, surface.eta(cells))
            return [surface.counted(term, cells) for term in each]

        sums = layer_sums(problem.source, terms)
        tuned = problem.likelihood.tuned(sums, sample.counts.rows.sum(axis=1), leverage)
        if np.abs(np.log(tuned.nuisance / problem.likelihood.nuisance)).max() < enough:
            return maximum
        maximum.point.release()
        problem = replace(problem, likelihood=tuned, dispersion=np.inf)
        further = maximize(problem, maximum.point.params, stopping)
        maximum = further._replace(iterations=maximum.iterations + further.iterations)
        if not maximum.converged:
            break
    return maximum._replace(converged=False)

"""A variance power, a negative binomial's alpha and the layers' scales, beside the predictor.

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
from mlnet.optimize.point import FittedPredictor, Point
from mlnet.optimize.variance_power import ResidualTable, residual_table, variance_power

MAX_ROUNDS = 60
#: On very sparse data the variance power can cycle, so after this many rounds its steps are
#: halved each time. Any power gives consistent estimates.
MAX_FULL_ROUNDS = 20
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
    tol = stopping.tol
    for done in range(MAX_ROUNDS):
        problem = maximum.point.problem
        step = 0.5 ** max(done - MAX_FULL_ROUNDS, 0)
        tuned = updated(maximum.point.surface, sample, leverage, step)
        change = np.abs(np.log(tuned.nuisance / problem.likelihood.nuisance)).max()
        if change < enough and tol == stopping.tol:
            return maximum
        # A power that will move again is not worth a close fit.
        moving = tuned.estimates_power and change > 10 * enough
        tol = max(stopping.tol, moving * min(change**2 * problem.source.side, 1))
        maximum.point.release()
        ridge = problem.ridge and problem.ridge * _change_of_unit(maximum.point, tuned)
        problem = replace(problem, likelihood=tuned, ridge=ridge, dispersion=np.inf)
        further = maximize(problem, maximum.point.params, replace(stopping, tol=tol))
        maximum = further._replace(iterations=maximum.iterations + further.iterations)
        if not maximum.converged:
            break
    return maximum._replace(converged=False)


def residuals_by_mean(surface: FittedPredictor, sample: Sample, layers: Array) -> ResidualTable:
    """The residuals of a log-link fit in the marked ``layers``, for `variance_power`."""
    totals, counts = (side.rows.sum(axis=1) for side in (sample.totals, sample.counts))
    layers = layers & (totals > 0)
    if np.ndim(surface.likelihood.working_scale):
        averages, rows = totals[layers] / counts[layers], np.cumsum(layers) - 1
    else:
        averages, rows = np.array([totals[layers].sum() / counts[layers].sum()]), 0
    return residual_table(surface, averages, np.where(layers, rows, -1))


def updated(
    surface: FittedPredictor, sample: Sample, leverage: float, step: float = 1.0
) -> Likelihood:
    """The likelihood after one round, with any power moved by this share of a full ``step``.

    The power comes first, as the layers' scales depend on it.
    """
    likelihood = surface.likelihood
    layers = np.zeros_like(sample.layers)
    for member, own in likelihood.members:
        layers[own] = member.estimates_power
    if (layers & sample.layers).any():
        power = variance_power(residuals_by_mean(surface, sample, layers))
        old = next(m.family.var_power for m, _ in likelihood.members if m.estimates_power)
        likelihood = likelihood.with_power(float(step * power + (1 - step) * old))
        surface = replace(surface, likelihood=likelihood)
    if not likelihood.adaptive:
        return likelihood

    def terms(cells: Cells) -> list[Array]:
        each = surface.on(cells).tuning_terms(cells.y, surface.eta(cells))
        return [surface.counted(term, cells) for term in each]

    sums = layer_sums(surface.source, terms)
    return likelihood.tuned(sums, sample.counts.rows.sum(axis=1), leverage)


def _change_of_unit(point: Point, tuned: Likelihood) -> float:
    """The loss has the unit ``y^(2 - p)``, so a penalty on it must change with the power."""
    if not tuned.estimates_power:
        return 1.0
    retuned = Point(replace(point.problem, likelihood=tuned), point.params)
    return retuned.pearson_dispersion() / point.pearson_dispersion()

"""A rough fit that finds the variance power before the search for the best maximum.

Without the latent term the residuals hold that term, which is a factor in the mean, and so they
show too high a power. A search at that power would take a penalty that the fit does not need.
"""

from dataclasses import replace

import numpy as np

from mlnet.design.sample import Sample
from mlnet.estimators import nuisance
from mlnet.estimators.search import penalised
from mlnet.estimators.starts import Baseline, spectral_start
from mlnet.families import Likelihood
from mlnet.optimize.newton import Stopping, maximize
from mlnet.predictor.structure import Structure

#: A penalty keeps the rough fit finite at any power.
PENALTY = 0.1
MAX_STEPS = 15
#: The baseline's dispersion sizes any penalty, so it must not depend on where its fit began.
BASELINE_TOLERANCE = 1e-3


def with_pilot_power(
    sample: Sample, baseline: Baseline, start: Structure | None, seed: int
) -> Baseline:
    """The baseline at the power that a rough fit of the whole model shows, if that is estimated."""
    if not (baseline.likelihood.estimates_power and any(baseline.form.rank)):
        return baseline
    if start is None:
        start = spectral_start(sample, baseline, baseline.form.rank, seed)
    baseline.point.release()
    problem, params = baseline.form.problem(sample, baseline.likelihood, start)
    stopping = Stopping(MAX_STEPS, tol=problem.source.side)
    rough = maximize(penalised(problem, baseline, PENALTY), params, stopping)
    rough = nuisance.settled(rough._replace(converged=True), sample, stopping, leverage=0.0)
    rough.point.release()
    return refitted(baseline, nuisance.updated(rough.point.surface, sample, leverage=0.0))


def refitted(baseline: Baseline, likelihood: Likelihood) -> Baseline:
    """The baseline under a likelihood with other nuisance parameters.

    Another variance power changes the unit of the dispersion, so it takes a new fit.
    """
    if not likelihood.estimates_power:
        return baseline._replace(likelihood=likelihood)
    point = baseline.point
    problem = replace(point.problem, likelihood=likelihood, dispersion=np.inf)
    # Effects of low rank may have no finite maximum on sparse data, so their fit stays rough.
    free = baseline.form.degree_rank is None
    stopping = Stopping(maxiter=50, tol=BASELINE_TOLERANCE if free else 0.1 * point.params.size)
    return Baseline.at(maximize(problem, point.params, stopping).point, baseline.form)

"""Maximise the likelihood in both sides' positions at once."""

from dataclasses import replace
from functools import partial

from mlnet.design.sample import Sample, representative_layers, usable_sample
from mlnet.design.shape import ModelShape
from mlnet.estimators import nuisance
from mlnet.estimators.extra_starts import extra_starts
from mlnet.estimators.pilot import with_pilot_power
from mlnet.estimators.search import search
from mlnet.estimators.starts import Baseline, fit_baseline, fitted_to_residuals, spectral_start
from mlnet.families import Likelihood
from mlnet.optimize.maximum import Maximum
from mlnet.optimize.settings import Settings
from mlnet.predictor.structure import Structure


def fit_joint(
    sample: Sample,
    likelihood: Likelihood,
    form: ModelShape,
    settings: Settings,
    start: Structure | None,
) -> Maximum:
    """Maximise over the positions, the matrices, the fixed effects and the coefficients."""
    return search_joint(sample, fit_baseline(sample, likelihood, form), start, settings)


def fit_mode3(
    sample: Sample,
    likelihood: Likelihood,
    form: ModelShape,
    settings: Settings,
    start: Structure | None,
) -> Maximum:
    """As `fit_joint`, with degree effects of low rank, for many more layers than nodes.

    A few hundred layers are enough to tell local maxima apart, so the starts are compared on those.
    """
    layers = representative_layers(sample)
    if start is not None or not any(form.rank) or 2 * len(layers) >= len(sample.layers):
        return fit_joint(sample, likelihood, form, settings, start)
    part = usable_sample(sample.source.select(layers), likelihood.select(layers), by_layer=False)
    # The pilot fit only supplies a start, so a third of a standard error is close enough.
    rough = settings._replace(stopping=replace(settings.stopping, tol=0.1))
    pilot = fit_joint(part, likelihood.select(layers), form, rough, None)
    positions = Baseline.at(pilot.points[0], form).structure.positions
    baseline = fit_baseline(sample, likelihood, form)
    start = fitted_to_residuals(sample, baseline, positions, form.rank)
    maximum = search_joint(sample, baseline, start, settings._replace(n_starts=1))
    return maximum._replace(shortfalls=pilot.shortfalls)


def search_joint(
    sample: Sample, baseline: Baseline, start: Structure | None, settings: Settings
) -> Maximum:
    """The best maximum of the likelihood, from several starts if it may have several."""
    baseline = with_pilot_power(sample, baseline, start, settings.seed)
    form = baseline.form
    if start is None:
        start = spectral_start(sample, baseline, form.rank, settings.seed)
    baseline.point.release()
    gravity = not any(form.rank) and form.degree_rank is None
    if not any(form.rank):
        settings = settings._replace(penalty=0.0 if gravity else settings.penalty, n_starts=1)
    problem, params = form.problem(sample, baseline.likelihood, start)
    others = partial(extra_starts, sample, baseline, settings)
    identified = gravity or form.is_identified(sample)
    best, penalty, shortfalls = search(problem, params, baseline, settings, identified, others)
    leverage = settings.bias_correction * form.count_parameters(sample) / sample.nobs
    point, iterations, converged = nuisance.settled(best, sample, settings.stopping, leverage)
    return Maximum((point,), converged, iterations, penalty, shortfalls)

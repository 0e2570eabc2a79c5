"""The joint likelihood, with free degree effects and covariates."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mlnet._typing import Array
from mlnet.engine.sweep import Sides
from mlnet.estimators import plan
from mlnet.estimators.counting import is_identified
from mlnet.estimators.covariates import check_identified, check_not_separated
from mlnet.estimators.rivals import rival_starts
from mlnet.estimators.search import Search, Settings, search
from mlnet.estimators.separation import Sample
from mlnet.estimators.starts import Baseline, fit_baseline, spectral_start, tucker_problem
from mlnet.families import Likelihood
from mlnet.inference import bias
from mlnet.inference.arrow import Arrow
from mlnet.inference.diagnostics import diagnose
from mlnet.inference.estimate import Estimate, Plan
from mlnet.inference.jackknife import jackknife_scores
from mlnet.inference.joint_influence import coefficient_directions, joint_influence
from mlnet.inference.leverage import predictor_variance
from mlnet.inference.normalize import normalize, standardized_direction, with_signs_of
from mlnet.optimize.newton import Stopping, maximize
from mlnet.optimize.point import Point, Problem, Surface
from mlnet.predictor.effects import DegreeEffects
from mlnet.predictor.structure import Structure
from mlnet.predictor.tucker import TuckerBlocks


def fit_joint(
    sample: Sample,
    likelihood: Likelihood,
    rank: tuple[int, int],
    settings: Settings,
    start: Structure | None = None,
) -> Estimate:
    """Maximise over positions, matrices, degree effects and coefficients at once."""
    source, nodes = sample.source, sample.nodes
    within = check_identified(sample) if source.covariates else None
    baseline = fit_baseline(sample, likelihood)
    if start is None:
        start = spectral_start(sample, baseline, rank, settings.seed)
    found = search_joint(sample, baseline, start, settings)
    point = found.maximum.point
    at, blocks = _structure(point, point.params), point.blocks
    assert isinstance(blocks, TuckerBlocks)
    directions = coefficient_directions(point, at)
    if within is not None:
        inverse = np.array([direction[-len(within) :] for direction in directions])
        check_not_separated(point, sample, within, inverse)

    variance = predictor_variance(point, blocks.factor_variances())
    diagnostics, bias_score = diagnose(point, variance)
    sides = (blocks.senders, blocks.receivers)
    noise = Sides(*(diagnostics.dispersion * side.positions.inverse for side in sides))
    position_noise = diagnostics.persistence * max(
        np.einsum("aan->an", side)[:, live].mean(axis=1).max(initial=0.0)
        for side, live in zip(noise, nodes, strict=True)
    )
    needed = plan.needs_exact_covariance(diagnostics, position_noise)
    arrow, jackknifed = None, None
    if plan.takes_exact_covariance(needed, source.shape, rank, len(at.coef)):
        arrow = Arrow(point, at, nodes, observed=plan.pairs_persist(diagnostics))
        jackknifed = jackknife_scores(arrow, predictor_variance(point, blocks.position_variances()))

    structure = uncorrected = normalize(at, nodes)
    flips = settings.bias_correction and any(rank) and plan.needs_flips(diagnostics)
    tolerance = settings.stopping.tol * diagnostics.dispersion
    if flips:
        flipped = bias.flip_residuals(
            point, variance, sample.order, settings.seed, arrow, jackknifed
        )
        structure = _structure(point, bias.remove_bias(point, flipped.score, tolerance))
        errors = [standardized_direction(at, _structure(point, e), nodes) for e in flipped.errors]
        noise = Sides(
            *(
                np.einsum("fan,fbn->abn", side, side) / len(errors)
                for side in zip(*(error.positions for error in errors), strict=True)
            )
        )
    elif settings.bias_correction:
        structure = _structure(point, bias.remove_bias(point, bias_score, tolerance))
    if settings.bias_correction:
        structure = normalize(bias.deflated(structure, noise, nodes), nodes)
        uncorrected = with_signs_of(uncorrected, structure)

    influence = joint_influence(
        point, structure, directions, variance, nodes, settings.bias_correction, arrow
    )
    record = Plan(
        bias="sign flips" if flips else "analytic" if settings.bias_correction else "none",
        influence="blockwise" if arrow is None else "exact",
        penalty=found.penalty,
        shortfalls=found.shortfalls,
        diagnostics=diagnostics,
    )
    influence = replace(influence, jackknife_scores=jackknifed)
    maximum = found.maximum
    return Estimate(
        structure, uncorrected, influence, maximum.converged, maximum.iterations, record
    )


def search_joint(
    sample: Sample, baseline: Baseline, start: Structure, settings: Settings
) -> Search:
    """The best maximum of the joint likelihood, from several starts if it may have several."""
    baseline.point.release()
    rank = (len(start.sender), len(start.receiver))
    if not any(rank):
        settings = settings._replace(penalty=0.0, n_starts=1)
    problem = tucker_problem(sample, baseline.point.problem.likelihood, start)
    rivals = partial(rival_starts, sample, baseline, rank, settings)
    params = problem.predictor.join(start)
    return search(problem, params, baseline, settings, is_identified(sample, rank), rivals)


def refit_effects(surface: Surface, structure: Structure, start: Sequence[Array]) -> Structure:
    """A structure with the free degree effects that fit best beside the rest of it.

    The fitted means then add up to the observed totals of each node in each layer.
    """
    predictor = DegreeEffects(structure.factors)
    problem = Problem(surface.source, surface.likelihood, predictor)
    stopping = Stopping(maxiter=200, tol=1e-9 if surface.source.dtype is np.float64 else 1e-3)
    row, column = predictor.split(maximize(problem, predictor.join(start), stopping).point.params)
    return structure._replace(sender_effects=row, receiver_effects=column)


def _structure(point: Point, params: Array) -> Structure:
    return Structure(*point.problem.predictor.split(params))

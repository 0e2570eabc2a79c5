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
    needed = plan.needs_exact_covariance(diagnostics, _largest_share(noise, nodes))
    arrow, jackknifed = None, None
    if plan.takes_exact_covariance(needed, source.shape, rank, len(at.coef)):
        arrow = Arrow(point, at, nodes, observed=plan.pairs_persist(diagnostics))
        jackknifed = jackknife_scores(arrow, predictor_variance(point, blocks.position_variances()))

    structure = uncorrected = normalize(at, nodes)
    correction = plan.choose_correction(settings.bias_correction, any(rank), diagnostics)
    if correction == "sign flips":
        bias_score, errors = bias.flip_residuals(
            point, variance, sample.order, settings.seed, arrow, jackknifed
        )
        noise = _position_noise(at, [_structure(point, error) for error in errors], nodes)
    if correction != "none":
        params = bias.remove_bias(point, bias_score, settings.stopping.tol * diagnostics.dispersion)
        structure = normalize(bias.deflated(_structure(point, params), noise, nodes), nodes)
        uncorrected = with_signs_of(uncorrected, structure)

    influence = joint_influence(
        point, structure, directions, variance, nodes, settings.bias_correction, arrow
    )
    record = Plan(
        bias=correction,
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
    identified = not any(rank) or is_identified(sample, rank)
    return search(problem, params, baseline, settings, identified, rivals)


def refit_effects(surface: Surface, structure: Structure, start: Sequence[Array]) -> Structure:
    """A structure with the free degree effects that fit best beside the rest of it.

    The fitted means then add up to the observed totals of each node in each layer.
    """
    predictor = DegreeEffects(structure.factors)
    problem = Problem(surface.source, surface.likelihood, predictor)
    stopping = Stopping(maxiter=200, tol=1e-9 if surface.source.dtype is np.float64 else 1e-3)
    row, column = predictor.split(maximize(problem, predictor.join(start), stopping).point.params)
    return structure._replace(sender_effects=row, receiver_effects=column)


def _largest_share(noise: Sides, nodes: Sides) -> float:
    """The share of noise in the noisiest dimension of the positions."""
    variances = (
        np.einsum("aan->an", side)[:, live] for side, live in zip(noise, nodes, strict=True)
    )
    return max(float(side.mean(axis=1).max(initial=0.0)) for side in variances)


def _position_noise(at: Structure, errors: Sequence[Structure], nodes: Sides) -> Sides:
    """Each node's covariance, ``(k, k, n)`` on each side, from draws of the error."""
    draws = zip(*(standardized_direction(at, e, nodes).positions for e in errors), strict=True)
    return Sides(*(np.einsum("fan,fbn->abn", side, side) / len(errors) for side in draws))


def _structure(point: Point, params: Array) -> Structure:
    return Structure(*point.problem.predictor.split(params))

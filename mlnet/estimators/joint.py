"""The likelihood in both sides' positions at once."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mlnet._typing import Array
from mlnet.engine.sweep import Sides
from mlnet.estimators import nuisance, plan
from mlnet.estimators.covariates import check_identified, check_not_separated
from mlnet.estimators.form import Form
from mlnet.estimators.pilot import with_pilot_power
from mlnet.estimators.rivals import rival_starts
from mlnet.estimators.search import Search, Settings, search
from mlnet.estimators.separation import Sample
from mlnet.estimators.starts import Baseline, fit_baseline, spectral_start
from mlnet.families import Likelihood
from mlnet.inference import bias, pair_effects
from mlnet.inference.arrow import Arrow
from mlnet.inference.diagnostics import diagnose
from mlnet.inference.estimate import Estimate, Plan
from mlnet.inference.jackknife import jackknife_scores
from mlnet.inference.joint_influence import (
    LayerTerms,
    coefficient_directions,
    joint_influence,
    node_regressors,
)
from mlnet.inference.layer_elimination import Design
from mlnet.inference.leverage import predictor_variance
from mlnet.inference.normalize import normalize, standardized_direction, with_signs_of
from mlnet.inference.pair_leverage import blockwise_jackknife_scores
from mlnet.inference.thin_layers import thinness
from mlnet.optimize.newton import Stopping, maximize
from mlnet.optimize.point import Problem, Surface
from mlnet.predictor.effects import DegreeEffects, Levels
from mlnet.predictor.node_blocks import PositionedBlocks
from mlnet.predictor.structure import Structure
from mlnet.predictor.tucker import Tucker


def fit_joint(
    sample: Sample, likelihood: Likelihood, form: Form, settings: Settings, start: Structure | None
) -> Estimate:
    """Maximise over positions, matrices, free degree effects and coefficients."""
    within = check_identified(sample) if sample.source.covariates else None
    found = search_joint(sample, fit_baseline(sample, likelihood, form), start, settings)
    return conclude(sample, found, settings, within)


def search_joint(
    sample: Sample, baseline: Baseline, start: Structure | None, settings: Settings
) -> Search:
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
    rivals = partial(rival_starts, sample, baseline, settings)
    found = search(
        problem, params, baseline, settings, gravity or form.is_identified(sample), rivals
    )
    leverage = settings.bias_correction * form.count_parameters(sample) / sample.nobs
    return found._replace(
        maximum=nuisance.settled(found.maximum, sample, settings.stopping, leverage)
    )


def conclude(
    sample: Sample, found: Search, settings: Settings, within: Array | None = None
) -> Estimate:
    """From the maximum to the estimates, corrected for bias, and their influence.

    ``within`` is the Gram matrix of any covariates, given the effects.
    """
    whole = point = found.maximum.point
    nodes, has_pairs = sample.nodes, sample.source.pair_effects

    def checked_directions(arrow: Arrow | None = None) -> list[Array]:
        directions = coefficient_directions(whole, arrow)
        if within is not None:
            inverse = np.array(directions)[:, -len(within) - sample.source.n_dummies :]
            check_not_separated(whole, sample, within, inverse[:, : len(within)])
        return directions

    if has_pairs:
        point = pair_effects.held_fixed(whole, checked_directions())
    predictor, blocks = point.problem.predictor, point.blocks
    assert isinstance(predictor, Tucker) and isinstance(blocks, PositionedBlocks)
    design, at = Design(predictor, point.params), predictor.plain(point.params)

    def reported(structure: Structure) -> Structure:
        return normalize(structure, nodes, predictor.centred)

    variance = predictor_variance(point, blocks.factor_variances())
    diagnostics, bias_score = diagnose(point, variance)
    diagnostics = diagnostics._replace(
        dispersion=pair_effects.dispersion(diagnostics, sample.n_pairs / sample.nobs, point)
    )
    sides = zip((blocks.senders, blocks.receivers), at.connection.shape[1:], strict=True)
    noise = Sides(*(diagnostics.dispersion * side.positions.inverse[:k, :k] for side, k in sides))
    by_pair = plan.pair_leverage(design.pattern.movable, sample.source)
    leverage = plan.unblocked_leverage(diagnostics, design)
    needed = plan.needs_exact_covariance(
        diagnostics, leverage, _largest_share(noise, nodes), by_pair
    )
    arrow, jackknifed = None, None
    if (at.sender.size or not has_pairs) and plan.takes_exact_covariance(needed, design):
        arrow = Arrow(point, design, observed=plan.pairs_persist(diagnostics))
        jackknifed = jackknife_scores(arrow, predictor_variance(point, blocks.position_variances()))
    elif plan.corrects_whole_pairs(diagnostics, by_pair):
        jackknifed = blockwise_jackknife_scores(point.surface, node_regressors(point), variance)

    coef_directions = coefficient_directions(point) if has_pairs else checked_directions(arrow)
    full = whole.problem.predictor
    assert isinstance(full, Tucker)
    structure = uncorrected = reported(full.plain(whole.params))
    correction = plan.choose_correction(
        settings.bias_correction, at.sender.size > 0, diagnostics, has_pairs
    )
    if correction == "sign flips":
        solver = None if has_pairs else arrow
        bias_score, errors = bias.flip_residuals(
            whole, variance, sample.order, settings.seed, solver, jackknifed
        )
        noise = _position_noise(at, full, errors)
        if has_pairs:
            bias_score += pair_effects.own_bias_score(whole, diagnostics.dispersion)
    thin, gain = thinness(point, design), np.ones((1, 1, 1))
    if correction != "none":
        tolerance = settings.stopping.tol * diagnostics.dispersion
        params = bias.remove_bias(whole, bias_score, tolerance, full.by_layer(1 - thin))
        structure = reported(bias.deflated(full.plain(params), noise, nodes))
        uncorrected = with_signs_of(uncorrected, structure)
        if diagnostics.leverage > plan.NOTICEABLE_LEVERAGE:
            gain = bias.correction_gain(point, variance, diagnostics.dispersion) ** (1 - thin)

    layers = LayerTerms(settings.bias_correction, gain, thin, diagnostics.dispersion)
    influence = joint_influence(point, design, structure, coef_directions, variance, arrow, layers)
    record = Plan(
        bias=correction,
        influence="blockwise" if arrow is None else "exact",
        penalty=found.penalty,
        shortfalls=found.shortfalls,
        diagnostics=diagnostics,
        dominated=arrow is None and plan.is_dominated(diagnostics, leverage),
    )
    influence = replace(influence, jackknife_scores=jackknifed, balanced=full.balanced)
    estimate = Estimate(
        structure, uncorrected, influence, found.maximum.converged, found.maximum.iterations, record
    )
    return pair_effects.set_apart(estimate, point) if has_pairs else estimate


def refit_effects(
    surface: Surface, structure: Structure, start: Sequence[Array] | None = None
) -> Structure:
    """A structure with the free degree effects that fit best beside the rest of it.

    The fitted means then add up to the observed totals of each node in each layer. Without a
    ``start`` for the effects, only each layer's level is fitted.
    """
    factors = structure.factors
    predictor = Levels(factors) if start is None else DegreeEffects(factors)
    params = np.zeros(predictor.size) if start is None else predictor.join(start)
    problem = Problem(surface.source, surface.likelihood, predictor)
    stopping = Stopping(maxiter=200, tol=1e-9 if surface.source.dtype is np.float64 else 1e-3)
    fitted = maximize(problem, params, stopping).point.factors
    return structure._replace(sender_effects=fitted.row, receiver_effects=fitted.column)


def _largest_share(noise: Sides, nodes: Sides) -> float:
    """The share of noise in the noisiest dimension of the positions."""
    variances = (
        np.einsum("aan->an", side)[:, live] for side, live in zip(noise, nodes, strict=True)
    )
    return max(float(side.mean(axis=1).max(initial=0.0)) for side in variances)


def _position_noise(at: Structure, predictor: Tucker, errors: Sequence[Array]) -> Sides:
    """Each node's covariance, ``(k, k, n)`` on each side, from draws of the error."""
    moves = (
        standardized_direction(at, predictor.interaction(e), predictor.nodes, predictor.centred)
        for e in errors
    )
    draws = zip(*(move.positions for move in moves), strict=True)
    return Sides(*(np.einsum("fan,fbn->abn", side, side) / len(errors) for side in draws))

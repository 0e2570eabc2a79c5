"""Unfolding and fusion: fit each node-mode unfolding, remove its bias, and fuse the two."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mlnet._typing import Array
from mlnet.engine.sweep import Sides, run_together
from mlnet.estimators import fusion_limits, plan
from mlnet.estimators.counting import count_parameters
from mlnet.estimators.joint import refit_effects, search_joint
from mlnet.estimators.modes import CorrectedMode, correct_mode, fit_mode
from mlnet.estimators.search import Settings
from mlnet.estimators.separation import Sample
from mlnet.estimators.starts import Baseline, fit_baseline, spectral_start, tucker_problem
from mlnet.families import Likelihood
from mlnet.inference import bias
from mlnet.inference.degree_test import degree_test
from mlnet.inference.diagnostics import Diagnostics
from mlnet.inference.estimate import Estimate, Plan
from mlnet.inference.fusing import Mode, fuse, fusion_influence, position_variances
from mlnet.inference.normalize import normalize, with_signs_of
from mlnet.optimize.newton import Stopping, maximize
from mlnet.optimize.point import Surface
from mlnet.predictor.effects import low_rank_effects
from mlnet.predictor.structure import Structure
from mlnet.predictor.unfolding import Unfolded, standardized


def fit_fusion(
    sample: Sample,
    likelihood: Likelihood,
    rank: tuple[int, int],
    degree_rank: tuple[int, int],
    settings: Settings,
    start: Structure | None = None,
) -> Estimate:
    """Estimate the model whose degree effects have the given ranks."""
    source, nodes = sample.source, sample.nodes
    fusion_limits.check_dense_enough(sample, likelihood, rank, degree_rank)
    baseline = fit_baseline(sample, likelihood)
    shortfalls: tuple[float, ...] = (0.0,)
    if start is None:
        start = spectral_start(sample, baseline, rank, settings.seed)
        start, shortfalls = _rough_joint_fit(sample, baseline, start, settings)
    start = low_rank_effects(start.standardized(*nodes), sample.live, degree_rank)

    # The two unfoldings of an undirected network are the same.
    sides = [False] if source.symmetric else [False, True]
    fitted = run_together(
        source,
        [partial(fit_mode, sample, baseline, start, degree_rank[s], s, settings) for s in sides],
    )
    modes = [fitted[0].mode, fitted[-1].mode]
    maxima = [each.found.maximum for each in fitted]
    diagnostics = Diagnostics(*np.mean([each.diagnostics for each in fitted], axis=0).tolist())
    fusion_limits.check_even_enough(diagnostics)

    def reported(structure: Structure) -> Structure:
        structure = low_rank_effects(structure, sample.grid, degree_rank)
        return normalize(structure.symmetrized() if source.symmetric else structure, nodes)

    structure = uncorrected = reported(fuse([mode.fit for mode in modes], modes, rank))
    correction = plan.choose_correction(settings.bias_correction, True, diagnostics)
    if correction != "none":
        flips = correction == "sign flips"
        jobs = [partial(correct_mode, each, sample.order, settings, flips) for each in fitted]
        corrected = run_together(source, jobs)
        corrected = [corrected[0], corrected[-1]]
        structure = fuse([each.fit for each in corrected], modes, rank)
        if flips:
            excess = _fusing_bias(corrected, modes, structure, nodes)
            structure = structure._replace(connection=structure.connection - excess)
        else:
            noise = (diagnostics.dispersion * v for v in position_variances(structure, modes))
            structure = bias.deflated(structure, Sides(*noise), nodes)
        structure = reported(structure)
        uncorrected = with_signs_of(uncorrected, structure)

    precision = np.result_type(*(maximum.point.problem.source.dtype for maximum in maxima)).type
    surface = Surface.at(replace(source, dtype=precision), likelihood, structure.factors)
    leverage = count_parameters(sample, rank, degree_rank) / sample.nobs
    influence = fusion_influence(surface, structure, modes, leverage)
    test = degree_test([each.degree_scores for each in fitted])
    if test is not None and test.pvalue < fusion_limits.CLEAR_FAILURE:
        fusion_limits.check_restriction_harmless(influence, test, diagnostics.dispersion)
        # The effects that the restriction leaves out are no noise for the estimates.
        free = refit_effects(surface, structure, structure.effects)
        influence = replace(
            influence,
            surface=Surface.at(surface.source, likelihood, free.factors),
            leverage=count_parameters(sample, rank, None) / sample.nobs,
        )
    record = Plan(
        bias=correction,
        influence="blockwise",
        penalty=max(each.found.penalty for each in fitted),
        shortfalls=shortfalls,
        diagnostics=diagnostics,
    )
    converged = all(maximum.converged for maximum in maxima)
    iterations = max(maximum.iterations for maximum in maxima)
    return Estimate(structure, uncorrected, influence, converged, iterations, record, test)


def _rough_joint_fit(
    sample: Sample, baseline: Baseline, start: Structure, settings: Settings
) -> tuple[Structure, tuple[float, ...]]:
    """Degree effects fitted without the interaction mimic it, and would mislead weak factors."""
    baseline.point.release()
    problem = tucker_problem(sample, baseline.point.problem.likelihood, start)
    if (settings.n_starts or 1) > 1:
        rough = settings._replace(stopping=replace(settings.stopping, tol=1.0))
        maximum, _, shortfalls = search_joint(sample, baseline, start, rough)
    else:
        params = problem.predictor.join(start)
        maximum, shortfalls = maximize(problem, params, Stopping(3, tol=params.size)), (0.0,)
    return Structure(*problem.predictor.split(maximum.point.params)), shortfalls


def _fusing_bias(
    corrected: Sequence[CorrectedMode], modes: Sequence[Mode], fused: Structure, nodes: Sides
) -> Array:
    """The bias that comes of multiplying the errors of the two unfoldings."""

    def read(step: float, flip: int) -> Structure:
        fits = [
            standardized(
                Unfolded(*(a + step * b for a, b in zip(fit, errors[flip], strict=True))), live
            )
            for (fit, errors), live in zip(corrected, nodes, strict=True)
        ]
        return fuse(fits, modes, (len(fused.sender), len(fused.receiver)))

    return bias.reading_bias(read, fused)

"""Unfolding and fusion: fit each node-mode unfolding, remove its bias, and fuse the two."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from mlnet._typing import Array
from mlnet.engine.sweep import Sides, run_together
from mlnet.estimators import fusion_limits, plan
from mlnet.estimators.form import Form
from mlnet.estimators.joint import refit_effects
from mlnet.estimators.modes import CorrectedMode, correct_mode, fit_modes
from mlnet.estimators.search import Settings
from mlnet.estimators.separation import Sample
from mlnet.families import Likelihood
from mlnet.inference import bias
from mlnet.inference.degree_test import degree_test
from mlnet.inference.estimate import Estimate, Plan
from mlnet.inference.fusing import (
    Mode,
    fuse,
    fusion_influence,
    loading_regressors,
    position_variances,
)
from mlnet.inference.normalize import normalize, with_signs_of
from mlnet.inference.pair_leverage import blockwise_jackknife_scores
from mlnet.optimize.point import Surface
from mlnet.predictor.effects import low_rank_effects
from mlnet.predictor.structure import Structure
from mlnet.predictor.unfolding import Unfolded, standardized


def fit_fusion(
    sample: Sample, likelihood: Likelihood, form: Form, settings: Settings, start: Structure | None
) -> Estimate:
    """Estimate the model whose degree effects have the given ranks."""
    source, nodes, rank, degree_rank = sample.source, sample.nodes, form.rank, form.degree_rank
    assert degree_rank is not None
    fusion_limits.check_dense_enough(sample, likelihood, form)
    both = fit_modes(sample, likelihood, form, settings, start)
    fitted, diagnostics = both.fitted, both.diagnostics
    modes = [fitted[0].mode, fitted[-1].mode]
    fusion_limits.check_even_enough(diagnostics)

    def reported(structure: Structure) -> Structure:
        structure = low_rank_effects(structure, sample.grid, degree_rank)
        return normalize(
            structure.symmetrized() if source.symmetric else structure, nodes, form.centred
        )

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

    problems = [each.found.maximum.point.problem for each in fitted]
    source = replace(source, dtype=np.result_type(*(each.source.dtype for each in problems)).type)
    surface = Surface.at(source, problems[0].likelihood, structure.factors)
    influence = fusion_influence(
        surface, structure, modes, form.count_parameters(sample) / sample.nobs
    )
    test = degree_test([each.degree_scores for each in fitted])
    if test is not None and test.pvalue < fusion_limits.CLEAR_FAILURE:
        fusion_limits.check_restriction_harmless(influence, test, diagnostics.dispersion)
        # The effects that the restriction leaves out are no noise for the estimates.
        free = refit_effects(surface, structure, structure.effects)
        influence = replace(
            influence,
            surface=Surface.at(source, surface.likelihood, free.factors),
            leverage=Form(rank).count_parameters(sample) / sample.nobs,
        )
    # The errors of the loadings already allow for the leverage of independent cells.
    if plan.pairs_persist(diagnostics) and plan.corrects_whole_pairs(
        diagnostics, plan.pair_leverage(form.widths, source)
    ):
        scores = blockwise_jackknife_scores(
            influence.surface, loading_regressors(modes), influence.leverage, share=0.5
        )
        influence = replace(influence, jackknife_scores=scores)
    record = Plan(
        correction, "blockwise", *both.choices, plan.is_dominated(diagnostics, diagnostics.leverage)
    )
    return Estimate(structure, uncorrected, influence, *both.progress, record, test)


def _fusing_bias(
    corrected: Sequence[CorrectedMode], modes: Sequence[Mode], fused: Structure, nodes: Sides
) -> Array:
    """The bias that comes of multiplying the errors of the two unfoldings."""

    def read(step: float, flip: int) -> Structure:
        fits = [
            standardized(
                Unfolded(*(a + step * b for a, b in zip(fit, errors[flip], strict=True))),
                live,
                modes[0].centred,
            )
            for (fit, errors), live in zip(corrected, nodes, strict=True)
        ]
        return fuse(fits, modes, (len(fused.sender), len(fused.receiver)))

    return bias.reading_bias(read, fused)

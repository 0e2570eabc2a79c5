"""The joint likelihood, with free degree effects and covariates."""

import numpy as np

from mlnet.engine.sweep import Sides
from mlnet.estimators.counting import is_identified
from mlnet.estimators.covariates import check_identified, check_not_separated
from mlnet.estimators.penalty import Settings, maximize_bounded
from mlnet.estimators.separation import Sample
from mlnet.estimators.starts import fit_baseline, spectral_start, tucker_problem
from mlnet.families import Likelihood
from mlnet.inference.bias import (
    deflated,
    effective_dispersion,
    predictor_variance,
    second_order_bias,
)
from mlnet.inference.estimate import Estimate
from mlnet.inference.joint_influence import coefficient_directions, joint_influence
from mlnet.inference.normalize import normalize, with_signs_of
from mlnet.optimize.newton import Stopping, maximize
from mlnet.optimize.point import Problem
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
    within = check_identified(sample) if sample.source.covariates else None
    baseline = fit_baseline(sample, likelihood)
    if start is None:
        start = baseline.structure
        if any(rank):
            start = spectral_start(sample, baseline, rank, settings.rng)
    baseline.point.release()
    if not any(rank):
        settings = settings._replace(penalty=0.0)
    problem = tucker_problem(sample, likelihood, start)
    maximum, penalty = maximize_bounded(
        problem, problem.predictor.join(start), baseline, settings, is_identified(sample, rank)
    )
    point, nodes = maximum.point, sample.nodes
    at = Structure(*problem.predictor.split(point.params))
    directions = coefficient_directions(point, at)
    if within is not None:
        inverse = np.array([direction[-len(within) :] for direction in directions])
        check_not_separated(point, sample, within, inverse)

    blocks = point.blocks
    assert isinstance(blocks, TuckerBlocks)
    variance = predictor_variance(point, blocks.factor_variances())
    structure = uncorrected = normalize(at, nodes)
    if settings.bias_correction:
        dispersion = effective_dispersion(point, variance)
        params = point.params - second_order_bias(
            point, variance, dispersion, settings.stopping.tol
        )
        noise = (dispersion * side.positions.inverse for side in (blocks.senders, blocks.receivers))
        corrected = Structure(*problem.predictor.split(problem.predictor.retract(params)))
        structure = normalize(deflated(corrected, Sides(*noise), nodes), nodes)
        uncorrected = with_signs_of(uncorrected, structure)

    influence = joint_influence(
        point, structure, directions, variance, nodes, settings.bias_correction
    )
    return Estimate(
        structure,
        uncorrected,
        influence,
        converged=maximum.converged,
        iterations=maximum.iterations,
        penalty=penalty,
        corrected=settings.bias_correction,
    )


def refit_effects(sample: Sample, likelihood: Likelihood, estimate: Estimate) -> Structure:
    """The corrected estimates with the degree effects that fit best beside them.

    The fitted means then add up to the observed totals of each node in each layer again.
    """
    predictor = DegreeEffects(estimate.structure.factors)
    problem = Problem(estimate.influence.surface.source, likelihood, predictor)
    start = predictor.join(estimate.uncorrected.effects)
    point = maximize(
        problem,
        start,
        Stopping(maxiter=200, tol=1e-9 if problem.source.dtype is np.float64 else 1e-3),
    ).point
    row, column = predictor.split(point.params)
    return estimate.structure._replace(sender_effects=row, receiver_effects=column)

"""The one path from any estimator's maximum to its finished estimates."""

from dataclasses import dataclass, replace

from mlnet._typing import Array
from mlnet.design.redundancy import Redundancy
from mlnet.engine.sweep import Sides
from mlnet.inference.degree_test import ScoreTest
from mlnet.inference.expansions.base import Expansion, Orthogonality
from mlnet.inference.hidden_dimensions.bounds import hidden_bias
from mlnet.inference.influence.base import Influence
from mlnet.inference.plan import Plan
from mlnet.predictor.normalize import with_signs_of
from mlnet.predictor.structure import Structure
from mlnet.residuals.clarity import clarity


@dataclass(frozen=True, eq=False)
class Estimate:
    """A finished fit, in terms of the user's covariates. No covariance has played a part in it.

    Attributes
    ----------
    structure
        Normalised, and corrected for bias as the plan says. Free degree effects are still those of
        the maximum, and are refitted to the rest when they are asked for.
    uncorrected
        Normalised, with the signs of ``structure``.
    absorbed : (size,)
        The absorbed effects, which both structures leave out.
    redundancy
        The covariates that were omitted. The structures have no coefficient for them.
    clarity : (k1,) and (k2,)
        Each dimension's strength over the most that noise would reach.
    scale
        An estimator's own estimate of a Gaussian variance.
    node_weights : (n1,) and (n2,)
        How much each node counts in the normalisation. ``None`` if all in use count alike.
    """

    structure: Structure
    uncorrected: Structure
    absorbed: Array
    redundancy: Redundancy
    influence: Influence
    clarity: Sides
    converged: bool
    iterations: int
    plan: Plan
    degree_test: ScoreTest | None = None
    orthogonality: Orthogonality | None = None
    scale: float | None = None
    node_weights: Sides | None = None


def infer(expansion: Expansion) -> Estimate:
    """Correct the bias, find each cell's influence on the result, and record what was done."""
    maximum, design, policy = expansion.maximum, expansion.design, expansion.policy
    structure = uncorrected = expansion.reported(
        expansion.read([fit.point.params for fit in expansion.fits])
    )
    if expansion.bias_method != "none":
        structure = expansion.reported(expansion.bias_corrected())
        uncorrected = with_signs_of(uncorrected, structure)
        if expansion.form.degree_rank is None:
            # The effects are too noisy for an expansion, and are refitted when they are asked for.
            row, column = uncorrected.effects
            structure = structure._replace(sender_effects=row, receiver_effects=column)

    influence = expansion.influence(structure)
    plan = Plan(
        bias=expansion.bias_method,
        influence="blockwise" if influence.exact is None else "exact",
        penalty=maximum.penalty,
        shortfalls=maximum.shortfalls,
        diagnostics=expansion.diagnostics,
        dominated=expansion.dominated,
        policy=policy,
    )
    form, absorbed = expansion.form, bool(design.sample.source.absorbed)
    strengths = clarity(influence.surface, uncorrected, form.centred, form.common, absorbed)
    if policy.hidden_dimensions:
        clear = Sides(*(side > policy.min_clarity for side in strengths))
        bounds = hidden_bias(influence, design.sample, uncorrected, clear)
        influence = replace(influence, hidden_bias=bounds)
    count = len(design.conditioning.basis)
    structure, uncorrected = map(design.conditioning.to_user, (structure, uncorrected))
    return Estimate(
        structure._replace(coef=structure.coef[:count]),
        uncorrected._replace(coef=uncorrected.coef[:count]),
        structure.coef[count:],
        design.redundancy,
        influence,
        strengths,
        maximum.converged,
        maximum.iterations,
        plan,
        expansion.degree_test,
        expansion.orthogonality,
        expansion.scale,
        expansion.node_weights,
    )

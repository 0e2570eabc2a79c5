"""What a reader of the results has to be told, in words."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from mlnet.data.labels import listed
from mlnet.estimators.rank import MAX_RANK
from mlnet.inference.covariance.sandwich import Sandwich
from mlnet.results.fit import FittedModel
from mlnet.results.hypothesis import format_pvalue

if TYPE_CHECKING:
    from mlnet.results.lsm import LSMResults

#: An allowance is mentioned from this share of a variance.
MIN_SHARE = 0.1
#: Two axes are weakly identified if their rotation has a larger standard error, in radians.
MAX_ANGLE_BSE = 0.2
#: Starts that end this close, in log-likelihood over dispersion, agree.
MAX_LOGLIK_GAP = 1.0
#: The published method's choice of columns is taken to fail from this correlation on.
MAX_CORRELATION = 0.1
#: The summary points to Mode3LSM from this many layers for each node.
MANY_LAYERS = 5
#: It points to the Tweedie family from this ratio of errors. That is low because a Poisson fit
#: follows the large flows closely and the small ones badly, so its residuals understate the power.
MIN_ERROR_RATIO = 1.05


def convergence(fitted: FittedModel) -> str:
    if fitted.estimate.converged:
        return ""
    return (
        f"The fit did NOT converge in {fitted.estimate.iterations} Newton steps, so its "
        "estimates and tests are unreliable. Raise maxiter or penalty, or lower the rank."
    )


def unestimated(fitted: FittedModel) -> str:
    model, sample = fitted.model, fitted.sample
    if not any(fitted.rank):
        return ""
    roles = ("sender position", "receiver position") if model.directed else ("position",)
    parts = [
        f"the {role} of {listed(nodes, ~active)}"
        for role, nodes, active in zip(roles, model.network.nodes, sample.nodes, strict=False)
        if not active.all()
    ]
    if not (sample.layers.all() or model.form.common):
        parts.append(f"the matrix of layer {listed(model.layers, ~sample.layers)}")
    return f"NaN for lack of usable cells: {'; '.join(parts)}." if parts else ""


def set_aside(fitted: FittedModel) -> str:
    parts = ["the diagonal"] * (not fitted.sample.source.has_diagonal)
    if missing := fitted.model.network.n_missing:
        parts.append(f"{missing:,} missing cells")
    if fitted.n_set_aside:
        whose = (
            "layers or nodes with no edge (or every edge)"
            if fitted.model.form.mode3
            else "nodes with no edge (or every edge) in a layer"
        )
        whose += ", or of such pairs" * bool(fitted.model.pair_effects)
        whose += ", whose effect is infinite"
        if fitted.estimate.orthogonality is not None:
            whose += ", or of nodes with too few cells in a layer for the published method"
        parts.append(f"{fitted.n_set_aside:,} cells of {whose}")
    note = f"Set aside: {'; '.join(parts) or 'nothing'}."
    if (origin := fitted.model.origin) and origin.n_absent:
        note += f" {origin.n_absent:,} cells without a row were taken as {origin.absent}."
    if origin and origin.n_unshifted:
        note += f" {origin.n_unshifted:,} rows are missing for lack of a lead or a lag."
    return note


def omitted(fitted: FittedModel) -> str:
    layout, references = fitted.layout, fitted.model.references
    names = pd.Index(layout.omitted).drop([layout.varying[x][t] for x, t in references.items()])
    sentences = [
        f"The pair effects absorb the level of {name}, so it is relative to {layout.layers[t]}."
        for name, t in references.items()
    ]
    if len(names):
        everyone = listed(names, np.arange(len(names)), 30)
        sentences.append(f"Omitted as collinear, given the effects: {everyone}.")
    return " ".join(sentences)


def pair_effects(fitted: FittedModel) -> str:
    if not (fitted.model.pair_effects and any(fitted.rank)):
        return ""
    return "The pair effects absorb the mean matrix, so each matrix is given less that mean."


def penalty(fitted: FittedModel) -> str:
    if not fitted.plan.penalty:
        return ""
    return f"A penalty of {fitted.plan.penalty:g} keeps the estimates finite."


def weakly_identified_axes(covariance: Sandwich) -> str:
    if not np.any(covariance.angle_bse > MAX_ANGLE_BSE):
        return ""
    return (
        "Two dimensions are nearly equal in strength, so their axes are weakly identified, and so "
        "are single entries and coordinates. Tests of whole matrices are not affected."
    )


def unclear(fitted: FittedModel) -> str:
    senders, receivers = fitted.clear_dimensions
    if senders.all() and receivers.all():
        return ""
    if not fitted.clear_entries.any():
        return "No dimension stands clear of the noise, so no change is detectable."
    lists = [", ".join(map(str, np.flatnonzero(side) + 1)) for side in (senders, receivers)]
    clear = lists[0] if lists[0] == lists[1] else f"{lists[0]} (senders) and {lists[1]} (receivers)"
    return (
        f"The dimensions that stand clear of the noise are: {clear}. Tests of whole matrices use "
        "only those, and other entries get no p-value."
    )


def hidden_dimensions(results: "LSMResults") -> str:
    count = len(results.estimate.structure.coef)
    allowed = np.diag(results.covariance.hidden_variance(np.eye(count)))
    if not (widened := allowed > MIN_SHARE * results.covariance.coef.variance[0]).any():
        return ""
    return (
        f"The intervals of {listed(pd.Index(results.layout.covariates), widened)} are widened by "
        "the bias that a latent dimension too weak to be detected could leave: such a dimension "
        "can hide in a covariate that has nearly low rank itself."
    )


def node_weights(fitted: FittedModel) -> str:
    if (weights := fitted.estimate.node_weights) is None:
        return ""
    sides = zip(fitted.model.network.nodes, fitted.sample.nodes, weights, strict=True)
    noisy = [nodes[active & (weight < 1)] for nodes, active, weight in sides]
    if not len(names := noisy[0].append(noisy[1]).unique()):
        return ""
    return (
        "Nodes with very noisy positions count less in the positions' mean and scale: "
        f"{listed(names, np.arange(len(names)))}."
    )


def degree_test(fitted: FittedModel) -> str:
    if fitted.model.form.degree_rank is None:
        return ""
    if (test := fitted.estimate.degree_test) is None:
        return "Score test of degree_rank: with so few layers it restricts nothing."
    return (
        f"Score test of degree_rank against free degree effects: t = {test.statistic:.2f}, "
        f"{format_pvalue(test.pvalue)}."
    ) + " The errors of the matrices allow for omitted degree effects." * fitted.model.form.mode3


def chosen_ranks(fitted: FittedModel, chosen: bool) -> str:
    if not chosen:
        return ""
    note = "The ranks that were not given were chosen from the data; see select_rank."
    if max(fitted.model.form.rank) == MAX_RANK:
        note += f" The search stops at rank {MAX_RANK}, so the data may hold more dimensions."
    return note


def family(fitted: FittedModel) -> str:
    return " ".join(
        f"The variance power is estimated as {member.family.var_power:.2f}."
        if member.estimates_power
        else f"The negative binomial's alpha is estimated as {member.family.alpha:.4g}."
        for member, _ in fitted.likelihood.members
        if member.nuisance.size
    )


def residual_power(fitted: FittedModel) -> str:
    if fitted.residual_power is None:
        return ""
    power, ratio = fitted.residual_power
    note = f"The residuals show a variance like mean^{power:.1f}, and Poisson weights suit mean^1."
    if ratio < MIN_ERROR_RATIO:
        return note
    return (
        f"{note} That makes the errors about {ratio:.1f} times as large as they need be. A "
        "Poisson fit tends to understate the power, so mlnet.families.Tweedie() may be much "
        "sharper."
    )


def orthogonality(fitted: FittedModel) -> str:
    if fitted.estimate.orthogonality is None:
        return ""
    correlation, share = fitted.estimate.orthogonality
    verdict = " Its intervals and tests do not hold here: use method='fusion'." * (
        correlation > MAX_CORRELATION or share < 1 - MAX_CORRELATION**2
    )
    return (
        "The published method assumes positions orthogonal to the degree loadings. Their largest "
        f"correlation is {correlation:.2f}, and a chosen column lies as little as {share:.1%} in "
        f"the span of the positions.{verdict}"
    )


def many_layers(fitted: FittedModel) -> str:
    model = fitted.model
    n_layers, *n_nodes = model.network.source.shape
    if (
        model.form.mode3
        or model.form.common
        or model.network.exog
        or model.pair_effects
        or n_layers < MANY_LAYERS * max(n_nodes)
        or not any(fitted.rank)
    ):
        return ""
    return "With so many more layers than nodes, Mode3LSM needs far fewer parameters and edges."


def starts(fitted: FittedModel) -> str:
    shortfalls = np.array(fitted.plan.shortfalls)
    if len(shortfalls) == 1:
        return ""
    if not (lower := shortfalls[shortfalls > MAX_LOGLIK_GAP]).size:
        return f"All {len(shortfalls)} starts reached the same maximum."
    return (
        f"The starts disagree: {len(shortfalls) - len(lower)} of {len(shortfalls)} reached this "
        f"maximum, and the next best is {lower.min():,.1f} lower in log-likelihood over dispersion."
    )

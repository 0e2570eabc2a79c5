"""What a reader of the results has to be told, in words."""

from typing import TYPE_CHECKING

import numpy as np

from mlnet.data.labels import listed
from mlnet.results.hypothesis import format_pvalue

if TYPE_CHECKING:
    from mlnet.results.parameters import ParameterResults as Results

#: Axes whose angle has a larger standard error than this, in radians, are not told apart.
LOOSE_ANGLE = 0.2
#: Starts that end this close, in log-likelihood over dispersion, agree.
SAME_MAXIMUM = 1.0
#: The published method's choice of columns is taken to fail from this correlation on.
CORRELATED = 0.1
#: The summary points to Mode3LSM from this many layers for each node.
MANY_LAYERS = 5


def convergence(results: "Results") -> str:
    if results.converged:
        return ""
    return (
        f"The fit did NOT converge in {results.iterations} Newton steps, so its estimates and "
        "tests are unreliable. Raise maxiter or penalty, or lower the rank."
    )


def unestimated(results: "Results") -> str:
    model, sample = results.model, results.sample
    if not any(model.rank):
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


def set_aside(results: "Results") -> str:
    parts = ["the diagonal"] * (not results.sample.source.has_diagonal)
    if missing := results.model.network.n_missing:
        parts.append(f"{missing:,} missing cells")
    if results.n_set_aside:
        whose = (
            "layers or nodes with no edge (or every edge)"
            if results.model.form.mode3
            else "nodes with no edge (or every edge) in a layer"
        )
        whose += ", or of such pairs" * results.model.pair_effects
        parts.append(f"{results.n_set_aside:,} cells of {whose}, whose effect is infinite")
    note = f"Set aside: {'; '.join(parts) or 'nothing'}."
    if (origin := results.model.origin) and origin.n_absent:
        note += f" {origin.n_absent:,} cells without a row were taken as {origin.absent}."
    return note


def pair_effects(results: "Results") -> str:
    if not (results.model.pair_effects and any(results.rank)):
        return ""
    return "The pair effects absorb the mean matrix, so each matrix is given less that mean."


def penalty(results: "Results") -> str:
    if not results.penalty:
        return ""
    return f"A penalty of {results.penalty:g} keeps the estimates finite."


def loose_axes(results: "Results") -> str:
    if not np.any(results.covariance.angle_bse > LOOSE_ANGLE):
        return ""
    return (
        "Two dimensions are nearly equal in strength, so single entries and positions mean "
        "little. Tests of whole matrices are not affected."
    )


def unclear(results: "Results") -> str:
    senders, receivers = results.clear_dimensions
    if senders.all() and receivers.all():
        return ""
    if not results.clear_entries.any():
        return "No dimension stands clear of the noise, so no change is detectable."
    lists = [", ".join(map(str, np.flatnonzero(side) + 1)) for side in (senders, receivers)]
    clear = lists[0] if lists[0] == lists[1] else f"{lists[0]} (senders) and {lists[1]} (receivers)"
    return (
        f"The dimensions that stand clear of the noise are: {clear}. Tests of whole matrices use "
        "only those, and other entries get no p-value."
    )


def degree_test(results: "Results") -> str:
    if results.model.degree_rank is None:
        return ""
    if (test := results.degree_test) is None:
        return "Score test of degree_rank: with so few layers it restricts nothing."
    return (
        f"Score test of degree_rank against free degree effects: t = {test.statistic:.2f}, "
        f"{format_pvalue(test.pvalue)}."
    ) + " The errors of the matrices include what it leaves out." * results.model.form.mode3


def chosen_ranks(results: "Results") -> str:
    if not results.ranks_chosen:
        return ""
    return "The ranks that were not given were chosen on held-out pairs; see select_rank."


def family(results: "Results") -> str:
    return " ".join(
        f"The negative binomial's alpha is estimated as {member.family.alpha:.4g}."
        for member, _ in results.likelihood.members
        if member.nuisance.size
    )


def orthogonality(results: "Results") -> str:
    if results.orthogonality is None:
        return ""
    correlation, share = results.orthogonality
    verdict = " Its intervals and tests do not hold here: use method='fusion'." * (
        correlation > CORRELATED or share < 1 - CORRELATED**2
    )
    return (
        "The published method assumes positions orthogonal to the degree loadings. Their largest "
        f"correlation is {correlation:.2f}, and a chosen column lies as little as {share:.1%} in "
        f"the span of the positions.{verdict}"
    )


def many_layers(results: "Results") -> str:
    model = results.model
    n_layers, *n_nodes = model.endog.shape
    if (
        model.form.mode3
        or model.form.common
        or model.exog
        or model.pair_effects
        or n_layers < MANY_LAYERS * max(n_nodes)
        or not any(results.rank)
    ):
        return ""
    return "With so many more layers than nodes, Mode3LSM needs far fewer parameters and edges."


def starts(results: "Results") -> str:
    shortfalls = np.array(results.plan.shortfalls)
    if len(shortfalls) == 1:
        return ""
    if not (lower := shortfalls[shortfalls > SAME_MAXIMUM]).size:
        return f"All {len(shortfalls)} starts reached the same maximum."
    return (
        f"The starts disagree: {len(shortfalls) - len(lower)} of {len(shortfalls)} reached this "
        f"maximum, and the next best is {lower.min():,.1f} lower in log-likelihood over dispersion."
    )

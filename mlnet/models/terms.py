"""Which redundant covariates are omitted, and which are an error.

As in fixest, a formula may give an interaction more columns than the fixed effects leave room for.
A whole term that cannot be estimated is a mistake in the model, and is refused.
"""

from collections import Counter
from collections.abc import Mapping

import numpy as np

from mlnet._typing import Array
from mlnet.data.formula import Term
from mlnet.data.network import Network
from mlnet.design.covariates import Design
from mlnet.errors import Refusal

#: A covariance matrix of this many takes 70 MB, and a fit holds about fifteen such matrices.
MAX_COEFFICIENTS = 3000


def priority(network: Network, terms: Mapping[str, Term]) -> list[int]:
    """The covariates in the order in which they are kept, so that first levels are references."""
    numbers = {name: number for number, name in enumerate(network.exog)}
    return [numbers[name] for term in terms.values() for name in reversed(term.columns)]


def check_names(network: Network) -> None:
    """Refuse coefficients that could not be told apart, or are too many for one covariance."""
    counts = Counter(name for own in network.coef_names.values() for name in own)
    for name in (name for name, count in counts.items() if count > 1):
        raise ValueError(f"two coefficients would be named {name}; rename a covariate")
    if network.varying and len(counts) > MAX_COEFFICIENTS:
        raise ValueError(
            f"varying gives {len(counts):,} coefficients, and the limit for one covariance "
            f"is {MAX_COEFFICIENTS:,}; pool the layers, or multiply the term by a spline in time"
        )


def left_out(network: Network, design: Design) -> tuple[list[str], dict[str, int]]:
    """The names of the omitted coefficients, and the varying covariates' reference layers."""
    omitted = [list(network.exog)[k] for k in design.redundancy.omitted]
    for name, kept in zip(network.varying, _varying_kept(design), strict=True):
        omitted += [network.coef_names[name][t] for t in np.flatnonzero(~kept)]
    return omitted, {network.varying[k]: layer for k, layer in design.references.items()}


def _varying_kept(design: Design) -> Array:
    kept = design.sample.source.varying
    return np.zeros((0, 0), dtype=bool) if kept is None else kept


def check_omissions(network: Network, terms: Mapping[str, Term], design: Design) -> None:
    """Refuse a term without a kept column, unless it is part of an interaction that has one."""
    names = list(network.exog)
    aliases = {names[k]: alias for k, alias in zip(*design.redundancy, strict=True)}
    for name, kept in zip(network.varying, _varying_kept(design), strict=True):
        if not kept.any():
            aliases[name] = np.array(names) == name
    estimated = [term for term in terms.values() if set(term.columns) - set(aliases)]
    lost = {
        name: np.any([aliases[column] for column in term.columns], axis=0)
        for name, term in terms.items()
        if term.columns and not any(term.factors <= other.factors for other in estimated)
    }
    absorbed = [name for name, among in lost.items() if among.sum() == len(terms[name].columns)]
    if absorbed:
        columns = [network.exog[column] for name in absorbed for column in terms[name].columns]
        raise Refusal(_absorbed(", ".join(absorbed), columns, network))
    for among in lost.values():
        listed = ", ".join(np.array(names)[among])
        raise Refusal(f"the covariates {listed} are collinear, given the effects; drop one")


def _absorbed(names: str, columns: list[Array], network: Network) -> str:
    effects, varies = (
        "sender and receiver",
        "within a layer it varies only by sender and by receiver",
    )
    if network.source.absorbed:
        effects = "sender, receiver and pair"
        varies = "it varies only by pair, and within a layer by sender and by receiver"
    if network.varying:
        varies += ", or as a varying term does"
    way_out = "drop it"
    if not network.source.has_diagonal and any(map(_marks_diagonal, columns)):
        way_out += ", or pass self_loops=True: the flows from a node to itself are now ignored"
    return f"the {effects} effects absorb {names}: {varies}, or not at all; {way_out}"


def _marks_diagonal(values: Array) -> bool:
    """Whether the diagonal departs from a sum of sender and receiver terms."""
    if min(values.shape[1:]) == 1:
        return False
    own, above, below = (values.diagonal(offset, 1, 2) for offset in (0, 1, -1))
    with np.errstate(invalid="ignore"):
        return not np.allclose(
            *np.nan_to_num([own[:, 1:] + own[:, :-1] - above - below, 0 * above])
        )

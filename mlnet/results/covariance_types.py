"""From ``cov_type`` and ``cov_kwds`` to a grouping of the cells."""

from collections.abc import Mapping
from typing import Any

from mlnet.arguments import flag, one_of
from mlnet.data.clusters import cluster_codes
from mlnet.errors import Refusal
from mlnet.inference.covariance.groups import Grouping
from mlnet.inference.plan import Plan
from mlnet.results.protocol import Model

#: The keywords that each type takes.
COV_TYPES = {
    "dyadic": ("use_correction",),
    "pair": ("use_correction",),
    "cluster": ("use_correction", "groups"),
    "HC0": (),
    "nonrobust": (),
}


def choose_grouping(
    model: Model, cov_type: str | None, cov_kwds: Mapping[str, Any] | None, method: str | None
) -> Grouping:
    """Check the options, and number the clusters that they name."""
    plain = not dict(cov_kwds or {}).get("use_correction", True)
    default = "HC0" if method == "published" else "pair" if plain else "dyadic"
    chosen = one_of(default if cov_type is None else cov_type, COV_TYPES, "cov_type")
    options, known = dict(cov_kwds or {}), COV_TYPES[chosen]
    if options and not known:
        raise ValueError(f"cov_type={chosen!r} takes no cov_kwds")
    for key in options:
        one_of(key, known, "key of cov_kwds")
    corrected = bool(known) and flag(options.get("use_correction", True), "use_correction")
    if chosen != "cluster":
        return Grouping(chosen, corrected)
    if (groups := options.get("groups")) is None:
        raise ValueError("cov_type='cluster' needs cov_kwds={'groups': ...}, such as 'sender'")
    names, codes = cluster_codes(groups, model.network, model.origin, model.table, model.row_cells)
    return Grouping(chosen, corrected, groups=codes, names=names)


def check_covariance_holds(plan: Plan, grouping: Grouping) -> None:
    """Refuse the small-sample correction where only its exact form would hold."""
    if grouping.corrected and plan.dominated:
        raise Refusal(
            "a few heavy pairs that persist across layers carry this fit, and only the joint "
            "likelihood's exact covariance gives valid intervals then; it needs degree_rank=None "
            f"and at most {plan.policy.max_bytes / 1e9:g} GB, which grows as T n^2. Keep fewer "
            "nodes or layers, allow more with policy=mlnet.Policy(influence='exact'), or pass "
            "cov_kwds={'use_correction': False} for the plain sandwich, which undercovers"
        )

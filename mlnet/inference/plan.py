"""What the policy makes of a fit's diagnostics, and the record of that."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from mlnet.engine.source import Source
from mlnet.inference.diagnostics import Diagnostics
from mlnet.policy import Policy

BiasMethod = Literal["analytic", "sign flips", "published", "none"]


class Plan(NamedTuple):
    """What a fit did, and the diagnostics and thresholds that decided it.

    Attributes
    ----------
    bias : {"analytic", "sign flips", "published", "none"}
    influence : {"blockwise", "exact"}
        The exact one counts every pair's effect on every position, and each pair's whole leverage.
    penalty : float
    shortfalls : tuple of float
        For each start, how far below the best it ended, in log-likelihood over dispersion.
    diagnostics : Diagnostics
    dominated : bool
        A few serially dependent pairs weigh too much for the blockwise influence that the fit has.
    policy : Policy
    """

    bias: BiasMethod
    influence: Literal["blockwise", "exact"]
    penalty: float
    shortfalls: tuple[float, ...]
    diagnostics: Diagnostics
    dominated: bool
    policy: Policy


def pairs_persist(diagnostics: Diagnostics, policy: Policy) -> bool:
    """Whether a pair's residuals are serially dependent."""
    return diagnostics.persistence > policy.max_persistence


def choose_bias_method(
    diagnostics: Diagnostics, has_positions: bool, source: Source, policy: Policy
) -> BiasMethod:
    """Sign flips unless the analytic term holds. Absorbed effects hide serial dependence."""
    if policy.bias != "auto":
        return policy.bias
    departs = pairs_persist(diagnostics, policy) or diagnostics.unevenness > policy.max_unevenness
    return "sign flips" if source.absorbed or (has_positions and departs) else "analytic"


def pair_leverage(widths: Iterable[int], source: Source) -> float:
    """A typical pair's leverage on the parameters that each side's nodes have in all layers."""
    directions = 1 if source.bipartite else 2 / source.cells_per_observation
    return directions * sum(
        width / others for width, others in zip(widths, source.shape[:0:-1], strict=True)
    )


def leaves_pairs_out(diagnostics: Diagnostics, by_pair: float, policy: Policy) -> bool:
    """Whether correcting each cell's score for its own leverage would miss too much."""
    persist = pairs_persist(diagnostics, policy)
    return by_pair > (policy.high_leverage if persist else policy.high_pair_leverage)


def needs_exact_influence(
    diagnostics: Diagnostics, leverage: float, position_noise: float, by_pair: float, policy: Policy
) -> bool:
    """Whether some pairs, or the error in the positions, weigh too much for diagonal blocks."""
    noisy = diagnostics.persistence * position_noise > policy.noisy_positions
    heavy = pairs_persist(diagnostics, policy) and by_pair > policy.high_pair_leverage
    return noisy or heavy or leverage > policy.high_leverage


def takes_exact_influence(needed: bool, n_bytes: float, flops: float, policy: Policy) -> bool:
    """Whether it is asked for, cheap, or needed and within reach."""
    if policy.influence != "auto":
        return policy.influence == "exact"
    most = policy.max_flops if needed else min(policy.cheap_flops, policy.max_flops)
    return n_bytes <= policy.max_bytes and flops <= most


def is_dominated(diagnostics: Diagnostics, leverage: float, policy: Policy) -> bool:
    """Whether a few dependent pairs carry so much of the fit that blocks would mislead."""
    return pairs_persist(diagnostics, policy) and leverage > policy.dominant_leverage

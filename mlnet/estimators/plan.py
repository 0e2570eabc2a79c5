"""Let the diagnostics decide which corrections a fit needs, and record the choice."""

from collections.abc import Iterable

from mlnet.engine.source import Source
from mlnet.inference.arrow import arrow_cost
from mlnet.inference.diagnostics import Diagnostics
from mlnet.inference.estimate import Correction
from mlnet.inference.layer_elimination import Design

#: Beyond these, the bias of independent cells with the family's variance is not the fit's.
PERSISTENT = 1.25
UNEVEN = 0.25
#: Below this, the bias correction changes no standard error by a hundredth.
NOTICEABLE_LEVERAGE = 0.01
#: Beyond these, the diagonal blocks of the information no longer stand for the whole.
HIGH_LEVERAGE = 0.03
NOISY_POSITIONS = 0.05
#: From these on, a whole pair's leverage matters: for the positions, or for all if pairs persist.
PAIR_LEVERAGE = 0.12
PERSISTENT_PAIR_LEVERAGE = 0.03
#: With persistent pairs, no blockwise correction makes up for more leverage than this.
DOMINANT_LEVERAGE = 0.15
#: The exact covariance is always taken below the first cost, and never above the others.
CHEAP_FLOPS = 1e9
MOST_FLOPS = 6e11
MOST_BYTES = 1.2e9
#: The next dimension may rival the last one once it has this share of its strength; a smaller
#: share is enough if it is more than noise.
NARROW_GAP = 0.2
NARROW_GAP_TO_STRUCTURE = 0.01


def needs_more_starts(next_strength: float, noise_strength: float, last_strength: float) -> bool:
    """Whether the likelihood may have several maxima."""
    narrow = NARROW_GAP_TO_STRUCTURE if next_strength > 2 * noise_strength else NARROW_GAP
    return next_strength > narrow * last_strength


def pairs_persist(diagnostics: Diagnostics) -> bool:
    """Whether the residuals look like structure, so that their part of the Hessian is no noise."""
    return diagnostics.persistence > PERSISTENT


def choose_correction(
    wanted: bool, has_positions: bool, diagnostics: Diagnostics, pair_effects: bool = False
) -> Correction:
    """Where the bias comes from. Pair effects hide what persists from the diagnostics."""
    if not wanted:
        return "none"
    departs = pairs_persist(diagnostics) or diagnostics.unevenness > UNEVEN
    return "sign flips" if pair_effects or (has_positions and departs) else "analytic"


def pair_leverage(widths: Iterable[int], source: Source) -> float:
    """A typical pair's leverage on the parameters that each side's nodes have in all layers."""
    directions = 1 if source.bipartite else 2 / source.cells_per_observation
    return directions * sum(
        width / others for width, others in zip(widths, source.shape[:0:-1], strict=True)
    )


def corrects_whole_pairs(diagnostics: Diagnostics, pair_leverage: float) -> bool:
    """Whether scaling each cell's score for its own leverage would leave too much out."""
    return pair_leverage > (
        PERSISTENT_PAIR_LEVERAGE if pairs_persist(diagnostics) else PAIR_LEVERAGE
    )


def unblocked_leverage(diagnostics: Diagnostics, design: Design) -> float:
    """The typical leverage, without that on parameters whose blocks leave nothing out."""
    own = 0 if design.predictor.free_effects else len(design.matrices) * design.n_own
    return diagnostics.leverage * (1 - own / max(own + design.n_shared, 1))


def needs_exact_covariance(
    diagnostics: Diagnostics, leverage: float, position_noise: float, pair_leverage: float
) -> bool:
    """Whether some pairs, or the error in the positions, weigh too much for blocks."""
    noisy = diagnostics.persistence * position_noise > NOISY_POSITIONS
    heavy = pairs_persist(diagnostics) and pair_leverage > PAIR_LEVERAGE
    return noisy or heavy or leverage > HIGH_LEVERAGE


def is_dominated(diagnostics: Diagnostics, leverage: float) -> bool:
    """Whether a few persistent pairs carry so much of the fit that blocks would mislead."""
    return pairs_persist(diagnostics) and leverage > DOMINANT_LEVERAGE


def takes_exact_covariance(needed: bool, design: Design) -> bool:
    """Whether it is cheap, or needed and within reach."""
    size, flops = arrow_cost(design)
    return size <= MOST_BYTES and flops <= (MOST_FLOPS if needed else CHEAP_FLOPS)

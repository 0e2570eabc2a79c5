"""Let the diagnostics decide which corrections a fit needs, and record the choice."""

from mlnet.inference.arrow import arrow_cost
from mlnet.inference.diagnostics import Diagnostics
from mlnet.inference.estimate import Correction

#: Beyond these, the bias of independent cells with the family's variance is not the fit's.
PERSISTENT = 1.25
UNEVEN = 0.25
#: Beyond these, the diagonal blocks of the information no longer stand for the whole.
HIGH_LEVERAGE = 0.03
NOISY_POSITIONS = 0.05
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


def choose_correction(wanted: bool, has_positions: bool, diagnostics: Diagnostics) -> Correction:
    """Where the bias comes from."""
    if not wanted:
        return "none"
    departs = pairs_persist(diagnostics) or diagnostics.unevenness > UNEVEN
    return "sign flips" if has_positions and departs else "analytic"


def needs_exact_covariance(diagnostics: Diagnostics, position_noise: float) -> bool:
    """Whether some pairs, or the error in the positions, weigh too much for blocks."""
    noisy = diagnostics.persistence * position_noise > NOISY_POSITIONS
    return noisy or diagnostics.leverage > HIGH_LEVERAGE


def is_dominated(diagnostics: Diagnostics) -> bool:
    """Whether a few persistent pairs carry so much of the fit that blocks would mislead."""
    return pairs_persist(diagnostics) and diagnostics.leverage > DOMINANT_LEVERAGE


def takes_exact_covariance(
    needed: bool, shape: tuple[int, ...], rank: tuple[int, int], n_coef: int
) -> bool:
    """Whether it is cheap, or needed and within reach."""
    size, flops = arrow_cost(shape, rank, n_coef)
    return size <= MOST_BYTES and flops <= (MOST_FLOPS if needed else CHEAP_FLOPS)

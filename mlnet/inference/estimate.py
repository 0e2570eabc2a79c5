"""What an estimator hands to the results."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from mlnet.inference.degree_test import ScoreTest
from mlnet.inference.diagnostics import Diagnostics
from mlnet.inference.influence import Influence
from mlnet.predictor.structure import Structure

Correction = Literal["analytic", "sign flips", "none"]


class Plan(NamedTuple):
    """What a fit did, and the diagnostics that decided it.

    Attributes
    ----------
    bias : {"analytic", "sign flips", "none"}
    influence : {"blockwise", "exact"}
        Exact counts the positions' influence on everything else, and each pair's whole leverage.
    penalty : float
    shortfalls : tuple of float
        For each start, how far below the best it ended, in log-likelihood over dispersion.
    """

    bias: Correction
    influence: Literal["blockwise", "exact"]
    penalty: float
    shortfalls: tuple[float, ...]
    diagnostics: Diagnostics


@dataclass(frozen=True, eq=False)
class Estimate:
    """A finished fit.

    Attributes
    ----------
    structure
        Normalised, and corrected for bias as the plan says.
    uncorrected
        Normalised, with the signs of ``structure``.
    """

    structure: Structure
    uncorrected: Structure
    influence: Influence
    converged: bool
    iterations: int
    plan: Plan
    degree_test: ScoreTest | None = None

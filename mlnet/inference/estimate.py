"""What an estimator hands to the results."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from mlnet._typing import Array
from mlnet.engine.sweep import Sides
from mlnet.inference.degree_test import ScoreTest
from mlnet.inference.diagnostics import Diagnostics
from mlnet.inference.influence import Influence
from mlnet.predictor.structure import Structure

Correction = Literal["analytic", "sign flips", "published", "none"]


class Plan(NamedTuple):
    """What a fit did, and the diagnostics that decided it.

    Attributes
    ----------
    bias : {"analytic", "sign flips", "published", "none"}
    influence : {"blockwise", "exact"}
        Exact counts the positions' influence on everything else, and each pair's whole leverage.
    penalty : float
    shortfalls : tuple of float
        For each start, how far below the best it ended, in log-likelihood over dispersion.
    dominated : bool
        A few persistent pairs weigh too much for the blockwise covariance that the fit has.
    """

    bias: Correction
    influence: Literal["blockwise", "exact"]
    penalty: float
    shortfalls: tuple[float, ...]
    diagnostics: Diagnostics
    dominated: bool = False


class Orthogonality(NamedTuple):
    """How far the data are from the paper's Assumption 1.1, on the worse side.

    Attributes
    ----------
    correlation
        The largest canonical correlation of the positions with the degree loadings; assumed 0.
    share
        The least share of a chosen column that lies in the span of the positions; assumed 1.
    """

    correlation: float
    share: float


@dataclass(frozen=True, eq=False)
class Estimate:
    """A finished fit.

    Attributes
    ----------
    structure
        Normalised, and corrected for bias as the plan says.
    uncorrected
        Normalised, with the signs of ``structure``.
    scale
        An estimator's own estimate of a Gaussian variance.
    pair_effects : (n1, n2)
    serial : (k1,) and (k2,)
        With pair effects, what serial correlation multiplies the noise in each dimension by.
    """

    structure: Structure
    uncorrected: Structure
    influence: Influence
    converged: bool
    iterations: int
    plan: Plan
    degree_test: ScoreTest | None = None
    orthogonality: Orthogonality | None = None
    scale: float | None = None
    pair_effects: Array | None = None
    serial: Sides | None = None

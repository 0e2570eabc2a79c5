"""What an estimator hands to the results."""

from dataclasses import dataclass

from mlnet.inference.influence import Influence
from mlnet.predictor.structure import Structure


@dataclass(frozen=True, eq=False)
class Estimate:
    """A finished fit.

    Attributes
    ----------
    structure
        Normalised, and corrected for bias if ``corrected``.
    uncorrected
        Normalised, with the signs of ``structure``.
    penalty
        The ``c`` that was used.
    """

    structure: Structure
    uncorrected: Structure
    influence: Influence
    converged: bool
    iterations: int
    penalty: float
    corrected: bool

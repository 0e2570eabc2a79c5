"""The options of a fit, as the estimators and the inference see them."""

from typing import NamedTuple

from mlnet.optimize.newton import Stopping
from mlnet.policy import Policy


class Settings(NamedTuple):
    """``None`` for the penalty or the number of starts lets the data decide."""

    stopping: Stopping
    penalty: float | None
    n_starts: int | None
    bias_correction: bool
    seed: int
    policy: Policy

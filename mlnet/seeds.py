"""From what users pass as ``rng`` to a seed."""

from typing import Any

import numpy as np


def seed_from(rng: Any) -> int:
    """The one integer from which all random steps of a call take their own streams."""
    return int(np.random.default_rng(rng).integers(2**63))

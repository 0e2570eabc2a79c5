"""One row of the calibration grid."""

from collections.abc import Callable
from dataclasses import dataclass, field

ANSWERED = {"unanswered": (0.0, 0.02)}
#: A test without a clear dimension is conservative by construction.
SAFE_SIDE = {"size": (0.0, 0.09)}


@dataclass
class Setting:
    """``design()`` gives the first argument of `mlnet.monte_carlo`, and ``kwds`` the others."""

    group: str
    name: str
    family: str
    method: str
    design: Callable
    draws: int = 50
    kwds: dict = field(default_factory=dict)
    bands: dict = field(default_factory=lambda: ANSWERED)
    quantities: list | None = None
    noise: Callable | None = None

    def arguments(self):
        """Those of `mlnet.monte_carlo`. ``noise(design)`` gives its noise."""
        design = self.design()
        return {"design": design, **self.kwds} | (
            {"noise": self.noise(design)} if self.noise else {}
        )

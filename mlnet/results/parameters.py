"""The names under which prediction.py reads the fit, until it takes a `FittedModel` itself."""

from typing import Any

from mlnet.results import effects
from mlnet.results.base import Results, critical_value

__all__ = ["ParameterResults", "critical_value"]


class ParameterResults(Results):
    def _effects(self, side: int) -> Any:
        return effects.degree_effects(self.fitted, side)

    def __getattr__(self, name: str) -> Any:
        known = (
            "surface limits with_pair_effects n_effect_factors structure layer_scales likelihood"
        )
        if name.lstrip("_") in known.split():
            return getattr(self.fitted, name.lstrip("_"))
        return object.__getattribute__(self, name)

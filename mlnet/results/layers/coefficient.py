"""The coefficient of a varying term, as a part of the model that may break."""

import numpy as np
from scipy import sparse

from mlnet._typing import Array
from mlnet.inference.changes.found import Shift
from mlnet.results.fit import FittedModel
from mlnet.results.layers.part import EffectSize, Part, Regimes
from mlnet.results.paths import CoefPath


class Coefficient(Part):
    """One covariate's coefficient, in the layers that have one."""

    measure, axis_label = "the change in the coefficient", "Coefficient"

    def __init__(self, fitted: FittedModel, name: str, term: str, path: CoefPath) -> None:
        super().__init__(fitted)
        self.name, self.noun, self.path = name, f"the coefficient of {term}", path
        known = ~np.isnan(path.values[self.order])
        if known.sum() < 2:
            self.untestable = "Fewer than two layers have this coefficient."
            return
        if not known.all():
            self.caveat = f"Layers without a coefficient of {term} are left out: {np.sum(~known)}."
        self.order, self.stems, self.values = self.order[known], [term], path.values[:, None]
        # The error that all layers share does not set them apart.
        mean = np.bincount(self.order, minlength=len(self.labels)) / len(self.order)
        self.variances = self.variances_against(mean)

    def variances_against(self, weights: Array) -> Array:
        """``(T,)``: those of each layer's difference from a weighted mean of layers."""
        covariance = self.path.covariance
        cross = covariance @ weights
        return (np.diag(covariance) - 2 * cross + weights @ cross).clip(0)

    def size(self, shift: Shift, regimes: Regimes) -> EffectSize:
        return EffectSize.with_error(shift.values[0], shift.bse[0], shift.df)

    def describe(self, shift: Shift, regimes: Regimes) -> str:
        return self.size(shift, regimes).as_movement()

    def sampling_covariance(self, mix: sparse.csr_array, contrast: Array) -> tuple[Array, float]:
        return mix @ (mix @ self.path.covariance).T, float(np.median(self.path.df[self.order]))

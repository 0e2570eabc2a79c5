"""The volume of each layer: its fitted total, on the cells that layers share."""

import numpy as np

from mlnet._typing import Array
from mlnet.inference.changes.found import Shift
from mlnet.predictor.blocks import reciprocal
from mlnet.results.effects import degree_effects
from mlnet.results.fit import FittedModel
from mlnet.results.layers.part import NEEDS_DATA, EffectSize, Part, Regimes
from mlnet.results.prediction import fitted_means

#: Fitted means are computed for runs of layers with about this many cells.
CELLS_AT_ONCE = 2**21


class Volume(Part):
    """The log of the fitted total or, for a response that may be negative, the fitted mean.

    It is taken over the nodes that are in every layer, so that entry and exit are no change. If
    cells are still lacking, or no node stays, each layer is linked to the one before by the cells
    that both have, as in a chain index.
    """

    name, noun = "volume", "the volume"

    def __init__(self, fitted: FittedModel, information: Array | None) -> None:
        """``information`` is that of each layer's cells, or ``None`` without the data."""
        super().__init__(fitted)
        likelihood = fitted.likelihood
        self._in_logs = bool(likelihood.log_link or np.all(likelihood.limits[0] >= 0))
        self.measure = (
            f"the change in the fitted {'total, in percent' if self._in_logs else 'mean'}"
        )
        self.axis_label = "Change in the " + ("log total" if self._in_logs else "mean")
        if information is None:
            self.untestable = NEEDS_DATA
            return
        if len({type(member.family) for member, _ in likelihood.members}) > 1:
            self.untestable = "The totals of layers of different families cannot be compared."
            return
        senders, receivers = (
            degree_effects(fitted, side).notna().to_numpy()[self.order].all(axis=0)
            for side in (0, 1)
        )
        index = self._chain(np.outer(senders, receivers))
        if not np.isfinite(index).all():
            index = self._chain(np.ones((1, 1), dtype=bool))
        if not np.isfinite(index).all():
            self.untestable = "Two consecutive layers have no flow in the cells that they share."
            return
        self.stems, self.variances = ["volume"], reciprocal(information)
        self.values = np.full((len(self.labels), 1), np.nan)
        self.values[self.order, 0] = index

    def _chain(self, pairs: Array) -> Array:
        """The volume of each layer of `order`, less that of the first."""
        run = max(1, CELLS_AT_ONCE // self.model.network.source.n_pairs)
        links = [np.zeros(1)]
        for start in range(0, len(self.order) - 1, run):
            means = fitted_means(self.fitted, self.order[start : start + run + 1])
            known = np.isfinite(means) & pairs
            shared = known[1:] & known[:-1]
            before, after = (each.sum((1, 2), where=shared) for each in (means[:-1], means[1:]))
            with np.errstate(divide="ignore", invalid="ignore"):
                links.append(
                    np.log(after / before)
                    if self._in_logs
                    else (after - before) / shared.sum(axis=(1, 2))
                )
        with np.errstate(invalid="ignore"):
            return np.cumsum(np.concatenate(links))

    def size(self, shift: Shift, regimes: Regimes) -> EffectSize:
        size = EffectSize.with_error(shift.values[0], shift.bse[0], shift.df)
        if not self._in_logs:
            return size
        value, low, high = np.expm1([size.value, *size.interval]).tolist()
        return EffectSize(value, (low, high), True)

    def describe(self, shift: Shift, regimes: Regimes) -> str:
        return self.size(shift, regimes).as_movement()

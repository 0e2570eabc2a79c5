"""The positions as a part of the model in which to look for breaks."""

from collections.abc import Sequence
from copy import copy
from typing import Self

import numpy as np

from mlnet._typing import Array
from mlnet.data.labels import as_text
from mlnet.inference.changes.found import Shift
from mlnet.predictor.blocks import reciprocal
from mlnet.results.fit import FittedModel
from mlnet.results.layers.node_parts import NodePart
from mlnet.results.layers.part import NEEDS_DATA, Regimes
from mlnet.results.movers import chosen_sides
from mlnet.results.node_influence import FEW
from mlnet.results.node_paths import moving_side

#: How many of the nodes that moved most are named.
N_NAMED = 5


class NodePositions(NodePart):
    """Each node's slopes on its partners' positions, less what the matrices account for."""

    name, noun = "positions", "the layout of the nodes' positions"
    measure = "the root mean square of the changes in the nodes' slopes, weighted by precision"
    axis_label = "Slope on the partners' positions"

    def __init__(self, fitted: FittedModel) -> None:
        super().__init__(fitted)
        if not all(fitted.rank):
            raise ValueError("a model with rank=0 has no positions")
        if fitted.sample.source.dropped:
            self.untestable = NEEDS_DATA
            return
        values, variances, self._owners = [], [], {}
        for role, number in chosen_sides("both", fitted.model.directed).items():
            labels, series, _ = moving_side(fitted, number)
            for dimension, slopes in enumerate(series.values.swapaxes(0, 1), 1):
                values.append(np.where(series.present, slopes, np.nan))
                variances.append(reciprocal(series.precisions))
                suffix = f" as {role}" * fitted.model.directed
                self._owners |= {
                    f"{node}{suffix}, {dimension}": node + suffix * fitted.model.bipartite
                    for node in as_text(labels)
                }
        columns = np.full((2, len(self.labels), len(self._owners)), np.nan)
        columns[:, self.order] = np.hstack(values), np.hstack(variances)
        self._set_columns(columns[0], columns[1], list(self._owners))

    def details(self, shift: Shift, regimes: Regimes) -> str:
        nodes = ", ".join(self._ranked(shift)[:N_NAMED])
        return f"The clearest moves are those of {nodes}; see find_movers()."

    def without_movers(self, shifts: Sequence[Shift]) -> tuple[Self, Sequence[str]] | None:
        """Without the few nodes that each break moves most: an event takes more than those."""
        rankings = list(map(self._ranked, shifts))
        count = max(round(FEW * len(rankings[0])), 1)
        nodes = list(dict.fromkeys(node for ranking in rankings for node in ranking[:count]))
        kept: Array = np.isin([self._owners[stem] for stem in self.stems], nodes, invert=True)
        if not kept.any():
            return None
        rest = copy(self)
        rest.values, rest.units = self.values[:, kept], np.asarray(self.units)[kept]
        rest.stems, rest.variances = (
            np.array(self.stems)[kept].tolist(),
            self.variances * kept.mean(),
        )
        return rest, nodes

    def _ranked(self, shift: Shift) -> list[str]:
        """The nodes, by how far they moved for their units."""
        owners = [self._owners[stem] for stem in self.stems]
        nodes, numbers = np.unique(owners, return_inverse=True)
        return nodes[np.argsort(-np.bincount(numbers, (shift.values / self.units) ** 2))].tolist()

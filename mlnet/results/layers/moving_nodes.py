"""The positions as a part of the model in which to look for breaks."""

from collections.abc import Callable, Sequence

import numpy as np

from mlnet.data.labels import as_text
from mlnet.inference.changes.found import Shift
from mlnet.predictor.blocks import reciprocal
from mlnet.results.fit import FittedModel
from mlnet.results.layers.node_parts import NodePart
from mlnet.results.layers.part import NEEDS_DATA, Part, Regimes
from mlnet.results.movers import chosen_sides
from mlnet.results.node_paths import moving_side

#: The moves of up to this share of the nodes are their own, and no event.
FEW = 0.1
#: A column's drift is learnt from its own short series, which understates the variance of a shift.
#: Without a move, the squared t-statistics of drifting nodes average about this much.
DRIFT_INFLATION = 1.5
#: How many of the nodes that moved most are named.
N_NAMED = 5


class NodePositions(NodePart):
    """Each node's slopes on its partners' positions, less what the matrices account for."""

    name, noun = "positions", "the pattern of the positions"
    measure = "the root mean square of the changes in the nodes' slopes, weighted by precision"
    axis_label = "Slope on the partners' positions"

    def __init__(self, fitted: FittedModel) -> None:
        super().__init__(fitted)
        if not all(fitted.rank):
            raise ValueError("a model with rank=0 has no positions")
        if fitted.sample.source.dropped:
            self.untestable = NEEDS_DATA
            return
        #: The node of each column.
        self._owners: dict[str, str] = {}
        values, variances = [], []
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

    def without_movers(
        self, shift: Shift, estimate: Callable[[Part], Shift]
    ) -> tuple[Shift, Sequence[str]] | None:
        """Without the few nodes that it moves most: an event takes more than those."""
        ranking = self._ranked(shift)
        nodes = ranking[: max(round(FEW * len(ranking)), 1)]
        kept = np.isin([self._owners[stem] for stem in self.stems], nodes, invert=True)
        return Shift(
            shift.values[kept], shift.errors[:, kept] * DRIFT_INFLATION**0.5, shift.df
        ), nodes

    def _ranked(self, shift: Shift) -> list[str]:
        """The nodes, by how far they moved for their units."""
        owners = [self._owners[stem] for stem in self.stems]
        nodes, numbers = np.unique(owners, return_inverse=True)
        return nodes[np.argsort(-np.bincount(numbers, (shift.values / self.units) ** 2))].tolist()

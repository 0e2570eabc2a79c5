"""The positions of the nodes, their confidence regions, and tests between them."""

from typing import Any

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.arguments import checked_alpha
from mlnet.data.labels import label_number
from mlnet.errors import Refusal
from mlnet.inference.covariance.blocks import VarianceBlocks
from mlnet.inference.covariance.sandwich import Sandwich
from mlnet.inference.wald import wald_radius, wald_statistic
from mlnet.results import notes
from mlnet.results.base import critical_value
from mlnet.results.fit import FittedModel
from mlnet.results.hypothesis import WaldTest
from mlnet.results.names import dimensions
from mlnet.results.regions import Region, chosen_dimensions, side_number


def by_node(fitted: FittedModel, values: Array, side: int) -> pd.DataFrame:
    """A table of ``(k, n)`` values, with NaN for the nodes that have no usable cell."""
    known = np.where(fitted.sample.nodes[side], values, np.nan)
    return pd.DataFrame(known.T, fitted.model.network.nodes[side], dimensions(len(values)))


class Positions:
    """The positions of the senders or of the receivers. `LSMResults` documents the methods.

    Attributes
    ----------
    table, bse : DataFrame
        Nodes by dimension.
    estimated : array
        Marks the nodes that have a position.
    """

    def __init__(self, fitted: FittedModel, covariance: Sandwich, side: str) -> None:
        self.side, self._number = side, side_number(side)
        self._fitted, self._covariance = fitted, covariance
        self._spread: VarianceBlocks = getattr(covariance, side)
        self._use_t, self.estimated = (
            covariance.grouping.corrected,
            fitted.sample.nodes[self._number],
        )
        self.table = by_node(
            fitted, fitted.estimate.structure.positions[self._number], self._number
        )
        self.bse = by_node(fitted, np.sqrt(self._spread.variance.T), self._number)

    def cov(self, node: Any) -> pd.DataFrame:
        index, axes = label_number(self.table.index, node, "node"), self.table.columns
        block = np.where(self.estimated[index], self._spread.blocks[index], np.nan)
        return pd.DataFrame(block, axes, axes)

    def conf_int(self, alpha: float) -> tuple[pd.DataFrame, pd.DataFrame]:
        margin = self.bse * critical_value(alpha, self._spread.df if self._use_t else np.inf)
        return self.table - margin, self.table + margin

    def tidy(self, alpha: float) -> pd.DataFrame:
        tables = self.table, self.bse, *self.conf_int(alpha)
        columns = [table.stack(future_stack=True) for table in tables]
        return pd.concat(columns, axis=1, keys=["position", "bse", "lower", "upper"])

    def region(self, node: Any, alpha: float, dimensions: Any) -> Region:
        index, chosen = self._index(node), chosen_dimensions(dimensions, self.table.columns)
        radius = self._radius(index, np.subtract(chosen, 1), alpha)
        return Region(self.table.iloc[index][chosen], self.cov(node).loc[chosen, chosen], radius)

    def ellipses(self, coordinates: Array, alpha: float) -> Array:
        """Each estimated node's covariance in some coordinates, times its squared radius."""
        nodes = np.flatnonzero(self.estimated)
        radii = np.array([self._radius(node, coordinates, alpha) for node in nodes.tolist()])
        return (
            self._spread.blocks[np.ix_(nodes, coordinates, coordinates)] * radii[:, None, None] ** 2
        )

    def compare(self, a: Any, b: Any) -> WaldTest:
        first, second = self._index(a), self._index(b)
        if first == second:
            raise ValueError(f"compare_nodes needs two different nodes; got {a!r} twice")
        clear = np.flatnonzero(self._fitted.clear_dimensions[self._number])
        null, note = f"{a} and {b} have the same {self.side} position", notes.unclear(self._fitted)
        if not len(clear):
            return WaldTest.impossible(null, note or "A model with rank=0 has no positions.")
        gap = (self.table.iloc[first] - self.table.iloc[second]).to_numpy()[clear]
        matrix = self._covariance.node_difference(self._number, first, second)
        statistic, rank = wald_statistic(gap, matrix[np.ix_(clear, clear)])
        df = self._hotelling_df([first, second], clear)
        return WaldTest(statistic if rank == len(clear) else np.nan, len(clear), df, null, note)

    def _radius(self, node: int, coordinates: Array, alpha: float) -> float:
        df = self._hotelling_df([node], coordinates)
        return wald_radius(checked_alpha(alpha), len(coordinates), df)

    def _hotelling_df(self, nodes: list[int], coordinates: Array) -> float:
        """The degrees of freedom of the sum of some nodes' covariances."""
        if not self._use_t:
            return np.inf
        pooled = self._spread.pooled(nodes)
        return float(max(1 / np.mean(1 / pooled.df[0, coordinates]), len(coordinates) + 1))

    def _index(self, node: Any) -> int:
        if not self.estimated[index := label_number(self.table.index, node, "node")]:
            raise Refusal(f"node {node!r} has no usable cell as a {self.side}, so no position")
        return index

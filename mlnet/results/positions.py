"""The positions of the nodes, their confidence regions, and tests between them."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.arguments import checked_alpha
from mlnet.data.labels import label_number
from mlnet.errors import Refusal
from mlnet.inference.wald import wald_radius
from mlnet.results import notes
from mlnet.results.hypothesis import WaldTest
from mlnet.results.names import dimensions
from mlnet.results.parameters import ParameterResults, critical_value
from mlnet.results.regions import SIDES, Region, chosen_dimensions, side_number


class PositionResults(ParameterResults):
    """The part of `LSMResults` that is about nodes."""

    @cached_property
    def sender_positions(self) -> pd.DataFrame:
        """``Theta``, nodes by dimension."""
        return self._by_node(self.estimate.structure.sender, 0)

    @cached_property
    def receiver_positions(self) -> pd.DataFrame:
        """``Phi``, nodes by dimension."""
        return self._by_node(self.estimate.structure.receiver, 1)

    @cached_property
    def sender_positions_bse(self) -> pd.DataFrame:
        """The standard errors of ``sender_positions``."""
        return self._by_node(np.sqrt(self.covariance.sender.variance.T), 0)

    @cached_property
    def receiver_positions_bse(self) -> pd.DataFrame:
        """The standard errors of ``receiver_positions``."""
        return self._by_node(np.sqrt(self.covariance.receiver.variance.T), 1)

    def position_cov(self, node: Any, side: str = "sender") -> pd.DataFrame:
        """The covariance of one node's position as a ``"sender"`` or as a ``"receiver"``."""
        number = side_number(side)
        index = self._node_number(node, number)
        block = getattr(self.covariance, side).blocks[index]
        axes = dimensions(len(block))
        return pd.DataFrame(np.where(self.sample.nodes[number][index], block, np.nan), axes, axes)

    def position_conf_int(
        self, alpha: float = 0.05, side: str = "sender"
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The lower and the upper limits for each coordinate of one side's positions."""
        positions = getattr(self, f"{SIDES[side_number(side)]}_positions")
        margin = getattr(self, f"{side}_positions_bse")
        margin = margin * critical_value(alpha, self._df(getattr(self.covariance, side)))
        return positions - margin, positions + margin

    def position_region(
        self, node: Any, alpha: float = 0.05, side: str = "sender", dimensions: Any = None
    ) -> Region:
        """The region that covers a node's position with probability ``1 - alpha``.

        ``dimensions`` picks some coordinates, counted from 1; the default is all of them.
        """
        number, cov = side_number(side), self.position_cov(node, side)
        index = self._estimated_node(node, number)
        chosen = chosen_dimensions(dimensions, cov.index)
        radius = self._region_radius(number, index, np.subtract(chosen, 1), alpha)
        center = getattr(self, f"{side}_positions").iloc[index]
        return Region(center[chosen], cov.loc[chosen, chosen], radius)

    def compare_nodes(self, a: Any, b: Any, side: str = "sender") -> WaldTest:
        """Test that two nodes have one position, in the dimensions that are clear of the noise."""
        number = side_number(side)
        first, second = (self._estimated_node(node, number) for node in (a, b))
        if first == second:
            raise ValueError(f"compare_nodes needs two different nodes; got {a!r} twice")
        clear = np.flatnonzero(self.clear_dimensions[number])
        null, note = f"{a} and {b} have the same {side} position", notes.unclear(self)
        if not len(clear):
            return WaldTest(0.0, 0, np.inf, null, note)
        positions = self.estimate.structure.positions[number][clear]
        gap = positions[:, first] - positions[:, second]
        matrix = self.covariance.node_difference(number, first, second)[np.ix_(clear, clear)]
        df = self._node_df(number, [first, second], clear)
        return WaldTest(float(gap @ np.linalg.solve(matrix, gap)), len(clear), df, null, note)

    def positions_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A tidy table: ``side``, ``node`` and ``dimension``, the ``position`` and its interval."""
        parts = {}
        for side in SIDES[: 1 + self.model.directed]:
            tables = [getattr(self, f"{side}_positions{suffix}") for suffix in ("", "_bse")]
            columns = [
                table.stack(future_stack=True)
                for table in (*tables, *self.position_conf_int(alpha, side))
            ]
            parts[side] = pd.concat(columns, axis=1, keys=["position", "bse", "lower", "upper"])
        return pd.concat(parts, names=["side", "node", "dimension"]).reset_index()

    def _region_radius(self, side: int, node: int, coordinates: Array, alpha: float) -> float:
        return wald_radius(
            checked_alpha(alpha), len(coordinates), self._node_df(side, [node], coordinates)
        )

    def _node_df(self, side: int, nodes: list[int], coordinates: Array) -> float:
        """Hotelling's degrees of freedom for the sum of some nodes' covariances."""
        if not self.use_t:
            return np.inf
        spread = getattr(self.covariance, SIDES[side])
        pooled = type(spread)(*(part[nodes].sum(axis=0, keepdims=True) for part in spread))
        return float(max(1 / np.mean(1 / pooled.df[0, coordinates]), len(coordinates) + 1))

    def _node_number(self, node: Any, side: int) -> int:
        return label_number(self.model.network.nodes[side], node, "node")

    def _estimated_node(self, node: Any, side: int) -> int:
        if not self.sample.nodes[side][index := self._node_number(node, side)]:
            raise Refusal(f"node {node!r} has no usable cell as a {SIDES[side]}, so no position")
        return index

"""What the three models share: their data, and the nodes that can be fitted."""

import warnings
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import ValueWarning

from mlnet._typing import Array
from mlnet.arguments import check_keywords, flag, whole_number
from mlnet.blockmodels.saving import graphs_from_dict, graphs_to_dict
from mlnet.data.edges import edge_layers
from mlnet.data.graphs import GraphData, build_graphs
from mlnet.data.labels import listed
from mlnet.errors import Refusal
from mlnet.spectral.graphs import Graphs

#: The covariance of the eigenvalues has ``rank^4`` entries.
MAX_RANK = 50


class GraphModel:
    """A model of one graph or of several on the same nodes."""

    def __init__(
        self, data: Any, name: str, directed: bool | None, self_loops: bool, nodes: Any, layers: Any
    ) -> None:
        if not isinstance(data, GraphData):
            directed = flag(directed, "directed", optional=True)
            data = build_graphs(data, nodes, layers, directed, flag(self_loops, "self_loops"), name)
        self.data: GraphData = data
        self.all_graphs = Graphs(data.matrices, data.symmetric, data.binary, data.hollow)
        self.nodes, self.layers = self.data.nodes, self.data.layers
        self.directed, self.weighted = not data.symmetric, not data.binary

    @classmethod
    def from_edges(
        cls,
        data: Any,
        *,
        sender: str,
        receiver: str,
        layer: str | None = None,
        weight: str | None = None,
        duplicates: str = "raise",
        **kwargs: Any,
    ) -> Self:
        """Build the model from a table with one row for each edge. It is never made dense.

        Parameters
        ----------
        data : DataFrame
            A pandas, Polars or Arrow table.
        sender, receiver, layer, weight : str
            Columns. Without ``weight`` each row is an edge of weight 1.
        duplicates : {"raise", "sum"}
            What to do with several rows for one edge.
        **kwargs
            The other arguments of the constructor. With ``directed=False`` a pair may be listed
            in one direction only.

        Returns
        -------
        model
            Of the class on which it is called.
        """
        check_keywords(kwargs, cls.__init__, cls.from_edges)
        keys = {"sender": sender, "receiver": receiver, "layer": layer}
        given = (kwargs.pop(name, None) for name in ("nodes", "layers"))
        matrices, nodes, layers = edge_layers(
            data, keys, weight, duplicates, kwargs.get("directed"), *given
        )
        labels = {"nodes": nodes} if layer is None else {"nodes": nodes, "layers": layers}
        return cls(matrices[0] if layer is None else matrices, **kwargs, **labels)

    def _saved(self) -> dict[str, Any]:
        return {"graphs": graphs_to_dict(self.data), "fitted_nodes": self.node_is_fitted}

    @classmethod
    def _from_saved(cls, saved: dict[str, Any], **arguments: Any) -> Self:
        model: Any = cls.__new__(cls)
        # The saved vectors are for these nodes, whichever would be left out today.
        model.node_is_fitted = saved["fitted_nodes"]
        model.__init__(graphs_from_dict(saved["graphs"]), **arguments)
        return model

    @cached_property
    def node_is_fitted(self) -> Array:
        """Marks the nodes that are fitted."""
        node_is_fitted = self.data.complete.copy()
        if node_is_fitted.any():
            node_is_fitted[node_is_fitted] = self.all_graphs.among(
                node_is_fitted
            ).in_large_component()
        if node_is_fitted.sum() < 3:
            raise Refusal("nothing is left to fit: no three nodes are in every layer and connected")
        return node_is_fitted

    @cached_property
    def layer_has_edges(self) -> Array:
        """Marks the layers that are fitted: those that have an edge."""
        return self._fitted_nodes_only.sum_squares.sum(axis=1) > 0

    @cached_property
    def graphs(self) -> Graphs:
        """The nodes and layers that are fitted."""
        if not self.layer_has_edges.any():
            raise Refusal("nothing is left to fit: there is no edge")
        whole = self._fitted_nodes_only
        return (
            whole
            if self.layer_has_edges.all()
            else whole.select(*np.flatnonzero(self.layer_has_edges))
        )

    @cached_property
    def _fitted_nodes_only(self) -> Graphs:
        return self.all_graphs.among(self.node_is_fitted)

    def _left_out(self) -> str:
        """Which nodes and layers are not fitted, and why; empty if all are."""
        reasons = {
            "absent from a layer": ~self.data.complete,
            "isolated or in a tiny component": self.data.complete & ~self.node_is_fitted,
        }
        parts = [f"{listed(self.nodes, m)} ({why})" for why, m in reasons.items() if m.any()]
        notes = [f"Left out, with no position or block: {'; '.join(parts)}."] * bool(parts)
        if not self.layer_has_edges.all():
            notes.append(
                f"NaN for lack of edges: layer {listed(self.layers, ~self.layer_has_edges)}."
            )
        return " ".join(notes)

    def _by_node(self, values: Array, fill: float) -> Array:
        """The values of the fitted nodes, among all."""
        if self.node_is_fitted.all():
            return values
        whole = np.full((len(self.node_is_fitted), *values.shape[1:]), fill)
        whole[self.node_is_fitted] = values
        return whole

    def _labelled(self, labels: Array) -> pd.Series:
        """Each node's block, or -1."""
        return pd.Series(self._by_node(labels, -1), self.nodes, name="block")

    @property
    def max_rank(self) -> int:
        """The most dimensions or blocks that the fitted nodes allow."""
        return min(int(self.node_is_fitted.sum()) - 2, MAX_RANK)

    def _checked_count(self, value: Any, argument: str, minimum: int = 1) -> int:
        """A number of dimensions or blocks that the fitted nodes allow."""
        count, n_nodes = whole_number(value, argument, minimum), int(self.node_is_fitted.sum())
        if count > self.max_rank:
            limit = (
                f"{n_nodes - 2} for {n_nodes} connected nodes" if count > n_nodes - 2 else MAX_RANK
            )
            raise ValueError(f"{argument}={count} is too large: the limit is {limit}")
        return count

    def _warn_of_left_out(self, stacklevel: int = 4) -> None:
        if note := self._left_out():
            warnings.warn(note, ValueWarning, stacklevel=stacklevel)

    def _require(
        self, what: str, *, one: bool = False, binary: bool = False, undirected: bool = False
    ) -> None:
        """Refuse graphs that a method is not made for."""
        if one and len(self.layers) > 1:
            raise ValueError(f"{what} takes one graph; for several use MultilayerEmbedding")
        if binary and self.weighted:
            raise ValueError(f"{what} needs edges of 0 and 1, and these are weighted; pass A > 0")
        if undirected and self.directed:
            raise ValueError(
                f"{what} needs an undirected graph, and this is not symmetric; pass A + A.T, or "
                "np.maximum(A, A.T) for binary edges"
            )

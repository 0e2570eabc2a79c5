"""What the results of every embedding say about nodes."""

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.arguments import checked_alpha, flag, one_of
from mlnet.blockmodels.estimates import GraphResults
from mlnet.data.labels import as_text, by_label, label_number, listed
from mlnet.errors import Refusal
from mlnet.inference.wald import wald_radius
from mlnet.results.base import critical_value
from mlnet.results.hypothesis import WaldTest
from mlnet.results.regions import Region, ScoreRegion, chosen_dimensions, side_number
from mlnet.seeds import seed_from
from mlnet.spectral import clustering
from mlnet.spectral.rows import Rows, distance, same_direction, same_position

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: By default a plot shows no more nodes than this, since each ellipse costs a pass over all.
MAX_PLOTTED = 1_000


class EmbeddingResults(GraphResults):
    """Positions, with covariances that are computed for the nodes asked about.

    ``side`` is ``"sender"`` or ``"receiver"``, which differ only in a directed graph. ``layer``
    asks for a node's position in one layer, which the omnibus and unfolded embeddings have.
    """

    #: The senders' rows, and the receivers' if those differ.
    _sides: list[Rows]
    #: For each column of ``positions``: whether it stands clear of the noise.
    clear_dimensions: pd.Series

    def _rows(self, side: str = "sender", layer: Any = None) -> Rows:
        if layer is not None:
            raise ValueError(
                "each node has one position here; the omnibus and unfolded embeddings give it one "
                "in each layer"
            )
        return self._sides[min(side_number(side), len(self._sides) - 1)]

    @cached_property
    def positions(self) -> pd.DataFrame:
        """Nodes by dimension; in a directed graph, as senders."""
        return self._frame(self._rows())

    @cached_property
    def receiver_positions(self) -> pd.DataFrame:
        """The nodes as receivers."""
        return self._frame(self._rows("receiver"))

    def position_cov(self, node: Any, side: str = "sender", layer: Any = None) -> pd.DataFrame:
        """The covariance of one node's position.

        Parameters
        ----------
        node : label
        side : {"sender", "receiver"}
            These differ only in a directed graph.
        layer : label, optional
            For the position in one layer of an omnibus or unfolded embedding.

        Returns
        -------
        DataFrame
            Dimension by dimension; NaN if the node was left out.
        """
        rows, axes = self._rows(side, layer), self.clear_dimensions.index
        index = self._places[label_number(self.model.nodes, node, "node")]
        return pd.DataFrame(rows.covariance(index) if index >= 0 else np.nan, axes, axes)

    def position_conf_int(
        self, alpha: float = 0.05, side: str = "sender", layer: Any = None, nodes: Any = None
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """A confidence interval for each coordinate of the positions.

        Parameters
        ----------
        alpha : float
            The intervals cover with probability ``1 - alpha``.
        side, layer
            As in `position_cov`.
        nodes : sequence, optional
            By default all. Each costs a pass over the nodes.

        Returns
        -------
        lower, upper : DataFrame
            Nodes by dimension.
        """
        positions = self._frame(self._rows(side, layer)).iloc[self._numbers(nodes)]
        variances = [np.diag(self.position_cov(node, side, layer)) for node in positions.index]
        margin = critical_value(alpha, np.inf) * np.sqrt(variances)
        return positions - margin, positions + margin

    def position_region(
        self,
        node: Any,
        alpha: float = 0.05,
        side: str = "sender",
        dimensions: Any = None,
        layer: Any = None,
    ) -> ScoreRegion:
        """A confidence region for a node's position, from inverting the score test.

        Parameters
        ----------
        node : label
        alpha : float
            The region covers with probability ``1 - alpha``.
        side, layer
            As in `position_cov`.
        dimensions : sequence of int, optional
            Some of the columns of ``positions``; by default all.

        Returns
        -------
        ScoreRegion
        """
        rows, index = self._rows(side, layer), self._place(node)
        cov = self.position_cov(node, side, layer)
        chosen = chosen_dimensions(dimensions, cov.index)
        columns, own = cov.index.get_indexer(chosen), rows.positions[index]
        # The coordinates that were not chosen are set by their regression on those that were.
        follow = np.linalg.lstsq(cov.loc[chosen, chosen], cov.loc[chosen])[0]

        def statistic(gap: Array) -> float:
            at = own + gap @ follow
            return distance(gap, rows.covariance(index, at)[np.ix_(columns, columns)])

        radius = wald_radius(checked_alpha(alpha), len(chosen), np.inf)
        center = pd.Series(own, cov.index, name=node)[chosen]
        return ScoreRegion(Region(center, cov.loc[chosen, chosen], radius), statistic)

    def compare_nodes(
        self,
        a: Any,
        b: Any,
        side: str = "sender",
        layer: Any = None,
        degree_corrected: bool = False,
    ) -> WaldTest:
        """Test that two nodes have the same position, in the dimensions clear of the noise.

        Parameters
        ----------
        a, b : label
        side, layer
            As in `position_cov`.
        degree_corrected : bool
            Test that the positions are proportional, so that the nodes differ only in degree.

        Returns
        -------
        WaldTest
            With a NaN p-value and a ``reason`` if too few dimensions are clear.

        Notes
        -----
        The statistic is ``(x_a - x_b)' (V_a + V_b)^-1 (x_a - x_b)``, as in the survey's Theorem 18.
        In a binary graph both covariances are taken at the midpoint of the two positions.
        """
        rows, first, second = self._rows(side, layer), self._place(a), self._place(b)
        if first == second:
            raise ValueError(f"compare_nodes needs two different nodes; got {a!r} twice")
        corrected = flag(degree_corrected, "degree_corrected")
        null = f"{a} and {b} have the same position{', up to their degrees' * corrected}"
        by_ray, clear = corrected and not self._free_of_degree, self.clear_dimensions.to_numpy()
        if (df := int(clear.sum()) - by_ray) < 1:
            one_ray = "With one clear dimension, positions can differ only in length."
            return WaldTest.impossible(null, one_ray if clear.any() else self._unclear())
        statistic = (same_direction if by_ray else same_position)(rows, first, second, clear)
        return WaldTest(statistic, df, np.inf, null, self._unclear())

    def cluster(
        self, n_blocks: int, method: str = "mixture", degree_corrected: bool = False, rng: Any = 0
    ) -> pd.Series:
        """Cluster the nodes by their positions.

        Parameters
        ----------
        n_blocks : int
        method : {"mixture", "kmeans"}
            scikit-learn's Gaussian mixture with full covariances, or its k-means.
        degree_corrected : bool
            Cluster the directions of the positions, and ignore their lengths.
        rng : seed or Generator
            For the random starts.

        Returns
        -------
        Series
            Each node's cluster, from 0 for the largest; -1 for a node without a position.
        """
        count = self.model._checked_count(n_blocks, "n_blocks")
        mixture = one_of(method, ("mixture", "kmeans"), "method") == "mixture"
        points = np.hstack([side.positions for side in self._sides])
        if flag(degree_corrected, "degree_corrected") and not self._free_of_degree:
            points = clustering.directions(points)
        return self.model._labelled(clustering.cluster(points, count, mixture, seed_from(rng)))

    def plot_positions(
        self,
        side: str = "sender",
        dimensions: tuple[int, int] | None = None,
        groups: Any = None,
        labels: bool = False,
        alpha: float | None = 0.05,
        ax: "Axes | None" = None,
        layer: Any = None,
        nodes: Any = None,
    ) -> "Axes":
        """The nodes in two dimensions, by default the first, with confidence ellipses.

        Parameters
        ----------
        side, layer
            As in `position_cov`.
        dimensions : (int, int), optional
        groups : Series, dict or sequence, optional
            Colours the nodes; by label, or in the model's order.
        labels : bool
            Name the nodes, wherever a name covers no other.
        alpha : float or None
            ``None`` leaves out the ellipses.
        ax : Axes, optional
        nodes : sequence, optional
            Those to draw. By default all, or an evenly spaced 1,000, as the title then says.

        Returns
        -------
        Axes
        """
        from mlnet.report import node_plots

        positions = self._frame(self._rows(side, layer))
        wanted = list(positions.columns[:2]) if dimensions is None else dimensions
        chosen = chosen_dimensions(wanted, positions.columns, plane=True)
        numbers = self._numbers(nodes)
        numbers = numbers[self.model.node_is_fitted[numbers]]
        thinned = nodes is None and len(numbers) > MAX_PLOTTED
        if thinned:
            numbers = numbers[np.linspace(0, len(numbers) - 1, MAX_PLOTTED).astype(int)]
        table, shapes = positions.iloc[numbers][chosen], None
        if alpha is not None:
            rows, columns = self._rows(side, layer), positions.columns.get_indexer(chosen)
            shapes = np.array([rows.covariance(index) for index in self._places[numbers]])
            shapes = (
                shapes[:, columns][..., columns] * wald_radius(checked_alpha(alpha), 2, np.inf) ** 2
            )
        groups = (
            None
            if groups is None
            else by_label(groups, positions.index, "groups", "node").iloc[numbers]
        )
        names = as_text(table.index) if labels else None
        ax = node_plots.positions(table, shapes, names, groups, side * self.model.directed, ax)
        if thinned:
            ax.set_title(f"{MAX_PLOTTED:,} of {self.model.node_is_fitted.sum():,} nodes")
        return ax

    @property
    def _free_of_degree(self) -> bool:
        return False

    def _frame(self, rows: Rows) -> pd.DataFrame:
        values = self.model._by_node(rows.positions, np.nan)
        return pd.DataFrame(values, self.model.nodes, self.clear_dimensions.index)

    @cached_property
    def _places(self) -> Array:
        """Each node's number among those that were fitted, or -1."""
        return self.model._by_node(np.arange(self.model.node_is_fitted.sum()), -1)

    def _place(self, node: Any) -> int:
        if (index := self._places[label_number(self.model.nodes, node, "node")]) < 0:
            raise Refusal(f"node {node!r} has no position. {self.model._left_out()}")
        return int(index)

    def _numbers(self, nodes: Any) -> Array:
        if nodes is None:
            return np.arange(len(self.model.nodes))
        if not pd.api.types.is_list_like(nodes) or not len(nodes):
            raise ValueError(f"nodes must be a list of one node or more; got {nodes!r}")
        return np.array([label_number(self.model.nodes, node, "node") for node in nodes])

    def _unclear(self) -> str:
        clear = self.clear_dimensions
        if not clear.any():
            return "No dimension stands clear of the noise, so there is nothing to test."
        if clear.all():
            return ""
        names = listed(clear.index, ~clear.to_numpy())
        return f"Tests leave out what does not stand clear of the noise: dimension {names}."

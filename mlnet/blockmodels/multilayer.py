"""Joint embeddings of several graphs on the same nodes."""

from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.arguments import is_auto, one_of, suggesting
from mlnet.blockmodels.base import GraphModel
from mlnet.blockmodels.estimates import MatrixLayout
from mlnet.blockmodels.movers import moving_side
from mlnet.blockmodels.positions import EmbeddingResults
from mlnet.blockmodels.saving import spectrum_from_dict, spectrum_to_dict
from mlnet.data.labels import by_label, label_number
from mlnet.data.times import layer_sequence
from mlnet.engine.sweep import serial_blas
from mlnet.errors import Refusal
from mlnet.report.summary import Summary
from mlnet.results import movers, node_figures
from mlnet.results.hypothesis import WaldTest
from mlnet.results.names import dimensions
from mlnet.results.node_paths import path_table
from mlnet.results.regions import side_number
from mlnet.spectral import joint, scores
from mlnet.spectral.layer_estimates import LayerEstimates
from mlnet.spectral.omnibus import omnibus, omnibus_spectra
from mlnet.spectral.rows import Rows
from mlnet.spectral.spectrum import clear_rank

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: Each method's decomposition, and the step from that to positions.
METHODS: dict[str, tuple[Callable[..., joint.Spectra], Callable[..., joint.Joint]]] = {
    "mase": (joint.mase_spectra, joint.mase),
    "omnibus": (omnibus_spectra, omnibus),
    "unfolded": (partial(joint.side_by_side_spectra, rounds=None), joint.unfolded),
    "weighted": (joint.weighted_spectra, joint.weighted),
    "heteropca": (
        partial(joint.side_by_side_spectra, rounds=joint.HETEROPCA_ROUNDS),
        joint.heteropca,
    ),
    "hollowed": (partial(joint.side_by_side_spectra, rounds=0), joint.heteropca),
}


class MultilayerEmbedding(GraphModel):
    """One embedding for several graphs on the same nodes.

    Parameters
    ----------
    graphs : (L, n, n) array, or a list or dict of arrays, sparse matrices, DataFrames or graphs
        Binary or weighted, and aligned by label. Sparse input stays sparse.
    rank : int or "auto"
        ``"auto"`` counts the dimensions of the layers' sum of squares that are clear of noise.
    method : {"mase", "omnibus", "unfolded", "weighted", "heteropca", "hollowed"}
        MASE needs each layer to show the structure on its own; HeteroPCA suits many sparse layers.
        In the omnibus and unfolded embeddings nodes may move between layers. The omnibus embedding
        needs undirected graphs.
    directed : bool, optional
        By default graphs are undirected if all are symmetric.
    self_loops : bool
        Whether the diagonal counts.
    nodes, layers : sequence, optional
        Labels; ``0, 1, ...`` by default.

    References
    ----------
    Arroyo, J., Athreya, A., Cape, J., Chen, G., Priebe, C. E. and Vogelstein, J. T. (2021).
    Inference for multiple heterogeneous networks with a common invariant subspace. *Journal of
    Machine Learning Research* 22(142).

    Zhang, A. R., Cai, T. T. and Wu, Y. (2022). Heteroskedastic PCA: algorithm, optimality, and
    applications. *Annals of Statistics* 50, 53-80.

    *An Overview of Asymptotic Normality in Stochastic Blockmodels: Cluster Analysis and Inference*,
    Theorems 22 to 29.

    Examples
    --------
    >>> from mlnet.blockmodels import MultilayerEmbedding, sample_blockmodel
    >>> matrices = [[[0.6, 0.1], [0.1, 0.5]], [[0.5, 0.1], [0.1, 0.6]]]
    >>> graphs = sample_blockmodel([0] * 100 + [1] * 50, matrices, rng=0)
    >>> MultilayerEmbedding(graphs, rank=2).fit().compare_layers(0, 1).pvalue < 0.001
    True
    """

    @suggesting
    def __init__(
        self,
        graphs: Any,
        rank: int | str,
        method: str = "mase",
        *,
        directed: bool | None = None,
        self_loops: bool = False,
        nodes: Any = None,
        layers: Any = None,
    ) -> None:
        self.method = one_of(method, METHODS, "method")
        super().__init__(graphs, "graphs", directed, self_loops, nodes, layers)
        self._require("method='omnibus', unlike 'unfolded',", undirected=method == "omnibus")
        self.rank = rank if is_auto(rank, "rank") else self._checked_count(rank, "rank")

    @suggesting
    def fit(self, weights: Any = None) -> "MultilayerEmbeddingResults":
        """Embed the graphs.

        Parameters
        ----------
        weights : sequence, or dict or Series by layer, optional
            For ``method="weighted"``. By default they are estimated, and may be negative.

        Returns
        -------
        MultilayerEmbeddingResults
        """
        graphs, options = self.graphs, {}
        if weights is not None:
            options["weights"] = self._checked_weights(weights)
        with serial_blas():
            if isinstance(rank := self.rank, str):
                rank = clear_rank(lambda k: joint.side_by_side(graphs, k, 0).clear, self.max_rank)
            decompose, _ = METHODS[self.method]
            results = MultilayerEmbeddingResults(self, decompose(graphs, rank, **options))
        self._warn_of_left_out()
        return results

    def _checked_weights(self, weights: Any) -> Array:
        if self.method != "weighted":
            raise ValueError("weights need method='weighted'")
        values = by_label(weights, self.layers, "weights", "layer").to_numpy(float)[
            self.layer_has_edges
        ]
        if not (np.isfinite(values).all() and values.any()):
            raise ValueError("weights must be finite, and not all zero")
        return values


class MultilayerEmbeddingResults(EmbeddingResults):
    """A fitted `MultilayerEmbedding`.

    ``positions`` are orthonormal, except for the omnibus embedding, where they are the mean of the
    layers', and the unfolded one, where they are the anchors. ``params`` holds each layer's score
    matrix ``U' P_l V`` for orthonormal bases of the positions, with names such as ``S1_2[1992]``.

    Attributes
    ----------
    method : str
    rank : int
    clear_dimensions : Series
        Which dimensions stand clear of the noise.
    weights : Series or None
        Those of the layers in the weighted embedding.
    """

    model: MultilayerEmbedding
    layout: MatrixLayout
    file_kind = "multilayer_embedding"

    def __init__(self, model: MultilayerEmbedding, spectra: joint.Spectra) -> None:
        self._spectra, fit = spectra, METHODS[model.method][1](model.graphs, spectra)
        self.model, self.method, self.rank = model, model.method, len(fit.clear)
        self._sides, self._in_layer = fit.sides, fit.in_layer and cache(fit.in_layer)
        self.clear_dimensions = pd.Series(fit.clear, dimensions(self.rank))
        self.layout = MatrixLayout(model, self.rank, "S", 1)
        self.weights = (
            None
            if spectra.weights is None
            else pd.Series(spectra.weights, model.layers[model.layer_has_edges])
        )
        self._slots = np.cumsum(model.layer_has_edges) - 1

    @cached_property
    def _scores(self) -> scores.Scores:
        return scores.Scores(self._sides)

    @property
    def _tested(self) -> Array:
        clear = self.clear_dimensions.to_numpy()
        return self.layout.within(clear, clear)

    @cached_property
    def _estimates(self) -> LayerEstimates:
        return self._scores.estimates(self.layout.entries).among(self.model.layer_has_edges)

    @property
    def scores(self) -> Array:
        """``(L, d, d)``: the score matrices, without bias."""
        return self.layout.as_matrices(self.params)

    @property
    def scores_bse(self) -> Array:
        """The standard errors of ``scores``."""
        return self.layout.as_matrices(self.bse)

    def layer_positions(self, layer: Any) -> pd.DataFrame:
        """The nodes in one layer of the omnibus or unfolded embedding, as receivers.

        Parameters
        ----------
        layer : label

        Returns
        -------
        DataFrame
            Nodes by dimension.
        """
        return self._frame(self._rows(layer=layer))

    def compare_layers(self, a: Any, b: Any, node: Any = None) -> WaldTest:
        """Test that two layers have the same expected edges, or that one ``node`` has.

        Layers are compared by their score matrices. Where nodes may move, Fisher's method joins
        that test to one of all the nodes' rows, since moves can leave the scores as they were.

        Parameters
        ----------
        a, b : label
            The layers.
        node : label, optional
            Compare only the edges that this node sends.

        Returns
        -------
        WaldTest
            With a NaN p-value and a ``reason`` if no dimension is clear, or no edge differs.
        """
        first, second = self._layer(a), self._layer(b)
        if first == second:
            raise ValueError(f"compare_layers needs two different layers; got {a!r} twice")
        pair, clear = self._sides[0].graphs.select(first, second), self.clear_dimensions.to_numpy()
        null = f"layers {a} and {b} have the same expected edges"
        if node is not None:
            index, null = self._place(node), f"{null} from {node}"
        if not clear.any():
            return WaldTest.impossible(null, self._unclear())
        rows = slice(None) if node is None else [index]
        if not (pair.layers[0][rows] != pair.layers[1][rows]).sum():
            reason = (
                "The edges are identical in the two layers, so their difference has no variance."
            )
            return WaldTest.impossible(null, reason)
        if node is not None:
            basis = self._scores.right[:, clear]
            statistic, df, _ = scores.row_changes(pair, basis, np.array([index]))
            return WaldTest(float(statistic[0]), round(df[0]), np.inf, null, self._unclear())
        entries = self.layout.entries[self._tested]
        wald = self._scores.difference(first, second, entries)
        if not self._in_layer:
            return WaldTest(wald, len(entries), np.inf, null, self._unclear())
        logs = (
            scores.log_chi2_tail(wald, len(entries)),
            scores.log_pvalue_of_row_changes(pair, clear.sum()),
        )
        note = "Fisher's combination of a test of the scores and one of the nodes' rows. "
        return WaldTest(-2 * sum(logs), 4, np.inf, null, note + self._unclear())

    def node_path(self, node: Any, side: str = "sender", alpha: float = 0.05) -> pd.DataFrame:
        """A node's position in each layer of the omnibus or unfolded embedding.

        Parameters
        ----------
        node : label
        side : {"sender", "receiver"}
            These differ only in a directed graph, where `layer_positions` are the receivers'.
        alpha : float
            Each interval covers with probability ``1 - alpha``.

        Returns
        -------
        DataFrame
            By layer: ``position``, ``bse``, ``lower`` and ``upper``, each with a column for each
            dimension. NaN in a layer without edges.
        """
        in_layer, index, number = self._moving(), self._place(node), side_number(side)
        positions, errors = np.full((2, len(self.model.layers), self.rank), np.nan)
        for slot, layer in enumerate(np.flatnonzero(self.model.layer_has_edges)):
            rows = in_layer(slot, number)
            positions[layer] = rows.positions[index]
            errors[layer] = np.sqrt(np.diag(rows.covariance(index)))
        return path_table(self._layers, positions, errors, np.inf, alpha)

    def plot_node_path(
        self, node: Any, side: str = "sender", alpha: float = 0.05, ax: "Axes | None" = None
    ) -> "Axes":
        """Draw `node_path`, and mark the node's move if `find_movers` finds one on this side.

        Parameters
        ----------
        node, side, alpha
            As in `node_path`.
        ax : Axes, optional

        Returns
        -------
        Axes
        """
        path = self.node_path(node, side, alpha)
        found = self.find_movers(side) if self._layers.ordered else None
        role = side if self.model.directed else ""
        return node_figures.node_path(path, found, node, role, "Position", ax)

    def find_movers(
        self, side: str = "both", between: Any = None, alpha: float = 0.05
    ) -> pd.DataFrame:
        """Find and date the nodes that moved in the omnibus or unfolded embedding.

        Parameters
        ----------
        side, between, alpha
            As in `LSMResults.find_movers`.

        Returns
        -------
        DataFrame
            As there. ``size`` is the root mean square of the change in the node's expected edges.

        Notes
        -----
        An embedding has no degree effects, so a node that gains edges to all partners has moved.
        """
        self._moving()
        model, layers, clear = self.model, self._layers, self.clear_dimensions.to_numpy()
        ends = self._sides[0], self._sides[-1]
        with serial_blas():
            sides = {
                name: moving_side(
                    ends[number].graphs,
                    ends[number].positions[:, clear],
                    ends[1 - number].positions[:, clear],
                    model.nodes,
                    model.node_is_fitted,
                    self._slots[layers.order],
                )
                for name, number in movers.chosen_sides(side, model.directed).items()
            }
            reason = None if clear.any() else self._unclear()
            return movers.find_movers(sides, layers, between, alpha, untestable=reason)

    @cached_property
    def _layers(self) -> movers.Layers:
        labels = self.model.layers
        return movers.Layers(labels, layer_sequence(labels, None), self.model.layer_has_edges)

    def _moving(self) -> Callable[[int, int], Rows]:
        if not self._in_layer:
            raise ValueError(
                f"each node has one position with method={self.method!r}; use 'omnibus' or "
                "'unfolded', in which nodes may move"
            )
        return self._in_layer

    def summary(self, alpha: float = 0.05) -> Summary:
        """The report: the graphs, the first score matrices, and what was left out.

        Parameters
        ----------
        alpha : float
            The intervals cover with probability ``1 - alpha``.

        Returns
        -------
        Summary
        """
        first, last = self.model.layers[[0, -1]].astype(str)
        facts = {
            "Method": self.method,
            "Rank": f"{self.rank}{', chosen' * isinstance(self.model.rank, str)}",
            "First layer": first,
            "Last layer": last,
        }
        notes = ["The estimates are each layer's score matrix, without bias.", self._unclear()]
        return self._summary([self._header("Multilayer Embedding Results", facts)], notes, alpha)

    def _saved(self) -> dict[str, Any]:
        return self.model._saved() | {
            "rank": self.model.rank,
            "method": self.method,
            "spectra": list(map(spectrum_to_dict, self._spectra.parts)),
            "weights": self._spectra.weights,
        }

    @classmethod
    def _from_saved(cls, saved: dict[str, Any]) -> Self:
        model = MultilayerEmbedding._from_saved(saved, rank=saved["rank"], method=saved["method"])
        parts = list(map(spectrum_from_dict, saved["spectra"]))
        return cls(model, joint.Spectra(parts, saved["weights"]))

    def _rows(self, side: str = "sender", layer: Any = None) -> Rows:
        if layer is None or not self._in_layer:
            return super()._rows(side, layer)
        return self._in_layer(self._layer(layer), 1)

    def _layer(self, label: Any) -> int:
        number = label_number(self.model.layers, label, "layer")
        if not self.model.layer_has_edges[number]:
            raise Refusal(f"layer {label} has no edge")
        return int(self._slots[number])

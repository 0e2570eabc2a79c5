"""The stochastic blockmodel, of one graph or of several with the same blocks."""

import warnings
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from mlnet._typing import Array
from mlnet.arguments import flag, suggesting, whole_number
from mlnet.blockmodels.base import GraphModel
from mlnet.blockmodels.estimates import GraphResults, MatrixLayout
from mlnet.data.labels import by_label, in_natural_order
from mlnet.engine.sweep import serial_blas
from mlnet.errors import Refusal
from mlnet.report.summary import Summary, Table
from mlnet.report.tables import MAX_ROWS, number
from mlnet.results.base import check_cov_size
from mlnet.results.constraints import Restriction
from mlnet.results.hypothesis import GraphTest, WaldTest
from mlnet.results.regions import SIDES
from mlnet.seeds import seed_from
from mlnet.spectral import bootstrap
from mlnet.spectral.block_errors import BlockErrors, LowRank
from mlnet.spectral.blocks import Blocks
from mlnet.spectral.layer_estimates import LayerEstimates
from mlnet.spectral.memberships import find_blocks
from mlnet.storage.labels import index_from_dict, index_to_dict


class StochasticBlockModel(GraphModel):
    """The stochastic blockmodel, ``E A_l[i, j] = theta_i theta_j B_l[z_i, z_j]`` for blocks ``z``.

    Parameters
    ----------
    graph : array, sparse matrix, DataFrame or NetworkX graph, or a list or dict of those
        Binary or weighted. Several graphs share their blocks and their ``theta``, and each has its
        own matrix. Sparse input stays sparse.
    n_blocks : int
    degree_corrected : bool
        Give each node a ``theta``; they average 1 in each block. Otherwise all are 1.
    labels : Series, dict or sequence, optional
        The blocks, if they are known. They must not have been estimated from this graph.
    directed : bool, optional
        By default graphs are undirected if all are symmetric.
    self_loops : bool
        Whether the diagonal counts.
    nodes, layers : sequence, optional
        Labels; ``0, 1, ...`` by default.

    Notes
    -----
    Spectral clusters are refined by variational EM. The block matrices are the mean edges under the
    membership probabilities, and their covariance allows for those by Louis's formula.

    References
    ----------
    Holland, P. W., Laskey, K. B. and Leinhardt, S. (1983). Stochastic blockmodels: first steps.
    *Social Networks* 5, 109-137.

    Karrer, B. and Newman, M. E. J. (2011). Stochastic blockmodels and community structure in
    networks. *Physical Review E* 83, 016107.

    Daudin, J.-J., Picard, F. and Robin, S. (2008). A mixture model for random graphs. *Statistics
    and Computing* 18, 173-183.

    Louis, T. A. (1982). Finding the observed information matrix when using the EM algorithm.
    *Journal of the Royal Statistical Society B* 44, 226-233.

    Examples
    --------
    >>> from mlnet.blockmodels import StochasticBlockModel, sample_blockmodel
    >>> graph = sample_blockmodel([0] * 100 + [1] * 50, [[0.6, 0.1], [0.1, 0.4]], rng=0)
    >>> StochasticBlockModel(graph, 2).fit().wald_test("B0_0 = B1_1").pvalue < 0.001
    True
    """

    @suggesting
    def __init__(
        self,
        graph: Any,
        n_blocks: int,
        degree_corrected: bool = False,
        *,
        labels: Any = None,
        directed: bool | None = None,
        self_loops: bool = False,
        nodes: Any = None,
        layers: Any = None,
    ) -> None:
        super().__init__(graph, "graph", directed, self_loops, nodes, layers)
        self.degree_corrected, self.known = flag(degree_corrected, "degree_corrected"), None
        if labels is not None or n_blocks == 1:
            # With nothing to infer about it, a node without edges counts like any other.
            self.node_is_fitted = self.data.complete
        self.n_blocks = self._checked_count(n_blocks, "n_blocks")
        self.blocks = pd.RangeIndex(self.n_blocks)
        if labels is not None:
            given = pd.Index(by_label(labels, self.nodes, "labels", "node")[self.node_is_fitted])
            self.blocks = in_natural_order(given.unique()).rename(None)
            self.known = self.blocks.get_indexer(given)
            if len(self.blocks) != self.n_blocks or np.bincount(self.known).min() < 2:
                raise ValueError(
                    f"labels must have n_blocks={n_blocks} blocks of two nodes or more; their "
                    f"sizes are {np.bincount(self.known)[:MAX_ROWS].tolist()}"
                )
        if degree_corrected and not self.graphs.nonnegative:
            raise ValueError("degree_corrected needs weights that are not negative")

    @suggesting
    def fit(
        self, rank: int | None = None, *, maxiter: int = 200, rng: Any = 0
    ) -> "BlockModelResults":
        """Find the blocks, and estimate their matrices.

        Parameters
        ----------
        rank : int, optional
            Hold each matrix to this rank, below ``n_blocks``. ``results.rank_test()`` checks it.
        maxiter : int
            The most steps of variational EM, which refines the spectral clusters.
        rng : seed or Generator
            For the starts of the clustering.

        Returns
        -------
        BlockModelResults
        """
        if rank is not None and whole_number(rank, "rank", 1) > self.n_blocks:
            raise ValueError(f"rank={rank} exceeds n_blocks={self.n_blocks}")
        maxiter, graphs = whole_number(maxiter, "maxiter", 0), self.graphs
        with serial_blas():
            if self.known is None and self.n_blocks > 1:
                blocks, converged = find_blocks(
                    graphs, self.n_blocks, self.degree_corrected, maxiter, seed_from(rng)
                )
            else:
                labels = np.zeros(graphs.n_nodes, dtype=int) if self.known is None else self.known
                blocks = Blocks(graphs, np.eye(self.n_blocks)[labels], self.degree_corrected)
                converged = True
        results = BlockModelResults(self, blocks, rank or self.n_blocks, converged)
        if not converged:
            warnings.warn(results._convergence(), ConvergenceWarning, stacklevel=3)
        self._warn_of_left_out()
        return results


class BlockModelResults(GraphResults):
    """A fitted `StochasticBlockModel`.

    Blocks are numbered from 0: by decreasing size, or in the order of known labels. ``params``
    holds the matrices row by row, with names such as ``B0_1``, or ``B0_1[1992]`` for several
    graphs. The errors allow for uncertain labels; if too many are, they raise `Refusal`.

    Attributes
    ----------
    labels : Series
        Each node's likeliest block; -1 if it was left out.
    rank : int
    converged : bool
    """

    model: StochasticBlockModel
    layout: MatrixLayout
    file_kind = "stochastic_blockmodel"

    def __init__(
        self, model: StochasticBlockModel, blocks: Blocks, rank: int, converged: bool
    ) -> None:
        self.model, self.rank, self.converged, self._blocks = model, rank, converged, blocks
        self.layout = MatrixLayout(model, model.n_blocks, "B", 0)
        self.labels = model._labelled(blocks.labels)
        self._errors = BlockErrors(blocks, self.layout.entries)

    @cached_property
    def probabilities(self) -> pd.DataFrame:
        """Each node's probability of being in each block."""
        return pd.DataFrame(
            self.model._by_node(self._blocks.probabilities, np.nan), self.model.nodes
        )

    @cached_property
    def degree_parameters(self) -> pd.DataFrame:
        """Each node's ``theta`` as a ``sender`` and as a ``receiver``."""
        blocks = self._blocks
        theta = blocks.weights / blocks.mean_weights[:, blocks.labels].clip(1e-300)
        return pd.DataFrame(self.model._by_node(theta.T, np.nan), self.model.nodes, SIDES)

    @cached_property
    def params(self) -> pd.Series:
        """The entries of the block matrices."""
        if self.rank < self.model.n_blocks:
            return super().params
        means = np.full((len(self.model.layers), *self.layout.rank), np.nan)
        means[self.model.layer_has_edges] = self._blocks.means
        return self.layout.series(np.zeros(0), means)

    @property
    def block_matrix(self) -> Array:
        """``(K, K)`` for one graph, and ``(L, K, K)`` for a list or a dict of them."""
        matrices = self.layout.as_matrices(self.params)
        return matrices[0] if self.model.data.single else matrices

    @cached_property
    def _free(self) -> LayerEstimates:
        if uncertainty := self._label_warning():
            raise Refusal(uncertainty)
        return self._errors.estimates

    @cached_property
    def _low_rank(self) -> LowRank:
        return LowRank(self._free, self.layout.slots, self.rank)

    @cached_property
    def _estimates(self) -> LayerEstimates:
        own = self._low_rank.estimates if self.rank < self.model.n_blocks else self._free
        return own.among(self.model.layer_has_edges)

    def rank_test(self) -> WaldTest:
        """Test the ``rank`` that was given to ``fit`` against free matrices.

        Returns
        -------
        WaldTest
            Of the restrictions that give every matrix that rank, linearised at the estimate.
        """
        if self.rank == self.model.n_blocks:
            raise ValueError("the matrices are free; pass a rank below n_blocks to fit")
        check_cov_size(len(self.params))
        return WaldTest(*self._low_rank.wald(), np.inf, f"B has rank {self.rank} at most")

    def goodness_of_fit(self, draws: int = 50, rng: Any = 0) -> GraphTest:
        """Lei's test that the residuals hold no structure, such as a further block.

        Parameters
        ----------
        draws : int
            Graphs from the fit, which centre and scale the statistic. With 0 the p-value is the
            plain Tracy-Widom one, which is far too small unless the graph is dense.
        rng : seed or Generator

        Returns
        -------
        GraphTest

        Notes
        -----
        The statistic is the largest singular value of the residuals ``(A - P) / sqrt((n - 1) V)``,
        for the fitted means ``P`` and variances ``V``. It tends to 2 under the null.

        References
        ----------
        Lei, J. (2016). A goodness-of-fit test for stochastic block models. *Annals of Statistics*
        44, 401-424.
        """
        self.model._require("goodness_of_fit", binary=True)
        draws, stream = draws and whole_number(draws, "draws", 19), np.random.default_rng(rng)
        with serial_blas():
            outcome = bootstrap.goodness_of_fit(
                self._blocks, self.model.known is not None, draws, stream
            )
        kind = "degree-corrected blocks" if self.model.degree_corrected else "blocks"
        reference = "Tracy-Widom" + f", scaled by {draws} draws" * bool(draws)
        return GraphTest(*outcome, f"the edges follow {self.model.n_blocks} {kind}", reference)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The report: the graphs, the blocks, their matrices, and what was left out.

        Parameters
        ----------
        alpha : float
            The intervals cover with probability ``1 - alpha``.

        Returns
        -------
        Summary
        """
        model, blocks = self.model, self._blocks
        facts = {
            "Blocks": f"{model.n_blocks}" + f", rank {self.rank}" * (self.rank < model.n_blocks),
            "Degree correction": "yes" if model.degree_corrected else "no",
            "Labels": "estimated" if model.known is None else "known",
            "Converged": "yes" if self.converged else "NO",
        }
        sizes = np.bincount(blocks.labels, minlength=model.n_blocks)
        wrong = np.bincount(blocks.labels, 1 - blocks.probabilities.max(axis=1), model.n_blocks)
        rows = [
            [f"{k}" + f" ({name})" * (model.known is not None), f"{sizes[k]:,}", f"{wrong[k]:.1f}"]
            for k, name in enumerate(model.blocks)
        ]
        tables = [
            self._header("Stochastic Blockmodel Results", facts),
            Table(rows, ["Block", "nodes", "expected to be misplaced"]),
        ]
        errors = "Errors are clustered by pair" + ", and allow for uncertain labels" * (
            model.known is None
        )
        return self._summary(
            tables, [self._convergence(), self._label_warning() or f"{errors}."], alpha
        )

    def _saved(self) -> dict[str, Any]:
        model = self.model
        return model._saved() | {
            "blocks": index_to_dict(model.blocks),
            "known_labels": None if model.known is None else model._by_node(model.known, 0),
            "degree_corrected": model.degree_corrected,
            "membership_probabilities": self._blocks.probabilities,
            "rank": self.rank,
            "converged": self.converged,
        }

    @classmethod
    def _from_saved(cls, saved: dict[str, Any]) -> Self:
        names, corrected = index_from_dict(saved["blocks"]), saved["degree_corrected"]
        model = StochasticBlockModel._from_saved(
            saved, n_blocks=len(names), degree_corrected=corrected, labels=saved["known_labels"]
        )
        model.blocks = names
        blocks = Blocks(model.graphs, saved["membership_probabilities"], corrected)
        return cls(model, blocks, saved["rank"], saved["converged"])

    def _matrix_tests(self) -> dict[str, WaldTest]:
        """A single matrix is tested for having no block structure."""
        if len(self.layout.matrices) > 1 or (count := len(self.params)) < 2:
            return super()._matrix_tests()
        name, rows = "B entries all equal", np.diff(np.eye(count), axis=0)
        if self.model.known is None:
            reason = "The blocks were chosen to differ; use goodness_of_fit with n_blocks=1."
            return {name: WaldTest.impossible(name, reason, len(rows))}
        return {name: self._attempt(Restriction(np.arange(count), rows, np.zeros(len(rows)), name))}

    def _table(self, shown: Array, alpha: float) -> Table:
        if not self._label_warning():
            return super()._table(shown, alpha)
        rows = [[name, number(value, 4)] for name, value in self.params.iloc[shown].items()]
        return Table(rows, ["", "coef"])

    def _label_warning(self) -> str:
        if self._errors.errors_valid:
            return ""
        return (
            "The labels are too uncertain for valid errors of the block matrix: "
            f"{np.sum(1 - self._blocks.probabilities.max(axis=1)):,.1f} nodes are expected to be "
            "in the wrong block. Use fewer blocks, or known labels."
        )

    def _convergence(self) -> str:
        return (
            ""
            if self.converged
            else "The labels did NOT converge. Raise maxiter, or use fewer blocks."
        )

"""The spectral embedding of one graph."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.arguments import flag, is_auto, one_of, suggesting
from mlnet.blockmodels.base import GraphModel
from mlnet.blockmodels.positions import EmbeddingResults
from mlnet.blockmodels.saving import spectrum_from_dict, spectrum_to_dict
from mlnet.engine.sweep import serial_blas
from mlnet.errors import Refusal
from mlnet.report.summary import Summary
from mlnet.results.base import critical_value
from mlnet.results.names import Layout, dimensions
from mlnet.spectral import adjacency, eigenvalues, laplacian
from mlnet.spectral.layer_estimates import LayerEstimates
from mlnet.spectral.solvers import eigenpairs
from mlnet.spectral.spectrum import ROUGH_TOLERANCE, Spectrum, check_rank, clear_rank, decompose

MATRICES = ("adjacency", "laplacian", "random_walk")
#: The one-step update visits every pair of nodes.
MAX_ONE_STEP_NODES = 50_000


class SpectralEmbedding(GraphModel):
    """Positions ``X`` such that a graph's expected matrix is ``X J X'``, with ``J`` of signs.

    Parameters
    ----------
    graph : array, sparse matrix, DataFrame or NetworkX graph
        Binary or weighted. Sparse input stays sparse.
    rank : int or "auto"
        How many eigenvalues to keep, the largest in magnitude. ``"auto"`` keeps those up to the
        last that stands clear of the noise.
    matrix : {"adjacency", "laplacian", "random_walk"}
        ``A``, ``D^-1/2 A D^-1/2`` or ``D^-1 A``. The last two need a connected, undirected graph.
        The random walk's first dimension is constant, and is left out of the positions.
    directed : bool, optional
        By default a graph is undirected if it is symmetric.
    self_loops : bool
        Whether the diagonal counts.
    nodes : sequence, optional
        Labels; ``0, 1, ...`` by default.

    Notes
    -----
    With the leading eigenpairs ``U`` and ``Lambda`` of the matrix, ``X = U |Lambda|^(1/2)``. Each
    row is asymptotically normal around the truth, up to a rotation that is common to all rows.

    References
    ----------
    Rubin-Delanchy, P., Cape, J., Tang, M. and Priebe, C. E. (2022). A statistical interpretation of
    spectral embedding: the generalised random dot product graph. *Journal of the Royal Statistical
    Society B* 84, 1446-1473.

    *An Overview of Asymptotic Normality in Stochastic Blockmodels: Cluster Analysis and Inference*,
    Theorems 6 to 13 and 16.

    Examples
    --------
    >>> from mlnet.blockmodels import SpectralEmbedding, sample_blockmodel
    >>> graph = sample_blockmodel([0] * 100 + [1] * 50, [[0.6, 0.1], [0.1, 0.5]], rng=0)
    >>> results = SpectralEmbedding(graph, rank=2).fit()
    >>> results.compare_nodes(0, 149).pvalue < 0.001
    True
    """

    @suggesting
    def __init__(
        self,
        graph: Any,
        rank: int | str,
        matrix: str = "adjacency",
        *,
        directed: bool | None = None,
        self_loops: bool = False,
        nodes: Any = None,
    ) -> None:
        self.matrix = one_of(matrix, MATRICES, "matrix")
        super().__init__(graph, "graph", directed, self_loops, nodes, None)
        self._require(f"matrix={matrix!r}", one=True, undirected=matrix != "adjacency")
        self._min_rank = 1 + (matrix == "random_walk")
        if not is_auto(rank, "rank"):
            rank = self._checked_count(rank, "rank", self._min_rank)
        self.rank = rank
        if matrix != "adjacency" and not self.graphs.nonnegative:
            raise ValueError(f"matrix={matrix!r} needs weights that are not negative")
        if matrix != "adjacency" and (count := self.graphs.components.max() + 1) > 1:
            raise Refusal(
                f"the graph falls into {count} large components, and the leading vectors of "
                f"matrix={matrix!r} would only tell those apart; embed each on its own, or use "
                "matrix='adjacency'"
            )

    @suggesting
    def fit(self, one_step: bool = False) -> "SpectralResults":
        """Embed the graph.

        Parameters
        ----------
        one_step : bool
            Take a Newton step on each node's likelihood, which helps in sparse graphs. It needs
            the adjacency matrix of a binary, undirected graph of at most 50,000 nodes.

        Returns
        -------
        SpectralResults
        """
        graph = self.graphs
        if flag(one_step, "one_step"):
            self._require("one_step", binary=True, undirected=True)
            if self.matrix != "adjacency" or graph.n_nodes > MAX_ONE_STEP_NODES:
                raise ValueError(
                    f"one_step needs matrix='adjacency' and at most {MAX_ONE_STEP_NODES:,} nodes"
                )
        matrix = graph.layers[0] if self.matrix == "adjacency" else laplacian.normalised(graph)
        with serial_blas():
            if isinstance(rank := self.rank, str):
                rank = clear_rank(
                    lambda k: decompose(matrix, k, graph.symmetric, ROUGH_TOLERANCE).clear,
                    self.max_rank,
                )
            spectrum = decompose(matrix, max(rank, self._min_rank), graph.symmetric)
            check_rank(spectrum.values)
            results = SpectralResults(self, spectrum, one_step)
        self._warn_of_left_out()
        return results


class SpectralResults(EmbeddingResults):
    """A fitted `SpectralEmbedding`.

    ``positions`` are the eigenvectors times the roots of the eigenvalues' magnitudes, each with its
    largest entry positive. ``params`` are the eigenvalues without bias, ``lambda1``, ``lambda2``,
    ...; singular values if the graph is directed.

    Attributes
    ----------
    rank : int
    signature : (int, int)
        How many eigenvalues are positive, and how many negative.
    clear_dimensions : Series
        Which dimensions stand clear of the noise.
    """

    model: SpectralEmbedding
    file_kind = "spectral_embedding"

    def __init__(self, model: SpectralEmbedding, spectrum: Spectrum, one_step: bool) -> None:
        self.model, self.one_step, self._spectrum = model, one_step, spectrum
        graph, self.rank = model.graphs, len(spectrum.values)
        self.signature = (int(np.sum(spectrum.values > 0)), int(np.sum(spectrum.values < 0)))
        axes = dimensions(self.rank)
        self.layout = Layout([f"lambda{k}" for k in axes], pd.Index([]), (0, 0), False)
        self.clear_dimensions = pd.Series(spectrum.clear, axes).iloc[self._free_of_degree + 0 :]
        if model.matrix == "adjacency":
            spectra = (spectrum, spectrum.transposed)
            self._sides = list(map(adjacency.adjacency_rows, graph.sides, spectra))
        else:
            self._sides = [laplacian.laplacian_rows(graph, spectrum, self._free_of_degree)]
        if one_step:
            self._sides = [adjacency.one_step(self._sides[0], spectrum)]

    @property
    def _free_of_degree(self) -> bool:
        return self.model.matrix == "random_walk"

    @property
    def _testable(self) -> Array:
        return self._spectrum.clear

    @cached_property
    def _estimates(self) -> LayerEstimates:
        plain = self.model.matrix == "adjacency"
        debias = adjacency.adjacency_values if plain else laplacian.laplacian_values
        spectrum = self._spectrum
        values, covariance = eigenvalues.with_errors(spectrum, *debias(self.model.graphs, spectrum))
        return LayerEstimates(values[None], lambda *layers: covariance)

    @cached_property
    def eigenvalues(self) -> pd.DataFrame:
        """`eigenvalue_table` with its defaults."""
        return self.eigenvalue_table()

    def eigenvalue_table(self, alpha: float = 0.05, memberships: str = "fixed") -> pd.DataFrame:
        """Each dimension's ``sample`` value, its ``estimate`` without bias, and its interval.

        The target is the eigenvalue of the expected matrix, diagonal included. One that is not
        ``clear`` of the noise is estimated as 0, with half its sample value as its error.

        Parameters
        ----------
        alpha : float
            The intervals cover with probability ``1 - alpha``.
        memberships : {"fixed", "random"}
            ``"random"`` takes the nodes as a sample. The target is then ``n`` times the
            population's eigenvalue, such as that of ``B diag(pi)``.

        Returns
        -------
        DataFrame
            By dimension: ``estimate``, ``bse``, ``lower``, ``upper``, ``sample`` and ``clear``.
        """
        estimates, variances = self.params.to_numpy(), self.bse.to_numpy() ** 2
        if one_of(memberships, ("fixed", "random"), "memberships") == "random":
            if self.model.matrix != "adjacency":
                raise ValueError("memberships='random' needs matrix='adjacency'")
            variances += eigenvalues.membership_variances(self._spectrum, estimates, variances)
        margin = critical_value(alpha, np.inf) * np.sqrt(variances)
        columns = {
            "estimate": estimates,
            "bse": np.sqrt(variances),
            "lower": estimates - margin,
            "upper": estimates + margin,
            "sample": self._spectrum.values,
            "clear": self._spectrum.clear,
        }
        return pd.DataFrame(columns, dimensions(self.rank))

    def summary(self, alpha: float = 0.05) -> Summary:
        """The report: the graph, the eigenvalues, and what was left out.

        Parameters
        ----------
        alpha : float
            The intervals cover with probability ``1 - alpha``.

        Returns
        -------
        Summary
        """
        facts = {
            "Matrix": self.model.matrix,
            "Rank": f"{self.rank}{', chosen' * isinstance(self.model.rank, str)}",
            "Signature": "{} positive, {} negative".format(*self.signature),
            "One-step update": "yes" if self.one_step else "no",
        }
        kind = "singular values" if self.model.directed else "eigenvalues"
        notes = [
            f"The estimates are the {kind} of the expected matrix, without bias.",
            self._unclear(),
        ]
        return self._summary([self._header("Spectral Embedding Results", facts)], notes, alpha)

    def _saved(self) -> dict[str, Any]:
        return self.model._saved() | {
            "rank": self.model.rank,
            "matrix": self.model.matrix,
            "one_step": self.one_step,
            "spectrum": spectrum_to_dict(self._spectrum),
        }

    @classmethod
    def _from_saved(cls, saved: dict[str, Any]) -> Self:
        model = SpectralEmbedding._from_saved(saved, rank=saved["rank"], matrix=saved["matrix"])
        return cls(model, spectrum_from_dict(saved["spectrum"]), saved["one_step"])


def limiting_covariance(block_matrix: Any, shares: Any) -> Array:
    """The asymptotic covariance of an eigenvector row at known parameters, for planning a study.

    Parameters
    ----------
    block_matrix : (K, K) array
        The edge probabilities of an undirected blockmodel.
    shares : (K,) array
        Each block's share of the nodes.

    Returns
    -------
    (K, d, d) array
        ``n^2`` times the covariance for a node of each block, ``d`` being the rank of the matrix.

    References
    ----------
    *An Overview of Asymptotic Normality in Stochastic Blockmodels: Cluster Analysis and Inference*,
    Theorem 2.
    """
    matrix, shares = np.asarray(block_matrix, dtype=float), np.asarray(shares, dtype=float)
    if shares.ndim != 1 or matrix.shape != shares.shape * 2 or not np.allclose(matrix, matrix.T):
        raise ValueError("block_matrix must be symmetric, with one row for each of the shares")
    if not (
        np.all(shares > 0) and np.isclose(shares.sum(), 1) and np.all(abs(matrix - 0.5) <= 0.5)
    ):
        raise ValueError("shares must be positive and add up to 1, and block_matrix lie in [0, 1]")
    weighted = matrix * np.sqrt(np.outer(shares, shares))
    values, vectors = eigenpairs(
        weighted.__matmul__, len(matrix), int(np.linalg.matrix_rank(weighted))
    )
    return np.einsum("kl,la,lb->kab", matrix * (1 - matrix), vectors / values, vectors / values)

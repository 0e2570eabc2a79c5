"""What the results of the blockmodels and the embeddings share."""

from abc import abstractmethod
from functools import cached_property

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.blockmodels.base import GraphModel
from mlnet.errors import Refusal
from mlnet.inference.wald import Wald, wald_statistic
from mlnet.report.summary import Summary, Table
from mlnet.report.tables import MAX_ROWS, estimates_table, header_table
from mlnet.results.base import Results
from mlnet.results.constraints import Restriction
from mlnet.results.names import Layout
from mlnet.spectral.layer_estimates import LayerEstimates


class MatrixLayout(Layout):
    """One square matrix for each layer. That of a single graph has no layer in its names."""

    def __init__(self, model: GraphModel, size: int, symbol: str, first: int) -> None:
        super().__init__([], model.layers, (size, size), not model.directed)
        self.symbol, self.first = symbol, first
        if model.data.single:
            self.layers, self.matrices = [], [""]

    @property
    def slots(self) -> Array:
        """Which of a layer's parameters each cell of its matrix is."""
        slots = np.full(self.rank, -1)
        slots.flat[self.entries] = np.arange(len(self.entries))
        return np.where(slots < 0, slots.T, slots)

    def as_matrices(self, values: pd.Series) -> Array:
        """``(L, K, K)``, from one value for each parameter."""
        return values.to_numpy().reshape(-1, len(self.entries))[:, self.slots]


class GraphResults(Results):
    """Results whose parameters and covariance come from `LayerEstimates`."""

    model: GraphModel

    @property
    @abstractmethod
    def _estimates(self) -> LayerEstimates: ...

    @cached_property
    def params(self) -> pd.Series:
        """The estimates."""
        return pd.Series(self._estimates.values.ravel(), self.layout.names)

    @cached_property
    def bse(self) -> pd.Series:
        """The standard errors of ``params``."""
        return pd.Series(np.sqrt(self._estimates.variances.ravel()), self.layout.names)

    def _cov_matrix(self) -> Array:
        return self._estimates.covariance(np.arange(len(self.params)))

    def _joint_test(self, restriction: Restriction) -> Wald:
        effect, covariance = self._combinations(restriction)
        return Wald(*wald_statistic(effect - restriction.values, covariance), np.inf)

    def _separate_tests(self, restriction: Restriction) -> tuple[Array, Array, None]:
        effect, covariance = self._combinations(restriction)
        return effect, np.sqrt(np.diag(covariance)), None

    def _combinations(self, restriction: Restriction) -> tuple[Array, Array]:
        """The estimates of a restriction's rows, and their covariance."""
        columns, rows = restriction.columns, restriction.matrix
        own = self._estimates.covariance(columns)
        covariance = rows @ own @ rows.T
        if np.any(np.diag(covariance) <= 1e-12 * (rows**2 @ np.diag(own))):
            raise Refusal(f"{restriction.text!r} has no sampling error to test against")
        return rows @ self.params.to_numpy()[columns], covariance

    def _header(self, title: str, facts: dict[str, str]) -> Table:
        """``facts`` are four of the model's own."""
        model, graphs = self.model, self.model.graphs
        cells = sum(int((a != 0).sum()) for a in graphs.layers)
        loops = sum(np.count_nonzero(a.diagonal()) for a in graphs.layers)
        counts = {
            "Network": ("directed" if model.directed else "undirected")
            + ", weighted" * model.weighted,
            "No. Nodes": f"{graphs.n_nodes:,}"
            + f" of {len(model.nodes):,}" * (not model.node_is_fitted.all()),
            "No. Layers": f"{len(model.layers):,}",
            "No. Edges": f"{cells if model.directed else (cells + loops) // 2:,}",
        }
        return header_table(facts, counts, title)

    def _summary(self, tables: list[Table], notes: list[str], alpha: float) -> Summary:
        """The given tables, then the first of the estimates."""
        shown = np.arange(min(len(self.params), MAX_ROWS))
        if len(shown) < len(self.params):
            notes = [
                f"{len(shown)} of {len(self.params):,} parameters are shown; see params.",
                *notes,
            ]
        notes = [note for note in (*notes, self.model._left_out()) if note]
        return Summary([*tables, self._table(shown, alpha)], notes)

    def _table(self, shown: Array, alpha: float) -> Table:
        return estimates_table(self, shown, alpha)

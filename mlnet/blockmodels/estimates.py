"""Labelled estimates with a normal law, in statsmodels' terms."""

from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy import special
from statsmodels.stats.contrast import ContrastResults

from mlnet._typing import Array
from mlnet.blockmodels.base import GraphModel
from mlnet.errors import Refusal
from mlnet.report.summary import Summary, Table
from mlnet.report.tables import MAX_ROWS, estimates_table, header_table
from mlnet.results import constraints
from mlnet.results.hypothesis import WaldTest
from mlnet.results.names import Layout
from mlnet.results.parameters import check_cov_size, critical_value
from mlnet.spectral.spread import LayerEstimates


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


class EstimateResults:
    """The part of the results that holds ``params``."""

    model: GraphModel
    layout: Layout
    use_t = False

    @property
    def _estimates(self) -> LayerEstimates:
        raise NotImplementedError

    @property
    def _tested(self) -> Array:
        """Marks the entries that a whole matrix stands for."""
        return np.ones(len(self.layout.entries), dtype=bool)

    @cached_property
    def params(self) -> pd.Series:
        """The estimates."""
        return pd.Series(self._estimates.values.ravel(), self.layout.names)

    @cached_property
    def bse(self) -> pd.Series:
        """The standard errors of ``params``."""
        return pd.Series(np.sqrt(self._estimates.variances.ravel()), self.layout.names)

    @cached_property
    def tvalues(self) -> pd.Series:
        """``params / bse``."""
        return self.params / self.bse

    @cached_property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for being zero; NaN in a dimension that is not clear of the noise."""
        return (2 * special.ndtr(-np.abs(self.tvalues))).where(self._testable)

    @property
    def _testable(self) -> Array:
        return np.tile(self._tested, len(self.layout.matrices))

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals that cover with probability ``1 - alpha``, in the columns 0 and 1."""
        margin = critical_value(alpha, np.inf) * self.bse
        return pd.DataFrame({0: self.params - margin, 1: self.params + margin})

    def cov_params(self) -> pd.DataFrame:
        """The covariance of ``params``."""
        check_cov_size(len(names := self.layout.names))
        return pd.DataFrame(self._estimates.covariance(np.arange(len(names))), names, names)

    def wald_test(self, r_matrix: Any, *, scalar: Literal[True] = True) -> WaldTest:
        """Test linear restrictions jointly, given as a string, a matrix ``R`` or ``(R, q)``.

        A string may also name the whole matrices of layers, as in ``"B[1994] = B[1995]"``.
        """
        restriction = constraints.independent_rows(self._restriction(r_matrix))
        if not (count := len(restriction.values)):
            return WaldTest(0.0, 0, np.inf, restriction.text, "No dimension stands clear.")
        effect, covariance = self._effects(restriction)
        spread = np.sqrt(np.diag(covariance))
        gap, correlation = (
            (effect - restriction.values) / spread,
            covariance / np.outer(spread, spread),
        )
        if (rank := np.linalg.matrix_rank(correlation, 1e-8, hermitian=True)) < count:
            raise Refusal(constraints.too_few_directions(count, rank))
        statistic = float(gap @ np.linalg.solve(correlation, gap))
        return WaldTest(statistic, count, np.inf, restriction.text, "")

    def t_test(self, r_matrix: Any) -> ContrastResults:
        """Test linear restrictions one at a time; ``r_matrix`` is as in `wald_test`."""
        restriction = self._restriction(r_matrix)
        effect, covariance = self._effects(restriction)
        spread = np.sqrt(np.diag(covariance))
        statistic = (effect - restriction.values) / spread
        return ContrastResults(effect=effect, statistic=statistic, sd=spread, distribution="norm")

    def _restriction(self, r_matrix: Any) -> constraints.Restriction:
        restriction = constraints.parse(r_matrix, self.layout, self._tested)
        constraints.require_testable(restriction, self.layout, self._testable)
        return restriction

    def _effects(self, restriction: constraints.Restriction) -> tuple[Array, Array]:
        columns, rows = restriction.columns, restriction.matrix
        for name in self.params.index[columns[self.params.iloc[columns].isna()]]:
            raise Refusal(f"{name} belongs to a layer that has no edge")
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
            + f" of {len(model.nodes):,}" * (not model.active.all()),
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
        notes = [note for note in (*notes, self.model.left_out()) if note]
        return Summary([*tables, self._table(shown, alpha)], notes)

    def _table(self, shown: Array, alpha: float) -> Table:
        return estimates_table(self, shown, alpha)

    def summary(self, alpha: float = 0.05) -> Summary:
        """The report: the graphs, the estimates, and what was left out."""
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return self.summary().as_html()

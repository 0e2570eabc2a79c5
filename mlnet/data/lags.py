"""``lag`` and ``lead`` in a formula: a pair's value in an earlier or a later layer."""

import ast
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, partial
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import patsy

from mlnet._typing import Array
from mlnet.data.expressions import Expression, shift_calls
from mlnet.data.times import layer_clock


class Lags:
    """Finds the row that a lead or a lag refers to, by the layers' labels and not by row order.

    Parameters
    ----------
    sequence
        As in `Network`.
    undirected
        In an undirected table either direction may hold a pair's value.
    cells
        Each fitted row's position in the flattened cells.
    new_cells
        Those of further rows, which may follow the fitted ones. They are looked up among
        themselves, and then among the fitted rows.
    """

    def __init__(
        self,
        layers: pd.Index,
        sequence: Array | None,
        shape: tuple[int, ...],
        cells: Array,
        undirected: bool,
        new_cells: Array | None = None,
    ) -> None:
        self._layers, self._sequence, self._shape = layers, sequence, shape
        self._cells, self._new_cells, self._undirected = cells, new_cells, undirected
        self._lacking = np.zeros(len(cells), dtype=bool)

    def added_to(self, scope: patsy.EvalEnvironment) -> patsy.EvalEnvironment:
        """The scope with both functions; see `shift_calls`."""
        functions = {"_lag": partial(self._shifted, "lag"), "_lead": partial(self._shifted, "lead")}
        return patsy.EvalEnvironment([functions, scope.namespace], scope.flags)

    def lacking(
        self,
        terms: Sequence[patsy.Term],
        data: pd.DataFrame,
        used: Array,
        scope: patsy.EvalEnvironment,
    ) -> Array:
        """Mark the rows for which some lead or lag in the terms has no value."""
        self._lacking[:] = False
        for code in dict.fromkeys(factor.code for term in terms for factor in term.factors):
            if has_shifts(code, scope):
                Expression(code, data, used, scope)
        return self._lacking.copy()

    def _shifted(self, name: str, values: Any, by: Any = 1) -> pd.Series:
        values, n_fitted = pd.Series(values), len(self._cells)
        layers = self._other_layers(name, by)
        rows = self._rows(self._cells, values.iloc[:n_fitted])
        found = self._look_up(rows, self._cells, layers)
        if self._new_cells is not None and len(values) > n_fitted:
            new = self._rows(self._new_cells, values.iloc[n_fitted:])
            rows = np.where(new < 0, rows, n_fitted + new)
            found = np.append(found, self._look_up(rows, self._new_cells, layers))
        shifted = values.reset_index(drop=True).reindex(found).set_axis(values.index)
        self._lacking |= shifted.isna().to_numpy()[:n_fitted]
        # A condition with gaps would be a column of objects, on which arithmetic fails.
        return shifted.astype(float) if values.dtype == bool else shifted

    @cached_property
    def _times(self) -> Array:
        return layer_clock(self._layers, self._sequence)

    def _other_layers(self, name: str, by: Any) -> Array:
        """For each layer, the position of the one that it refers to, or -1."""
        if isinstance(by, bool) or not isinstance(by, Real) or not np.isfinite(float(by)):
            raise TypeError(f"the second argument of {name} must be a number; got {by!r}")
        wanted = self._times + (float(by) if name == "lead" else -float(by))
        others = pd.Index(self._times.round(6)).get_indexer(wanted.round(6))
        if (others < 0).all():
            gaps = np.diff(np.sort(self._times))
            hint = f"; the nearest layers are {gaps.min():g} apart" if len(gaps) else ""
            raise ValueError(f"no layer has a {name} of {by}{hint}")
        return others

    def _rows(self, cells: Array, values: pd.Series) -> Array:
        """``(T, n1 n2)``: the row in each cell, or -1."""
        rows, labels = np.full(self._shape, -1), values.factorize()[0]
        rows.ravel()[cells] = np.arange(len(cells))
        if np.any(labels[rows.ravel()[cells]] != labels):
            raise ValueError("several rows of one cell differ, so its lead or lag is ambiguous")
        rows = np.where(rows < 0, rows.mT, rows) if self._undirected else rows
        return rows.reshape(len(rows), -1)

    @staticmethod
    def _look_up(rows: Array, cells: Array, layers: Array) -> Array:
        layer, pair = np.divmod(cells, rows.shape[1])
        return np.where(layers[layer] < 0, -1, rows[layers[layer], pair])


def has_shifts(code: str, scope: patsy.EvalEnvironment) -> bool:
    """Whether a factor has a lead or a lag."""
    with suppress(SyntaxError):
        return bool(shift_calls(ast.parse(code), scope))
    return False

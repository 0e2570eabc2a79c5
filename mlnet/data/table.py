"""Place the rows of a long table in the cells of a ``(T, n, n)`` array."""

from typing import Any

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.data.edges import ONE_SIDED, RowCodes
from mlnet.data.limits import check_dense_size
from mlnet.families import Likelihood


class Placement:
    """The cell of each row of a table.

    Attributes
    ----------
    nodes : (pd.Index, pd.Index)
        The senders and the receivers.
    layers : pd.Index
    cells : array
        Each row's position in the flattened array.
    n_absent : int
        The cells that have no row. An undirected pair counts once.
    """

    def __init__(
        self,
        data: pd.DataFrame,
        keys: dict[str, Any],
        *,
        nodes: Any,
        layers: Any,
        directed: bool | None,
        bipartite: bool,
        self_loops: bool,
        n_arrays: int,
        ordered: bool | None = None,
    ) -> None:
        self._rows = rows = RowCodes(data, keys, nodes, layers, bipartite, ordered)
        self.nodes, self.layers, self.shape = rows.nodes, rows.layers, rows.shape
        check_dense_size(self.shape, bipartite, n_arrays)
        self.cells = rows.flat()
        self._listed = np.zeros(self.shape, dtype=bool)
        self._listed.ravel()[self.cells] = True
        self._counted = (self_loops or bipartite) | (rows.sender != rows.receiver)
        self._repeats = np.count_nonzero(self._listed) < len(self.cells)
        self._mirrored = directed is not None and not (directed or bipartite)
        if directed is None and not bipartite and self._is_one_sided():
            raise ValueError(ONE_SIDED)
        self._absent = ~(self._listed | (self._mirrored and self._listed.swapaxes(1, 2)))
        if not (self_loops or bipartite):
            self._absent[:, np.arange(self.shape[1]), np.arange(self.shape[1])] = False
        counted = np.triu(self._absent) if self._mirrored else self._absent
        self.n_absent = int(np.count_nonzero(counted))

    def meaning_of_absent(
        self, absent: str | None, response: Array, likelihood: Likelihood, has_regressors: bool
    ) -> str:
        """Decide whether a cell without a row is ``"zero"`` or ``"missing"``."""
        if not self.n_absent:
            return "missing"
        if absent == "zero" and has_regressors:
            raise ValueError(
                "absent='zero' cannot be used with covariates or offsets, as the "
                f"{self.n_absent:,} cells without a row have none; add those rows, or pass "
                "absent='missing'"
            )
        if absent is not None:
            return absent
        zero_is_usual = {
            member.limits[0] == 0 and bool(member.support.holds(np.zeros(1)))
            for member, _ in likelihood.members
        }
        if zero_is_usual == {False} or np.any((response == 0) & self._counted):
            return "missing"
        if len(zero_is_usual) > 1:
            raise ValueError(
                f"{self.n_absent:,} cells have no row, which means zero in some of the layers' "
                "families and missing in others; add rows for the zeros, or pass absent"
            )
        if has_regressors:
            raise ValueError(
                f"{self.n_absent:,} cells have no row and the table lists no zero, so they may be "
                "zeros or missing; add rows for the zeros, or pass absent='missing'"
            )
        return "zero"

    def response(self, values: Array, absent: str, duplicates: str) -> Array:
        """The response as an array, in its own dtype where nothing has to be added up."""
        if self._repeats and duplicates == "sum":
            flat = np.bincount(self.cells, weights=values, minlength=self._listed.size)
            dense = self._mirror(flat.reshape(self.shape))
        else:
            if self._repeats:
                raise self._rows.repeated()
            dense = self._scatter(values, 0)
        if absent == "zero" or not self.n_absent:
            return dense
        return np.ma.masked_array(dense, self._absent)

    def regressor(self, values: Array, name: str) -> Array:
        """A covariate or offset as an array; NaN in the cells without a row."""
        dense = self._scatter(values.astype(np.float64, copy=False), np.nan)
        if self._repeats:
            kept = dense.ravel()[self.cells]
            differs = (kept != values) & ~(np.isnan(kept) & np.isnan(values))
            if differs.any():
                raise ValueError(
                    f"the rows {self._rows.name(differs.argmax())} cannot be added up: their "
                    f"values of {name} differ"
                )
        return dense

    def total(self, values: Array) -> Array:
        """Exposures or trials as an array. Rows that are added up add these too."""
        flat = np.bincount(self.cells, weights=values, minlength=self._listed.size)
        return self._mirror(np.where(self._listed, flat.reshape(self.shape), np.nan))

    def _scatter(self, values: Array, fill: float) -> Array:
        dense = np.full(self.shape, fill, dtype=values.dtype)
        dense.ravel()[self.cells] = values
        return self._mirror(dense)

    def _mirror(self, dense: Array) -> Array:
        return np.where(self._listed, dense, dense.swapaxes(1, 2)) if self._mirrored else dense

    def _is_one_sided(self) -> bool:
        ever = self._listed.any(axis=0) & ~np.eye(self.shape[1], dtype=bool)
        return bool(ever.any() and not (ever & ever.T).any())

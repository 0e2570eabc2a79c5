"""Place the rows of a long table in the cells of a ``(T, n, n)`` array."""

from typing import Any

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.data.edges import RowCodes
from mlnet.data.limits import check_dense_size
from mlnet.families import Likelihood

#: A table with more unlisted cells than this for each listed zero may have left its zeros out.
MAX_ABSENT_PER_ZERO = 20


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
        self._in_model = (self_loops or bipartite) | (rows.sender != rows.receiver)
        self._repeats = np.count_nonzero(self._listed) < len(self.cells)
        self._mirrored = directed is not None and not (directed or bipartite)
        if directed is None and not bipartite and self._is_one_sided():
            raise rows.one_sided()
        self._absent = ~(self._listed | (self._mirrored and self._listed.swapaxes(1, 2)))
        if not (self_loops or bipartite):
            self._absent[:, np.arange(self.shape[1]), np.arange(self.shape[1])] = False
        self.n_absent = self._count(self._absent)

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
        if zero_is_usual == {False}:
            return "missing"
        if n_zeros := int(np.count_nonzero((response == 0) & self._in_model)):
            if self._count_gaps() <= MAX_ABSENT_PER_ZERO * n_zeros:
                return "missing"
            zeros = "add rows for the zeros" if has_regressors else "pass absent='zero'"
            raise ValueError(
                f"{self.n_absent:,} cells have no row and the table lists only {n_zeros:,} "
                f"zero{'s' * (n_zeros > 1)}, so they may be zeros or missing; {zeros}, or pass "
                "absent='missing'"
            )
        if len(zero_is_usual) > 1:
            raise ValueError(
                f"{self.n_absent:,} cells have no row, which means zero in some of the layers' "
                "families and missing in others; add rows for the zeros, or pass absent='zero' or "
                "absent='missing'"
            )
        if has_regressors:
            raise ValueError(
                f"{self.n_absent:,} cells have no row and the table lists no zero, so they may be "
                "zeros or missing; add rows for the zeros, or pass absent='missing'"
            )
        return "zero"

    def response(self, values: Array, absent: str, duplicates: str) -> Array:
        """The response as an array, in its own dtype where nothing has to be added up."""
        if duplicates == "sum" and (self._repeats or self._mirrored):
            dense = self._summed(values)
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

    def total(self, values: Array, duplicates: str) -> Array:
        """Exposures or trials as an array. Rows that are added up add these too."""
        if duplicates != "sum":
            return self._scatter(values, np.nan)
        return np.where(self._mirror(self._listed), self._summed(values), np.nan)

    def _summed(self, values: Array) -> Array:
        """The sum of each cell's rows. In an undirected table, a-b and b-a are one cell."""
        dense = np.bincount(self.cells, values, self._listed.size).reshape(self.shape)
        if not self._mirrored:
            return dense
        return np.where(np.eye(self.shape[1], dtype=bool), dense, dense + dense.swapaxes(1, 2))

    def _count(self, cells: Array) -> int:
        return int(np.count_nonzero(np.triu(cells) if self._mirrored else cells))

    def _count_gaps(self) -> int:
        """The cells without a row, apart from those of nodes that are not in the layer at all."""
        listed = self._mirror(self._listed)
        senders, receivers = (listed.any(axis=axis, keepdims=True) for axis in (2, 1))
        return self._count(self._absent & senders & receivers)

    def _scatter(self, values: Array, fill: float) -> Array:
        dense = np.full(self.shape, fill, dtype=values.dtype)
        dense.ravel()[self.cells] = values
        return self._mirror(dense)

    def _mirror(self, dense: Array) -> Array:
        return np.where(self._listed, dense, dense.swapaxes(1, 2)) if self._mirrored else dense

    def _is_one_sided(self) -> bool:
        pairs = self._listed & ~np.eye(self.shape[1], dtype=bool)
        return bool(pairs.any() and not (pairs & pairs.swapaxes(1, 2)).any())

"""Place the rows of a long table in the cells of a ``(T, n, n)`` array."""

from math import prod
from typing import Any

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.data.formula import column
from mlnet.data.labels import checked_labels, in_natural_order, side_labels
from mlnet.families import Likelihood

#: A table is refused if its dense arrays would take more than this.
MOST_BYTES = 8 * 2**30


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
    ) -> None:
        ends = {role: column(data, keys[role], role) for role in ("sender", "receiver")}
        if bipartite:
            sides = zip(ends.items(), side_labels(nodes, bipartite), strict=True)
            (senders, (self._sender,)), (receivers, (self._receiver,)) = (
                _codes(dict([end]), labels, "nodes") for end, labels in sides
            )
        else:
            senders, (self._sender, self._receiver) = _codes(ends, nodes, "nodes")
            receivers = senders
        self.nodes = (senders, receivers)
        self.layers, (self._layer,) = _codes(
            {"layer": column(data, keys["layer"], "layer")}, layers, "layers"
        )
        self.shape = (len(self.layers), len(senders), len(receivers))
        if (size := 8 * n_arrays * prod(self.shape)) > MOST_BYTES:
            n_nodes = f"{len(senders):,}" + f" by {len(receivers):,}" * bipartite
            raise ValueError(
                f"{n_nodes} nodes in {len(self.layers):,} layers need {size / 2**30:,.1f} GiB as "
                f"dense arrays, and the limit for a table is {MOST_BYTES // 2**30} GiB; keep fewer "
                "nodes or layers, or pass an array of a small dtype"
            )
        self.cells = np.ravel_multi_index((self._layer, self._sender, self._receiver), self.shape)
        self._listed = np.zeros(self.shape, dtype=bool)
        self._listed.ravel()[self.cells] = True
        self._counted = (self_loops or bipartite) | (self._sender != self._receiver)
        self._repeats = np.count_nonzero(self._listed) < len(self.cells)
        self._mirrored = directed is not None and not (directed or bipartite)
        if directed is None and not bipartite and self._is_one_sided():
            raise ValueError(
                "no pair appears in both directions: pass directed=False if the table lists each "
                "undirected pair once, or directed=True"
            )
        self._absent = ~(self._listed | (self._mirrored and self._listed.swapaxes(1, 2)))
        if not (self_loops or bipartite):
            self._absent[:, np.arange(len(senders)), np.arange(len(senders))] = False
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
                row = np.argmax(pd.Index(self.cells).duplicated())
                raise ValueError(
                    f"the table has more than one row {self._name(row)}; drop the repeats, or "
                    "pass duplicates='sum'"
                )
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
                    f"the rows {self._name(differs.argmax())} cannot be added up: their values "
                    f"of {name} differ"
                )
        return dense

    def over(self, old: Array, values: Array, name: str) -> Array:
        """A covariate whose cells without a row keep their ``old`` values."""
        return np.where(self._mirror(self._listed), self.regressor(values, name), old)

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

    def _name(self, row: Any) -> str:
        sender, receiver = self.nodes[0][self._sender[row]], self.nodes[1][self._receiver[row]]
        return f"from {sender} to {receiver} in layer {self.layers[self._layer[row]]}"


def _codes(
    columns: dict[str, pd.Series], given: Any, argument: str
) -> tuple[pd.Index, list[Array]]:
    """One set of labels for the columns, and each row's position in it."""
    factorized = {role: values.factorize() for role, values in columns.items()}
    for role, (codes, _) in factorized.items():
        if (missing := codes < 0).any():
            raise ValueError(
                f"the {role} column {columns[role].name!r} has no label in {missing.sum():,} of "
                f"its rows, such as row {columns[role].index[missing.argmax()]}; if a label is "
                "spelt NA, read the file with keep_default_na=False"
            )
    seen = [uniques for _, uniques in factorized.values()]
    if given is None:
        given = in_natural_order(seen[0].append(seen[1:]).unique())
    labels = checked_labels(given, None, argument)
    positions = [labels.get_indexer(uniques) for uniques in seen]
    for uniques, found in zip(seen, positions, strict=True):
        if (found < 0).any():
            raise ValueError(f"{argument} lacks {uniques[found.argmin()]!r}, which is in the table")
    pairs = zip(positions, factorized.values(), strict=True)
    return labels, [found[codes] for found, (codes, _) in pairs]

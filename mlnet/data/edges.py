"""The rows of a long table as numbered cells, and as sparse layers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types
from scipy import sparse

from mlnet._typing import Array
from mlnet.arguments import one_of
from mlnet.data.columns import as_frame, column
from mlnet.data.labels import checked_labels, in_natural_order, side_labels
from mlnet.data.times import sorted_layers


class RowCodes:
    """Each row's ``sender``, ``receiver`` and ``layer``, as numbers among the labels."""

    def __init__(
        self,
        data: pd.DataFrame,
        keys: dict[str, Any],
        nodes: Any,
        layers: Any,
        bipartite: bool,
        ordered: bool | None = None,
    ) -> None:
        ends = {role: column(data, keys[role], role) for role in ("sender", "receiver")}
        if keys["sender"] == keys["receiver"]:
            raise ValueError(f"sender and receiver both name the column {keys['sender']!r}")
        self._data = data
        if bipartite:
            sides = zip(ends.items(), side_labels(nodes, bipartite), strict=True)
            (senders, (self.sender,)), (receivers, (self.receiver,)) = (
                _codes(dict([end]), labels, "nodes") for end, labels in sides
            )
        else:
            senders, (self.sender, self.receiver) = _codes(ends, nodes, "nodes")
            receivers = senders
        self.nodes = (senders, receivers)
        self.cross_section = keys["layer"] is None
        if self.cross_section:
            self.layers = checked_labels(layers, 1, "layers", "a table without layer=")
            self.layer = np.zeros(len(data), dtype=np.intp)
        else:
            self.layers, (self.layer,) = _codes(
                {"layer": column(data, keys["layer"], "layer")},
                layers,
                "layers",
                partial(sorted_layers, ordered=ordered),
            )
        self.shape = (len(self.layers), len(senders), len(receivers))

    def flat(self) -> Array:
        """Each row's position in the flattened ``(T, n1, n2)`` array."""
        _, n_senders, n_receivers = self.shape
        return (self.layer.astype(np.int64) * n_senders + self.sender) * n_receivers + self.receiver

    def one_sided(self) -> ValueError:
        """The error for a table in which no layer has a pair in both directions."""
        between = self.sender != self.receiver
        if not np.isin(np.unique(self.sender[between]), self.receiver[between]).any():
            return ValueError(
                "no node is both a sender and a receiver: if they are two sets of nodes, fit "
                "MultilayerLSM with bipartite=True; otherwise give each node the same label in "
                "both columns, or pass directed=True or directed=False"
            )
        return ValueError(
            "no layer has a pair in both directions: pass directed=False if the table lists each "
            "undirected pair once, or directed=True"
        )

    def name(self, row: Any) -> str:
        sender, receiver = self.nodes[0][self.sender[row]], self.nodes[1][self.receiver[row]]
        where = "" if self.cross_section else f" in layer {self.layers[self.layer[row]]}"
        return f"from {sender} to {receiver}{where}"

    def repeated(self) -> ValueError:
        """The error for a table that has a cell twice."""
        cells = self.flat()
        row = np.argmax(pd.Index(cells).duplicated())
        rows = self._data[cells == cells[row]]
        # A column of labels that tells the rows apart is probably a key that was left out.
        keys = [
            str(name)
            for name, values in rows.items()
            if values.dtype.kind != "f" and values.astype(str).is_unique
        ]
        differ = f", and they differ in {', '.join(keys[:4])}" * bool(keys)
        panel = "name the column of the periods or relations as layer, " * self.cross_section
        return ValueError(
            f"the table has more than one row {self.name(row)}{differ}; {panel}keep one row for "
            "each cell, or pass duplicates='sum' to add them up"
        )


def edge_layers(
    data: Any,
    keys: dict[str, Any],
    weight: str | None,
    duplicates: str,
    directed: bool | None,
    nodes: Any,
    layers: Any,
) -> tuple[list[Any], pd.Index, pd.Index]:
    """One CSR array for each layer, with the labels of the nodes and of the layers."""
    data = as_frame(data)
    rows = RowCodes(data, keys, nodes, layers, False)
    values = np.ones(len(data))
    if weight is not None:
        if not types.is_numeric_dtype(given := column(data, weight, "weight")):
            raise TypeError(f"the weight column {weight!r} must be numeric; it is {given.dtype}")
        values = given.to_numpy(dtype=float, na_value=np.nan)
    summed = one_of(duplicates, ("raise", "sum"), "duplicates") == "sum"
    n_layers, size, _ = rows.shape
    start = rows.layer.astype(np.int64) * size

    def stacked(values: Array, senders: Array, receivers: Array) -> Any:
        """The layers one above the other, with repeated rows added up."""
        return sparse.csr_array((values, (start + senders, receivers)), (n_layers * size, size))

    forward = stacked(values, rows.sender, rows.receiver)
    if not summed and forward.nnz < len(values):
        raise rows.repeated()
    if not directed:
        between = (rows.sender != rows.receiver).astype(float)
        listed = stacked(between, rows.sender, rows.receiver)
        if directed is None and not (listed * stacked(between, rows.receiver, rows.sender)).sum():
            raise rows.one_sided()
    if directed is not None and not directed:
        reverse = stacked(np.where(between, values, 0), rows.receiver, rows.sender)
        if not summed:
            # A pair that is listed in both directions keeps both values, which must then agree.
            reverse = reverse - reverse * (listed > 0)
        forward = forward + reverse
    matrices = [forward[first : first + size] for first in range(0, n_layers * size, size)]
    return matrices, rows.nodes[0], rows.layers


def _codes(
    columns: dict[str, pd.Series],
    given: Any,
    argument: str,
    sort: Callable[[pd.Index], pd.Index] = in_natural_order,
) -> tuple[pd.Index, list[Array]]:
    """One set of labels for the columns, and each row's position in it."""
    factorized = {role: values.factorize() for role, values in columns.items()}
    for role, (codes, _) in factorized.items():
        if (missing := codes < 0).any():
            raise ValueError(
                f"the {role} column {columns[role].name!r} has no label in {missing.sum():,} of "
                f"its rows, such as row {columns[role].index[missing.argmax()]}; if a label is "
                "spelt NA, read the file with mlnet.read_edges"
            )
    seen = [uniques for _, uniques in factorized.values()]
    numeric = {types.is_numeric_dtype(pd.Index(list(uniques))) for uniques in seen}
    if len(numeric) > 1 and set(seen[0]).isdisjoint(seen[1]):
        kinds = (f"{own.name!r} holds {own.dtype}" for own in columns.values())
        raise ValueError(
            f"the nodes are numbers in one column and not in the other ({', '.join(kinds)}); give "
            "both one type, or pass bipartite=True if they are two sets of nodes"
        )
    if given is None:
        given = sort(seen[0].append(seen[1:]).unique())
    labels = checked_labels(given, None, argument)
    positions = [labels.get_indexer(uniques) for uniques in seen]
    for uniques, found in zip(seen, positions, strict=True):
        if (found < 0).any():
            lacking = uniques.tolist()[found.argmin()]
            raise ValueError(
                f"{argument} lacks {lacking!r}, which is in the table; it must list every label, "
                f"and has such as {labels[:2].tolist()}. To leave some out, drop their rows"
            )
    pairs = zip(positions, factorized.values(), strict=True)
    return labels, [found[codes] for found, (codes, _) in pairs]

"""The clusters of a covariance, from the user's ``groups`` to a number for each cell."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.arguments import near_matches
from mlnet.data.frame import Origin, in_row_order
from mlnet.data.network import Network
from mlnet.data.response import regressor_cells

#: The number of ways of clustering that the covariance can combine.
MAX_WAYS = 3


def cluster_codes(
    groups: Any,
    network: Network,
    origin: Origin | None,
    table: pd.DataFrame | None,
    row_cells: Array | None,
) -> tuple[tuple[str, ...], tuple[Array, ...]]:
    """For each way of clustering, any name, and cluster numbers that broadcast to the cells.

    A model from a formula has an ``origin``, a ``table``, and the cell of each of its rows.
    """
    ways = [groups]
    if isinstance(groups, pd.DataFrame) and not _is_by_pair(groups, network):
        ways = [column for _, column in groups.items()]
    elif isinstance(groups, tuple | list) and (
        len(groups) <= MAX_WAYS or _are_names(groups, table)
    ):
        ways = list(groups)
    if not 1 <= len(ways) <= MAX_WAYS:
        raise ValueError(f"groups may have 1 to {MAX_WAYS} ways of clustering; it has {len(ways)}")
    named = _named_groups(network, origin)
    columns = [] if table is None else list(table.columns)
    found, names = [], [way if isinstance(way, str) else getattr(way, "name", "") for way in ways]
    for way in ways:
        if isinstance(way, str) and way not in named and way not in columns:
            choices = near_matches(way, dict.fromkeys([*named, *columns]))
            raise ValueError(f"unknown groups {way!r}; {choices}, or pass their labels")
        if isinstance(way, str):
            way = table[way] if table is not None and way not in named else named[way]
        if np.ndim(way) == 1 and not hasattr(way, "dims"):
            found.append(_from_rows(way, network, origin, table, row_cells))
        else:
            found.append(_from_cells(way, network))
    return tuple(str(name or "") for name in names), tuple(map(_compact, found))


def _are_names(groups: Sequence[Any], table: pd.DataFrame | None) -> bool:
    """Whether a long list names ways of clustering, and does not label the rows."""
    by_row = table is not None and len(groups) == len(table)
    return not by_row and len(groups) <= 2 * MAX_WAYS and all(isinstance(g, str) for g in groups)


def _compact(codes: Array) -> Array:
    """Drop each axis along which the clusters do not change. Cells that need none have -1.

    The covariance can tell from the shape whether the clusters hold whole pairs, or whole layers.
    """
    for axes in ((1, 2), (0,), (1,), (2,)):
        highest = codes.max(axis=axes, keepdims=True)
        if np.all((codes == highest) | (codes < 0)):
            codes = highest
    return codes.clip(0)


def _is_by_pair(frame: pd.DataFrame, network: Network) -> bool:
    return bool(network.nodes[1].isin(frame.columns).all())


def _named_groups(network: Network, origin: Origin | None) -> dict[str, Array]:
    shape = network.source.shape
    layer, sender, receiver = np.ix_(*map(np.arange, shape))
    ordered = sender * shape[2] + receiver
    named = {"sender": sender, "receiver": receiver, "layer": layer, "ordered pair": ordered}
    named["pair"] = ordered if network.source.bipartite else np.minimum(ordered, ordered.mT)
    keys = {} if origin is None else origin.keys
    return {name: named[role] for role, name in keys.items() if isinstance(name, str)} | named


def _from_cells(labels: Any, network: Network) -> Array:
    """Number the labels of the cells. A DataFrame or an xarray is aligned as a covariate is."""
    numbers = pd.factorize(np.ravel(labels))[0].reshape(np.shape(labels))
    codes: Any = np.where(numbers < 0, np.nan, numbers)
    if isinstance(labels, pd.DataFrame):
        codes = pd.DataFrame(codes, labels.index, labels.columns)
    elif hasattr(labels, "dims"):
        codes = labels.copy(data=codes)
    codes = regressor_cells(codes, network.nodes, network.layers, "groups", network.axes)
    if np.isnan(codes).any():
        raise ValueError("groups has a missing label")
    if network.source.symmetric and np.any(codes != codes.mT):
        raise ValueError(
            "in an undirected network both directions of a pair must be in one cluster"
        )
    return codes.astype(np.intp)


def _from_rows(
    labels: Any,
    network: Network,
    origin: Origin | None,
    table: pd.DataFrame | None,
    row_cells: Array | None,
) -> Array:
    """Put the labels of the table's rows in their cells."""
    if (
        origin is None
        or table is None
        or row_cells is None
        or not (isinstance(labels, pd.Series) or len(labels) == len(table))
    ):
        raise ValueError(
            "groups must be 'sender', 'receiver', 'layer' or 'pair', or an array that broadcasts "
            "to the cells (labels[:, None] for the senders); from_formula's model also takes a "
            "column of its table, or one label for each row"
        )
    if origin.n_absent and origin.absent == "zero":
        raise ValueError(
            "the cells without a row have no cluster; add rows for the zeros, or pass groups as "
            "'sender', 'receiver', 'layer', 'pair' or an array that broadcasts to the cells"
        )
    source, labels = network.source, in_row_order(labels, table, "groups")
    layer, sender, receiver = np.unravel_index(row_cells, source.shape)
    # A row that is not fitted needs no cluster.
    used = ((sender != receiver) | source.has_diagonal) & ~np.isnan(source.y.ravel()[row_cells])
    rows, codes = np.flatnonzero(used), labels[used].factorize()[0]
    what = "groups" if labels.name is None else f"groups {labels.name!r}"
    if (codes < 0).any():
        raise ValueError(f"{what}: row {table.index[rows[codes.argmin()]]} has a missing label")
    cells = layer[used], sender[used], receiver[used]
    dense = np.full(source.shape, -1, dtype=np.intp)
    if source.symmetric:
        cells = cells[0], np.minimum(*cells[1:]), np.maximum(*cells[1:])
        dense.mT[cells] = codes
    dense[cells] = codes
    if (split := dense[cells] != codes).any():
        raise ValueError(
            f"{what}: row {table.index[rows[split.argmax()]]} and another row of the same "
            f"{'undirected pair' if source.symmetric else 'cell'} must be in one cluster"
        )
    return dense

"""Put layers of any kind on one set of nodes, by their labels."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mlnet._typing import Array
from mlnet.arguments import near_matches
from mlnet.data.axes import is_xarray, oriented, response_axes
from mlnet.data.labels import checked_labels, in_natural_order, side_labels
from mlnet.data.limits import check_dense_size

_BIPARTITE = "; if senders and receivers are different nodes pass bipartite=True"


class Layer(NamedTuple):
    """A dense or sparse matrix, with the labels of its rows and columns if it has any."""

    values: Any
    labels: tuple[pd.Index, pd.Index] | None


class Aligned(NamedTuple):
    """Layers in which a node has one place.

    Attributes
    ----------
    matrices
        A three-dimensional array, or a list of arrays and CSR arrays.
    present
        For rows and columns, ``(T, n)``: which nodes each layer has. ``None`` if all have all.
    nodes_sorted
        Whether the nodes were sorted, as the layers list them differently and no order was given.
    """

    matrices: Any
    nodes: tuple[pd.Index, pd.Index]
    layers: pd.Index
    present: tuple[Array, Array] | None = None
    nodes_sorted: bool = False


def is_one_layer(data: Any) -> bool:
    """Whether this is a matrix or a NetworkX graph, and not a collection of them."""
    if isinstance(data, list | tuple):
        return bool(data) and isinstance(data[0], list | tuple) and np.ndim(data[0][:1]) == 1
    return hasattr(data, "adj") or getattr(data, "ndim", None) == 2


def align(data: Any, nodes: Any, layers: Any, bipartite: bool, name: str) -> Aligned:
    """Align a three-dimensional array or an xarray, or a list or a dict of layers."""
    given, axes = side_labels(nodes, bipartite), response_axes(data)
    if is_xarray(data) and data.ndim == 3:
        data = oriented(data, axes, name)
        data, given, layers = _from_xarray(data, given, layers, bipartite)
    if isinstance(data, Mapping):
        layers = checked_labels(list(data) if layers is None else layers, None, "layers")
        for label in (label for label in data if label not in layers):
            raise ValueError(f"layers lacks {label!r}, which is in {name}")
        data = in_layer_order(data, layers, name)
    if not isinstance(data, list | tuple):
        _check_stack(data, bipartite, name)
        nodes = _in_order(given, data.shape[1:], name)
        return Aligned(data, nodes, checked_labels(layers, data.shape[0], "layers", name))
    if not data:
        raise ValueError(f"{name} has no layer")
    layers = checked_labels(layers, len(data), "layers", name)
    parts = [
        as_layer(
            oriented(part, axes, name),
            given,
            bipartite,
            f"layer {label} of {name}" if len(data) > 1 else name,
        )
        for part, label in zip(data, layers, strict=True)
    ]
    if all(part.labels is None for part in parts):
        if len(shapes := {part.values.shape for part in parts}) > 1:
            raise ValueError(
                f"the layers of {name} differ in shape: {sorted(shapes)}; to align them by label, "
                "pass DataFrames or NetworkX graphs"
            )
        nodes = _in_order(given, shapes.pop(), name)
        return Aligned([part.values for part in parts], nodes, layers)
    return _by_label(parts, given, layers, bipartite, name)


def _in_order(given: tuple[Any, Any], shape: Sequence[int], name: str) -> tuple[pd.Index, pd.Index]:
    """The labels of the rows and the columns of matrices that have none of their own."""
    senders, receivers = (
        checked_labels(labels, count, "nodes", name)
        for labels, count in zip(given, shape, strict=True)
    )
    return senders, receivers


def _by_label(
    parts: list[Layer], given: tuple[Any, Any], layers: pd.Index, bipartite: bool, name: str
) -> Aligned:
    listed = [part.labels for part in parts if part.labels is not None]
    if len(listed) < len(parts):
        raise TypeError(f"some layers of {name} have node labels and some have none; label all")
    by_side = [[labels[side] for labels in listed] for side in (0, 1)]
    pools = by_side if bipartite else [by_side[0] + by_side[1]] * 2
    alike = [all(labels.equals(pool[0]) for labels in pool) for pool in pools]
    senders, receivers = nodes = [
        checked_labels(_union(pool, same) if own is None else own, None, "nodes")
        for pool, same, own in zip(pools, alike, given, strict=True)
    ]
    n_dense = sum(not sparse.issparse(part.values) for part in parts)
    check_dense_size((n_dense, len(senders), len(receivers)), bipartite)
    present = [np.zeros((len(parts), len(side)), dtype=bool) for side in nodes]
    matrices = []
    for number, (part, labels) in enumerate(zip(parts, listed, strict=True)):
        places = [side.get_indexer(own) for side, own in zip(nodes, labels, strict=True)]
        for marks, own, found in zip(present, labels, places, strict=True):
            if (found < 0).any():
                raise ValueError(
                    f"nodes lacks {own.tolist()[found.argmin()]!r}, which is in {name}"
                )
            marks[number, found] = True
        matrices.append(_placed(part.values, places, (len(senders), len(receivers))))
    return Aligned(
        matrices,
        (senders, receivers),
        layers,
        None if all(marks.all() for marks in present) else (present[0], present[1]),
        any(own is None and not same for own, same in zip(given, alike, strict=True)),
    )


def _union(pool: Sequence[pd.Index], alike: bool) -> pd.Index:
    return pool[0] if alike else in_natural_order(pool[0].append([*pool[1:]]).unique())


def _placed(values: Any, places: list[Array], shape: tuple[int, int]) -> Any:
    """A layer among all the nodes, with zeros for those that it lacks."""
    if values.shape == shape and all((np.diff(found) == 1).all() for found in places):
        return values
    if sparse.issparse(values):
        cells = values.tocoo()
        return sparse.csr_array((cells.data, (places[0][cells.row], places[1][cells.col])), shape)
    placed = np.zeros(shape, values.dtype)
    placed[np.ix_(*places)] = values
    return placed


def as_layer(data: Any, given: tuple[Any, Any], bipartite: bool, name: str) -> Layer:
    """A matrix of any kind, checked."""
    if hasattr(data, "adj"):
        return _from_networkx(data, given, bipartite, name)
    if is_xarray(data):
        data = data.to_pandas()
    if isinstance(data, pd.DataFrame):
        return _from_frame(data, bipartite, name)
    try:
        values = data if sparse.issparse(data) else np.asanyarray(data)
    except ValueError as error:
        raise ValueError(f"{name} is not a matrix: its rows differ in length") from error
    require_numbers(values, name)
    if values.ndim != 2 or not (bipartite or values.shape[0] == values.shape[1]):
        hint = _BIPARTITE * (values.ndim == 2 and name.endswith("endog"))
        raise ValueError(f"{name} must be a square matrix; its shape is {values.shape}{hint}")
    if sparse.issparse(values):
        if not getattr(values, "has_canonical_format", True):
            # Repeated entries add up. A narrow dtype could not hold their sum.
            values = type(values)(values, dtype=float, copy=True)
            values.sum_duplicates()
        values = sparse.csr_array(values)
    return Layer(values, None)


def _from_frame(frame: pd.DataFrame, bipartite: bool, name: str) -> Layer:
    rows, columns = (checked_labels(axis, None, name) for axis in frame.axes)
    if not (bipartite or rows.isin(columns).any()):
        raise ValueError(
            f"{name} has no label that is both in its index ({rows[:1].tolist()}, ...) and among "
            f"its columns ({columns[:1].tolist()}, ...); a matrix needs the same nodes on both, "
            "and a list of edges goes to from_formula or from_edges"
            + _BIPARTITE
            * name.endswith("endog")
        )
    for column, dtype in frame.dtypes.items():
        if not pd.api.types.is_numeric_dtype(dtype) or dtype.kind == "c":
            raise TypeError(f"{name} must hold real numbers; its column {column!r} is {dtype}")
    return Layer(frame.to_numpy(dtype=float, na_value=np.nan), (rows, columns))


def _from_networkx(graph: Any, given: tuple[Any, Any], bipartite: bool, name: str) -> Layer:
    import networkx

    labels = checked_labels(list(graph), None, name)
    try:
        values = networkx.to_scipy_sparse_array(graph, dtype=float) if len(graph) else None
    except (TypeError, ValueError) as error:
        raise TypeError(f"the weights of {name} must be real numbers ({error})") from error
    values = sparse.csr_array((0, 0)) if values is None else values
    if not bipartite:
        return Layer(values, (labels, labels))
    if given[0] is None or given[1] is None:
        raise ValueError("a bipartite NetworkX graph needs nodes=(sender labels, receiver labels)")
    sends = labels.isin(given[0])
    across = values[sends][:, ~sends]
    if across.nnz * (2 - graph.is_directed()) < values.nnz:
        raise ValueError(f"{name} has an edge that does not go from a sender to a receiver")
    return Layer(across, (labels[sends], labels[~sends]))


def _from_xarray(
    data: Any, given: tuple[Any, Any], layers: Any, bipartite: bool
) -> tuple[Any, ...]:
    """The data, nodes and layers of an xarray. A lazy one stays lazy unless it must be aligned."""
    own, rows, columns = (data.indexes.get(dimension) for dimension in data.dims)
    if rows is None or columns is None:
        return data.data, given, own if layers is None else layers
    if given[0] is given[1] is layers is None and (bipartite or rows.equals(columns)):
        return data.data, (rows, columns), own
    if own is not None and own.equals(rows) and not rows.isin(columns).any() and not bipartite:
        raise ValueError(f"layers must come first; pass array.transpose({data.dims[2]!r}, ...)")
    return [*data] if own is None else dict(zip(own, data, strict=True)), given, layers


def in_layer_order(by_layer: Mapping[Any, Any], layers: pd.Index, name: str) -> list[Any]:
    """The entry of each layer."""
    places = pd.Index(list(by_layer), tupleize_cols=False).get_indexer(layers)
    for label in layers[places < 0]:
        raise ValueError(f"{name} has no layer {label!r}; {near_matches(label, by_layer)}")
    entries = list(by_layer.values())
    return [entries[place] for place in places]


def _check_stack(data: Any, bipartite: bool, name: str) -> None:
    if isinstance(data, pd.DataFrame):
        raise TypeError(
            f"{name} must be a (T, n, n) array or a list of layers; for one layer pass [frame], "
            "and for a long table use from_formula"
        )
    if sparse.issparse(data) or not all(
        hasattr(data, a) for a in ("shape", "dtype", "__getitem__")
    ):
        raise TypeError(
            f"{name} must be a (T, n, n) array, or a list or a dict of layers; got "
            f"{type(data).__name__}"
        )
    require_numbers(data, name)
    if len(shape := tuple(data.shape)) != 3:
        hint = f"; for one layer pass {name}[None]" * (len(shape) == 2)
        raise ValueError(f"{name} must have the shape (T, n, n); got {shape}{hint}")
    if shape[1] != shape[2] and not bipartite:
        hint = f"; for layers last pass np.moveaxis({name}, -1, 0)" * (shape[0] == shape[1])
        hint += _BIPARTITE * (name == "endog")
        raise ValueError(f"{name} must have the shape (T, n, n), layers first; got {shape}{hint}")


def require_numbers(values: Any, name: str) -> None:
    """Refuse text, objects, dates and complex numbers."""
    if getattr(values.dtype, "kind", "O") not in "biuf":
        raise TypeError(f"{name} must hold real numbers; its dtype is {values.dtype}")

"""The response and the regressors of a model, from whatever holds them to cells on its labels."""

from collections.abc import Mapping
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mlnet._typing import Array
from mlnet.arguments import near_matches
from mlnet.data.align import Aligned, as_layer, in_layer_order, is_one_layer, require_numbers
from mlnet.data.axes import UNNAMED, AxisNames, is_xarray, oriented, roles
from mlnet.data.labels import checked_labels
from mlnet.data.limits import check_cells, check_dense_size, check_scratch_space
from mlnet.engine.cluster import ClusterLayers, client_for
from mlnet.engine.storage import MAX_CELLS_READ, SparseLayers, unpacked


def response_cells(aligned: Aligned, bipartite: bool) -> tuple[Any, Array | None]:
    """The ``(T, n1, n2)`` response and its mask. An array is neither copied nor converted."""
    y, shape = aligned.matrices, (len(aligned.layers), *map(len, aligned.nodes))
    if shape[0] < 1 or min(shape[1:]) < 3:
        raise ValueError(
            f"a model needs at least one layer, three senders and three receivers; there are "
            f"{shape[0]}, {shape[1]} and {shape[2]}"
        )
    check_cells(shape)
    if isinstance(y, list) and all(map(sparse.issparse, y)):
        y = SparseLayers.of(y, aligned.present)
        return y[:, :, :] if y.size <= MAX_CELLS_READ else y, None
    if isinstance(y, list):
        check_dense_size(shape, bipartite)
        layers = [layer.toarray() if sparse.issparse(layer) else layer for layer in y]
        y = np.ma.stack(layers) if any(map(np.ma.isMaskedArray, layers)) else np.array(layers)
        if aligned.present is not None:
            senders, receivers = aligned.present
            y = np.ma.masked_where(~(senders[:, :, None] & receivers[:, None]), y, copy=False)
    elif (client := client_for(y)) is not None:
        return ClusterLayers.of(y, client), None
    elif not isinstance(y, np.ndarray):
        check_scratch_space(prod(shape) * y.dtype.itemsize)
        y = unpacked(y)
    return np.asarray(y), np.ma.getmaskarray(y) if np.ma.is_masked(y) else None


def regressor_cells(
    values: Any,
    nodes: tuple[pd.Index, pd.Index],
    layers: pd.Index,
    name: str,
    axes: AxisNames = UNNAMED,
    by_label_only: bool = False,
) -> Array:
    """A covariate, offset or the like as an array that broadcasts to the cells.

    Labelled values are aligned, and are NaN for the nodes that they lack. ``axes`` names the axes
    of the response. With ``by_label_only``, values that vary by node must have labels.
    """
    shape = (len(layers), *map(len, nodes))
    if is_xarray(values):
        return _from_xarray(values, (layers, *nodes), axes, name, by_label_only)
    if isinstance(values, Mapping):
        values = in_layer_order(values, layers, name)
    several = isinstance(values, list | tuple) and not is_one_layer(values)
    parts = list(values) if several else [values]
    if all(map(is_one_layer, parts)) and not all(isinstance(p, np.ndarray | list) for p in parts):
        check_dense_size((len(parts), *shape[1:]), True)
        by_label_only &= any(sparse.issparse(p) or isinstance(p, np.ndarray) for p in parts)
        values = np.array([_on_nodes(oriented(part, axes, name), nodes, name) for part in parts])
    array = broadcastable(values, shape, name)
    if by_label_only and array.shape[1:] != (1, 1):
        raise _needs_labels(name)
    return array


def _needs_labels(name: str) -> ValueError:
    return ValueError(
        f"{name} has no labels, and the layers of endog list their nodes in different orders; "
        "pass it as a DataFrame, or give its order as nodes"
    )


def _from_xarray(
    data: Any, labels: tuple[pd.Index, ...], axes: AxisNames, name: str, by_label_only: bool
) -> Array:
    """Dimensions are matched by name, and then coordinates by label. It may lack dimensions."""
    require_numbers(data, name)
    found = roles(data, axes, name)
    check_dense_size(tuple(len(labels[r]) if r in found else 1 for r in range(3)), True)
    array = np.asarray(data, dtype=float)
    for axis, (dimension, role) in enumerate(zip(data.dims, found, strict=True)):
        if (own := data.indexes.get(dimension)) is None:
            if by_label_only and role and array.shape[axis] > 1:
                raise _needs_labels(name)
        elif not checked_labels(own, None, name).equals(labels[role]):
            places = own.get_indexer(labels[role])
            if role:
                _require_shared(labels[role], own, name)
            elif places.min() < 0:
                lacking = labels[0].tolist()[places.argmin()]
                raise ValueError(f"{name} has no layer {lacking!r}; {near_matches(lacking, own)}")
            array = array.take(places, axis)
            np.moveaxis(array, axis, 0)[places < 0] = np.nan
    lacked = tuple(role for role in range(3) if role not in found)
    array = np.expand_dims(array.transpose(np.argsort(found)), lacked)
    return broadcastable(np.asarray(array, order="C"), tuple(map(len, labels)), name)


def _require_shared(nodes: pd.Index, own: pd.Index, name: str) -> None:
    if not nodes.isin(own).any():
        raise ValueError(
            f"{name} has labels such as {own.tolist()[0]!r}, and the nodes such as "
            f"{nodes.tolist()[0]!r}; give the model the same ones as nodes, or pass an array"
        )


def _on_nodes(matrix: Any, nodes: tuple[pd.Index, pd.Index], name: str) -> Array:
    values, labels = as_layer(matrix, nodes, not nodes[0].equals(nodes[1]), name)
    values = values.toarray() if sparse.issparse(values) else values
    if labels is None:
        return values
    for side, own in zip(nodes, labels, strict=True):
        _require_shared(side, own, name)
    return pd.DataFrame(values, *labels).reindex(index=nodes[0], columns=nodes[1]).to_numpy(float)


def broadcastable(values: Any, shape: tuple[int, ...], name: str) -> Array:
    """Numbers as a three-dimensional array that broadcasts to the cells."""
    if isinstance(values, pd.Series):
        raise TypeError(
            f"{name} is a Series, which could run over layers, senders or receivers; say which, "
            "as in series.rename_axis('sender').to_xarray(), or pass an array or a matrix"
        )
    array = np.asanyarray(values)
    require_numbers(array, name)
    padded = (1,) * (3 - array.ndim) + array.shape
    if array.ndim > 3 or any(a not in (1, b) for a, b in zip(padded, shape, strict=True)):
        raise ValueError(f"{name} has the shape {array.shape}, which does not broadcast to {shape}")
    return np.ma.filled(array.astype(np.float64, copy=False), np.nan).reshape(padded)

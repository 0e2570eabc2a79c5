"""Checked graphs for the blockmodels: sparse ones stay sparse."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from mlnet._typing import Array
from mlnet.data.align import Aligned, align, is_one_layer
from mlnet.data.limits import check_dense_size
from mlnet.data.symmetry import rounding_tolerance

#: A float64 array or a CSR array.
Matrix = Any
#: The correlations between this many layers take 200 MB.
MAX_LAYERS = 5_000


class GraphData(NamedTuple):
    """``complete`` marks the nodes that every layer has; ``single`` if one graph was given.

    If ``hollow``, the diagonals are zero and are no observations.
    """

    matrices: list[Matrix]
    symmetric: bool
    binary: bool
    hollow: bool
    nodes: pd.Index
    layers: pd.Index
    complete: Array
    single: bool


def build_graphs(
    data: Any, nodes: Any, layers: Any, directed: bool | None, self_loops: bool, name: str
) -> GraphData:
    """From one graph or several, of any kind that `align` takes."""
    single = is_one_layer(data)
    aligned = align([data] if single else data, nodes, layers, False, name)
    size, n_layers = len(aligned.nodes[0]), len(aligned.layers)
    if size < 3 or not 0 < n_layers <= MAX_LAYERS:
        raise ValueError(
            f"{name} needs three nodes or more, and 1 to {MAX_LAYERS:,} layers; it has {size:,} "
            f"and {n_layers:,}"
        )
    stacked = not isinstance(aligned.matrices, list)
    n_dense = n_layers if stacked else sum(not sparse.issparse(a) for a in aligned.matrices)
    check_dense_size((n_dense, size, size), False)
    complete = np.ones(size, dtype=bool)
    if aligned.present is not None:
        complete = np.all(aligned.present, axis=(0, 1))

    matrices, binary, symmetric = [], True, not directed
    for layer in range(n_layers):
        given = aligned.matrices[layer]
        matrix = _as_float(given, self_loops)
        if (edges := _as_binary(matrix)) is None:
            matrix, absent = _without_absent(matrix)
            _require_finite(matrix, aligned, layer, name)
            complete &= ~absent
            edges = _as_binary(matrix) if absent.any() else None
        if (
            symmetric
            and (odd := _asymmetric(matrix if edges is None else edges, given.dtype)).sum()
        ):
            if directed is not None:
                cell = _cell_name(odd, aligned, layer)
                raise ValueError(
                    f"directed=False, but the edge {cell} differs from its reverse; make {name} "
                    "symmetric, or pass directed=True"
                )
            symmetric = False
        matrices.append(matrix)
        binary &= edges is not None
    return GraphData(
        matrices,
        symmetric,
        bool(binary),
        not self_loops,
        aligned.nodes[0],
        aligned.layers,
        complete,
        single,
    )


def _as_float(layer: Any, self_loops: bool) -> Matrix:
    """A dense layer is copied only if it has to change."""
    if sparse.issparse(layer):
        matrix = layer.astype(float)
        if not self_loops and matrix.diagonal().any():
            matrix.data[matrix.tocoo().row == matrix.indices] = 0
        matrix.eliminate_zeros()
        return matrix
    filled = np.ma.filled(layer.astype(float), np.nan) if np.ma.isMaskedArray(layer) else layer
    matrix = np.ascontiguousarray(filled, dtype=float)
    if not self_loops and np.any(matrix.diagonal() != 0):
        matrix = matrix.copy()
        np.fill_diagonal(matrix, 0)
    return matrix


def _as_binary(matrix: Matrix) -> Matrix | None:
    """The matrix in its cheapest form if all its cells are 0 or 1."""
    values = matrix.data if sparse.issparse(matrix) else matrix
    if np.count_nonzero(ones := values == 1) < np.count_nonzero(values != 0):
        return None
    return ones if values is matrix else matrix


def _without_absent(matrix: Matrix) -> tuple[Matrix, Array]:
    """A node whose cells are all missing is absent. Zeros stand in for them, and it is marked."""
    missing, size = _marked(matrix, np.isnan), matrix.shape[0]
    counts = missing.sum(axis=0) + missing.sum(axis=1) - 2 * missing.diagonal()
    if (absent := counts == 2 * (size - 1)).any():
        cells = sparse.coo_array(matrix)
        kept = ~(absent[cells.row] | absent[cells.col])
        matrix = sparse.csr_array(
            (cells.data[kept], (cells.row[kept], cells.col[kept])), cells.shape
        )
    return matrix, absent


def _marked(matrix: Matrix, condition: Callable[[Array], Array]) -> Matrix:
    if not sparse.issparse(matrix):
        return condition(matrix)
    return sparse.csr_array((condition(matrix.data), matrix.indices, matrix.indptr), matrix.shape)


def _asymmetric(matrix: Matrix, dtype: np.dtype) -> Matrix:
    """Marks the edges that differ from their reverse by more than rounding in ``dtype``."""
    if not (differs := matrix != matrix.T).sum() or matrix.dtype == bool:
        return differs
    edges = matrix.data if sparse.issparse(matrix) else matrix[matrix != 0]
    tolerance = rounding_tolerance(edges.min(), edges.max(), dtype)
    return abs(matrix - matrix.T) > float(tolerance)


def _require_finite(matrix: Matrix, aligned: Aligned, layer: int, name: str) -> None:
    if not (bad := _marked(matrix, lambda values: ~np.isfinite(values))).sum():
        return
    raise ValueError(
        f"{name} is missing or infinite in {bad.sum():,} cells, such as that "
        f"{_cell_name(bad, aligned, layer)}; spectral methods need every cell, so fill them in or "
        "drop those nodes, or use MultilayerLSM"
    )


def _cell_name(marked: Matrix, aligned: Aligned, layer: int) -> str:
    sender, receiver = (aligned.nodes[0][places[0]] for places in marked.nonzero())
    where = f" in layer {aligned.layers[layer]}" * (len(aligned.layers) > 1)
    return f"from {sender} to {receiver}{where}"

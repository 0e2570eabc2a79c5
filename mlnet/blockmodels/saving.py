"""Graphs and their decompositions as dicts that `mlnet.storage.archive` takes, and back."""

from typing import Any

import numpy as np
from scipy import sparse

from mlnet.data.graphs import GraphData
from mlnet.spectral.graphs import Matrix
from mlnet.spectral.spectrum import Spectrum
from mlnet.storage.labels import index_from_dict, index_to_dict


def graphs_to_dict(data: GraphData) -> dict[str, Any]:
    return {
        "matrices": [_matrix_to_dict(matrix, data.binary) for matrix in data.matrices],
        "symmetric": data.symmetric,
        "binary": data.binary,
        "self_loops": not data.hollow,
        "nodes": index_to_dict(data.nodes),
        "layers": index_to_dict(data.layers),
        "in_every_layer": data.complete,
        "single_graph": data.single,
    }


def graphs_from_dict(saved: dict[str, Any]) -> GraphData:
    return GraphData(
        matrices=list(map(_matrix_from_dict, saved["matrices"])),
        symmetric=saved["symmetric"],
        binary=saved["binary"],
        hollow=not saved["self_loops"],
        nodes=index_from_dict(saved["nodes"]),
        layers=index_from_dict(saved["layers"]),
        complete=saved["in_every_layer"],
        single=saved["single_graph"],
    )


def _matrix_to_dict(matrix: Matrix, binary: bool) -> dict[str, Any]:
    if sparse.issparse(matrix):
        return {"values": matrix.data, "columns": matrix.indices, "row_starts": matrix.indptr}
    return {"dense": matrix.astype(bool) if binary else matrix}


def _matrix_from_dict(saved: dict[str, Any]) -> Matrix:
    if "dense" in saved:
        return np.ascontiguousarray(saved["dense"], dtype=float)
    size = len(saved["row_starts"]) - 1
    parts = saved["values"], saved["columns"], saved["row_starts"]
    matrix = sparse.csr_array(parts, shape=(size, size))
    # SciPy's products trust the indices.
    matrix.check_format()
    return matrix


def spectrum_to_dict(spectrum: Spectrum) -> dict[str, Any]:
    return {
        "values": spectrum.values,
        "left_vectors": spectrum.left,
        "right_vectors": None if spectrum.right is spectrum.left else spectrum.right,
        "row_squares": spectrum.sum_squares[0],
        "column_squares": spectrum.sum_squares[1],
    }


def spectrum_from_dict(saved: dict[str, Any]) -> Spectrum:
    left, right = saved["left_vectors"], saved["right_vectors"]
    squares = saved["row_squares"], saved["column_squares"]
    return Spectrum(saved["values"], left, left if right is None else right, squares)

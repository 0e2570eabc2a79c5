"""Adjacency matrices on one set of nodes, and their connected components."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg.blas import dsymv

from mlnet._typing import Array

#: A float64 array or a CSR array.
Matrix = Any
#: A component with a smaller share of the largest one's nodes is left out of an embedding.
MIN_COMPONENT_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class Graphs:
    """One or more layers. If ``hollow``, their diagonals are zero and are no observations."""

    layers: Sequence[Matrix]
    symmetric: bool
    binary: bool
    hollow: bool

    @property
    def n_nodes(self) -> int:
        return int(self.layers[0].shape[0])

    @property
    def transposed(self) -> "Graphs":
        return self if self.symmetric else self._reversed

    @property
    def sides(self) -> list["Graphs"]:
        """The graphs as the senders see them and, if that differs, as the receivers do."""
        return [self] if self.symmetric else [self, self.transposed]

    @cached_property
    def _reversed(self) -> "Graphs":
        return replace(
            self, layers=[a.T.tocsr() if sparse.issparse(a) else a.T for a in self.layers]
        )

    @cached_property
    def merged(self) -> "Graphs":
        """One undirected layer, the sum over all layers and both directions."""
        total: Matrix = sum(self.layers)
        return Graphs([total if self.symmetric else total + total.T], True, False, self.hollow)

    def select(self, *layers: int) -> "Graphs":
        return replace(self, layers=[self.layers[layer] for layer in layers])

    def among(self, kept: Array) -> "Graphs":
        """The graphs that the marked nodes induce."""
        return self if kept.all() else replace(self, layers=[a[kept][:, kept] for a in self.layers])

    def squared(self, layer: int) -> Matrix:
        """A layer with each entry squared."""
        return self.layers[layer] if self.binary else self.layers[layer] ** 2

    def row(self, node: int) -> Array:
        """``(L, n)``: one node's edges."""
        return np.array([dense(a[node : node + 1])[0] for a in self.layers])

    def times(self, columns: Array) -> Array:
        """``(L, n, w)``: each layer times an ``(n, w)`` matrix."""
        return np.array([multiply(a, columns, self.symmetric) for a in self.layers])

    @cached_property
    def degrees(self) -> Array:
        """``(L, n)``: the sums of the rows."""
        return self.times(np.ones((self.n_nodes, 1)))[..., 0]

    @cached_property
    def sum_squares(self) -> Array:
        """``(L, n)``: the sums of squares of the rows."""
        return self.degrees if self.binary else np.array([row_sum_squares(a) for a in self.layers])

    @cached_property
    def edge_size(self) -> Array:
        """``(L, 1, 1)``: the typical weight, ``sum a^2 / sum |a|``; 1 in an empty layer."""
        totals = np.array([abs(a).sum() for a in self.layers])
        sizes = np.divide(
            self.sum_squares.sum(axis=1), totals, np.ones(len(totals)), where=totals > 0
        )
        return sizes[:, None, None]

    @cached_property
    def nonnegative(self) -> bool:
        return self.binary or all(a.min() >= 0 for a in self.layers)

    @cached_property
    def components(self) -> Array:
        """Each node's component, where an edge in any layer and either direction connects."""
        from scipy.sparse.csgraph import connected_components

        # A few steps of breadth-first search cover most dense graphs, with no sparse copy.
        reached = np.arange(self.n_nodes) == self.sum_squares[0].argmax()
        for a in [*self.layers] * 3:
            reached |= a @ reached.astype(float) != 0
            if reached.all():
                return np.zeros(self.n_nodes, dtype=int)
        union = sum(sparse.csr_array(a != 0) for a in self.layers)
        return connected_components(union, directed=False)[1]

    def in_large_component(self) -> Array:
        """Mark the nodes that are neither isolated nor in a tiny component."""
        sizes = np.bincount(self.components)
        return sizes[self.components] >= max(2, MIN_COMPONENT_SHARE * sizes.max())


def multiply(matrix: Matrix, columns: Array, symmetric: bool) -> Array:
    """``matrix @ thin``. For a few columns, reading half of a dense matrix is much faster."""
    if not (symmetric and isinstance(matrix, np.ndarray) and 0 < columns.shape[1] <= 6):
        return matrix @ columns
    by_column = matrix if matrix.flags.f_contiguous else matrix.T
    image = np.empty(columns.shape)
    for k in range(columns.shape[1]):
        image[:, k] = dsymv(1.0, by_column, columns[:, k])
    return image


def dense(matrix: Matrix) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def row_sum_squares(matrix: Matrix) -> Array:
    """The sum of squares of each row."""
    if sparse.issparse(matrix):
        return (matrix**2).sum(axis=1)
    return np.einsum("ij,ij->i", matrix, matrix)

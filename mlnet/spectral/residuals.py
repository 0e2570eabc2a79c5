"""Products of the residuals of low-rank fits, as matrices that are never formed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from mlnet._typing import Array
from mlnet.spectral.graphs import Graphs, multiply


@dataclass(frozen=True, eq=False)
class Residuals:
    """``R = A - left right'`` for a graph of one layer.

    Summed over many cells, their products estimate variances and covariances whatever the edges'
    distribution.
    """

    graph: Graphs
    left: Array
    right: Array

    @cached_property
    def transposed(self) -> "Residuals":
        return Residuals(self.graph.transposed, self.right, self.left)

    @cached_property
    def diagonal(self) -> Array:
        """The fit on the diagonal that a hollow graph lacks; zero if it has loops."""
        return np.einsum("ik,ik->i", self.left, self.right) * self.graph.hollow

    @cached_property
    def sum_squares(self) -> Array:
        """The sum of squares of each row."""
        return self.squares_times(np.ones((len(self.right), 1)))[:, 0].clip(0)

    def squares_times(self, columns: Array) -> Array:
        """``(R * R) @ thin``."""
        return self.products_times(self, columns)

    def products_times(self, other: "Residuals", columns: Array) -> Array:
        """``(R * other) @ thin``."""
        (own,), (others,) = self.graph.layers, other.graph.layers
        both = self.graph.squared(0) if other is self else own * others
        result = multiply(both, columns, self.graph.symmetric)
        result -= (self.diagonal * other.diagonal)[:, None] * columns
        for left, right in zip(self.left.T, self.right.T, strict=True):
            weighted = right[:, None] * columns
            fitted = other.left @ (other.right.T @ weighted)
            result += left[:, None] * (
                fitted - (1 + (other is self)) * other.graph.times(weighted)[0]
            )
        if other is not self:
            for left, right in zip(other.left.T, other.right.T, strict=True):
                result -= left[:, None] * self.graph.times(right[:, None] * columns)[0]
        return result

    def form_covariance(self, other: "Residuals", left: Array, right: Array) -> Array:
        """``(d^2, d^2)``: between the entries of ``left' A right`` in this layer and in another.

        It is clustered by pair, so an edge may depend on its reverse and on itself in other layers.
        """
        shape = (left.shape[1],) * 4
        same = outer_rows(left, left).T @ self.products_times(other, outer_rows(right, right))
        same = np.einsum("kaqb->kqab", same.reshape(shape))
        if self.graph.symmetric:
            return (same + same.swapaxes(2, 3)).reshape(left.shape[1] ** 2, -1)
        back = self.products_times(other.transposed, outer_rows(right, left))
        back = np.einsum("kbqa->kqab", (outer_rows(left, right).T @ back).reshape(shape))
        return (same + back).reshape(left.shape[1] ** 2, -1)


def outer_rows(first: Array, second: Array) -> Array:
    """The outer product of each pair of rows, flattened."""
    return (first[:, :, None] * second[:, None]).reshape(len(first), -1)


def layer_correlation(graphs: Graphs, left: Array, right: Array) -> Array:
    """``(L, L)``: the correlation of a cell's residuals in two layers.

    Layer ``l`` is fitted by ``left[l] right[l]'``, its projection on a subspace that they share.
    """
    size = graphs.n_nodes
    diagonals = np.einsum("lik,lik->li", left, right) * graphs.hollow
    # One factor is the same in every layer, so the fits' inner products need only the other.
    common, own = (left[0], right) if left.strides[0] == 0 else (right[0], left)
    fits = (own @ np.linalg.qr(common).R.T).reshape(len(own), -1)
    products = -(fits @ fits.T) - diagonals @ diagonals.T
    if any(map(sparse.issparse, graphs.layers)):
        cells = [sparse.coo_array(a) for a in graphs.layers]
        places = np.concatenate([each.row.astype(np.int64) * size + each.col for each in cells])
        values = np.concatenate([each.data for each in cells])
        starts = np.cumsum([0, *(each.nnz for each in cells)])
        flat = sparse.csr_array((values, np.unique(places, return_inverse=True)[1], starts))
        products += (flat @ flat.T).toarray()
    else:
        # Single precision counts the shared edges of a band exactly.
        dtype = np.float32 if graphs.binary else float
        for start in range(0, size, step := max(1, 2**20 // (size * len(own)))):
            flat = np.array([a[start : start + step].ravel() for a in graphs.layers], dtype)
            products += flat @ flat.T
    spread = np.sqrt(np.diag(products).clip(1e-300))
    correlation = (products / np.outer(spread, spread)).clip(-1, 1)
    np.fill_diagonal(correlation, 1)
    return correlation

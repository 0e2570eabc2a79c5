"""The omnibus embedding, from products with the layers alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlnet._typing import Array
from mlnet.spectral.graphs import Graphs, multiply
from mlnet.spectral.joint import Joint, Spectra
from mlnet.spectral.residuals import Residuals
from mlnet.spectral.rows import Rows
from mlnet.spectral.solvers import eigenpairs
from mlnet.spectral.spectrum import Spectrum, check_rank


@dataclass(frozen=True, eq=False)
class OmnibusRows(Rows):
    """A position is a weighted mean over the layers, with the weights ``shares``.

    A hypothesised position moves each layer's fit in proportion to its weight.
    """

    shares: Array
    #: The rows of the mean position, with which those of a layer share the residuals.
    of_mean: Rows | None = None

    @cached_property
    def correlation(self) -> Array:
        return super().correlation if self.of_mean is None else self.of_mean.correlation

    def linearised(self, node: int, at: Array) -> tuple[Array, Array]:
        moves = np.outer(self.shares / (self.shares @ self.shares), at - self.positions[node])
        return np.einsum("ljk,lk->lj", self.right, self.left[:, node] + moves), self.influence


def omnibus_spectra(graphs: Graphs, rank: int) -> Spectra:
    """That of the matrix whose block ``(l, m)`` is ``(A_l + A_m) / 2``."""
    values, vectors = _leading(graphs, rank)
    check_rank(values)
    _, left, right = _layer_fits(graphs, values, vectors)
    variances = [
        Residuals(graphs.select(m), left[m], right[m]).sum_squares for m in range(len(left))
    ]
    return Spectra([_with_noise(values, vectors, np.array(variances))])


def _layer_fits(graphs: Graphs, values: Array, vectors: Array) -> tuple[Array, Array, Array]:
    """Each layer's positions, and the factors of its rows' regression on the mean positions."""
    own = vectors.reshape(len(graphs.layers), -1, len(values)) * np.sqrt(np.abs(values))
    right = np.broadcast_to(own.mean(axis=0) * np.sign(values), own.shape)
    return own, graphs.times(right[0]) @ np.linalg.pinv(right[0].T @ right[0]), right


def omnibus(graphs: Graphs, decomposed: Spectra) -> Joint:
    """Each node's position in each layer, and the mean of those."""
    (spectrum,), n_layers = decomposed.parts, len(graphs.layers)
    own, left, right = _layer_fits(graphs, spectrum.values, spectrum.left)
    mean = own.mean(axis=0)

    def rows(weights: Array, of_mean: Rows | None = None) -> Rows:
        """Those of a weighted mean of the layers' positions."""
        influence = (own + np.multiply.outer(weights, n_layers * mean)) / (
            2 * spectrum.effective_values
        )
        shares = (weights + 1 / n_layers) / 2
        positions = np.tensordot(weights, own, 1)
        return OmnibusRows(graphs, positions, influence, left, right, shares, of_mean)

    of_mean = rows(np.full(n_layers, 1 / n_layers))
    return Joint([of_mean], spectrum.clear, lambda layer, _: rows(np.eye(n_layers)[layer], of_mean))


def _leading(graphs: Graphs, rank: int) -> tuple[Array, Array]:
    """The largest eigenpairs whose vectors are nearly the same in all layers.

    Where layers differ, each dimension has a second eigenvalue of the opposite sign, whose vector
    describes only the differences. Those are skipped.
    """
    n_layers, size = len(graphs.layers), graphs.n_nodes

    def product(stacked: Array) -> Array:
        parts = stacked.reshape(n_layers, size, -1)
        total = parts.sum(axis=0)
        both = np.array(
            [
                [multiply(a, total, True), multiply(a, x, True)]
                for a, x in zip(graphs.layers, parts, strict=True)
            ]
        )
        return (both[:, 0] + both[:, 1].sum(axis=0)).reshape(stacked.shape) / 2

    count = rank
    while True:
        values, vectors = eigenpairs(product, n_layers * size, count)
        agreement = np.sum(vectors.reshape(n_layers, size, -1).sum(axis=0) ** 2, axis=0) / n_layers
        twins = agreement < 0.45
        if count - twins.sum() >= rank or count >= 2 * rank:
            kept = np.sort(np.argsort(twins, kind="stable")[:rank])
            return values[kept], vectors[:, kept]
        count = min(rank + twins.sum(), 2 * rank)


def _with_noise(values: Array, vectors: Array, variances: Array) -> Spectrum:
    """The spectrum, with the sums of squares that equivalent independent noise would give."""
    n_layers = len(variances)
    noise = ((n_layers**2 + 2 * n_layers) * variances + variances.sum(axis=0)).ravel() / 4
    sum_squares = noise + vectors**2 @ values**2
    return Spectrum(values, vectors, vectors, (sum_squares, sum_squares))

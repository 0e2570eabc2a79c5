"""Embeddings of many layers in which each node has one position.

Each method has two steps. The first, such as `mase_spectra`, does the costly decompositions, and
its result is what a saved file keeps. The second, such as `mase`, derives the positions and their
errors from those.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlnet._typing import Array
from mlnet.spectral.adjacency import adjacency_rows
from mlnet.spectral.graphs import Graphs, Matrix
from mlnet.spectral.rows import Rows
from mlnet.spectral.solvers import Product, eigenpairs, signed
from mlnet.spectral.spectrum import Spectrum, check_rank, decompose, from_left

HETEROPCA_ROUNDS = 8
WEIGHT_ROUNDS = 4


@dataclass(frozen=True, eq=False)
class Joint:
    """An embedding of several layers.

    Attributes
    ----------
    sides
        The senders' rows, and the receivers' if the graphs are directed.
    in_layer
        The senders' (0) or receivers' (1) rows in one layer, for the methods in which nodes may
        move.
    """

    sides: list[Rows]
    clear: Array
    in_layer: Callable[[int, int], Rows] | None = None


class Spectra(NamedTuple):
    """The decompositions behind an embedding, and the layers' weights if it has any."""

    parts: list[Spectrum]
    weights: Array | None = None


class Basis(NamedTuple):
    """Orthonormal ``(n, d)`` vectors, with the influence that `Rows` describes."""

    vectors: Array
    influence: Array


def mase_spectra(graphs: Graphs, rank: int) -> Spectra:
    """One for each layer."""
    return Spectra([decompose(a, rank, graphs.symmetric) for a in graphs.layers])


def mase(graphs: Graphs, decomposed: Spectra) -> Joint:
    """The subspace that is closest to those of the single layers."""
    spectra, rank = decomposed.parts, len(decomposed.parts[0].values)
    sides = [spectra, [each.transposed for each in spectra]][: len(graphs.sides)]
    bases: list[Basis] = []
    for side in sides[::-1]:
        stacked = np.hstack([each.left for each in side])
        values, axes = eigenpairs((stacked.T @ stacked).__matmul__, stacked.shape[1], rank, "LA")
        check_rank(values)
        vectors = signed(stacked @ axes / np.sqrt(values))
        influence = [
            each.right / each.effective_values @ (each.left.T @ vectors / values) for each in side
        ]
        bases.insert(0, Basis(vectors, np.array(influence)))
    # A dimension is clear if it lies mostly in a clear part of some layer.
    seen = [np.sum((each.left[:, each.clear].T @ vectors) ** 2, axis=0) for each in spectra]
    return Joint(_shared(graphs, bases), np.max(seen, axis=0) > 0.4)


def side_by_side_spectra(graphs: Graphs, rank: int, rounds: int | None) -> Spectra:
    """`side_by_side` for the senders and, if the graphs are directed, for the receivers."""
    spectra = [side_by_side(side, rank, rounds) for side in graphs.sides]
    check_rank(spectra[0].values)
    return Spectra(spectra)


def unfolded(graphs: Graphs, decomposed: Spectra) -> Joint:
    """The singular vectors of the layers side by side."""
    sides, spectra, rank = graphs.sides, decomposed.parts, len(decomposed.parts[0].values)
    rows = [adjacency_rows(side, spectrum) for side, spectrum in zip(sides, spectra, strict=True)]

    def in_layer(layer: int, side: int) -> Rows:
        # The other side's nodes are the anchors.
        other = (1 - side) % len(sides)
        spectrum, anchors = spectra[other], rows[other].positions[None]
        own = spectrum.right.reshape(len(graphs.layers), -1, rank)[layer] * np.sqrt(spectrum.values)
        influence = anchors / spectrum.transposed.effective_values
        return Rows(sides[other].transposed.select(layer), own, influence, own[None], anchors)

    return Joint(rows, spectra[0].clear, in_layer)


def heteropca(graphs: Graphs, decomposed: Spectra) -> Joint:
    """The eigenvectors of ``sum_l A_l A_l'``, with its diagonal imputed from the fit."""
    spectra, shape = decomposed.parts, (len(graphs.layers), graphs.n_nodes, -1)
    bases = [
        Basis(each.left, (each.right / each.effective_values).reshape(shape)) for each in spectra
    ]
    return Joint(_shared(graphs, bases), spectra[0].clear)


def weighted_spectra(graphs: Graphs, rank: int, weights: Array | None = None) -> Spectra:
    """That of a weighted sum of the layers; by default with the best weights."""
    if weights is None:
        bases = [side_by_side(side, rank, rounds=0).left for side in graphs.sides]
        for _ in range(WEIGHT_ROUNDS):
            spectrum = _of_sum(graphs, rank, _best_weights(graphs, bases[0], bases[-1]))
            bases = [spectrum.left, spectrum.right]
        weights = _best_weights(graphs, *bases)
    spectrum = _of_sum(graphs, rank, weights)
    check_rank(spectrum.values)
    return Spectra([spectrum], weights)


def weighted(graphs: Graphs, decomposed: Spectra) -> Joint:
    """The eigenvectors of a weighted sum of the layers."""
    (spectrum,), weights = decomposed.parts, np.asarray(decomposed.weights)
    sides = [spectrum, spectrum.transposed][: len(graphs.sides)]
    shared = [
        Basis(s.left, np.multiply.outer(weights, s.right / s.effective_values)) for s in sides
    ]
    return Joint(_shared(graphs, shared), spectrum.clear)


def _shared(graphs: Graphs, bases: list[Basis]) -> list[Rows]:
    """The rows of the model ``P_l = U S_l V'``."""
    rows = []
    for side, own, other in zip(graphs.sides, bases, bases[::-1], strict=True):
        scores = own.vectors.T @ side.times(other.vectors)
        left = np.broadcast_to(own.vectors, own.influence.shape)
        rows.append(Rows(side, own.vectors, own.influence, left, other.vectors @ scores.mT))
    return rows


def side_by_side(graphs: Graphs, rank: int, rounds: int | None) -> Spectrum:
    """From ``sum A_l A_l'``. With ``rounds``, its diagonal is deleted and imputed so often."""
    gram, sum_squares = _gram(graphs), graphs.sum_squares.sum(axis=0)[:, None]
    change = sum_squares * (0 if rounds is None else -1)

    def product(x: Array) -> Array:
        return gram(x) + change * x

    for _ in range((rounds or 0) + 1):
        values, vectors = eigenpairs(product, len(sum_squares), rank, "LA")
        change = vectors**2 @ values.clip(0)[:, None] - sum_squares
    images = graphs.transposed.times(vectors).reshape(-1, rank)
    return from_left(vectors, images, (sum_squares[:, 0], graphs.transposed.sum_squares.ravel()))


def _gram(graphs: Graphs) -> Product:
    if any(map(sparse.issparse, graphs.layers)):
        wide = sparse.hstack([sparse.csr_array(a) for a in graphs.layers], format="csr")
        return lambda x: wide @ (wide.T @ x)
    total: Matrix = sum(a @ a.T for a in graphs.layers)
    return total.__matmul__


def _best_weights(graphs: Graphs, left: Array, right: Array) -> Array:
    """The weights that maximise the signal-to-noise ratio of the differences between nodes.

    For equal blocks they are those of the survey's Theorem 28,
    ``(a - b) / (a (1 - a) + (K - 1) b (1 - b))``.
    """
    explained = np.sum((left.T @ graphs.times(right)) ** 2, axis=(1, 2))
    total = graphs.sum_squares.sum(axis=1)
    spread = np.sqrt(np.maximum(total - explained, 1e-12 * total.max()))
    left, right = left - left.mean(axis=0), right - right.mean(axis=0)
    contrasts = (left.T @ graphs.times(right)).reshape(len(spread), -1) / spread[:, None]
    weights = signed(np.linalg.svd(contrasts, full_matrices=False)[0][:, :1])[:, 0] / spread
    return weights / np.abs(weights).sum()


def _of_sum(graphs: Graphs, rank: int, weights: Array) -> Spectrum:
    """The spectrum of the weighted sum, plus the mean level that negative weights would cancel."""
    total, size = sum(w * a for w, a in zip(weights, graphs.layers, strict=True)), graphs.n_nodes
    level = (np.abs(weights) - weights) @ graphs.degrees.mean(axis=1) / size
    return decompose(total, rank, graphs.symmetric, level=level)

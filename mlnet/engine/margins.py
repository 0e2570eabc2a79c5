"""Weighted row and column sums of matrices over the cells, from which all derivatives follow."""

from collections.abc import Callable, Iterable, Sequence
from math import ceil, prod
from typing import Any

import numpy as np

from mlnet._typing import Array
from mlnet.engine.cluster import ClusterLayers
from mlnet.engine.source import Cells, Source
from mlnet.engine.sweep import Sides, in_batches
from mlnet.engine.tiles import LAYER_TILE_CELLS, Tile, by_layer

#: The output of a kernel: matrices with one entry per cell of the tile, and scalars to be summed.
Terms = tuple[Sequence[Array], Sequence[Any] | Array]
CellKernel = Callable[[Cells], Terms]

#: A large sum is split into at least this many batches, so that several threads can share it.
MIN_BATCHES = 8
#: Limiting the tiles in one batch keeps the threads evenly loaded on large data.
MAX_TILES_PER_SUM = 64


def margins(
    source: Source, kernel: CellKernel, probes: Sequence[Sides] = ()
) -> tuple[list[Sides], Array]:
    """Weighted row and column sums of each of the kernel's matrices, layer by layer.

    A *probe* is a pair of thin arrays, ``rows`` and ``columns``, that give the weights. For a
    matrix ``M`` and its probe, the result holds ``sum_j M[t, i, j] columns[t, :, j]`` for each
    sender and ``sum_i M[t, i, j] rows[t, :, i]`` for each receiver. The totals of the kernel's
    scalars are returned as well.
    """
    return _summed(source, kernel, probes, source.tiles_in_use)[:2]


def margins_and_pairs(
    source: Source, kernel: CellKernel, probes: Sequence[Sides]
) -> tuple[list[Sides], Array, list[Array]]:
    """As `margins`; each matrix without a probe is summed over the layers, to ``(n1, n2)``."""
    return _summed(source, kernel, probes, by_layer(source.shape))


def _summed(
    source: Source, kernel: CellKernel, probes: Sequence[Sides], tiles: Sequence[Tile]
) -> tuple[list[Sides], Array, list[Array]]:
    padded = [Sides(*(_padded(side, source.dtype) for side in probe)) for probe in probes]
    widths = [(columns.shape[1], rows.shape[1]) for rows, columns in probes]
    n_layers, n_rows, n_columns = source.shape

    def zeros(count: int) -> list[Sides]:
        return [
            Sides(np.zeros((count, a, n_rows)), np.zeros((count, b, n_columns))) for a, b in widths
        ]

    whole, (size, own_layers) = _Margins(0, zeros(n_layers)), _batching(tiles)
    # If no two batches share a layer, the threads can write straight into the result.
    shared = whole.sides if own_layers and not isinstance(source.y, ClusterLayers) else None

    def job(batch: Iterable[Cells]) -> _Margins:
        waiting = list(batch)[::-1]
        first, stop = waiting[-1].tile.layers.start, waiting[0].tile.layers.stop
        part = _Margins(first, zeros(stop - first)) if shared is None else _Margins(0, shared)
        while waiting:
            cells = waiting.pop()
            part.add_tile(cells, kernel(cells), padded)
        return part

    with np.errstate(invalid="ignore"):
        for part in in_batches(source, job, tiles, size):
            whole.add(part)
    return whole.sides, whole.totals, whole.pairs


def _batching(tiles: Sequence[Tile]) -> tuple[int, bool]:
    """The number of tiles in a batch, and whether every layer then lies within one batch.

    Neither depends on the number of threads, so the rounding of the sums does not either.
    """
    if len(tiles) <= MIN_BATCHES and sum(prod(t.shape) for t in tiles) <= 2 * LAYER_TILE_CELLS:
        return len(tiles), True
    size = min(ceil(len(tiles) / MIN_BATCHES), MAX_TILES_PER_SUM)
    bands = sum(tile.layers == tiles[0].layers for tile in tiles[: size + 1])
    return (size - size % bands, True) if bands <= size else (size, False)


class _Margins:
    """The sums of `margins_and_pairs` over some tiles. ``sides`` start at the layer ``first``."""

    def __init__(self, first: int, sides: list[Sides]) -> None:
        self.first, self.sides = first, sides
        self.totals: Array = np.zeros(())
        self.pairs: list[Array] = []

    def add_tile(self, cells: Cells, terms: Terms, probes: list[Sides]) -> None:
        tile, (matrices, sums) = cells.tile, terms
        for matrix, probe, (rows, columns) in zip(matrices, probes, self.sides, strict=False):
            if rows.size:
                product = _thin_times(tile.receivers(probe.columns), matrix.mT)
                tile.add_to(rows, 0, product[:, : rows.shape[1]], self.first)
            if columns.size:
                product = _thin_times(tile.senders(probe.rows), matrix)
                tile.add_to(columns, 1, product[:, : columns.shape[1]], self.first)
        self.totals = self.totals + np.asarray(sums, dtype=float)
        rest, shape = matrices[len(probes) :], cells.source.shape[1:]
        self.pairs = self.pairs or [np.zeros(shape, np.result_type(m, np.float32)) for m in rest]
        for total, matrix in zip(self.pairs, rest, strict=True):
            for layer in matrix if len(matrix) < 4 else [matrix.sum(axis=0)]:
                total[tile.rows] += layer

    def add(self, part: "_Margins") -> None:
        if part.sides is not self.sides:
            for both in zip(self.sides, part.sides, strict=True):
                for total, own in zip(*both, strict=True):
                    total[part.first : part.first + len(own)] += own
        self.totals = self.totals + part.totals
        self.pairs = self.pairs or [np.zeros(own.shape) for own in part.pairs]
        for total, own in zip(self.pairs, part.pairs, strict=True):
            total += own


def _thin_times(thin: Array, matrices: Array) -> Array:
    """``thin @ matrices``. With up to three rows, BLAS is fastest taking one row at a time."""
    return (thin[:, :, None] @ matrices[:, None])[:, :, 0] if thin.shape[1] < 4 else thin @ matrices


def _padded(thin: Array, dtype: type) -> Array:
    """Pad with zero rows to a multiple of four, for which BLAS multiplies faster."""
    width = thin.shape[1]
    if width < 4 or width % 4 == 0:
        return np.ascontiguousarray(thin, dtype)
    padded = np.zeros((len(thin), 4 * ceil(width / 4), thin.shape[2]), dtype)
    padded[:, :width] = thin
    return padded


def unit_probe(source: Source) -> Sides:
    """The probe that gives plain row and column sums."""
    return Sides(np.ones((1, 1, source.shape[1])), np.ones((1, 1, source.shape[2])))


def margins_of_ones(source: Source, probe: Sides) -> Sides:
    """The `margins` of a matrix of ones, in closed form. The source must have no missing cells."""
    sums = (
        thin.sum(axis=-1, keepdims=True, dtype=float) - (0 if source.has_diagonal else thin)
        for thin in probe[::-1]
    )
    shapes = (
        (source.shape[0], thin.shape[1], n)
        for thin, n in zip(probe[::-1], source.shape[1:], strict=True)
    )
    return Sides(*map(np.broadcast_to, sums, shapes))

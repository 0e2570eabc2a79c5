"""The sweep behind every derivative: matrices over the cells, times thin arrays from both sides."""

from collections.abc import Callable, Iterable, Sequence
from math import ceil, prod
from typing import Any

import numpy as np

from mlnet._typing import Array
from mlnet.engine.cluster import ClusterLayers
from mlnet.engine.source import Cells, Source
from mlnet.engine.sweep import Sides, in_batches
from mlnet.engine.tiles import LAYER_TILE_CELLS, Tile, by_layer

#: What a kernel makes of a tile: matrices over its cells, and plain sums.
Terms = tuple[Sequence[Array], Sequence[Any] | Array]
CellKernel = Callable[[Cells], Terms]

#: Sums over tiles are taken in this many batches, unless those would be longer than the next.
MIN_BATCHES = 8
MAX_TILES_PER_SUM = 64


def margins(
    source: Source, kernel: CellKernel, probes: Sequence[Sides] = ()
) -> tuple[list[Sides], Array]:
    """Multiply the kernel's matrices by thin arrays from both sides, layer by layer.

    For the matrix ``M`` and its probe, the result holds ``sum_j M[t, i, j] columns[t, :, j]``
    for each sender and ``sum_i M[t, i, j] rows[t, :, i]`` for each receiver. The kernel's plain
    sums are added up beside them.
    """
    return _summed(source, kernel, probes, source.summands)[:2]


def margins_and_pairs(
    source: Source, kernel: CellKernel, probes: Sequence[Sides]
) -> tuple[list[Sides], Array, list[Array]]:
    """`margins`, and each further matrix of the kernel summed over the layers, ``(n, n)``."""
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
    # Threads that have layers of their own can write to the result itself.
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
    """The tiles in a batch, and whether no two batches then share a layer.

    It depends on the tiles alone, so the order of the sums does too.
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
    """BLAS multiplies by up to three rows fastest one at a time."""
    return (thin[:, :, None] @ matrices[:, None])[:, :, 0] if thin.shape[1] < 4 else thin @ matrices


def _padded(thin: Array, dtype: type) -> Array:
    """BLAS multiplies by eight rows faster than by five, six or seven."""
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
    """Those of the matrix that is one in every cell of a complete source, without a sweep."""
    sums = (
        thin.sum(axis=-1, keepdims=True, dtype=float) - (0 if source.has_diagonal else thin)
        for thin in probe[::-1]
    )
    shapes = (
        (source.shape[0], thin.shape[1], n)
        for thin, n in zip(probe[::-1], source.shape[1:], strict=True)
    )
    return Sides(*map(np.broadcast_to, sums, shapes))

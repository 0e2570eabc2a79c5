"""Run a kernel over tiles on several threads, and sum what it returns in a fixed order."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from math import ceil
from typing import Any, NamedTuple, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from mlnet._typing import Array
from mlnet.engine.cluster import ClusterLayers
from mlnet.engine.source import Cells, Source
from mlnet.engine.tiles import Tile, by_layer
from mlnet.errors import WITHOUT_DATA, Refusal

Result = TypeVar("Result")
#: What a kernel makes of a tile: matrices over its cells, and plain sums.
Terms = tuple[Sequence[Array], Sequence[Any] | Array]
CellKernel = Callable[[Cells], Terms]

#: On more cells than this the sweeps take all the time, and fits run together only cost memory.
MOST_CELLS_TOGETHER = 2**26
MOST_TILES_PER_BATCH = 8
#: Sums over tiles are taken in this many batches, unless those would be longer than the next.
LEAST_BATCHES = 8
MOST_TILES_PER_SUM = 64


class Sides(NamedTuple):
    """Two thin arrays, ``(T or 1, width, n)``: one over the senders, one over the receivers."""

    rows: Array
    columns: Array

    def astype(self, dtype: type) -> "Sides":
        return Sides(*(np.ascontiguousarray(side, dtype) for side in self))

    def product(self, tile: Tile) -> Array:
        """The tile's part of ``rows' columns``, layer by layer."""
        return tile.senders(self.rows).swapaxes(-1, -2) @ tile.receivers(self.columns)

    def first(self) -> "Sides":
        """Drop the width axis of thin arrays that are one row wide."""
        return Sides(self.rows[:, 0], self.columns[:, 0])

    def select(self, layers: Array) -> "Sides":
        return Sides(*(side if len(side) == 1 else side[layers] for side in self))


def available_cores() -> int:
    """How many threads this process can run at once."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def serial_blas() -> AbstractContextManager[Any]:
    """Hold BLAS to one thread: the products are thin, and the tiles are threaded already."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@cache
def _workers(count: int, process: int, purpose: str) -> ThreadPoolExecutor:
    """One pool for each size, and for each process, since threads do not survive a fork."""
    # Once it has freed a block this large, glibc keeps the tiles' temporaries for reuse instead of
    # returning them to the system each time, which would cost a quarter of a fit in page faults.
    np.empty(2**25 - 2**16, dtype=np.uint8)
    return ThreadPoolExecutor(count, thread_name_prefix=f"mlnet-{purpose}")


def sweep(
    source: Source, kernel: Callable[[Cells], Result], tiles: Sequence[Tile] | None = None
) -> Iterator[tuple[Tile, Result]]:
    """Yield each tile with the kernel's result on it, in order; by layer unless ``tiles`` say."""

    def job(batch: Iterable[Cells]) -> list[tuple[Tile, Result]]:
        return [(cells.tile, kernel(cells)) for cells in batch]

    tiles = by_layer(source.shape) if tiles is None else tiles
    size = min(ceil(len(tiles) / (4 * source.n_jobs)), MOST_TILES_PER_BATCH)
    for results in in_batches(source, job, tiles, size):
        yield from results


def in_batches(
    source: Source, job: Callable[[Iterable[Cells]], Result], tiles: Sequence[Tile], size: int
) -> Iterator[Result]:
    """Yield the job's result on each run of ``size`` tiles, or on each chunk's on a cluster.

    Handing over a tile costs a good part of working on it, so tiles travel in batches.
    """
    if source.dropped:
        raise Refusal(WITHOUT_DATA)

    def run(batch: Sequence[Tile]) -> Result:
        # A trial step may overflow; its loss is then not finite and the solver rejects it.
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            return job(Cells(source, tile) for tile in batch)

    if isinstance(source.y, ClusterLayers):
        yield from source.y.run(run, tiles, mirrors=not source.bipartite)
        return
    batches = [tiles[start : start + size] for start in range(0, len(tiles), size)]
    workers = _workers(source.n_jobs, os.getpid(), "tiles")
    if min(source.n_jobs, len(batches)) == 1:
        yield from map(run, batches)
        return
    with serial_blas():
        # Only a few batches run ahead of the caller, so that their results do not pile up.
        running = deque(workers.submit(run, batch) for batch in batches[: 2 * source.n_jobs])
        for batch in batches[2 * source.n_jobs :]:
            result = running.popleft().result()
            running.append(workers.submit(run, batch))
            yield result
        while running:
            yield running.popleft().result()


def run_together(source: Source, jobs: Sequence[Callable[[int], Result]]) -> list[Result]:
    """Run independent fits at once, and tell each how many threads it may use.

    That also spreads the algebra between their sweeps over the cores.
    """
    together = min(len(jobs), source.n_jobs) if source.y.size <= MOST_CELLS_TOGETHER else 1
    if together == 1:
        return [job(source.n_jobs) for job in jobs]
    with serial_blas():
        pool = _workers(together, os.getpid(), "fits")
        n_jobs = 1 if together == source.n_jobs else source.n_jobs
        return list(pool.map(lambda job: job(n_jobs), jobs))


def margins(
    source: Source, kernel: CellKernel, probes: Sequence[Sides] = ()
) -> tuple[list[Sides], Array]:
    """Multiply the kernel's matrices by thin arrays from both sides, layer by layer.

    For the matrix ``M`` and its probe, the result holds ``sum_j M[t, i, j] columns[t, :, j]``
    for each sender and ``sum_i M[t, i, j] rows[t, :, i]`` for each receiver. The kernel's plain
    sums are added up beside them.
    """
    return margins_and_pairs(source, kernel, probes)[:2]


def margins_and_pairs(
    source: Source, kernel: CellKernel, probes: Sequence[Sides]
) -> tuple[list[Sides], Array, list[Array]]:
    """`margins`, and each further matrix of the kernel summed over the layers, ``(n, n)``."""
    tiles = by_layer(source.shape)
    padded = [Sides(*(_padded(side, source.dtype) for side in probe)) for probe in probes]
    widths = [(columns.shape[1], rows.shape[1]) for rows, columns in probes]

    def job(batch: Iterable[Cells]) -> _Margins:
        batch = list(batch)[::-1]
        part = _Margins(
            slice(batch[-1].tile.layers.start, batch[0].tile.layers.stop), source.shape, widths
        )
        while batch:
            part.add_tile((cells := batch.pop()).tile, *kernel(cells), padded)
        return part

    # The batches depend on the shape alone, so the order of the sums does too.
    size = min(ceil(len(tiles) / LEAST_BATCHES), MOST_TILES_PER_SUM)
    parts = in_batches(source, job, tiles, size)
    if len(tiles) == 1:
        (whole,) = parts
    else:
        whole = _Margins(slice(0, source.shape[0]), source.shape, widths)
        with np.errstate(invalid="ignore"):
            for part in parts:
                whole.add(part)
    return whole.sides, whole.totals, [each.astype(float, copy=False) for each in whole.pairs]


class _Margins:
    """The sums of `margins_and_pairs` over some tiles within a span of layers."""

    def __init__(
        self, layers: slice, shape: tuple[int, ...], widths: list[tuple[int, int]]
    ) -> None:
        self.layers, self._shape, count = layers, shape[1:], layers.stop - layers.start
        self.sides = [
            Sides(np.zeros((count, rows, shape[1])), np.zeros((count, columns, shape[2])))
            for rows, columns in widths
        ]
        self.totals: Array = np.zeros(())
        self.pairs: list[Array] = []

    def add_tile(
        self, tile: Tile, matrices: Sequence[Array], sums: Any, probes: list[Sides]
    ) -> None:
        start = self.layers.start
        layers = slice(tile.layers.start - start, tile.layers.stop - start)
        for matrix, probe, (rows, columns) in zip(matrices, probes, self.sides, strict=False):
            if rows.size:
                product = tile.receivers(probe.columns) @ matrix.swapaxes(1, 2)
                rows[layers, :, tile.rows] = product[:, : rows.shape[1]]
            if columns.size:
                columns[layers] += (tile.senders(probe.rows) @ matrix)[:, : columns.shape[1]]
        self.totals = self.totals + np.asarray(sums, dtype=float)
        rest = matrices[len(probes) :]
        self.pairs = self.pairs or [
            np.zeros(self._shape, np.result_type(m, np.float32)) for m in rest
        ]
        for whole, matrix in zip(self.pairs, rest, strict=True):
            for layer in matrix if len(matrix) < 4 else [matrix.sum(axis=0)]:
                whole[tile.rows] += layer

    def add(self, part: "_Margins") -> None:
        for whole, own in zip(self.sides, part.sides, strict=True):
            whole.rows[part.layers] += own.rows
            whole.columns[part.layers] += own.columns
        self.totals = self.totals + part.totals
        self.pairs = self.pairs or [np.zeros(self._shape) for _ in part.pairs]
        for total, own_total in zip(self.pairs, part.pairs, strict=True):
            total += own_total


def _padded(thin: Array, dtype: type) -> Array:
    """BLAS multiplies by eight rows faster than by five, six or seven."""
    width = thin.shape[1]
    if width < 3 or width % 4 == 0:
        return np.ascontiguousarray(thin, dtype)
    padded = np.zeros((len(thin), 4 * ceil(width / 4), thin.shape[2]), dtype)
    padded[:, :width] = thin
    return padded


def gathered(source: Source, kernel: Callable[[Cells], Array], dtype: Any = float) -> Array:
    """``(T, n1, n2)``: the kernel's value in every cell."""
    result = np.empty(source.shape, dtype)
    for tile, values in sweep(source, kernel):
        result[tile] = values
    return result


def layer_sums(source: Source, kernel: Callable[[Cells], Sequence[Array]]) -> Array:
    """``(m, T)``: each of the kernel's matrices summed within layers, in double precision."""
    totals = np.zeros(0)
    for tile, sums in sweep(source, lambda c: [m.sum(axis=(1, 2), dtype=float) for m in kernel(c)]):
        totals = totals if totals.ndim == 2 else np.zeros((len(sums), source.shape[0]))
        totals[:, tile.layers] += np.reshape(sums, (len(sums), tile.shape[0]))
    return totals


def unit_probe(source: Source) -> Sides:
    """The probe that gives plain row and column sums."""
    return Sides(np.ones((1, 1, source.shape[1])), np.ones((1, 1, source.shape[2])))

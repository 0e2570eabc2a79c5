"""Run a kernel over tiles on several threads, and sum what it returns in a fixed order."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache
from math import ceil
from typing import Any, NamedTuple, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

from mlnet._typing import Array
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
    if source.dropped:
        raise Refusal(WITHOUT_DATA)
    tiles = by_layer(source.shape) if tiles is None else tiles

    def run(tile: Tile) -> tuple[Tile, Result]:
        # A trial step may overflow; its loss is then not finite and the solver rejects it.
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            return tile, kernel(Cells(source, tile))

    workers = _workers(source.n_jobs, os.getpid(), "tiles")
    if min(source.n_jobs, len(tiles)) == 1:
        yield from map(run, tiles)
        return
    # Handing over a tile costs a good part of working on it, so tiles travel in batches.
    size = min(ceil(len(tiles) / (4 * source.n_jobs)), MOST_TILES_PER_BATCH)
    batches = [tiles[start : start + size] for start in range(0, len(tiles), size)]
    with serial_blas():
        for results in workers.map(lambda batch: list(map(run, batch)), batches):
            yield from results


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
    n_layers, n_rows, n_columns = source.shape
    padded = [Sides(*(_padded(side, source.dtype) for side in probe)) for probe in probes]

    def multiply(cells: Cells) -> tuple[list[Sides], Any, list[Array]]:
        matrices, sums = kernel(cells)
        tile = cells.tile
        products = [
            Sides(tile.receivers(columns) @ matrix.swapaxes(1, 2), tile.senders(rows) @ matrix)
            for matrix, (rows, columns) in zip(matrices, padded, strict=False)
        ]
        return products, sums, [matrix.sum(axis=0) for matrix in matrices[len(probes) :]]

    results = [
        Sides(
            np.zeros((n_layers, columns.shape[1], n_rows)),
            np.zeros((n_layers, rows.shape[1], n_columns)),
        )
        for rows, columns in probes
    ]
    totals = np.zeros(())
    pairs: list[Array] = []
    with np.errstate(invalid="ignore"):
        for tile, (products, sums, parts) in sweep(source, multiply):
            totals = totals + np.asarray(sums, dtype=float)
            pairs = pairs or [np.zeros((n_rows, n_columns)) for _ in parts]
            for whole, part in zip(pairs, parts, strict=True):
                whole[tile.rows] += part
            for result, product in zip(results, products, strict=True):
                result.rows[tile.layers, :, tile.rows] = product.rows[:, : result.rows.shape[1]]
                result.columns[tile.layers] += product.columns[:, : result.columns.shape[1]]
        return results, totals, pairs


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

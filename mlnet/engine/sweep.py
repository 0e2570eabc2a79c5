"""Run a kernel over tiles on several threads, and sum what it returns in a fixed order."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import replace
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

#: Above this size a single fit keeps all threads busy, and concurrent fits only take more memory.
MAX_CELLS_TOGETHER = 2**26
#: The results of a batch are held until it ends, so this bounds the memory of a sweep.
MAX_TILES_PER_BATCH = 8
#: The most memory (256 MiB) spent on a compact copy of the response, which only saves time.
MAX_NARROW_BYTES = 2**28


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
    """Limit BLAS to one thread, since its products are small and the tiles run in parallel."""
    return _thread_pools().limit(limits=1, user_api="blas")


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@cache
def _workers(count: int, process: int, purpose: str) -> ThreadPoolExecutor:
    """One pool for each size, and for each process, since threads do not survive a fork."""
    _raise_allocator_thresholds()
    return ThreadPoolExecutor(count, thread_name_prefix=f"mlnet-{purpose}")


def _raise_allocator_thresholds() -> None:
    """Make glibc reuse the memory of temporary arrays; see ``benchmarks/allocator.py``.

    It returns large blocks to the system when they are freed, so every tile would fault its pages
    in again. Freeing one block of nearly 32 MiB, the most that it adapts to, stops that.
    """
    np.empty(2**25 - 2**16, dtype=np.uint8)


def sweep(
    source: Source, kernel: Callable[[Cells], Result], tiles: Sequence[Tile] | None = None
) -> Iterator[tuple[Tile, Result]]:
    """Yield each tile with the kernel's result on it, in order. The default is `by_layer`."""

    def job(batch: Iterable[Cells]) -> list[tuple[Tile, Result]]:
        return [(cells.tile, kernel(cells)) for cells in batch]

    tiles = by_layer(source.shape) if tiles is None else tiles
    # About four batches per thread even out differences in their running times.
    size = min(ceil(len(tiles) / (4 * source.n_jobs)), MAX_TILES_PER_BATCH)
    for results in in_batches(source, job, tiles, size):
        yield from results


def in_batches(
    source: Source, job: Callable[[Iterable[Cells]], Result], tiles: Sequence[Tile], size: int
) -> Iterator[Result]:
    """Yield the job's result on each batch of ``size`` tiles or, on a cluster, on each chunk.

    Batching spreads the cost of passing work to a thread over several tiles.
    """
    if source.dropped:
        raise Refusal(WITHOUT_DATA)

    def run(batch: Sequence[Tile]) -> Result:
        # A trial step may overflow; its loss is then not finite and the solver rejects it.
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            return job(map(source.cells, batch))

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
    """Run independent fits concurrently, passing each the number of threads that it may use.

    The linear algebra between their sweeps then runs in parallel too.
    """
    together = min(len(jobs), source.n_jobs) if source.y.size <= MAX_CELLS_TOGETHER else 1
    if together == 1:
        return [job(source.n_jobs) for job in jobs]
    with serial_blas():
        pool = _workers(together, os.getpid(), "fits")
        n_jobs = 1 if together == source.n_jobs else source.n_jobs
        return list(pool.map(lambda job: job(n_jobs), jobs))


def gathered(source: Source, kernel: Callable[[Cells], Array], dtype: Any = float) -> Array:
    """``(T, n1, n2)``: the kernel's value in every cell."""
    result = np.empty(source.shape, dtype)
    for tile, values in sweep(source, kernel):
        result[tile] = values
    return result


def layer_sums(source: Source, kernel: Callable[[Cells], Sequence[Array]]) -> Array:
    """``(m, T)``: each of the kernel's matrices summed within layers, in double precision."""
    totals = np.zeros(0)

    def summed(cells: Cells) -> list[Array]:
        return [matrix.sum(axis=(1, 2), dtype=float) for matrix in kernel(cells)]

    for tile, sums in sweep(source, summed, source.tiles_in_use):
        totals = totals if totals.ndim == 2 else np.zeros((len(sums), source.shape[0]))
        totals[:, tile.layers] += np.reshape(sums, (len(sums), tile.shape[0]))
    return totals


def absorbed_sums(source: Source, kernel: Callable[[Cells], Sequence[Array]]) -> Array:
    """``(m, size)``: each of the kernel's matrices summed over the cells of each absorbed dummy."""

    def summed(cells: Cells) -> Array:
        return np.array([source.absorbed.sums(matrix, cells.tile) for matrix in kernel(cells)])

    return sum((sums for _, sums in sweep(source, summed)), np.zeros(1))


def narrowed(source: Source) -> Source:
    """The source with a copy of the response in a smaller dtype, which sweeps read faster."""
    y = source.y
    if not isinstance(y, np.ndarray) or y.itemsize < 4 or y.size > MAX_NARROW_BYTES:
        return source

    def narrow(cells: Cells) -> Array:
        values = cells.tile.cut(y)
        return (
            small
            if np.array_equal(small := values.astype(np.uint8), values)
            else values.astype(np.float32)
        )

    copy = np.empty(y.shape, np.uint8)
    for tile, values in sweep(source, narrow):
        if values.itemsize > copy.itemsize:
            if y.itemsize == 4 or 4 * y.size > MAX_NARROW_BYTES:
                return source
            copy = copy.astype(np.float32)
        copy[tile] = values
    return replace(source, narrow=copy)

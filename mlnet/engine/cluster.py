"""A response that is stored on the workers of a Dask cluster, where the sweeps then run too."""

import ctypes
import os
import pickle
import platform
import sys
import threading
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import groupby
from math import prod
from typing import Any

import numpy as np

from mlnet._typing import Array
from mlnet.engine.tiles import Tile, by_layer

#: The target size of a chunk, large enough for the cost of scheduling its task to be negligible.
#: Chunks are smaller if some workers would otherwise have none.
CHUNK_CELLS = 2**25
#: A task that reads from several chunks receives about this many cells, which bounds its memory.
GATHERED_CELLS = 2**25
#: The indices of some layers, rows and columns within a chunk.
Box = tuple[Array, slice, slice]
#: A worker's threads share one copy of the job, so each keeps its own function for reading tiles.
_task = threading.local()


def client_for(array: Any) -> Any:
    """The running ``dask.distributed`` client if this is a Dask array, or else ``None``."""
    if not hasattr(array, "dask") or "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


class ClusterLayers:
    """Selected layers of a Dask array whose chunks consist of whole layers.

    A pickled copy holds no data. On a worker it reads the cells that were sent with its task.
    """

    def __init__(
        self, client: Any, chunks: list[Any], edges: Array, layers: Array, like: Any
    ) -> None:
        self._client, self._chunks, self._edges, self._layers = client, chunks, edges, layers
        self.shape, self.dtype = (len(layers), *like.shape[1:]), like.dtype
        self.size = prod(self.shape)

    @classmethod
    def of(cls, array: Any, client: Any) -> "ClusterLayers":
        """Load an array into the workers. A chunk that is lost with its worker is loaded again."""
        n_layers, threads = array.shape[0], max(1, sum(client.nthreads().values()))
        most = max(1, min(CHUNK_CELLS // prod(array.shape[1:]), n_layers // (2 * threads)))
        stops = np.unique([tile.layers.stop for tile in by_layer(array.shape)])
        stops = stops[np.diff(stops // max(most, min(array.chunks[0])), prepend=0) > 0]
        edges = np.unique([0, *stops, n_layers])
        array = array.rechunk((tuple(np.diff(edges).tolist()), -1, -1))
        array = array.map_blocks(_unmasked, meta=np.empty((0, 0, 0), array.dtype))
        chunks = client.compute(list(array.to_delayed().ravel()))
        return cls(client, chunks, edges, np.arange(n_layers), array)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        """The cells of a tile or, given an array of layer indices, a view of those layers."""
        if isinstance(key, np.ndarray):
            return ClusterLayers(self._client, self._chunks, self._edges, self._layers[key], self)
        spans = (slice(*axis.indices(size)[:2]) for axis, size in zip(key, self.shape, strict=True))
        read = self._fetch if hasattr(self, "_client") else _task.read
        return read(Tile(*spans))

    def __getstate__(self) -> dict[str, Any]:
        return {
            name: getattr(self, name) for name in ("shape", "dtype", "size", "_edges", "_layers")
        }

    def boxes(self, tile: Tile) -> list[tuple[int, Box]]:
        """The parts of a tile, each with the number of its chunk."""
        layers = self._layers[tile.layers]
        owners = np.searchsorted(self._edges, layers, side="right") - 1
        starts = np.flatnonzero(np.diff(owners, prepend=-1))
        return [
            (int(owner), (part - self._edges[owner], tile.rows, tile.columns))
            for owner, part in zip(owners[starts], np.split(layers, starts[1:]), strict=True)
        ]

    def run(
        self, job: Callable[[Sequence[Tile]], Any], tiles: Sequence[Tile], mirrors: bool
    ) -> Iterator[Any]:
        """Yield the job's result on each batch of tiles, in order.

        If ``mirrors`` is true, the job may also read the cells ``(j, i)`` of a tile's ``(i, j)``.
        """
        import cloudpickle

        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            # Dask can recompute a task's result, but not scattered data, if a worker dies.
            payload = self._submit(pickle.loads, cloudpickle.dumps((self, job)))
        running: deque[Any] = deque()
        # A few queued tasks per thread keep the workers busy while results are collected.
        most_running = 4 * max(1, sum(self._client.nthreads().values()))
        for batch in self._batches(tiles):
            running.append(self._start(payload, batch, mirrors))
            if len(running) >= most_running:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()

    def _batches(self, tiles: Sequence[Tile]) -> Iterator[list[Tile]]:
        for owners, group in groupby(tiles, lambda tile: [owner for owner, _ in self.boxes(tile)]):
            alike = list(group)
            size = (
                len(alike) if len(owners) == 1 else max(1, GATHERED_CELLS // prod(alike[0].shape))
            )
            yield from (alike[start : start + size] for start in range(0, len(alike), size))

    def _start(self, payload: Any, batch: list[Tile], mirrors: bool) -> Any:
        """Submit a batch to the worker that holds its chunk, or gather its cells from several."""
        owners = [owner for owner, _ in self.boxes(batch[0])]
        if len(owners) == 1:
            return self._submit(_on_chunk, payload, batch, self._chunks[owners[0]])
        wanted = batch + [tile.mirror for tile in batch if mirrors]
        by_chunk = zip(owners, zip(*map(self.boxes, wanted), strict=True), strict=True)
        parts = [
            self._submit(_cut, self._chunks[k], [box for _, box in own]) for k, own in by_chunk
        ]
        return self._submit(_on_parts, payload, batch, wanted, *parts)

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return self._client.submit(
            function, *arguments, key=f"mlnet{function.__name__}-{uuid.uuid4().hex}"
        )

    def _fetch(self, tile: Tile) -> Array:
        parts = [self._submit(_cut, self._chunks[owner], [box]) for owner, box in self.boxes(tile)]
        return np.concatenate([part.result()[0] for part in parts])


def _unmasked(chunk: Array) -> Array:
    if np.ma.is_masked(chunk) and chunk.dtype.kind != "f":
        raise TypeError("a masked Dask array must have a floating-point dtype")
    return np.ma.filled(chunk, np.nan) if np.ma.is_masked(chunk) else np.asarray(chunk)


def _cut(chunk: Array, boxes: Sequence[Box]) -> list[Array]:
    return [chunk[layers, rows, columns] for layers, rows, columns in boxes]


def _on_chunk(payload: Any, batch: list[Tile], chunk: Array) -> Any:
    layers, job = payload
    return _reading(job, batch, lambda tile: _cut(chunk, [layers.boxes(tile)[0][1]])[0])


def _on_parts(payload: Any, batch: list[Tile], wanted: list[Tile], *parts: list[Array]) -> Any:
    held = {(tile.corner, tile.shape): own for tile, *own in zip(wanted, *parts, strict=True)}
    return _reading(payload[1], batch, lambda tile: np.concatenate(held[tile.corner, tile.shape]))


def _reading(job: Callable[..., Any], batch: list[Tile], read: Callable[[Tile], Array]) -> Any:
    _reuse_temporaries()
    _task.read = read
    try:
        return job(batch)
    finally:
        del _task.read


@cache
def _reuse_temporaries() -> None:
    """Make glibc reuse the memory of temporary arrays; see ``benchmarks/allocator.py``.

    Dask tells glibc to return freed memory at once, so every tile would fault its pages in again.
    The thresholds set here are the highest that glibc would reach by itself.
    """
    if "MALLOC_TRIM_THRESHOLD_" in os.environ and platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**26)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)

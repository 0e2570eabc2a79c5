"""Responses that are not one array in memory, but give any tile on demand."""

import tempfile
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from scipy import sparse

from mlnet._typing import Array

#: The most cells read into memory at once (64 MiB of doubles). A larger array goes to a file.
MAX_CELLS_READ = 2**23


@dataclass(frozen=True, eq=False)
class SparseLayers:
    """Sparse layers, stacked vertically in one compressed sparse row (CSR) matrix.

    ``senders`` and ``receivers`` are ``(T, n)`` masks. The cells of the other nodes are NaN.
    """

    values: Array
    columns: Array
    starts: Array
    shape: tuple[int, ...]
    senders: Array
    receivers: Array

    @classmethod
    def of(cls, layers: list[Any], present: tuple[Array, Array] | None) -> "SparseLayers":
        tall = sparse.vstack([sparse.csr_array(layer) for layer in layers], format="csr")
        shape = (len(layers), *layers[0].shape)
        senders, receivers = present or (np.ones((len(layers), n), bool) for n in shape[1:])
        return cls(tall.data, tall.indices, tall.indptr, shape, senders, receivers)

    @cached_property
    def dtype(self) -> np.dtype:
        complete = self.senders.all() and self.receivers.all()
        return self.values.dtype if complete else np.result_type(self.values, np.float32)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> Any:
        """A tile as a dense array or, given an array of layer indices, those sparse layers."""
        if isinstance(key, np.ndarray):
            part = self._rows(key, slice(None))
            arrays = {"values": part.data, "columns": part.indices, "starts": part.indptr}
            marks = {"senders": self.senders[key], "receivers": self.receivers[key]}
            return replace(self, shape=(len(marks["senders"]), *self.shape[1:]), **arrays, **marks)
        layers, rows, columns = key
        senders, receivers = self.senders[layers, rows], self.receivers[layers, columns]
        part = self._rows(layers, rows)
        part = part if receivers.shape[1] == self.shape[2] else part[:, columns]
        tile = part.toarray().astype(self.dtype, copy=False).reshape(*senders.shape, -1)
        if not (senders.all() and receivers.all()):
            tile[~(senders[:, :, None] & receivers[:, None])] = np.nan
        return tile

    @cached_property
    def _tall(self) -> Any:
        shape = self.shape[0] * self.shape[1], self.shape[2]
        return sparse.csr_array((self.values, self.columns, self.starts), shape)

    def _rows(self, layers: Any, rows: slice) -> Any:
        n_layers, n_rows, _ = self.shape
        return self._tall[
            np.add.outer(np.arange(n_layers)[layers] * n_rows, np.arange(n_rows)[rows]).ravel()
        ]


def unpacked(chunked: Any) -> Array:
    """Copy a Zarr or similar array to a memory-mapped temporary file.

    Tiles that run through all layers would otherwise decompress every chunk hundreds of times.
    """
    shape = tuple(chunked.shape)
    if prod(shape) <= MAX_CELLS_READ:
        return np.asanyarray(chunked[:])
    chunk = (
        getattr(chunked, "chunksize", None) or getattr(chunked, "chunks", None) or (1, *shape[1:])
    )
    steps = list(chunk)
    for axis in (2, 1, 0):
        steps[axis] = min(shape[axis], steps[axis] * max(1, MAX_CELLS_READ // prod(steps)))
    with tempfile.TemporaryFile() as file:
        array = np.memmap(file, chunked.dtype, "w+", shape=shape)
    for corner in np.ndindex(*(-(-size // step) for size, step in zip(shape, steps, strict=True))):
        box = tuple(slice(k * step, (k + 1) * step) for k, step in zip(corner, steps, strict=True))
        part = np.asanyarray(chunked[box])
        array[box] = np.ma.filled(part, np.nan) if np.ma.is_masked(part) else part
    return np.asarray(array)

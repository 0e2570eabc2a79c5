"""Tiles that skip unused rows and columns, for layers in which most nodes have no edges."""

from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from mlnet._typing import Array
from mlnet.engine.tiles import LAYER_TILE_CELLS

#: Python's fixed cost for one tile, as the number of cells that take equally long to process.
TILE_OVERHEAD = 80_000
#: Packing has costs of its own, so it must cut the estimated time of a sweep to this share.
MAX_RELATIVE_COST = 0.6
#: Packed cells stay in memory, at 16 bytes each in double precision: 128 MiB at this limit.
MAX_PACKED_CELLS = 2**23


class PackedTile:
    """Consecutive layers, each with its own ``(layers, count)`` rows and columns.

    It has the interface of a `Tile`. A layer with fewer nodes in use is padded with unused ones.
    """

    def __init__(self, layers: slice, rows: Array, columns: Array) -> None:
        self.layers, self._nodes = layers, (rows, columns)
        self.shape = (*rows.shape, columns.shape[1])
        self._places: dict[tuple[Any, ...], Array] = {}

    @property
    def key(self) -> object:
        return self

    @cached_property
    def diagonal(self) -> tuple[Array, ...]:
        return np.nonzero(self._nodes[0][:, :, None] == self._nodes[1][:, None])

    def cut(self, values: Array) -> Array:
        """The tile's part of an array that broadcasts to ``(T, n, n)``."""
        if values.shape[1:] == (1, 1):
            return values[self.layers] if len(values) > 1 else values
        if values.shape not in self._places:
            layers = np.arange(self.layers.start, self.layers.stop)[:, None, None]
            axes = (layers, self._nodes[0][:, :, None], self._nodes[1][:, None])
            self._places[values.shape] = np.ravel_multi_index(axes, values.shape, mode="clip")
        return values.take(self._places[values.shape])

    def senders(self, thin: Array) -> Array:
        return thin.take(self._thin_places(0, thin.shape))

    def receivers(self, thin: Array) -> Array:
        return thin.take(self._thin_places(1, thin.shape))

    def add_to(self, total: Array, side: int, values: Array, first_layer: int) -> None:
        """Add the tile's values to a contiguous thin array that starts at ``first_layer``."""
        total.ravel()[self._thin_places(side, total.shape, first_layer)] += values

    def _thin_places(self, side: int, shape: tuple[int, ...], first_layer: int = 0) -> Array:
        if (key := (side, shape, first_layer)) not in self._places:
            layers = (np.arange(self.layers.start, self.layers.stop) - first_layer) * (shape[0] > 1)
            starts = np.arange(0, prod(shape), shape[-1]).reshape(*shape[:-1], 1)[layers]
            nodes = np.expand_dims(self._nodes[side], tuple(range(1, len(shape) - 1)))
            self._places[key] = starts + nodes
        return self._places[key]


def packed_tiles(senders: Array, receivers: Array) -> list[PackedTile]:
    """Packed tiles for ``(T, n)`` masks of the nodes in use, or none if they would save little."""
    counts = np.maximum([senders.sum(axis=1), receivers.sum(axis=1)], 1).T.tolist()
    spans: list[tuple[int, int, int]] = []
    for layer, (n_rows, n_columns) in enumerate(counts):
        first, height, width = spans[-1] if spans else (layer, n_rows, n_columns)
        joined = max(height, n_rows), max(width, n_columns)
        size = (layer - first + 1) * prod(joined)
        waste = size - (layer - first) * height * width - n_rows * n_columns
        # Every later layer of the tile is padded too, so the waste is counted several times.
        if spans and size <= LAYER_TILE_CELLS and 8 * waste < TILE_OVERHEAD:
            spans[-1] = (first, *joined)
        else:
            spans.append((layer, n_rows, n_columns))
    stops = [first for first, *_ in spans[1:]] + [len(counts)]
    cells = sum((stop - first) * h * w for (first, h, w), stop in zip(spans, stops, strict=True))
    whole = senders.size * receivers.shape[1]
    cost, plain_cost = (
        cells + TILE_OVERHEAD * len(spans),
        whole + TILE_OVERHEAD * (whole // LAYER_TILE_CELLS + 1),
    )
    if cells > MAX_PACKED_CELLS or cost > MAX_RELATIVE_COST * plain_cost:
        return []
    rows, columns = (np.argsort(~marks, axis=1, kind="stable") for marks in (senders, receivers))
    return [
        PackedTile(slice(first, stop), rows[first:stop, :height], columns[first:stop, :width])
        for (first, height, width), stop in zip(spans, stops, strict=True)
    ]

"""The two ways of cutting the cells into tiles: by layer, and by block of node pairs.

Tiles depend on the shape of the data alone, so the number of threads cannot change a result.
"""

from collections.abc import Iterator
from itertools import pairwise
from math import ceil, isqrt
from typing import Any, NamedTuple

import numpy as np

from mlnet._typing import Array

#: Large enough to hide the interpreter's overhead, small enough to stay in cache.
LAYER_TILE_CELLS = 320_000
#: The numbers that a kernel may hold for one block of pairs: 20 MB of doubles for each thread.
PAIR_TILE_VALUES = 2_500_000


class Tile(NamedTuple):
    """A box of cells; it indexes a ``(T, n, n)`` array directly."""

    layers: slice
    rows: slice
    columns: slice

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple([axis.stop - axis.start for axis in self])

    @property
    def corner(self) -> tuple[int, ...]:
        return tuple(axis.start for axis in self)

    @property
    def key(self) -> object:
        """An identifier that is unique among the tiles of one sweep."""
        return self.corner

    @property
    def diagonal(self) -> tuple[Any, ...]:
        """An index of the tile's cells whose sender is their receiver."""
        _, rows, columns = self
        nodes = np.arange(max(rows.start, columns.start), min(rows.stop, columns.stop))
        return slice(None), nodes - rows.start, nodes - columns.start

    @property
    def mirror(self) -> "Tile":
        """The same pairs in the opposite direction."""
        return Tile(self.layers, self.columns, self.rows)

    def cut(self, values: Array) -> Array:
        """The tile's part of an array that broadcasts to ``(T, n, n)``."""
        axes = zip(self, values.shape, strict=True)
        return values[tuple(axis if size > 1 else slice(None) for axis, size in axes)]

    def senders(self, thin: Array) -> Array:
        """The tile's part of a ``(T or 1, ..., n)`` array over the senders."""
        return (thin[self.layers] if len(thin) > 1 else thin)[..., self.rows]

    def receivers(self, thin: Array) -> Array:
        """The tile's part of a ``(T or 1, ..., n)`` array over the receivers."""
        return (thin[self.layers] if len(thin) > 1 else thin)[..., self.columns]

    def add_to(self, total: Array, side: int, values: Array, first_layer: int) -> None:
        """Add the tile's values to a thin array whose layers start at ``first_layer``."""
        layers = slice(self.layers.start - first_layer, self.layers.stop - first_layer)
        total[layers, :, self[1 + side]] += values


def whole_tile(shape: tuple[int, ...]) -> Tile:
    """All the cells."""
    return Tile(*(slice(0, size) for size in shape))


def by_layer(shape: tuple[int, ...]) -> list[Tile]:
    """Tiles of whole rows: several small layers together, or a band of a large one."""
    n_layers, n_rows, n_columns = shape
    rows_per_tile = max(1, LAYER_TILE_CELLS // n_columns)
    return [
        Tile(layers, rows, slice(0, n_columns))
        for layers in _split(n_layers, max(1, rows_per_tile // n_rows))
        for rows in _split(n_rows, rows_per_tile)
    ]


def whole_layers(shape: tuple[int, ...], values_per_cell: int) -> list[Tile]:
    """Tiles of whole layers, allowing for eight temporary arrays beside the kernel's values."""
    n_layers, n_rows, n_columns = shape
    most = max(1, PAIR_TILE_VALUES // (n_rows * n_columns * (8 + values_per_cell)))
    return [
        Tile(layers, slice(0, n_rows), slice(0, n_columns)) for layers in _split(n_layers, most)
    ]


def by_pair_block(shape: tuple[int, ...], values_per_cell: int, bipartite: bool) -> list[Tile]:
    """Tiles that each hold a block of node pairs in all layers.

    Unless ``bipartite``, the blocks below the diagonal are omitted and read as `Tile.mirror`.
    ``values_per_cell`` is how many numbers the kernel holds for each cell.
    """
    n_layers, n_rows, n_columns = shape
    side = max(1, isqrt(PAIR_TILE_VALUES // (n_layers * max(1, values_per_cell))))
    return [
        Tile(slice(0, n_layers), rows, columns)
        for rows in _split(n_rows, side)
        for columns in _split(n_columns, side)
        if bipartite or columns.start >= rows.start
    ]


def flat_cells(values: Array) -> Array:
    """With the rows and columns of a tile as one axis."""
    return values.reshape(*values.shape[:-2], values.shape[-2] * values.shape[-1])


def mirrored(values: Array) -> Array:
    """Copy the lower triangle of each matrix to the upper one."""
    return np.where(np.tri(values.shape[-1], dtype=bool), values, values.swapaxes(-1, -2))


def _split(length: int, most: int) -> Iterator[slice]:
    parts = ceil(length / most)
    edges = [length * part // parts for part in range(parts + 1)]
    return (slice(start, stop) for start, stop in pairwise(edges))

"""The cells that enter the likelihood: all but those whose fixed effect is infinite."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.margins import Terms, margins, unit_probe
from mlnet.engine.source import Cells, Source
from mlnet.engine.sweep import Sides, absorbed_sums
from mlnet.engine.tiles import mirrored
from mlnet.families import Likelihood

#: Ranks and starting values are compared on a subset of layers with about this many cells, so that
#: the comparison takes no longer as layers are added.
REPRESENTATIVE_CELLS = 400_000
#: The bounds on that subset's layers: enough to estimate the positions, and few enough to be quick.
REPRESENTATIVE_LAYERS = (200, 1000)


class Sample(NamedTuple):
    """The cells that enter the likelihood.

    Attributes
    ----------
    source
        Marks the rows and columns that are in use.
    counts, totals : (T, n) each
        The number of cells in use, and the sum of their responses, by row and by column.
    limits : (T, n) each
        For a row or column whose effect is infinite, the round of `usable_sample` that dropped
        it, times the sign of the effect. Zero elsewhere.
    absorbed_counts, absorbed_limits : (size,) each
        The same for each absorbed effect.
    """

    source: Source
    counts: Sides
    totals: Sides
    limits: Sides
    absorbed_counts: Array
    absorbed_limits: Array

    @property
    def active(self) -> Sides:
        """``(T, n)``: the rows and columns in use."""
        return Sides(self.counts.rows > 0, self.counts.columns > 0)

    @property
    def nodes(self) -> Sides:
        """``(n,)``: the senders and the receivers that have a cell in use."""
        return Sides(*(side.max(axis=0) for side in self.active))

    @property
    def layers(self) -> Array:
        """``(T,)``: the layers that have a cell in use."""
        return self.active.rows.max(axis=1)

    @property
    def grid(self) -> Sides:
        """``(T, n)``: every node that has a cell in use, in every layer that has one."""
        return Sides(*(np.outer(self.layers, active) for active in self.nodes))

    @property
    def order(self) -> Sides:
        """The rank of each node when the nodes are sorted by their totals.

        Random draws are assigned in this order, so relabelling the nodes changes no result. Unless
        the network is bipartite, both sides get the same array.
        """
        rows, columns = self.totals
        if self.source.bipartite:
            return Sides(_ranked([rows]), _ranked([columns]))
        both = _ranked([np.abs(rows - columns), rows + columns])
        return Sides(both, both)

    def pair_draws(self, seed: Sequence[int], count: int) -> Array:
        """``(n1, n2)``: a random integer below ``count`` for each pair, in both its directions."""
        draws = np.random.default_rng(seed).integers(0, count, self.source.shape[1:], dtype=np.int8)
        return (draws if self.source.bipartite else mirrored(draws))[np.ix_(*self.order)]

    def random_bases(self, count: int, seed: Sequence[int]) -> Sides:
        """``(count, n)`` on each side: random orthonormal rows, to start power iterations from."""

        def basis(order: Array) -> Array:
            shape = len(order), min(count, len(order))
            return np.linalg.qr(np.random.default_rng(seed).standard_normal(shape))[0].T[:, order]

        return Sides(*map(basis, self.order))

    def pair_signs(self, seed: Sequence[int]) -> Array:
        """``(1, n1, n2)``: a random sign for each pair."""
        return 1 - 2 * self.pair_draws(seed, 2)[None]

    @property
    def nobs(self) -> int:
        return round(self.counts.rows.sum()) // self.source.cells_per_observation


def _ranked(keys: list[Array]) -> Array:
    stacked = np.vstack([np.sort(key, axis=0) for key in keys])
    # Rounding makes ties exact, so that the order does not depend on the unit of y.
    return np.argsort(np.lexsort(np.round(stacked / max(np.abs(stacked).max(), 1e-300), 9)))


def usable_sample(
    source: Source,
    likelihood: Likelihood,
    by_layer: bool = True,
    min_cells: Sequence[int] = (0, 0),
) -> Sample:
    """Drop the cells whose fixed effect has an infinite maximum likelihood estimate.

    That happens when all its responses lie on one bound of the mean, as in a row of zero counts.
    Unless nodes have their effects ``by_layer``, only whole nodes and whole layers are dropped.
    Rows and columns with fewer than ``min_cells`` cells are dropped too. Dropping a row of ones can
    leave a column of zeros, so this is repeated until nothing changes.
    """
    limits = Sides(*(np.zeros((source.shape[0], n), dtype=np.int32) for n in source.shape[1:]))
    kept = Sides(*(side == 0 for side in limits))
    source, round_number = replace(source, senders=None, receivers=None), 1
    absorbed_limits = np.zeros(source.absorbed.size, dtype=np.int32)
    while True:
        counts, totals = row_and_column_sums(source)
        absorbed_counts, signs = _absorbed_on_limit(source, likelihood)
        absorbed_limits += round_number * signs
        found = bool(signs.any())
        for side, (count, total) in enumerate(zip(counts, totals, strict=True)):
            mean = np.divide(total, count, out=np.full(count.shape, np.nan), where=count > 0)
            lowest, highest = (mean == np.reshape(end, (-1, 1)) for end in likelihood.limits)
            if not by_layer:
                lowest, highest = (
                    _throughout(on_limit, count > 0) for on_limit in (lowest, highest)
                )
            limits[side][:] += round_number * (highest.astype(np.int32) - lowest)
            leaving = lowest | highest | ((count > 0) & (count < min_cells[side]))
            kept[side][leaving] = False
            found |= bool(leaving.any())
        if not found:
            return Sample(source, counts, totals, limits, absorbed_counts, absorbed_limits)
        source = replace(source, senders=kept.rows.copy(), receivers=kept.columns.copy())
        if signs.any():
            finite = source.absorbed.on_cells(signs == 0)
            source = replace(source, pairs=finite & (source.pairs is None or source.pairs))
        round_number += 1


def _absorbed_on_limit(source: Source, likelihood: Likelihood) -> tuple[Array, Array]:
    """Each absorbed effect's number of cells, and its sign if it is infinite."""
    if not source.absorbed:
        return np.zeros(0), np.zeros(0, dtype=np.int32)

    def kernel(cells: Cells) -> list[Array]:
        y, observed = cells.y, cells.observed()
        ends = likelihood.select(cells.tile.layers).limits
        return [observed, *(observed & (y == end) for end in ends)]

    count, lowest, highest = absorbed_sums(source, kernel)
    return count, (highest == count).astype(np.int32) - (lowest == count)


def _throughout(marked: Array, active: Array) -> Array:
    """Keep the marks of the layers and the nodes that are marked wherever they are active."""
    agrees = marked | ~active
    return marked & (agrees.all(axis=0) | agrees.all(axis=1, keepdims=True))


def representative_layers(sample: Sample) -> Array:
    """A systematic sample of the layers, with probability proportional to their nonzero rows."""
    n_layers, n_rows, n_columns = sample.source.shape
    count = np.clip(REPRESENTATIVE_CELLS // (n_rows * n_columns), *REPRESENTATIVE_LAYERS)
    if n_layers <= count:
        return np.arange(n_layers)
    weight = np.cumsum(np.count_nonzero(sample.totals.rows, axis=1))
    return np.unique(np.searchsorted(weight, (np.arange(count) + 0.5) * weight[-1] / count))


def row_and_column_sums(source: Source) -> tuple[Sides, Sides]:
    """The weights of the cells, and the weighted responses, summed by row and by column."""

    def kernel(cells: Cells) -> Terms:
        return [cells.weights(), cells.weigh(cells.y)], ()

    counts, totals = margins(source, kernel, [unit_probe(source)] * 2)[0]
    return counts.first(), totals.first()

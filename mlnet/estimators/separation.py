"""Find the rows and columns whose degree effects are infinite, and set them aside."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.margins import Terms, margins, margins_and_pairs, unit_probe
from mlnet.engine.source import Cells, Source
from mlnet.engine.sweep import Sides
from mlnet.families import Likelihood

#: Models are compared on about this many cells, within these bounds on the number of layers.
TELLING_CELLS = 400_000
TELLING_LAYERS = (200, 1000)


class Sample(NamedTuple):
    """The cells that enter the likelihood.

    Attributes
    ----------
    source
        Marks the rows and columns that are in use.
    counts, totals : (T, n) each
        The number of cells in use, and the sum of their responses, by row and by column.
    limits : (T, n) each
        For a row or column that is set aside, the round in which that happened, with the sign of
        its infinite effect. Zero elsewhere.
    pair_counts, pair_limits : (n1, n2) each, or empty
        With pair effects, the same for each ordered pair.
    """

    source: Source
    counts: Sides
    totals: Sides
    limits: Sides
    pair_counts: Array
    pair_limits: Array

    @property
    def n_pairs(self) -> int:
        """The number of pair effects that are estimated."""
        live = self.pair_counts > 0
        return int(np.count_nonzero(np.triu(live) if self.source.symmetric else live))

    @property
    def live(self) -> Sides:
        """``(T, n)``: the rows and columns in use."""
        return Sides(self.counts.rows > 0, self.counts.columns > 0)

    @property
    def nodes(self) -> Sides:
        """``(n,)``: the senders and the receivers that have a cell in use."""
        return Sides(*(side.max(axis=0) for side in self.live))

    @property
    def layers(self) -> Array:
        """``(T,)``: the layers that have a cell in use."""
        return self.live.rows.max(axis=1)

    @property
    def grid(self) -> Sides:
        """``(T, n)``: every node that has a cell in use, in every layer that has one."""
        return Sides(*(np.outer(self.layers, live) for live in self.nodes))

    @property
    def order(self) -> Sides:
        """Each node's rank by its totals. Random draws are dealt by it, so labels play no part.

        Unless the network is bipartite, both sides get the same array.
        """
        rows, columns = self.totals
        if self.source.bipartite:
            return Sides(_ranked([rows]), _ranked([columns]))
        both = _ranked([np.abs(rows - columns), rows + columns])
        return Sides(both, both)

    @property
    def nobs(self) -> int:
        return round(self.counts.rows.sum()) // self.source.cells_per_observation


def _ranked(keys: list[Array]) -> Array:
    stacked = np.vstack([np.sort(key, axis=0) for key in keys])
    # Rounding keeps the order of tied nodes from turning on the unit of y.
    return np.argsort(np.lexsort(np.round(stacked / max(np.abs(stacked).max(), 1e-300), 9)))


def usable_sample(source: Source, likelihood: Likelihood, by_layer: bool = True) -> Sample:
    """Set aside each row or column whose cells all sit on one limit of the mean.

    Unless nodes have their effects ``by_layer``, only whole nodes and whole layers are set aside.
    Without its full rows a binary layer may have empty columns, so this repeats until stable.
    """
    limits = Sides(*(np.zeros((source.shape[0], n), dtype=np.int32) for n in source.shape[1:]))
    source, round_number = replace(source, senders=None, receivers=None), 1
    pair_limits = np.zeros(source.shape[1:] if source.pair_effects else (0, 0), dtype=np.int32)
    while True:
        counts, totals = row_and_column_sums(source)
        pair_counts, signs = _pairs_on_limit(source, likelihood)
        pair_limits += round_number * signs
        found = bool(signs.any())
        for limit, count, total in zip(limits, counts, totals, strict=True):
            mean = np.divide(total, count, out=np.full(count.shape, np.nan), where=count > 0)
            lowest, highest = (mean == np.reshape(end, (-1, 1)) for end in likelihood.limits)
            if not by_layer:
                lowest, highest = (
                    _throughout(on_limit, count > 0) for on_limit in (lowest, highest)
                )
            sign = highest.astype(np.int32) - lowest
            limit += round_number * sign
            found |= bool(sign.any())
        if not found:
            return Sample(source, counts, totals, limits, pair_counts, pair_limits)
        source = replace(source, senders=limits.rows == 0, receivers=limits.columns == 0)
        if signs.any():
            source = replace(
                source, pairs=(signs == 0)[None] & (source.pairs is None or source.pairs)
            )
        round_number += 1


def _pairs_on_limit(source: Source, likelihood: Likelihood) -> tuple[Array, Array]:
    """Each pair's number of cells, and the sign of its effect if that is infinite."""
    if not source.pair_effects:
        return np.zeros((0, 0)), np.zeros((0, 0), dtype=np.int32)

    def kernel(cells: Cells) -> Terms:
        y, observed = cells.y, cells.observed()
        return [
            observed,
            *(observed & (y == end) for end in likelihood.select(cells.tile.layers).limits),
        ], ()

    count, lowest, highest = margins_and_pairs(source, kernel, [])[2]
    return count, (highest == count).astype(np.int32) - (lowest == count)


def _throughout(marked: Array, live: Array) -> Array:
    """Keep the marks of the layers and the nodes that are marked wherever they are live."""
    agrees = marked | ~live
    return marked & (agrees.all(axis=0) | agrees.all(axis=1, keepdims=True))


def telling_layers(sample: Sample) -> Array:
    """Enough of many layers to choose between models, spread evenly over the rows off a limit."""
    n_layers, n_rows, n_columns = sample.source.shape
    count = np.clip(TELLING_CELLS // (n_rows * n_columns), *TELLING_LAYERS)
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

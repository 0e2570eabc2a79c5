"""Find the rows and columns whose degree effects are infinite, and set them aside."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells, Source
from mlnet.engine.sweep import Sides, Terms, margins, unit_probe
from mlnet.families import Likelihood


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
    """

    source: Source
    counts: Sides
    totals: Sides
    limits: Sides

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
    def order(self) -> Array:
        """Each node's rank by its totals. Random draws are dealt by it, so labels play no part."""
        rows, columns = self.totals
        keys = np.sort(np.concatenate([np.abs(rows - columns), rows + columns], axis=1), axis=0)
        first, second = np.split(keys, 2, axis=1)
        # Rounding keeps the order of tied nodes from turning on the unit of y.
        scaled = np.round(np.vstack([first, second]) / max(np.abs(keys).max(), 1e-300), 9)
        return np.argsort(np.lexsort(scaled))

    @property
    def nobs(self) -> int:
        return round(self.counts.rows.sum()) // self.source.cells_per_observation


def usable_sample(source: Source, likelihood: Likelihood) -> Sample:
    """Set aside each row or column whose cells all sit on one limit of the mean.

    Without its full rows a binary layer may have empty columns, so this repeats until stable.
    """
    lowest, highest = likelihood.limits
    limits = Sides(*(np.zeros((source.shape[0], n), dtype=np.int32) for n in source.shape[1:]))
    round_number = 1
    while True:
        counts, totals = row_and_column_sums(source)
        found = False
        for limit, count, total in zip(limits, counts, totals, strict=True):
            mean = np.divide(total, count, out=np.full(count.shape, np.nan), where=count > 0)
            sign = (mean == highest).astype(np.int32) - (mean == lowest)
            limit += round_number * sign
            found |= bool(sign.any())
        if not found:
            return Sample(source, counts, totals, limits)
        source = replace(source, senders=limits.rows == 0, receivers=limits.columns == 0)
        round_number += 1


def row_and_column_sums(source: Source) -> tuple[Sides, Sides]:
    """The weights of the cells, and the weighted responses, summed by row and by column."""

    def kernel(cells: Cells) -> Terms:
        return [cells.weights(), cells.weigh(cells.y)], ()

    counts, totals = margins(source, kernel, [unit_probe(source)] * 2)[0]
    return counts.first(), totals.first()

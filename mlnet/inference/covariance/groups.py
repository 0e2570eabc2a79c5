"""Which cells are added up before their errors are squared."""

from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from scipy import sparse

from mlnet._typing import Array
from mlnet.engine.source import Cells, Source
from mlnet.engine.tiles import flat_cells
from mlnet.inference.influence.base import CellFunctions, Influence
from mlnet.optimize.point import FittedPredictor

CovType = Literal["dyadic", "pair", "HC0", "nonrobust", "cluster"]
#: Every other pair is at two nodes. With this at both its ends, a self-loop's square counts twice.
LOOP_WEIGHT = 0.5**0.5


class Grouping(NamedTuple):
    """Which cells are taken to be independent, and what stands in for their scores.

    Attributes
    ----------
    corrected
        Use the small-sample correction: scores scaled up for their leverage, and estimated degrees
        of freedom.
    scale
        The dispersion that ``"nonrobust"`` assumes, for all layers or ``(T, 1, 1)``.
    groups
        For ``"cluster"``, the numbers of the clusters in each way. They broadcast to the cells.
    names
        What the user called each way; empty for one that was given as labels.
    """

    cov_type: CovType
    corrected: bool
    scale: float | Array = 1.0
    groups: tuple[Array, ...] = ()
    names: tuple[str, ...] = ()

    @property
    def clustered(self) -> bool:
        """Whether a group may hold cells of several layers."""
        return self.cov_type in ("dyadic", "pair", "cluster")


def cell_scores(
    influence: Influence, grouping: Grouping, cells: Cells, fitted: FittedPredictor
) -> Array:
    """``(T, 1, rows, columns)``: what stands in for the true scores of a fit's cells."""
    if grouping.corrected and influence.jackknife_scores is not None:
        return influence.jackknife_scores[cells.tile][:, None]
    score, weight = fitted.unweighted(cells)
    if grouping.cov_type == "nonrobust":
        weight *= cells.tile.cut(np.reshape(grouping.scale, (-1, 1, 1)))
        score = np.sqrt(weight)
    elif grouping.corrected:
        score /= 1 - influence.leverage.on(weight, cells)
    return cells.weigh(score)[:, None]


def jackknife_share(influence: Influence, grouping: Grouping) -> float:
    """How much of the step from the plain scores to `cell_scores` a linear estimate needs."""
    return influence.jackknife_share if grouping.corrected and grouping.clustered else 1.0


def count_pairs(source: Source) -> int:
    """The unordered pairs, with those of a node and itself; or all cells of a bipartite layer."""
    n1, n2 = source.shape[1:]
    return n1 * n2 if source.bipartite else n1 * (n1 + 1) // 2


class PairBlock:
    """A tile through all layers together with its mirror, which makes whole pairs.

    Attributes
    ----------
    halves
        The cells and their scores, ``(T, 1, rows, columns)``: the tile's, and a distinct mirror's.
        The scores have the `jackknife_share` of their correction.
    left_out
        The same with all of it.
    """

    def __init__(self, influence: Influence, grouping: Grouping, cells: Cells) -> None:
        self._clustered, self._source, self._tile = grouping.clustered, cells.source, cells.tile
        self._own_mirror = cells.source.bipartite or cells.tile.rows == cells.tile.columns
        both = [cells] if self._own_mirror else [cells, Cells(cells.source, cells.tile.mirror)]
        self.halves = self.left_out = [
            (half, cell_scores(influence, grouping, half, influence.surface)) for half in both
        ]
        if (share := jackknife_share(influence, grouping)) < 1:
            plain = partial(cell_scores, influence, grouping._replace(corrected=False))
            self.halves = [
                (half, share * scores + (1 - share) * plain(half, influence.surface))
                for half, scores in self.left_out
            ]

    @property
    def pairs(self) -> Array:
        """The number of each of its pairs, below `count_pairs`."""
        i, j = np.mgrid[self._tile.rows, self._tile.columns]
        if self._source.bipartite:
            return self._listed(i * self._source.shape[2] + j)
        high = np.maximum(i, j)
        return self._listed(high * (high + 1) // 2 + np.minimum(i, j))

    @property
    def n_used(self) -> int:
        """How many of its pairs have a score."""
        used = [np.where(scores.any(axis=(0, 1)), 1.0, 0.0) for _, scores in self.halves]
        return int(np.count_nonzero(self._folded(used[0], used[-1].T)))

    def errors(self, functions: CellFunctions) -> Array:
        """``(T, q, groups)``: the functions times the scores, by pair or by cell, in each layer."""
        (cells, scores), (mirror, mirror_scores) = self.halves[0], self.halves[-1]
        values = functions.on(cells)
        values *= scores
        paired = self._clustered or self._source.symmetric
        if self._source.bipartite or (self._own_mirror and not paired):
            return flat_cells(values)
        mirrored = functions.on(mirror, transpose=True)
        mirrored *= np.ascontiguousarray(mirror_scores.swapaxes(2, 3))
        if paired:
            return self._folded(values, mirrored)
        return np.concatenate([flat_cells(values), flat_cells(mirrored)], axis=-1)

    def group_errors(self, functions: CellFunctions, left_out: bool = False) -> Array:
        """`errors`, summed to ``(1, q, pairs)`` if the groups run through the layers."""
        if not self._clustered:
            return self.errors(functions)
        chosen = self.left_out if left_out else self.halves
        halves = [functions.through_layers(half, scores[:, 0]) for half, scores in chosen]
        return self._folded(halves[0], halves[-1].mT)[None]

    def node_sums(self, errors: Array) -> tuple[Array, Array]:
        """Sum the errors ``(..., pairs)`` for the node of each of its rows, and of each column."""
        rows, columns = self._tile.shape[1:]
        if self._own_mirror and not self._source.bipartite:
            square = np.zeros((*errors.shape[:-1], rows * columns), errors.dtype)
            square[..., np.flatnonzero(np.tri(rows))] = errors
            square[..., :: rows + 1] *= LOOP_WEIGHT
            errors = square
        errors = errors.reshape(*errors.shape[:-1], rows, columns)
        return errors @ np.ones(columns, errors.dtype), np.ones(rows, errors.dtype) @ errors

    def _folded(self, values: Array, mirrored: Array) -> Array:
        """Add the two directions of each pair, in place, and list the pairs."""
        if not self._source.bipartite:
            values += mirrored
            if self._own_mirror:
                np.einsum("...ii->...i", values)[:] /= 2
        return self._listed(values)

    def _listed(self, values: Array) -> Array:
        if self._source.bipartite or not self._own_mirror:
            return flat_cells(values)
        return flat_cells(values).take(np.flatnonzero(np.tri(values.shape[-1])), axis=-1)


def sum_by_cluster(errors: Array, clusters: Array, count: int, by_layer: bool) -> Array:
    """From ``(T, q, rows, columns)`` to ``(T, q, count)`` if ``by_layer``, or ``(1, q, count)``."""
    n_layers, width, *tile = errors.shape
    n_sums = n_layers if by_layer else 1
    if not width:
        return np.zeros((n_sums, 0, count))
    layers = by_layer * np.arange(n_layers)[:, None, None]
    rows = np.broadcast_to(layers * count + clusters, (n_layers, *tile)).ravel()
    starts = np.arange(len(rows) + 1)
    member = sparse.csc_array((np.ones(len(rows)), rows, starts), (n_sums * count, len(rows)))
    sums = member @ np.moveaxis(errors, 1, -1).reshape(-1, width)
    return sums.reshape(n_sums, count, width).mT

"""The cells of a tile and of its mirror, summed into independent groups."""

from typing import Literal, NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.inference.influence import Directions, Influence
from mlnet.inference.leverage import leverage
from mlnet.optimize.point import Surface

CovType = Literal["pair", "HC0", "nonrobust", "cluster"]


class Grouping(NamedTuple):
    """Which cells are taken to be independent, and what stands in for their scores.

    ``corrected`` scales the scores up for their leverage. ``scale`` is the dispersion that
    ``"nonrobust"`` assumes, for all layers or ``(T, 1, 1)``. ``groups`` number the clusters of
    ``"cluster"`` in one way or two, and broadcast to the cells.
    """

    cov_type: CovType
    corrected: bool
    scale: float | Array = 1.0
    groups: tuple[Array, ...] = ()

    @property
    def clustered(self) -> bool:
        return self.cov_type in ("pair", "cluster")


class PairBlock:
    """Turns influences into the errors that each group of cells causes.

    Attributes
    ----------
    halves
        The cells and their scores, ``(T, 1, rows, columns)``: the tile's, and a distinct mirror's.
    """

    def __init__(self, influence: Influence, grouping: Grouping, cells: Cells) -> None:
        self._grouping = grouping
        tile = cells.tile
        self._bipartite = cells.source.bipartite
        self._on_diagonal = self._bipartite or tile.rows == tile.columns
        both = [cells] if self._on_diagonal else [cells, Cells(cells.source, tile.mirror)]
        self.halves = [
            (half, cell_scores(influence, grouping, half, influence.surface)) for half in both
        ]
        self._swapped_scores = np.ascontiguousarray(self.halves[-1][1].swapaxes(2, 3))

    def errors(self, directions: Directions) -> Array:
        """What each pair, or each cell, adds to the error in each layer: ``(T, q, groups)``."""
        cells, scores = self.halves[0]
        values = directions.on(cells)
        values *= scores
        paired = self._grouping.clustered or cells.source.symmetric
        if self._bipartite or (self._on_diagonal and not paired):
            return _flat(values)
        mirrored = directions.on(self.halves[-1][0], transpose=True)
        mirrored *= self._swapped_scores
        if paired:
            return self.fold(values, mirrored)
        return np.concatenate([_flat(values), _flat(mirrored)], axis=-1)

    def fold(self, values: Array, mirrored: Array) -> Array:
        """Add the two directions of each pair, ``(..., rows, columns)``, and list the pairs."""
        if self._bipartite:
            return _flat(values)
        values += mirrored
        if self._on_diagonal:
            size = values.shape[-1]
            values *= (np.tri(size) - np.eye(size) / 2).astype(values.dtype)
        return _flat(values)

    def over_layers(self, errors: Array) -> Array:
        """Sum over the layers if a group runs through them."""
        return errors.sum(axis=0, keepdims=True) if self._grouping.clustered else errors


def cell_scores(influence: Influence, grouping: Grouping, cells: Cells, surface: Surface) -> Array:
    """``(T, 1, rows, columns)``: what stands in for the scores of a fit's cells."""
    if grouping.corrected and influence.jackknife_scores is not None:
        return influence.jackknife_scores[cells.tile][:, None]
    score, weight = surface.unweighted(cells)
    if grouping.cov_type == "nonrobust":
        weight *= cells.tile.cut(np.reshape(grouping.scale, (-1, 1, 1)))
        score = np.sqrt(weight)
    elif grouping.corrected:
        score /= 1 - leverage(influence.leverage, weight, cells)
    return cells.weigh(score)[:, None]


def _flat(values: Array) -> Array:
    return values.reshape(*values.shape[:-2], values.shape[-2] * values.shape[-1])

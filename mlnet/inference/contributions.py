"""Which pairs a difference between layers comes from."""

import numpy as np

from mlnet._typing import Array
from mlnet.engine.margins import Terms, margins_and_pairs
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides
from mlnet.inference.influence.base import Directions, Influence
from mlnet.predictor.structure import Structure


def pair_shares(
    influence: Influence, structure: Structure, contrast: Array, entries: Array
) -> Array:
    """``(n1, n2)``: each ordered pair's share of the squared norm of a contrast between layers.

    A cell contributes its influence times what it would leave unexplained if the layers had one
    matrix. ``contrast`` weights the layers, and ``entries`` marks the entries that count.
    """
    layers = np.flatnonzero(contrast)
    influence, matrices = influence.of_layers(layers), structure.connection[layers]
    difference = np.tensordot(contrast[layers], matrices, 1).ravel() * entries
    along = np.multiply.outer(contrast[layers], difference)[..., None, None]
    dtype = influence.surface.source.dtype
    rows, columns = influence.connection.low_rank
    own = Sides(
        (matrices - matrices.mean(axis=0)).mT @ structure.sender, structure.receiver[None]
    ).astype(dtype)
    weighted = Directions(Sides(rows * along, columns).astype(dtype))

    def kernel(cells: Cells) -> Terms:
        score, weight = influence.surface.residuals(cells)
        return [weighted.on(cells).sum(axis=1) * (score + weight * own.product(cells.tile))], ()

    (by_pair,) = margins_and_pairs(influence.surface.source, kernel, [])[2]
    return by_pair / by_pair.sum()

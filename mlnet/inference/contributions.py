"""Which pairs and nodes the matrices, and a difference between layers, come from."""

import numpy as np

from mlnet._typing import Array
from mlnet.engine.margins import Terms, margins_and_pairs, unit_probe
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


def node_errors(influence: Influence) -> Sides:
    """``(T, k1 k2, n)``: what the residuals of each row, and of each column, add to its matrix."""
    source, count = influence.surface.source, influence.information.connection.shape[1]

    def kernel(cells: Cells) -> Terms:
        errors = influence.connection.on(cells) * influence.surface.residuals(cells)[0][:, None]
        return list(errors.swapaxes(0, 1)), ()

    sums = margins_and_pairs(source, kernel, [unit_probe(source)] * count)[0]
    return Sides(*(np.concatenate(side, axis=1) for side in zip(*sums, strict=True)))

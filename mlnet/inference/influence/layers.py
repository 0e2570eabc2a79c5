"""The direct influence of a layer's cells on its matrix, with the positions held fixed."""

import numpy as np

from mlnet._typing import Array
from mlnet.engine.margins import margins
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides
from mlnet.inference.influence.base import Directions
from mlnet.inference.influence.block_arrow import BlockArrowInverse
from mlnet.inference.influence.jacobian import Jacobian
from mlnet.optimize.demean import fit_effects
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import invert_stack, with_ones
from mlnet.predictor.factors import with_effects
from mlnet.predictor.mode3 import Mode3Blocks


def layer_inverse(
    point: Point, jacobian: Jacobian, factored: BlockArrowInverse | None
) -> list[Array]:
    """The rows of each layer's inverse information that belong to its matrix.

    They come in three parts: for the entries, the sender effects and the receiver effects.
    """
    if factored is not None:
        return jacobian.split_own(factored.own_inverse[:, : jacobian.n_entries], axis=2)
    if isinstance(point.blocks, Mode3Blocks):
        return jacobian.split_own(point.blocks.layer_variance, axis=2)
    if not jacobian.n_entries:
        return jacobian.split_own(np.zeros((len(jacobian.matrices), 0, jacobian.n_own)), axis=2)
    information, effects = _demeaned_regressors(point, jacobian)
    inverse = invert_stack(information)
    return [inverse, -inverse @ effects.rows, -inverse @ effects.columns]


def layer_directions(
    point: Point, jacobian: Jacobian, entries: Array, rows: Array, columns: Array
) -> Directions:
    """The cell functions that have the given coefficients on each layer's own parameters."""
    dtype = point.problem.source.dtype
    matrices = np.zeros((*entries.shape[:2], jacobian.matrices[0].size), dtype)
    matrices[..., jacobian.free_entries] = entries
    left = matrices.reshape(
        *entries.shape[:2], *jacobian.matrices.shape[1:]
    ).mT @ jacobian.sender.astype(dtype)
    low_rank = Sides(left, jacobian.receiver[None, None])
    if jacobian.free_effects:
        low_rank = with_effects(*low_rank, rows, columns)
    return Directions(low_rank.astype(dtype))


def _demeaned_regressors(point: Point, jacobian: Jacobian) -> tuple[Array, Sides]:
    """Each layer's information about its matrix given its degree effects, and those effects."""
    source = point.problem.source
    n_layers, k1, k2 = jacobian.matrices.shape

    def weight(cells: Cells) -> Array:
        return point.residuals(cells)[1]

    probe = Sides(with_ones(jacobian.sender[None]), with_ones(jacobian.receiver[None]))
    ((rows, columns),), _ = margins(source, lambda cells: ([weight(cells)], ()), [probe])
    sums = Sides(
        (jacobian.sender[:, None] * rows[:, None, :-1]).reshape(n_layers, k1 * k2, source.shape[1]),
        (columns[:, :-1, None] * jacobian.receiver).reshape(n_layers, k1 * k2, source.shape[2]),
    )
    products = jacobian.sender[:, None] * jacobian.sender
    raw = np.tensordot(point.information.rows[:, :-1, :-1], products, axes=(3, 2))
    raw = raw.transpose(0, 3, 1, 4, 2).reshape(n_layers, k1 * k2, k1 * k2)
    tolerance = (1e-6 if source.dtype is np.float32 else 1e-11) * np.einsum("taa->ta", raw)
    effects = fit_effects(source, weight, Sides(rows[:, -1:], columns[:, -1:]), sums, tolerance)
    explained = sum(total @ fit.swapaxes(1, 2) for total, fit in zip(sums, effects, strict=True))
    information = raw - explained
    return (information + information.swapaxes(1, 2)) / 2, effects

"""Weighted two-way demeaning: partial the degree effects out of several regressors at once."""

from collections.abc import Callable

import numpy as np

from mlnet._typing import Array
from mlnet.engine.margins import margins
from mlnet.engine.source import Cells, Source
from mlnet.engine.sweep import Sides
from mlnet.optimize.linear import conjugate_gradients
from mlnet.predictor.effects import effect_steps


def fit_effects(
    source: Source, weight: Callable[[Cells], Array], totals: Sides, sums: Sides, tolerance: Array
) -> Sides:
    """Regress each regressor on row and column effects, in every layer.

    Parameters
    ----------
    weight
        Gives the weights on a tile.
    totals : (T, 1, n) each
        The row and column sums of the weights.
    sums : (T, q, n) each
        The weighted row and column sums of the ``q`` regressors.
    tolerance : (T, q)
        The error allowed in each explained sum of squares.
    """
    n_rows = source.shape[1]
    diagonal = np.concatenate(totals, axis=-1)

    def split(both: Array) -> Sides:
        return Sides(both[..., :n_rows], both[..., n_rows:])

    def product(effects: Array) -> Array:
        (across,), _ = margins(source, lambda cells: ([weight(cells)], ()), [split(effects)])
        return diagonal * effects + np.concatenate(across, axis=-1)

    def precondition(residual: Array) -> Array:
        return np.concatenate(effect_steps(totals, split(residual)), axis=-1)

    target = np.concatenate(sums, axis=-1)
    return split(conjugate_gradients(product, precondition, target, tolerance).value)

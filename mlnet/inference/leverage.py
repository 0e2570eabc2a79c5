"""How closely each cell is fitted."""

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import quadratic_form, squares, stack

#: Leverages from the diagonal blocks add up, and can pass one; they are cut off here.
MOST_LEVERAGE = 0.9


def predictor_variance(point: Point, factor_variances: Sides) -> Sides:
    """Thin factors of the variance of each fitted ``eta``, at unit dispersion.

    ``factor_variances`` are the covariances that match the row and column blocks of the point's
    information.
    """
    dtype = point.problem.source.dtype
    rows, columns = (quadratic_form(side).astype(dtype) for side in factor_variances)
    left, right = map(squares, point.regressors)
    return Sides(stack(rows, left), stack(right, columns))


def leverage(variance: Sides | float, weight: Array, cells: Cells) -> Array:
    """The diagonal of the hat matrix on a tile. One number stands for that of every cell."""
    if not isinstance(variance, Sides):
        return np.asarray(variance, weight.dtype)
    values = variance.product(cells.tile)
    values *= weight
    return np.clip(values, 0, MOST_LEVERAGE, out=values)

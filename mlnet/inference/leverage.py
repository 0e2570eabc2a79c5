"""The diagonal of the hat matrix, from the diagonal blocks of the information."""

from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import quadratic_form, squares, stack


class Leverage(NamedTuple):
    """``h = w Var(eta)`` in each cell, cut off at ``limit``.

    ``variance`` holds the two factors of ``Var(eta)`` at unit dispersion. One number in their
    place is the leverage of every cell.
    """

    variance: Sides | float
    limit: float

    def on(self, weight: Array, cells: Cells) -> Array:
        """The leverages on a tile whose cells have the information ``weight``."""
        if not isinstance(self.variance, Sides):
            return np.asarray(self.variance, weight.dtype)
        values = self.variance.product(cells.tile)
        values *= weight
        return np.clip(values, 0, self.limit, out=values)

    def select(self, layers: Array) -> "Leverage":
        if not isinstance(self.variance, Sides):
            return self
        return self._replace(variance=self.variance.select(layers))


def predictor_variance(point: Point, factor_variances: Sides) -> Sides:
    """Two thin arrays whose product is the variance of each fitted ``eta``, at unit dispersion.

    ``factor_variances`` are the covariances that match the row and column blocks of the point's
    information.
    """
    dtype = point.problem.source.dtype
    rows, columns = (quadratic_form(side).astype(dtype) for side in factor_variances)
    left, right = map(squares, point.regressors)
    return Sides(stack(rows, left), stack(right, columns))

"""The low-rank form in which every model's linear predictor is evaluated on the cells."""

from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides
from mlnet.predictor.blocks import stack, with_ones


class Factors(NamedTuple):
    """``eta[t] = left[t]' right[t] + row[t] 1' + 1 column[t]' + sum_p coef[p] x[p, t]``.

    A direction, or a score, in these coordinates has the same form.

    Attributes
    ----------
    left, right : (T or 1, width, n)
    row, column : (T, n)
    coef : (p,)
        Any absorbed effects follow the covariates' coefficients.
    """

    left: Array
    right: Array
    row: Array
    column: Array
    coef: Array

    @classmethod
    def from_margins(cls, sums: Sides, coef: Array) -> "Factors":
        """The score for the factors, from the `margins` of the cells' scores with `regressors`."""
        rows, columns = sums
        return cls(rows[:, :-1], columns[:, :-1], rows[:, -1], columns[:, -1], coef)

    @property
    def regressors(self) -> Sides:
        """The regressors for the receivers' parameters (``rows``) and for the senders'."""
        return Sides(with_ones(self.left), with_ones(self.right))

    @property
    def low_rank(self) -> Sides:
        """Two thin arrays whose product is the predictor without its covariates."""
        return with_effects(self.left, self.right, self.row, self.column)

    def tangent(self, direction: "Factors") -> Sides:
        """Like `low_rank`, for the first-order change of the predictor along a direction."""
        left, right = stack(direction.left, self.left), stack(self.right, direction.right)
        return with_effects(left, right, direction.row, direction.column)

    def largest_interaction(self, unit: Array | float = 1.0) -> float:
        """The largest root mean square of ``left' right`` over any one row or column."""
        squares = [
            np.sum(own * (gram(other) / unit**2 @ own), axis=1).max() / other.shape[-1]
            for own, other in ((self.left, self.right), (self.right, self.left))
        ]
        return float(np.sqrt(max(squares)))


def with_effects(left: Array, right: Array, row: Array, column: Array) -> Sides:
    """Fold row and column effects into the product ``left' right``."""
    return Sides(
        with_ones(stack(left, row[..., None, :])), stack(with_ones(right), column[..., None, :])
    )


def gram(first: Array, second: Array | None = None) -> Array:
    """Inner products over the nodes, layer by layer."""
    return first @ (first if second is None else second).swapaxes(-1, -2)


def long_gram(values: Array) -> Array:
    """`gram`, taken row by row if the rows are few and long, as BLAS is then faster that way."""
    if values.shape[-2] > 12 or values.shape[-1] < 500:
        return gram(values)
    return (values[..., None, :, :] @ values[..., None])[..., 0]


def on_cells(low_rank: Sides, coef: Array, cells: Cells) -> Array:
    """Evaluate a low-rank product, the covariates and any absorbed effects on a tile."""
    return cells.add_linear(low_rank.product(cells.tile), coef)

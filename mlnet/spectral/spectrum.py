"""A truncated decomposition, with each value split into signal and noise."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlnet._typing import Array
from mlnet.errors import Refusal
from mlnet.spectral.graphs import Matrix, multiply, row_sum_squares
from mlnet.spectral.solvers import TOLERANCE, eigenpairs

#: A value below this share of the first is rounding error.
MIN_VALUE_RATIO = 1e-6
#: The tolerance at which a value is known well enough to tell it from the noise.
ROUGH_TOLERANCE = 1e-2


@dataclass(frozen=True, eq=False)
class Spectrum:
    """A matrix is about ``left * values @ right.T``; if it is symmetric, ``right is left``.

    ``sum_squares`` holds the sums of squares of its rows and of its columns.
    """

    values: Array
    left: Array
    right: Array
    sum_squares: tuple[Array, Array]

    @property
    def transposed(self) -> "Spectrum":
        return Spectrum(self.values, self.right, self.left, self.sum_squares[::-1])

    @cached_property
    def _overlaps(self) -> tuple[Array, Array]:
        """For each side: the sums of squares weighted by each vector, and each dimension's part."""
        squares = (self.left**2, self.right**2)
        total = [
            sum_squares @ square
            for sum_squares, square in zip(self.sum_squares, squares, strict=True)
        ]
        return np.array(total), np.array([(s.T @ s) * self.values**2 for s in squares])

    def noise_without(self, dimensions: Array) -> Array:
        """``(2, d)``: a row's and a column's residual sum of squares, weighted by each vector.

        The residuals are those of the marked ``dimensions``.
        """
        total, parts = self._overlaps
        return np.maximum(total - parts @ dimensions, 0)

    @cached_property
    def clear(self) -> Array:
        """Mark the dimensions whose signal-to-noise ratio passes the detection threshold.

        A singular vector's own part is still counted as noise, since a vector that is localised on
        a hub would otherwise remove that hub's variance. For an eigenvector this is not needed: a
        hub gives two eigenvalues of opposite sign, and the other one remains in the residuals.
        """
        clear = np.zeros(len(self.values), dtype=bool)
        margin = 2 + 5 / np.sqrt(len(self.left))
        for k in range(len(clear)):
            clear[k] = self.left is self.right
            noise = self.noise_without(clear)
            clear[k] = signal(self.values, *noise)[k] > margin * np.sqrt(noise[:, k].prod())
        return clear & (np.abs(self.values) > MIN_VALUE_RATIO * np.abs(self.values).max())

    @cached_property
    def noise(self) -> Array:
        return self.noise_without(self.clear)

    @cached_property
    def signal(self) -> Array:
        """The squares of the values without noise."""
        return signal(self.values, *self.noise)

    @property
    def noise_share(self) -> Array:
        """About how much of each clear vector is noise; 0 for the others."""
        return self.clear * np.sqrt(self.noise.prod(axis=0)) / self.signal

    @property
    def effective_values(self) -> Array:
        """The influence of a node's edges on its row of ``left`` is ``right / effective_values``.

        They are smaller than ``values``, because those edges also move the neighbours' rows.
        """
        sizes = np.abs(self.values).clip(1e-100)
        effective_values = np.clip((self.signal + self.noise[1]) / sizes, 1e-100, sizes)
        return np.copysign(effective_values, self.values)

    @cached_property
    def row_inflation(self) -> Array:
        """``(n, d)``: the factor on that influence for a row with more noise than the average."""
        own = self.sum_squares[0] - self.left**2 @ (self.values**2 * self.clear)
        excess = (own[:, None] - self.noise[0]) / (
            self.effective_values * self.transposed.effective_values
        )
        return 1 / (1 - excess * self.clear).clip(0.5)


def signal(values: Array, row_noise: Array, column_noise: Array) -> Array:
    """The squared value ``s`` without noise: ``value^2 s = (s + row_noise) (s + column_noise)``.

    Below the detection threshold this has no solution, and the threshold is returned.
    """
    edge = np.sqrt(row_noise * column_noise)
    half = np.maximum((values**2 - row_noise - column_noise) / 2, edge)
    return half + np.sqrt(half**2 - edge**2)


def decompose(
    matrix: Matrix, rank: int, symmetric: bool, tol: float = TOLERANCE, level: float = 0.0
) -> Spectrum:
    """The eigenpairs largest in magnitude, or the leading singular triples, of matrix + level."""
    size = matrix.shape[0]

    def times(side: Matrix, x: Array) -> Array:
        image = multiply(side, x, symmetric)
        return image + level * x.sum(axis=0) if level else image

    def sum_squares(side: Matrix) -> Array:
        return row_sum_squares(side) + (level and level * (2 * side.sum(axis=1) + size * level))

    if symmetric:
        values, vectors = eigenpairs(lambda x: times(matrix, x), size, rank, tol=tol)
        return Spectrum(values, vectors, vectors, (sum_squares(matrix),) * 2)
    left = eigenpairs(lambda x: times(matrix, times(matrix.T, x)), size, rank, "LA", tol)[1]
    return from_left(left, times(matrix.T, left), (sum_squares(matrix), sum_squares(matrix.T)))


def from_left(left: Array, images: Array, sum_squares: tuple[Array, Array]) -> Spectrum:
    """The spectrum whose left vectors the transposed matrix maps to ``images``."""
    values = np.linalg.norm(images, axis=0)
    return Spectrum(values, left, images / values.clip(1e-300), sum_squares)


def check_rank(values: Array) -> None:
    """Refuse more dimensions than the matrix has."""
    if (count := np.count_nonzero(np.abs(values) > MIN_VALUE_RATIO * np.abs(values).max())) < len(
        values
    ):
        raise Refusal(
            f"rank={len(values)} is more than the data allow: their matrix has rank {count}"
        )


def clear_rank(clear_at: Callable[[int], Array], max_rank: int) -> int:
    """The last dimension that stands clear of the noise, looking two beyond it; at least 1."""
    count = min(4, max_rank)
    while True:
        found = int(np.flatnonzero(clear_at(count)).max(initial=0)) + 1
        if found + 2 <= count or count == max_rank:
            return found
        count = min(2 * count, max_rank)

"""All that the solver knows about a model."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import prod
from typing import NamedTuple, Protocol

import numpy as np

from mlnet._typing import Array
from mlnet.predictor.factors import Factors


class Information(NamedTuple):
    """Diagonal blocks of the information about `Factors`, penalty included.

    Attributes
    ----------
    rows, columns : (T, width + 1, width + 1, n)
        For each sender's ``(left, row)`` and each receiver's ``(right, column)``.
    coef : (p, p)
    coef_rows : (p, T, n)
        Between the coefficients and the row effects.
    absorbed : (size,)
        About each absorbed effect.
    """

    rows: Array
    columns: Array
    coef: Array
    coef_rows: Array
    absorbed: Array


class BlockInverse(Protocol):
    """An approximate inverse of the information, built from its diagonal blocks."""

    def solve(self, score: Array) -> Array:
        """Precondition a score; the result has no part that leaves the predictor unchanged."""


class Predictor(ABC):
    """A smooth map from one flat parameter vector to `Factors`."""

    #: Whether the product of the factors has to carry the size of the nodes, too.
    holds_sizes: bool = False

    def __init__(self, shapes: Sequence[tuple[int, ...]]) -> None:
        self._shapes = shapes
        self._edges = np.cumsum([0, *map(prod, shapes)]).tolist()
        self.size = self._edges[-1]

    def split(self, flat: Array) -> list[Array]:
        """Views of the parts of a flat vector."""
        spans = zip(self._edges, self._edges[1:], self._shapes, strict=False)
        return [flat[start:stop].reshape(shape) for start, stop, shape in spans]

    @staticmethod
    def join(parts: Sequence[Array]) -> Array:
        """The inverse of `split`."""
        return np.concatenate([part.ravel() for part in parts])

    @abstractmethod
    def factors(self, params: Array) -> Factors:
        """The map itself."""

    @abstractmethod
    def jvp(self, params: Array, direction: Array) -> Factors:
        """The Jacobian times a direction."""

    @abstractmethod
    def vjp(self, params: Array, score: Factors) -> Array:
        """The transposed Jacobian times a score."""

    def curvature(self, direction: Array, score: Factors) -> Array | float:
        """The derivative of `vjp` along a direction; zero for a linear map."""
        return 0.0

    @abstractmethod
    def block_inverse(self, params: Array, information: Information) -> BlockInverse:
        """The preconditioner at a point."""

    @abstractmethod
    def retract(self, params: Array) -> Array:
        """The same predictor with centred, orthonormal positions."""

    @abstractmethod
    def step_scales(self, params: Array, covariate_sizes: Array, unit: Array) -> Array:
        """About how far each parameter moves its cells, in the ``(T or 1, 1, 1)`` unit of eta."""

    def flattened(self, params: Array, levels: Array) -> Array:
        """Parameters with the same positions and the ``(T, 1)`` levels as their predictor."""
        return params

    def has_collapsed(self, params: Array) -> bool:
        """Whether the parameters have left the region in which they mean anything."""
        return False

    def with_penalty(self, penalty: float) -> "Predictor":
        """The predictor with any restraint of its own that goes with a penalty of this size."""
        return self

    def own_penalty(self, params: Array) -> tuple[float, Array | float]:
        """What that adds to the loss, and to its gradient."""
        return 0.0, 0.0

    def own_penalty_hessian(self, direction: Array) -> Array | float:
        """About what it adds to the Hessian, times a direction."""
        return 0.0

"""The interface between a model and the Newton solver."""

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
        For the coefficients that are common to all layers.
    coef_rows : (p + q, T, n)
        The cross-information between all the coefficients and the row effects.
    absorbed : (size,)
        The information about each absorbed effect.
    varying, has_slope : (T, q, q) and (q, T) bool
        The information about each layer's coefficients of the varying covariates, and
        `Source.varying`.
    """

    rows: Array
    columns: Array
    coef: Array
    coef_rows: Array
    absorbed: Array
    varying: Array
    has_slope: Array


class BlockInverse(Protocol):
    """An approximate inverse of the information, built from its diagonal blocks."""

    def solve(self, score: Array) -> Array:
        """Multiply a score by this inverse, leaving out the directions that are not identified."""


class Predictor(ABC):
    """A smooth map from one flat parameter vector to `Factors`."""

    #: Whether the product of the factors includes the degree effects, and so may be large.
    includes_degree_effects: bool = False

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
        """The linear predictor at these parameters."""

    @abstractmethod
    def jvp(self, params: Array, direction: Array) -> Factors:
        """``J d``: the first-order change in the factors along a direction."""

    @abstractmethod
    def vjp(self, params: Array, score: Factors) -> Array:
        """``J' s``: the score for the parameters, given the score for the factors."""

    def curvature(self, direction: Array, score: Factors) -> Array | float:
        """The derivative of `vjp` along a direction; zero for a linear map."""
        return 0.0

    @abstractmethod
    def block_inverse(self, params: Array, information: Information) -> BlockInverse:
        """The preconditioner at a point."""

    @abstractmethod
    def retract(self, params: Array) -> Array:
        """Equivalent parameters whose positions are centred and orthonormal."""

    @abstractmethod
    def step_scales(self, params: Array, covariate_sizes: Array, unit: Array) -> Array:
        """The approximate change in the linear predictor per unit change in each parameter.

        It is measured in ``unit``, the ``(T or 1, 1, 1)`` scale of each layer's predictor.
        """

    def constant_at(self, params: Array, levels: Array) -> Array:
        """Parameters with the same positions, whose predictor is the ``(T, 1)`` constants given."""
        return params

    def has_collapsed(self, params: Array) -> bool:
        """Whether a latent dimension has degenerated so that it fits only a few nodes."""
        return False

    def with_penalty(self, penalty: float) -> "Predictor":
        """The predictor with its own extra penalty, if it has one, scaled to this ridge penalty."""
        return self

    def own_penalty(self, params: Array) -> tuple[float, Array | float]:
        """The value and the gradient of that extra penalty."""
        return 0.0, 0.0

    def own_penalty_hessian(self, direction: Array) -> Array | float:
        """An approximation to the Hessian of that extra penalty, times a direction."""
        return 0.0

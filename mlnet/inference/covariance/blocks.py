"""Linear combinations of the estimates, and covariance blocks with their degrees of freedom."""

from math import prod
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlnet._typing import Array
from mlnet.predictor.blocks import reciprocal
from mlnet.predictor.factors import long_gram
from mlnet.predictor.structure import Structure


def combine(weights: sparse.csr_array, values: Array) -> Array:
    """Apply sparse weights along the first axis, in the precision of the values."""
    flat = values.reshape(len(values), prod(values.shape[1:]))
    return (weights.astype(values.dtype) @ flat).reshape(weights.shape[0], *values.shape[1:])


class Contrasts(NamedTuple):
    """``q`` linear combinations of the estimates, kept to the ``s`` layers that they involve.

    Attributes
    ----------
    coef : (q, p)
    layers : (s,)
    weights : (q, s k1 k2) sparse
    """

    coef: Array
    layers: Array
    weights: sparse.csr_array

    def of(self, structure: Structure) -> Array:
        return self.coef @ structure.coef + self.weights @ structure.connection[self.layers].ravel()

    def on_layers(self, values: Array) -> Array:
        """Apply the weights to ``(s, k1 k2, m)``."""
        return combine(self.weights, values.reshape(self.weights.shape[1], values.shape[-1]))

    def within_layers(self, blocks: Array) -> Array:
        """Their covariance if the layers are independent, from all layers' blocks."""
        if not self.weights.shape[1]:
            return np.zeros((len(self.coef),) * 2)
        steps = np.arange(len(self.layers) + 1)
        diagonal = sparse.bsr_array((blocks[self.layers], steps[:-1], steps))
        return (self.weights @ diagonal @ self.weights.T).toarray()


class VarianceBlocks(NamedTuple):
    """Diagonal blocks of a covariance matrix.

    Attributes
    ----------
    blocks : (batch, d, d)
    fourth : (batch, d)
        The fourth powers of the groups' errors, summed. They say how few groups carry a variance.
    max_df
        The number of clusters less one.
    """

    blocks: Array
    fourth: Array
    max_df: float = np.inf

    @classmethod
    def of(cls, errors: Array) -> "VarianceBlocks":
        """From each group's error, ``(batch, d, groups)``."""
        return cls(long_gram(errors), fourth_powers(errors))

    @classmethod
    def zeros(cls, batch: int, size: int) -> "VarianceBlocks":
        return cls(np.zeros((batch, size, size)), np.zeros((batch, size)))

    def add(self, other: "VarianceBlocks", where: slice = slice(None)) -> None:
        self.blocks[where] += other.blocks
        self.fourth[where] += other.fourth

    def pooled(self, members: list[int]) -> "VarianceBlocks":
        """The one block of the sum of some independent ones."""
        blocks, fourth = (part[members].sum(axis=0, keepdims=True) for part in self[:2])
        return VarianceBlocks(blocks, fourth, self.max_df)

    @property
    def variance(self) -> Array:
        # Where the normalisation fixes an entry, its parts cancel to either side of zero.
        return np.einsum("baa->ba", self.blocks).clip(0)

    @property
    def df(self) -> Array:
        """The degrees of freedom of each variance."""
        return wishart_df(self.fourth * reciprocal(self.variance**2), 1, self.max_df)


def fourth_powers(errors: Array) -> Array:
    """Their sum along the last axis."""
    squared = np.square(errors)
    return np.vecdot(squared, squared)


def wishart_df(squared_shares: Array | float, size: int, max_df: float) -> Array:
    """Satterthwaite's degrees of freedom for a covariance matrix of ``size`` estimates.

    A group's share is ``e' V^-1 e``. With ``G`` equal normal groups the squared shares have the
    expected sum ``size (size + 2) / (G + 2)``, and this solves that for ``G``.
    """
    df = size * (size + 2) / np.maximum(squared_shares, 1e-9) - 2
    return np.minimum(np.maximum(df, size + 1), max_df)

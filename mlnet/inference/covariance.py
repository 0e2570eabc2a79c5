"""What every covariance offers: the blocks behind ``bse``, and the covariance of any contrast."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlnet._typing import Array
from mlnet.inference.influence import Influence
from mlnet.inference.normalize import rotation_derivative
from mlnet.inference.pair_block import Grouping
from mlnet.predictor.blocks import invert_stack, reciprocal
from mlnet.predictor.factors import gram
from mlnet.predictor.structure import Structure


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
        return self.weights @ values.reshape(self.weights.shape[1], values.shape[-1])

    def within_layers(self, blocks: Array) -> Array:
        """Their covariance if the layers are independent, from all layers' blocks."""
        if not self.weights.shape[1]:
            return np.zeros((len(self.coef),) * 2)
        steps = np.arange(len(self.layers) + 1)
        diagonal = sparse.bsr_array((blocks[self.layers], steps[:-1], steps))
        return (self.weights @ diagonal @ self.weights.T).toarray()


class Spread(NamedTuple):
    """Covariance blocks ``(batch, d, d)``, and the groups' summed fourth powers ``(batch, d)``."""

    blocks: Array
    fourth: Array

    @classmethod
    def of(cls, errors: Array) -> "Spread":
        """From each group's error, ``(batch, d, groups)``."""
        squared = np.square(errors)
        return cls(gram(errors), np.vecdot(squared, squared))

    @classmethod
    def zeros(cls, batch: int, size: int) -> "Spread":
        return cls(np.zeros((batch, size, size)), np.zeros((batch, size)))

    def add(self, other: "Spread", where: slice = slice(None)) -> None:
        self.blocks[where] += other.blocks
        self.fourth[where] += other.fourth

    @property
    def variance(self) -> Array:
        return np.einsum("baa->ba", self.blocks)

    @property
    def df(self) -> Array:
        """The degrees of freedom of each variance."""
        return wishart_df(self.fourth * reciprocal(self.variance**2), 1)


def wishart_df(squared_shares: Array | float, size: int) -> Array:
    """The number of equal, normal groups that would have these squared shares of a covariance."""
    return np.maximum(size * (size + 2) / np.maximum(squared_shares, 1e-9) - 2, size + 1)


class Covariance(ABC):
    """The covariance of the coefficients, the connection matrices and each node's position.

    Attributes
    ----------
    coef, connection, sender, receiver : Spread
        One block for the coefficients, one for each layer and one for each node.
    angle_bse : (r,)
        The standard errors of the angles of the normalising rotation.
    """

    angle_bse: Array

    def __init__(self, influence: Influence, structure: Structure, grouping: Grouping) -> None:
        self.influence, self.structure, self.grouping = influence, structure, grouping
        self.rotation = rotation_derivative(structure, influence.normalised)
        self.coef = Spread.zeros(1, len(structure.coef))
        self.connection = Spread.zeros(len(structure.connection), structure.connection[0].size)
        self.sender, self.receiver = (Spread.zeros(*side.T.shape) for side in structure.positions)
        self._sum_squares()
        if influence.unseen is not None:
            spreads = (self.connection, self.sender, self.receiver)
            for spread, pull in zip(spreads, influence.unseen, strict=True):
                spread.blocks[:] += pull

    @abstractmethod
    def _sum_squares(self) -> None:
        """Fill in the attributes."""

    @abstractmethod
    def _pair_errors(self, contrasts: Contrasts, turned: bool) -> Iterator[Array]:
        """What each pair adds to the error in the contrasts, ``(q, some pairs)`` at a time."""

    @abstractmethod
    def node_difference(self, side: int, first: int, second: int) -> Array:
        """The covariance of the difference between two nodes' positions."""

    def _sandwich(self, contrasts: Contrasts, turned: bool) -> Array:
        return sum(
            map(gram, self._pair_errors(contrasts, turned)), np.zeros((len(contrasts.coef),) * 2)
        )

    def of_contrasts(self, contrasts: Contrasts, turned: bool = True) -> Array:
        """Their covariance; ``turned`` counts the error in the axes that normalising picks."""
        matrix = self._sandwich(contrasts, turned)
        if self.influence.unseen is not None:
            matrix += contrasts.within_layers(self.influence.unseen.connection)
        return matrix

    def separate_df(self, contrasts: Contrasts, turned: bool, matrix: Array) -> Array:
        """The degrees of freedom of each contrast, given their covariance."""
        fourth = sum(np.sum(errors**4, axis=1) for errors in self._pair_errors(contrasts, turned))
        return Spread(matrix[None], np.asarray(fourth)[None]).df[0]

    def joint_df(self, contrasts: Contrasts, turned: bool, matrix: Array) -> float:
        """Those of the Wishart matrix that varies as much as their covariance does."""
        precision, q = invert_stack(matrix[None])[0], len(matrix)
        shares = (np.sum(e * (precision @ e), axis=0) for e in self._pair_errors(contrasts, turned))
        return float(wishart_df(sum(share @ share for share in shares), q))

"""The parameters of the model, and the freedom in writing them down."""

from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.predictor.blocks import matrix_power
from mlnet.predictor.factors import Factors


class Structure(NamedTuple):
    """``eta[t] = sender' connection[t] receiver + the effects + the covariates``.

    Attributes
    ----------
    sender, receiver : (k, n)
        Positions, one column per node; zero for a node without usable cells.
    connection : (T, k1, k2)
    sender_effects, receiver_effects : (T, n)
    coef : (p,)
    """

    sender: Array
    receiver: Array
    connection: Array
    sender_effects: Array
    receiver_effects: Array
    coef: Array

    @property
    def positions(self) -> tuple[Array, Array]:
        return self.sender, self.receiver

    @property
    def effects(self) -> tuple[Array, Array]:
        return self.sender_effects, self.receiver_effects

    @property
    def factors(self) -> Factors:
        left = self.connection.swapaxes(1, 2) @ self.sender
        return Factors(
            left, self.receiver[None], self.sender_effects, self.receiver_effects, self.coef
        )

    @property
    def transposed(self) -> "Structure":
        """The same network with every edge reversed."""
        return Structure(
            self.receiver,
            self.sender,
            self.connection.swapaxes(1, 2),
            self.receiver_effects,
            self.sender_effects,
            self.coef,
        )

    def symmetrized(self) -> "Structure":
        """The mean of a structure and its transpose."""
        return Structure(*((a + b) / 2 for a, b in zip(self, self.transposed, strict=True)))

    def rotated(self, sender: Array, receiver: Array) -> "Structure":
        """The same predictor on other axes, the rows of two orthogonal matrices."""
        return self._replace(
            sender=sender @ self.sender,
            receiver=receiver @ self.receiver,
            connection=sender @ self.connection @ receiver.T,
        )

    def standardized(self, senders: Array, receivers: Array) -> "Structure":
        """The same predictor with positions centred and orthonormal over the marked nodes."""
        structure = self
        for live in (senders, receivers):
            positions, mean, root = standardize(structure.sender, live)
            moved = mean @ structure.connection @ structure.receiver
            structure = structure._replace(
                sender=positions,
                connection=root @ structure.connection,
                receiver_effects=structure.receiver_effects + moved,
            ).transposed
        return structure


def standardize(positions: Array, live: Array) -> tuple[Array, Array, Array]:
    """Write ``positions = mean + root @ standard`` on the live nodes; return all three."""
    count = live.sum()
    mean = positions @ live / count
    centred = (positions - mean[:, None]) * live
    covariance = centred @ centred.T / count
    return matrix_power(covariance, -0.5) @ centred, mean, matrix_power(covariance, 0.5)


def leading_directions(columns: Array, count: int) -> Array:
    """The ``count`` leading left singular vectors of a short, wide matrix, as rows."""
    return np.linalg.eigh(columns @ columns.T)[1].T[::-1][:count]


def side_by_side(matrices: Array) -> Array:
    """The layers ``(T, a, b)`` as one matrix ``(a, T b)``."""
    n_layers, height, width = matrices.shape
    return matrices.swapaxes(0, 1).reshape(height, n_layers * width)

"""The parameters of the model, and the reparametrisations that leave the predictor unchanged."""

from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.absorbed import AbsorbedEffects
from mlnet.predictor.blocks import matrix_function, matrix_power, stack, with_ones
from mlnet.predictor.factors import Factors, gram


class Structure(NamedTuple):
    """``eta[t] = sender' connection[t] receiver + the effects + the covariates``.

    Attributes
    ----------
    sender, receiver : (k, n)
        Positions, one column per node; zero for a node without usable cells.
    connection : (T, k1, k2)
    sender_effects, receiver_effects : (T, n)
    coef : (p + size,)
        The coefficients of the covariates, then any absorbed effects.
    """

    sender: Array
    receiver: Array
    connection: Array
    sender_effects: Array
    receiver_effects: Array
    coef: Array

    @classmethod
    def without_dimensions(cls, sender: Array, receiver: Array, coef: Array) -> "Structure":
        """The gravity model with the given sender and receiver effects."""
        theta, phi = (np.zeros((0, side.shape[1])) for side in (sender, receiver))
        return cls(theta, phi, np.zeros((len(sender), 0, 0)), sender, receiver, coef)

    @property
    def positions(self) -> tuple[Array, Array]:
        return self.sender, self.receiver

    @property
    def effects(self) -> tuple[Array, Array]:
        return self.sender_effects, self.receiver_effects

    @property
    def interaction_only(self) -> "Structure":
        """The structure with its degree effects set to zero."""
        return self._replace(
            sender_effects=0 * self.sender_effects, receiver_effects=0 * self.receiver_effects
        )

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

    def standardized(self, senders: Array, receivers: Array, centred: bool = True) -> "Structure":
        """The same predictor with positions orthonormal, and centred, under the nodes' weights."""
        structure = self
        for weights in (senders, receivers):
            positions, mean, root = standardize(structure.sender, weights, centred)
            moved = mean @ structure.connection @ structure.receiver
            structure = structure._replace(
                sender=positions,
                connection=root @ structure.connection,
                receiver_effects=structure.receiver_effects + moved,
            ).transposed
        return structure

    def with_centred_connection(self, weights: Array, absorbed: AbsorbedEffects) -> "Structure":
        """The same predictor with the weighted mean matrix moved to the absorbed effects."""
        mean = np.tensordot(weights / weights.sum(), self.connection, 1)
        moved = absorbed.spanning(self.sender.T @ mean @ self.receiver)
        coef = self.coef + np.pad(moved, (len(self.coef) - len(moved), 0))
        return self._replace(
            connection=(self.connection - mean) * (weights > 0)[:, None, None], coef=coef
        )

    def without_effects(self, senders: Array, receivers: Array) -> "Structure":
        """Approximate the latent term plus the degree effects by a latent term of this rank."""
        left, right = (
            side * active
            for side, active in zip(self.factors.low_rank, (senders, receivers), strict=True)
        )

        def leading(own: Array, other: Array, count: int, active: Array) -> Array:
            weighted = matrix_function(gram(other), lambda v: np.sqrt(v.clip(0))) @ own
            rows = np.linalg.svd(weighted.reshape(-1, len(active)), full_matrices=False)[2]
            return rows[:count] * np.sqrt(active.sum())

        sender = leading(left, right, len(self.sender), senders)
        receiver = leading(right, left, len(self.receiver), receivers)
        connection = gram(sender, left) @ gram(right, receiver) / (senders.sum() * receivers.sum())
        return self.interaction_only._replace(
            sender=sender, receiver=receiver, connection=connection
        )


def standardize(
    positions: Array, weights: Array, centred: bool = True
) -> tuple[Array, Array, Array]:
    """Write ``positions = mean + root @ standard`` on the nodes with a weight; return all three.

    The standard positions have the weighted mean zero and the weighted covariance ``I``.
    """
    total = weights.sum()
    mean = centred * positions @ weights / total
    rest = (positions - mean[:, None]) * (weights > 0)
    covariance = (rest * weights) @ rest.T / total
    return matrix_power(covariance, -0.5) @ rest, mean, matrix_power(covariance, 0.5)


def effect_loadings(effects: Array, positions: Array, active: Array, count: int) -> Array:
    """The ``count`` leading principal components of ``(T, n)`` effects, as ``(count, n)``.

    A constant and the positions, which must be standardised, are partialled out first. The result
    is standardised too.
    """
    basis = with_ones(positions) * active
    rest = effects * active - effects @ basis.T @ basis / active.sum()
    leading = np.linalg.svd(rest, full_matrices=False)[2][:count]
    # If the effects have lower rank the last singular vectors are arbitrary, so orthogonalise.
    orthogonal = np.linalg.qr(stack(basis, leading * active).T)[0].T[len(basis) :]
    return orthogonal * active * np.sqrt(active.sum())


def leading_directions(columns: Array, count: int) -> Array:
    """The ``count`` leading left singular vectors of a short, wide matrix, as rows."""
    return np.linalg.eigh(columns @ columns.T)[1].T[::-1][:count]


def side_by_side(matrices: Array) -> Array:
    """The layers ``(T, a, b)`` as one matrix ``(a, T b)``."""
    n_layers, height, width = matrices.shape
    return matrices.swapaxes(0, 1).reshape(height, n_layers * width)

"""The normalisation that identifies the reported estimates, and its derivative."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.sweep import Sides
from mlnet.predictor.structure import Structure, leading_directions, side_by_side


def normalize(structure: Structure, nodes: Sides, centred: bool = True) -> Structure:
    """The same predictor in its reported form.

    Positions are orthonormal, and centred unless told otherwise; ``sum L L'`` and ``sum L' L`` are
    diagonal and decreasing; and each dimension of the positions has a positive third moment.
    """
    structure = structure.standardized(nodes.rows, nodes.columns, centred)
    axes = []
    for side, weights in zip((structure, structure.transposed), nodes, strict=True):
        directions = leading_directions(side_by_side(side.connection), len(side.sender))
        axes.append(skew_signs(directions @ side.sender, weights)[:, None] * directions)
    return structure.rotated(*axes)


def skew_signs(positions: Array, weights: Array | float = 1.0) -> Array:
    """The signs that give each dimension a positive third moment."""
    return np.where(np.sum(weights * positions**3, axis=1) < 0, -1.0, 1.0)


def with_signs_of(structure: Structure, reference: Structure) -> Structure:
    """Flip the dimensions that point away from those of the reference."""
    pairs = zip(structure.positions, reference.positions, strict=True)
    return structure.rotated(*(np.diag(np.copysign(1.0, np.vecdot(a, b))) for a, b in pairs))


def nearest_rotation(positions: Array, target: Array) -> Array:
    """The orthogonal Procrustes rotation of ``(k, n)`` positions towards the target."""
    left, _, right = np.linalg.svd(target @ positions.T)
    return left @ right


def aligned(structure: Structure, reference: Structure) -> Structure:
    """Rotate a standardised structure to be as close as possible to the reference."""
    return structure.rotated(*map(nearest_rotation, structure.positions, reference.positions))


class Rotation(NamedTuple):
    """The first-order effect of an error in the connection matrices on the normalising rotation.

    There is one angle for each pair of dimensions on each side, ``r`` in all.

    Attributes
    ----------
    angles : (T, r, k1 k2)
        The Jacobian of the angles with respect to the connection matrices.
    connection : (T, k1 k2, r)
        The Jacobian of the rotated matrices with respect to the angles.
    sender, receiver : (n, k, r)
        The Jacobian of the rotated positions with respect to the angles.
    """

    angles: Array
    connection: Array
    sender: Array
    receiver: Array

    def with_centring(self, layers: Array) -> "Rotation":
        """Also subtract the mean error of the marked layers from each of them.

        The entries of that mean are appended to the angles, since they too are linear in the
        errors.
        """
        size = self.angles.shape[2]
        each = layers[:, None, None] * np.eye(size)
        sender, receiver = (np.pad(side, ((0, 0), (0, 0), (0, size))) for side in self[2:])
        angles = np.concatenate([self.angles, each / layers.sum()], axis=1)
        return Rotation(angles, np.concatenate([self.connection, -each], axis=2), sender, receiver)


def rotation_derivative(structure: Structure, rotated: bool = True) -> Rotation:
    """Differentiate the rotation of `normalize`; there are no angles unless it was ``rotated``."""
    n_layers, k1, k2 = structure.connection.shape
    planes = [(side, *ab) for side, k in enumerate((k1, k2)) for ab in combinations(range(k), 2)]
    planes *= rotated
    angles, turns = np.zeros((2, len(planes), n_layers, k1, k2))
    moves = [np.zeros((*positions.T.shape, len(planes))) for positions in structure.positions]
    for plane, (side, a, b) in enumerate(planes):
        matrices, angle, turn = (
            values.swapaxes(1, 2) if side else values
            for values in (structure.connection, angles[plane], turns[plane])
        )
        first, second = matrices[:, a], matrices[:, b]
        # Tied eigenvalues leave the angle unidentified; the floors only prevent division by zero.
        gap = max(np.sum(first**2 - second**2), 1e-12 * np.sum(first**2), 1e-100)
        angle[:, a], angle[:, b] = second / gap, first / gap
        turn[:, a], turn[:, b] = second, -first
        positions = structure.positions[side]
        moves[side][:, a, plane], moves[side][:, b, plane] = positions[b], -positions[a]
    shape = (len(planes), n_layers, k1 * k2)
    return Rotation(
        angles.reshape(shape).swapaxes(0, 1), turns.reshape(shape).transpose(1, 2, 0), *moves
    )


def linear_moves(connection: Array) -> Array:
    """``(T, k1 k2, k1^2 + k2^2)``: changes in the matrices equivalent to moving the positions.

    Adding ``A`` times a side's positions to themselves changes the predictor as ``A' L`` does, or
    ``L A`` on the receivers' side. The last axis runs over the entries of the two ``A``.
    """
    n_layers, k1, k2 = connection.shape
    senders = np.einsum("tab,cd->tdbac", connection, np.eye(k1)).reshape(n_layers, k1 * k2, k1**2)
    receivers = np.einsum("tab,cd->tadbc", connection, np.eye(k2)).reshape(n_layers, k1 * k2, k2**2)
    return np.concatenate([senders, receivers], axis=-1)


def standardized_direction(
    at: Structure, direction: Structure, nodes: Sides, centred: bool = True
) -> Structure:
    """Rewrite a small change so that the positions stay centred and orthonormal.

    Only the positions and the connection matrices of the result are meaningful.
    """
    for weights in nodes:
        shares = weights / weights.sum()
        along = direction.sender * shares @ at.sender.T
        rest = direction.sender - centred * (direction.sender @ shares)[:, None] * (weights > 0)
        direction = direction._replace(
            sender=rest - along @ at.sender,
            connection=direction.connection + along.T @ at.connection,
        ).transposed
        at = at.transposed
    return direction

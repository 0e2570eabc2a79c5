"""The full model: shared positions, a matrix per layer, free degree effects and covariates."""

import numpy as np

from mlnet._typing import Array
from mlnet.engine.sweep import Sides
from mlnet.predictor.base import Information, Predictor
from mlnet.predictor.blocks import PositionBlocks, invert_stack, reciprocal, stack
from mlnet.predictor.factors import Factors
from mlnet.predictor.structure import Structure, side_by_side


class Tucker(Predictor):
    """The parameters are those of a `Structure`; ranks of zero leave the gravity model.

    Parameters
    ----------
    like
        Any structure of the right shape.
    senders, receivers : (n,) bool
        The nodes that have usable cells.
    symmetric
        Keep the two sides equal, for an undirected network.
    """

    def __init__(self, like: Structure, senders: Array, receivers: Array, symmetric: bool) -> None:
        super().__init__([part.shape for part in like])
        self.senders, self.receivers, self.symmetric = senders, receivers, symmetric

    def structure(self, params: Array) -> Structure:
        return Structure(*self.split(params))

    def tie(self, structure: Structure) -> Structure:
        return structure.symmetrized() if self.symmetric else structure

    def factors(self, params: Array) -> Factors:
        return self.structure(params).factors

    def push(self, params: Array, direction: Array) -> Factors:
        at, step = self.structure(params), self.structure(direction)
        left = step.connection.swapaxes(1, 2) @ at.sender
        left += at.connection.swapaxes(1, 2) @ step.sender
        return Factors(
            left, step.receiver[None], step.sender_effects, step.receiver_effects, step.coef
        )

    def pull(self, params: Array, score: Factors) -> Array:
        sender, connection = _through_left(self.structure(params), score.left)
        receiver = score.right.sum(axis=0)
        return self.join([sender, receiver, connection, score.row, score.column, score.coef])

    def curvature(self, direction: Array, score: Factors) -> Array:
        result = np.zeros_like(direction)
        parts = self.structure(result)
        parts.sender[:], parts.connection[:] = _through_left(self.structure(direction), score.left)
        return result

    def block_inverse(self, params: Array, information: Information) -> "TuckerBlocks":
        return TuckerBlocks(self, self.structure(params), information)

    def retract(self, params: Array) -> Array:
        structure = self.structure(params).standardized(self.senders, self.receivers)
        return self.join(self.tie(structure))

    def reach(self, params: Array, covariate_sizes: Array) -> Array:
        at = self.structure(params)
        result = np.ones_like(params)
        parts = self.structure(result)
        energy = np.mean(at.connection**2, axis=0)
        parts.sender[:] = np.sqrt(energy.sum(axis=1))[:, None]
        parts.receiver[:] = np.sqrt(energy.sum(axis=0))[:, None]
        parts.coef[:] = covariate_sizes
        return result


def _through_left(at: Structure, score: Array) -> tuple[Array, Array]:
    sender = side_by_side(at.connection) @ score.reshape(-1, score.shape[-1])
    return sender, at.sender @ score.swapaxes(1, 2)


class NodeBlocks:
    """One side's nodes: each one's position together with its degree effect in every layer.

    Parameters
    ----------
    information : (T, width + 1, width + 1, n)
    chain : (T or 1, k, width)
        Takes a position to the node's factor in each layer.
    basis : (k + 1, n)
    """

    def __init__(self, information: Array, chain: Array, basis: Array) -> None:
        self.chain = np.broadcast_to(chain, (len(information), *chain.shape[1:]))
        self.weight = information[:, -1, -1]
        self.effect_variance = reciprocal(self.weight)
        self.mean = information[:, :-1, -1] * self.effect_variance[:, None]
        within = information[:, :-1, :-1] - self.mean[:, :, None] * information[:, None, -1, :-1]
        self._outer_chain = np.einsum("tac,tbd->abtcd", self.chain, self.chain)
        self.positions = PositionBlocks(np.tensordot(self._outer_chain, within, 3), basis)
        self.centre = self.chain @ self.mean

    def solve(self, position_score: Array, effect_score: Array) -> tuple[Array, Array]:
        partial = position_score - np.einsum("tan,tn->an", self.centre, effect_score)
        step = self.positions.solve(partial)
        return step, effect_score * self.effect_variance - np.einsum(
            "tan,an->tn", self.centre, step
        )

    def factor_variance(self, with_effects: bool = True) -> Array:
        n_layers, width, n_nodes = self.mean.shape
        variance = np.empty((n_layers, width + 1, width + 1, n_nodes))
        inner = np.tensordot(self._outer_chain, self.positions.inverse, axes=((0, 1), (0, 1)))
        cross = -np.einsum("tcdn,tdn->tcn", inner, self.mean)
        variance[:, :-1, :-1] = inner
        variance[:, :-1, -1] = variance[:, -1, :-1] = cross
        variance[:, -1, -1] = with_effects * self.effect_variance - np.sum(
            cross * self.mean, axis=1
        )
        return variance


class TuckerBlocks:
    """The sum of the inverses for the senders, the receivers, each layer and the covariates."""

    def __init__(self, predictor: Tucker, at: Structure, information: Information) -> None:
        self._predictor, self._at = predictor, at
        self._basis = stack(at.sender, predictor.senders[None].astype(float))
        receiver_basis = stack(at.receiver, predictor.receivers[None].astype(float))
        self.senders = NodeBlocks(information.rows, at.connection, self._basis)
        self.receivers = NodeBlocks(
            information.columns, np.eye(len(at.receiver))[None], receiver_basis
        )
        # Both sides' effects hold a layer's level, which must count once.
        self._level_variance = reciprocal(self.senders.weight.sum(axis=1, keepdims=True))
        self._layer_variance = _connection_variance(self._basis, information.rows)
        self._coef_means = information.coef_rows * self.senders.effect_variance
        explained = np.tensordot(self._coef_means, information.coef_rows, axes=((1, 2), (1, 2)))
        self._coef_variance = invert_stack((information.coef - explained)[None])[0]

    def solve(self, score: Array) -> Array:
        at, given = self._at, self._predictor.tie(self._predictor.structure(score))
        sender, row = self.senders.solve(given.sender, given.sender_effects)
        receiver, column = self.receivers.solve(given.receiver, given.receiver_effects)
        row -= given.sender_effects.sum(axis=1, keepdims=True) * self._level_variance

        layer_score = np.empty(self._layer_variance.shape[:3])
        layer_score[:, :-1, :-1] = given.connection
        layer_score[:, :, -1] = given.sender_effects @ self._basis.T
        layer_score[:, -1, :-1] = given.receiver_effects @ at.receiver.T
        layer = np.einsum("tabcd,tcd->tab", self._layer_variance, layer_score)
        row += layer[:, :, -1] @ self._basis
        column += layer[:, -1, :-1] @ at.receiver

        coef = given.coef
        if coef.size:
            partial = coef - np.tensordot(self._coef_means, given.sender_effects, 2)
            coef = self._coef_variance @ partial
            row -= np.tensordot(coef, self._coef_means, 1)
        step = Structure(sender, receiver, layer[:, :-1, :-1], row, column, coef)
        return self._predictor.join(self._predictor.tie(step))

    def position_variances(self) -> Sides:
        """The part of `factor_variances` that comes from the positions."""
        return Sides(self.senders.factor_variance(False), self.receivers.factor_variance(False))

    def factor_variances(self) -> Sides:
        """The covariance, at unit dispersion, that matches each block of `Information`."""
        rows = self.senders.factor_variance()
        rows[:, -1, -1] -= self._level_variance
        products = self._basis[:, None] * self._basis
        rows += np.tensordot(self._layer_variance, products, axes=((1, 3), (0, 1)))
        return Sides(rows, self.receivers.factor_variance())


def _connection_variance(basis: Array, rows: Array) -> Array:
    """Each layer's inverse information in the directions of its matrix, ``(T, a, b, a, b)``.

    The matrix is bordered by the degree effects that are linear in the positions, and those are
    partialled out.
    """
    n_layers, height, width = len(rows), len(basis), rows.shape[1]
    full = np.tensordot(rows, basis[:, None] * basis, axes=(3, 2)).transpose(0, 3, 1, 4, 2)
    flat = full.reshape(n_layers, height * width, height * width)
    on_border = np.ones((height, width), dtype=bool)
    on_border[:-1, :-1] = False
    inner, border = np.flatnonzero(~on_border), np.flatnonzero(on_border)
    directions = np.tile(np.eye(height * width)[:, inner], (n_layers, 1, 1))
    border_rows = flat[:, border]
    directions[:, border] = -invert_stack(border_rows[:, :, border]) @ border_rows[:, :, inner]
    transposed = directions.swapaxes(1, 2)
    variance = directions @ invert_stack(transposed @ flat @ directions) @ transposed
    return variance.reshape(full.shape)

"""The full model: shared positions, a matrix per layer, free degree effects and covariates."""

from copy import copy
from typing import NamedTuple, Self

import numpy as np

from mlnet._typing import Array
from mlnet.engine.absorbed import AbsorbedEffects
from mlnet.engine.sweep import Sides
from mlnet.predictor.base import Information, Predictor
from mlnet.predictor.blocks import Invariances, invert_stack, reciprocal
from mlnet.predictor.factors import Factors
from mlnet.predictor.node_blocks import NodeBlocks, PositionedBlocks
from mlnet.predictor.structure import Structure, side_by_side


class Pattern(NamedTuple):
    """Which parts of a `Tucker` predictor's `Structure` are parameters.

    Attributes
    ----------
    entries
        The flat indices of the entries of the connection matrix that are free in each layer.
    invariances
        The unidentified directions of each side's positions. They cover the rows that are
        estimated, which come first.
    """

    entries: Array
    invariances: tuple[Invariances, Invariances]

    @property
    def movable(self) -> tuple[int, int]:
        """The number of estimated rows in the senders' and in the receivers' positions."""
        return len(self.invariances[0].redundant), len(self.invariances[1].redundant)


class Tucker(Predictor):
    """The parameters are those of a `Structure`; ranks of zero leave the gravity model.

    Parameters
    ----------
    like
        Any structure of the right shape.
    nodes : (n,) each
        The weights of the senders and of the receivers in the normalisation; zero, or false, for
        those without usable cells.
    symmetric
        Keep the two sides equal, for an undirected network.
    common
        Use one matrix for all layers. It is held fixed, as the positions can absorb any change.
    absorbed, layers : AbsorbedEffects and (T,) bool, optional
        Further effects. If they absorb the mean matrix, those of the marked layers sum to zero.
    """

    #: Whether each node has its own effect in each layer, and whether positions are centred.
    free_effects = centred = True

    def __init__(
        self,
        like: Structure,
        nodes: Sides,
        symmetric: bool,
        common: bool = False,
        absorbed: AbsorbedEffects | None = None,
        layers: Array | None = None,
    ) -> None:
        super().__init__([part.shape for part in like])
        self.nodes, self.symmetric, self.common = nodes, symmetric, common
        self._absorbed = absorbed or AbsorbedEffects()
        self.centred_layers = layers if self._absorbed.span_any_matrix else None

    def with_weights(self, nodes: Sides) -> Self:
        """The same predictor under another normalisation of the positions."""
        changed = copy(self)
        changed.nodes = nodes
        return changed

    def packed(self, structure: Structure) -> Array:
        """The parameters that come nearest to a structure of this rank."""
        if self.common:
            mean = structure.connection.mean(axis=0)
            structure = structure._replace(
                connection=np.broadcast_to(mean, structure.connection.shape)
            )
        return self.join(structure)

    def structure(self, params: Array) -> Structure:
        """The parts of the parameters, or of a direction in them."""
        return Structure(*self.split(params))

    def plain(self, params: Array) -> Structure:
        """The same predictor as positions, matrices and an effect for each node in each layer."""
        return self.structure(params)

    def interaction(self, params: Array) -> Structure:
        """Only the positions, matrices and coefficients of `plain`, which are linear in these."""
        return self.structure(params)

    def pattern(self, at: Structure) -> Pattern:
        sender, receiver = map(Invariances.affine, at.positions, self.nodes)
        if self.common:
            sender.redundant[:, :-1] = False
        return Pattern(np.arange(0 if self.common else at.connection[0].size), (sender, receiver))

    def tie(self, structure: Structure) -> Structure:
        """Project a structure, a step or a score on the symmetry and sum-to-zero constraints."""
        if (layers := self.centred_layers) is not None:
            matrices = structure.connection - structure.connection[layers].mean(axis=0)
            structure = structure._replace(connection=matrices * layers[:, None, None])
        return structure.symmetrized() if self.symmetric else structure

    def factors(self, params: Array) -> Factors:
        return self.structure(params).factors

    def jvp(self, params: Array, direction: Array) -> Factors:
        return structure_jvp(self.structure(params), self.structure(direction))

    def vjp(self, params: Array, score: Factors) -> Array:
        return self.join(structure_vjp(self.structure(params), score))

    def curvature(self, direction: Array, score: Factors) -> Array:
        result = np.zeros_like(direction)
        parts, derivative = self.structure(result), self.structure(self.vjp(direction, score))
        parts.sender[:], parts.connection[:] = derivative.sender, derivative.connection
        return result

    def block_inverse(self, params: Array, information: Information) -> PositionedBlocks:
        return TuckerBlocks(self, self.structure(params), information)

    def retract(self, params: Array) -> Array:
        structure = self.structure(params)
        if self._absorbed:
            coef, effects = np.split(structure.coef, [-self._absorbed.size])
            structure = structure._replace(coef=np.append(coef, self._absorbed.tied(effects)))
        if self.centred_layers is not None:
            structure = structure.with_centred_connection(1.0 * self.centred_layers, self._absorbed)
        return self.join(self.tie(structure.standardized(*self.nodes)))

    def step_scales(self, params: Array, covariate_sizes: Array, unit: Array) -> Array:
        result = np.empty_like(params)
        parts = self.structure(result)
        energy = np.mean((self.interacting(params) / unit) ** 2, axis=0)
        parts.sender[:] = np.sqrt(energy.sum(axis=1))[:, None]
        parts.receiver[:] = np.sqrt(energy.sum(axis=0))[:, None]
        parts.connection[:] = 1 / unit
        parts.sender_effects[:] = parts.receiver_effects[:] = 1 / unit[:, 0]
        parts.coef[:] = 1 / np.max(unit)
        parts.coef[: len(covariate_sizes)] *= covariate_sizes
        return result

    def by_layer(self, values: Array) -> Array:
        """A parameter vector with the ``(T, 1, 1)`` values in each layer's part, else ones."""
        result = np.ones(self.size)
        parts = self.structure(result)
        parts.connection[:] = values
        parts.sender_effects[:] = parts.receiver_effects[:] = values[:, 0]
        return result

    def interacting(self, params: Array) -> Array:
        """The matrices ``C_t`` in the product ``sender' C_t receiver`` of `factors`."""
        return self.structure(params).connection

    def constant_at(self, params: Array, levels: Array) -> Array:
        at, result = self.structure(params), np.zeros_like(params)
        parts = self.structure(result)
        parts.sender[:], parts.receiver[:] = at.positions
        parts.sender_effects[:] = parts.receiver_effects[:] = levels / 2
        return result


def structure_jvp(at: Structure, step: Structure) -> Factors:
    """The derivative of `Structure.factors` along a step."""
    left = step.connection.swapaxes(1, 2) @ at.sender
    left += at.connection.swapaxes(1, 2) @ step.sender
    return Factors(left, step.receiver[None], step.sender_effects, step.receiver_effects, step.coef)


def structure_vjp(at: Structure, score: Factors) -> Structure:
    """The transpose of `structure_jvp`."""
    sender = side_by_side(at.connection) @ score.left.reshape(-1, score.left.shape[-1])
    connection = at.sender @ score.left.swapaxes(1, 2)
    return Structure(
        sender, score.right.sum(axis=0), connection, score.row, score.column, score.coef
    )


class TuckerBlocks(PositionedBlocks):
    """A preconditioner that adds the inverse information of several blocks of parameters.

    The blocks are each sender, each receiver, each layer, the common coefficients, and each
    layer's coefficients of the varying covariates.
    """

    def __init__(self, predictor: Tucker, at: Structure, information: Information) -> None:
        self._predictor, self._at = predictor, at
        sender, receiver = predictor.pattern(at).invariances
        self._basis = sender.basis
        self.senders = NodeBlocks(information.rows, at.connection, sender)
        self.receivers = NodeBlocks(information.columns, np.eye(len(at.receiver))[None], receiver)
        # The sender and the receiver effects both span a layer's intercept; count it once.
        self._level_variance = reciprocal(self.senders.weight.sum(axis=1, keepdims=True))
        self._layer_variance = _connection_variance(self._basis, information.rows)
        self._layer_variance *= not predictor.common
        self._absorbed_variance = reciprocal(information.absorbed)
        common, varying = np.split(information.coef_rows, [len(information.coef)])
        self._coef_means = common * self.senders.effect_variance
        explained = np.tensordot(self._coef_means, common, axes=((1, 2), (1, 2)))
        self._coef_variance = invert_stack((information.coef - explained)[None])[0]
        self._has_slope = information.has_slope
        self._slope_means = varying * self.senders.effect_variance
        explained = np.einsum("atn,btn->tab", self._slope_means, varying)
        self._slope_variance = invert_stack(information.varying - explained)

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

        edges = len(self._coef_variance), len(given.coef) - len(self._absorbed_variance)
        coef, varying, absorbed = np.split(given.coef, edges)
        if coef.size:
            partial = coef - np.tensordot(self._coef_means, given.sender_effects, 2)
            coef = self._coef_variance @ partial
            row -= np.tensordot(coef, self._coef_means, 1)
        if varying.size:
            partial = -np.vecdot(self._slope_means, given.sender_effects)
            partial[self._has_slope] += varying
            slopes = np.einsum("tab,bt->at", self._slope_variance, partial)
            row -= np.einsum("at,atn->tn", slopes, self._slope_means)
            varying = slopes[self._has_slope]
        coef = np.concatenate([coef, varying, absorbed * self._absorbed_variance])
        step = Structure(sender, receiver, layer[:, :-1, :-1], row, column, coef)
        return self._predictor.join(self._predictor.tie(step))

    def factor_variances(self) -> Sides:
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

"""The mode-3 unfolding: a few scores for each layer, times patterns over the pairs.

The patterns are products of the two sides' rows ``[positions; degree loadings; 1]``, so a layer is
``rows' C rows`` with a bordered matrix ``C``: its corner is ``L_t``, its last column and row give
the sender and the receiver effects, and its last entry is the level.
"""

import numpy as np

from mlnet._typing import Array
from mlnet.engine.sweep import Sides
from mlnet.predictor.base import Information
from mlnet.predictor.blocks import Invariances, invert_stack, stack
from mlnet.predictor.factors import Factors
from mlnet.predictor.node_blocks import NodeBlocks, PositionedBlocks
from mlnet.predictor.structure import Structure, effect_loadings, standardize
from mlnet.predictor.tucker import Pattern, Tucker, structure_jvp, structure_vjp


class Mode3(Tucker):
    """A `Structure` of those rows and bordered matrices, which has no separate degree effects.

    The degree effects may be linear in the positions as well as in the loadings, so centring the
    positions loses no generality. With a ``degree_rank`` of ``(0, 0)`` the matrix is ``L_t``
    without a border, and the positions are not centred.
    """

    free_effects, includes_degree_effects = False, True

    def __init__(
        self,
        n_layers: int,
        rank: tuple[int, int],
        degree_rank: tuple[int, int],
        nodes: Sides,
        symmetric: bool,
    ) -> None:
        self.rank, self.degree_rank, self.centred = rank, degree_rank, any(degree_rank)
        self._movable = [k + extra for k, extra in zip(rank, degree_rank, strict=True)]
        self._used = np.zeros(np.add(self._movable, self.centred), dtype=bool)
        self._used[: rank[0], : rank[1]] = True
        if self.centred:
            self._used[-1] = self._used[:, -1] = True
        sender, receiver = (
            np.empty((k, len(active))) for k, active in zip(self._used.shape, nodes, strict=True)
        )
        empty = np.empty((n_layers, 0))
        like = Structure(
            sender, receiver, np.empty((n_layers, *self._used.shape)), empty, empty, np.empty(0)
        )
        super().__init__(like, nodes, symmetric)

    def packed(self, structure: Structure) -> Array:
        n_layers, k1, k2 = structure.connection.shape
        if not self.centred:
            return self.join(structure.without_effects(*self.nodes)[:3])
        structure = structure.standardized(*self.nodes)
        sides = zip(
            structure.positions, structure.effects, self.nodes, self.degree_rank, strict=True
        )
        rows = [
            stack(positions, effect_loadings(effects, positions, active, count), 1.0 * active[None])
            for positions, effects, active, count in sides
        ]
        rows[1] = rows[0] if self.symmetric else rows[1]
        matrices = np.zeros((n_layers, len(rows[0]), len(rows[1])))
        matrices[:, :k1, :k2] = structure.connection
        matrices[:, :, -1] += structure.sender_effects @ rows[0].T / self.nodes.rows.sum()
        matrices[:, -1] += structure.receiver_effects @ rows[1].T / self.nodes.columns.sum()
        return self.join([*rows, matrices])

    def interaction(self, params: Array) -> Structure:
        at, (k1, k2) = self.structure(params), self.rank
        row, column = (np.zeros((len(at.connection), len(active))) for active in self.nodes)
        return Structure(
            at.sender[:k1], at.receiver[:k2], at.connection[:, :k1, :k2], row, column, at.coef
        )

    def plain(self, params: Array) -> Structure:
        at, plain = self.structure(params), self.interaction(params)
        if self.centred:
            half = at.connection[:, -1, -1:] / 2
            plain.sender_effects[:] = at.connection[:, :-1, -1] @ at.sender[:-1] + half
            plain.receiver_effects[:] = at.connection[:, -1, :-1] @ at.receiver[:-1] + half
        return plain

    def effect_patterns(self, params: Array) -> list[Array]:
        """For each side, the ``(width, n)`` rows that span its degree effects in every layer."""
        return [rows[: self.centred * len(rows)] for rows in self.structure(params).positions]

    def pattern(self, at: Structure) -> Pattern:
        invariances = []
        for rows, k, movable in zip(at.positions, self.rank, self._movable, strict=True):
            redundant = np.ones((movable, len(rows)), dtype=bool)
            redundant[:k, k:movable] = False
            invariances.append(Invariances(rows, redundant))
        return Pattern(np.flatnonzero(self._used), (invariances[0], invariances[1]))

    def _level_as_effect(self, params: Array) -> Structure:
        """The structure with each layer's intercept moved to the unpenalised sender effects."""
        at = self.structure(params)
        row, column = (np.zeros((len(at.connection), len(active))) for active in self.nodes)
        matrices = at.connection.copy()
        if self.centred:
            row += matrices[:, -1, -1:]
            matrices[:, -1, -1] = 0
        return Structure(at.sender, at.receiver, matrices, row, column, at.coef)

    def interacting(self, params: Array) -> Array:
        return self._level_as_effect(params).connection

    def factors(self, params: Array) -> Factors:
        return self._level_as_effect(params).factors

    def jvp(self, params: Array, direction: Array) -> Factors:
        return structure_jvp(self._level_as_effect(params), self._level_as_effect(direction))

    def vjp(self, params: Array, score: Factors) -> Array:
        sender, receiver, matrices, *_ = structure_vjp(self._level_as_effect(params), score)
        if self.centred:
            sender[-1] = receiver[-1] = 0
            matrices[:, -1, -1] = score.row.sum(axis=1)
        return self.join([sender, receiver, matrices * self._used])

    def curvature(self, direction: Array, score: Factors) -> Array:
        result = super().curvature(direction, score)
        if self.centred:
            self.structure(result).connection[:, -1, -1] = 0
        return result

    def block_inverse(self, params: Array, information: Information) -> "Mode3Blocks":
        return Mode3Blocks(self, params, information)

    def retract(self, params: Array) -> Array:
        at = self.structure(params)
        (sender, left), (receiver, right) = map(
            self._standardize, at.positions, self.rank, self.nodes
        )
        matrices = left.T @ at.connection @ right * self._used
        return self.join(
            self.tie(at._replace(sender=sender, receiver=receiver, connection=matrices))
        )

    def _standardize(self, rows: Array, k: int, active: Array) -> tuple[Array, Array]:
        """The standardised rows, and the matrix that maps them back to the given ones."""
        standard = standardize(rows[:k], active, self.centred)[0]
        if self.centred:
            rest = rows[k:-1] - rows[k:-1] @ standard.T @ standard / active.sum()
            standard = stack(standard, standardize(rest, active)[0], rows[-1:])
        return standard, rows @ standard.T / active.sum()

    def constant_at(self, params: Array, levels: Array) -> Array:
        at = self.structure(params)
        means = (
            rows @ active / active.sum()
            for rows, active in zip(at.positions, self.nodes, strict=True)
        )
        return self.join([*at.positions, levels[..., None] * np.outer(*means)])


class Mode3Blocks(PositionedBlocks):
    """A block-diagonal preconditioner for the senders, the receivers and each layer's scores.

    Attributes
    ----------
    layer_variance : (T, m, m)
        The inverse information about the free entries of each layer's bordered matrix.
    """

    def __init__(self, predictor: Mode3, params: Array, information: Information) -> None:
        self._predictor, at = predictor, predictor.structure(params)
        self._entries, (sender, receiver) = pattern = predictor.pattern(at)
        chains = predictor.interacting(params), np.eye(len(at.receiver))[None]
        self.senders, self.receivers = (
            NodeBlocks(side, chain[:, :movable], invariance, free_effects=False)
            for side, chain, movable, invariance in zip(
                information, chains, pattern.movable, (sender, receiver), strict=False
            )
        )
        self._products = at.sender[:, None] * at.sender
        self._a, self._b = a, b = np.divmod(self._entries, len(at.receiver))
        # The level is the row effect, whose regressor comes after the receivers' rows.
        b[-1:] += predictor.centred
        full = np.tensordot(information.rows, self._products, axes=(3, 2))
        self.layer_variance = invert_stack(full[:, b[:, None], b, a[:, None], a])

    def solve(self, score: Array) -> Array:
        predictor, result = self._predictor, np.zeros_like(score)
        given, step = predictor.tie(predictor.structure(score)), predictor.structure(result)
        for blocks, rows, moved in zip((self.senders, self.receivers), given, step, strict=False):
            movable = len(blocks.positions.inverse)
            moved[:movable] = blocks.positions.solve(rows[:movable])
        own = given.connection.reshape(len(given.connection), -1)[:, self._entries]
        step.connection.reshape(len(own), -1)[:, self._entries] = np.vecdot(
            self.layer_variance, own[:, None]
        )
        return predictor.join(predictor.tie(step))

    def factor_variances(self) -> Sides:
        rows, columns = self.position_variances()
        a, b = self._a, self._b
        full = np.zeros((*rows.shape[:3], *self._products.shape[:2]))
        full[:, b[:, None], b, a[:, None], a] = self.layer_variance
        rows += np.tensordot(full, self._products, 2)
        return Sides(rows, columns)

"""The degree effects: their common level, their factor structure, and a fit of them alone."""

from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.sweep import Sides
from mlnet.predictor.base import BlockInverse, Information, Predictor
from mlnet.predictor.blocks import reciprocal
from mlnet.predictor.factors import Factors
from mlnet.predictor.structure import Structure


def layer_means(effects: Array, active: Array) -> Array:
    """``(T, 1)``: the mean effect of the active nodes in each layer."""
    total = np.sum(effects * active, axis=1, keepdims=True)
    return total * reciprocal(active.sum(axis=1, keepdims=True))


def share_levels(structure: Structure, active: Sides) -> Structure:
    """Give the sender and the receiver effects of each layer the same mean."""
    sender, receiver = map(layer_means, structure.effects, active)
    shift = (sender - receiver) / 2
    return structure._replace(
        sender_effects=structure.sender_effects - shift,
        receiver_effects=structure.receiver_effects + shift,
    )


def effect_factors(effects: Array, active: Array, rank: int) -> tuple[Array, Array, Array]:
    """Approximate ``(T, n)`` effects by ``level + scores @ loadings``; return all three.

    The loadings, ``(rank, n)``, are centred and orthonormal over the active nodes, with positive
    third moments. ``active`` broadcasts to the effects.
    """
    active = np.broadcast_to(active, effects.shape)
    level = layer_means(effects, active)
    left, values, right = np.linalg.svd((effects - level) * active, full_matrices=False)
    scale = np.copysign(np.sqrt(active.any(axis=0).sum()), np.sum(right[:rank] ** 3, axis=1))
    return level, left[:, :rank] * values[:rank] / scale, right[:rank] * scale[:, None]


def low_rank_effects(structure: Structure, active: Sides, rank: tuple[int, int]) -> Structure:
    """Keep only the level and the leading factors of each side's effects."""
    sender, receiver = (
        level + scores @ loadings
        for level, scores, loadings in map(effect_factors, structure.effects, active, rank)
    )
    return structure._replace(sender_effects=sender, receiver_effects=receiver)


class DegreeEffects(Predictor):
    """The row and column effects are the parameters; the rest of ``fixed`` stays as it is."""

    def __init__(self, fixed: Factors) -> None:
        super().__init__([fixed.row.shape, fixed.column.shape])
        self._fixed = fixed

    def factors(self, params: Array) -> Factors:
        row, column = self.split(params)
        return self._fixed._replace(row=row, column=column)

    def jvp(self, params: Array, direction: Array) -> Factors:
        row, column = self.split(direction)
        return Factors(*map(np.zeros_like, self._fixed))._replace(row=row, column=column)

    def vjp(self, params: Array, score: Factors) -> Array:
        return self.join([score.row, score.column])

    def block_inverse(self, params: Array, information: Information) -> BlockInverse:
        return EffectBlocks(self, information)

    def retract(self, params: Array) -> Array:
        return params

    def step_scales(self, params: Array, covariate_sizes: Array, unit: Array) -> Array:
        return self.join([np.ones_like(side) / unit[:, 0] for side in self.split(params)])


class Levels(DegreeEffects):
    """One intercept for each layer is the only parameter; the rest of ``fixed`` is an offset."""

    def __init__(self, fixed: Factors) -> None:
        Predictor.__init__(self, [(len(fixed.row), 1)])
        self._fixed = fixed

    def factors(self, params: Array) -> Factors:
        half = params[:, None] / 2
        return self._fixed._replace(row=self._fixed.row + half, column=self._fixed.column + half)

    def jvp(self, params: Array, direction: Array) -> Factors:
        nothing = Factors(*map(np.zeros_like, self._fixed))
        return nothing._replace(row=nothing.row + direction[:, None])

    def vjp(self, params: Array, score: Factors) -> Array:
        return score.row.sum(axis=1)

    def block_inverse(self, params: Array, information: Information) -> BlockInverse:
        return _Diagonal(reciprocal(information.rows[:, -1, -1].sum(axis=1)))


class _Diagonal(NamedTuple):
    variance: Array

    def solve(self, score: Array) -> Array:
        return self.variance * score


class EffectBlocks:
    """The diagonal preconditioner of the degree effects."""

    def __init__(self, predictor: DegreeEffects, information: Information) -> None:
        self._predictor = predictor
        self._totals = Sides(information.rows[:, -1, -1], information.columns[:, -1, -1])

    def solve(self, score: Array) -> Array:
        return self._predictor.join(
            effect_steps(self._totals, Sides(*self._predictor.split(score)))
        )


def effect_steps(totals: Sides, scores: Sides) -> Sides:
    """Each effect's score divided by its information.

    The sender and the receiver effects both span a layer's intercept, so each takes half its step.
    """
    return Sides(
        *(
            score * reciprocal(total)
            - score.sum(axis=-1, keepdims=True) * reciprocal(2 * total.sum(axis=-1, keepdims=True))
            for total, score in zip(totals, scores, strict=True)
        )
    )

"""One node-mode unfolding: the layers side by side, as a matrix of low rank."""

from copy import copy
from typing import NamedTuple, TypeVar

import numpy as np

from mlnet._typing import Array
from mlnet.engine.sweep import Sides
from mlnet.predictor.base import Information, Predictor
from mlnet.predictor.blocks import Invariances, PositionBlocks, apply, invert, stack
from mlnet.predictor.factors import Factors
from mlnet.predictor.structure import standardize

Item = TypeVar("Item")

#: The weight that shrinks the loadings towards their start, per unit of ridge penalty. At the
#: smallest default penalty, 0.02, it equals the dispersion times the number of layers.
ANCHOR_WEIGHT_PER_PENALTY = 50.0


class Unfolded(NamedTuple):
    """``eta[t] = [loadings; 1]' scores[t]`` or its transpose: ``U`` and ``V`` of the paper.

    Attributes
    ----------
    loadings : (d - 1, n)
        Shared by all layers. The constant column of ``U`` is known and is not estimated; in a
        model without it, its scores stay zero.
    scores : (T, d, n)
        Free for each node of the other side in each layer.
    """

    loadings: Array
    scores: Array


def standardized(fit: Unfolded, active: Array, centred: bool = True) -> Unfolded:
    """The same predictor with loadings that are centred and orthonormal over the active nodes."""
    standard, mean, root = standardize(fit.loadings, active, centred)
    return Unfolded(
        standard, np.block([[root, np.zeros((len(root), 1))], [mean, 1.0]]) @ fit.scores
    )


class Unfolding(Predictor):
    """The parameters are those of `Unfolded`.

    A weak factor can raise the likelihood by concentrating on a few nodes. The paper prevents that
    by bounding the row norms. Here such a fit is repeated with a penalty that shrinks the loadings
    towards those of ``start``, the anchor.

    Parameters
    ----------
    start
        Starting values.
    active : (n,) bool
        The nodes on the side of the loadings that have usable cells.
    transposed
        The loadings belong to the receivers.
    dispersion
        The scale by which the log-likelihood is divided.
    centred
        ``U`` has the constant column.
    """

    def __init__(
        self,
        start: Unfolded,
        active: Array,
        transposed: bool,
        dispersion: float,
        centred: bool = True,
    ) -> None:
        super().__init__([part.shape for part in start])
        self.active, self.transposed = active, transposed
        self.centred, self.includes_degree_effects = centred, not centred
        self._anchor = standardize(start.loadings, active, centred)[0]
        self._noise, self._anchor_weight = dispersion * len(start.scores), 0.0

    def unfolded(self, params: Array) -> Unfolded:
        return Unfolded(*self.split(params))

    def orient(self, shared: Item, free: Item) -> tuple[Item, Item]:
        """Swap between the orders (loadings, scores) and (senders, receivers)."""
        return (free, shared) if self.transposed else (shared, free)

    def factors(self, params: Array) -> Factors:
        loadings, scores = self.unfolded(params)
        no_effects = np.zeros((len(scores), loadings.shape[1]))
        left, right = self.orient(loadings[None], scores[:, :-1])
        return Factors(left, right, *self.orient(no_effects, scores[:, -1]), np.zeros(0))

    def jvp(self, params: Array, direction: Array) -> Factors:
        return self.factors(direction)

    def vjp(self, params: Array, score: Factors) -> Array:
        shared, free = self.orient(score.left, score.right)
        effects = self.orient(score.row, score.column)[1]
        return self.join([shared.sum(axis=0), stack(free, effects[:, None])])

    def block_inverse(self, params: Array, information: Information) -> "UnfoldingBlocks":
        shared, free = self.orient(information.rows, information.columns)
        loadings = self.unfolded(params).loadings
        own = (
            shared[:, :-1, :-1].sum(axis=0) + self._anchor_weight * np.eye(len(loadings))[..., None]
        )
        if not self.centred:
            free = free.copy()
            free[:, -1] = free[:, :, -1] = 0
        invariance = Invariances.affine(loadings, self.active, self.centred)
        return UnfoldingBlocks(self, PositionBlocks(own, invariance), invert(free))

    def retract(self, params: Array) -> Array:
        return self.join(standardized(self.unfolded(params), self.active, self.centred))

    def step_scales(self, params: Array, covariate_sizes: Array, unit: Array) -> Array:
        loadings, scores = self.unfolded(params)
        typical = np.sqrt(np.mean((scores[:, :-1] / unit) ** 2, axis=(0, 2)))
        return self.join([typical[:, None] * np.ones_like(loadings), np.ones_like(scores) / unit])

    def constant_at(self, params: Array, levels: Array) -> Array:
        loadings, scores = self.unfolded(params)
        constant = [*(loadings @ self.active / self.active.sum()), self.centred]
        return self.join([loadings, np.outer(levels, constant)[..., None] * np.ones_like(scores)])

    def has_collapsed(self, params: Array) -> bool:
        # A node is flagged once its squared norm is twice its starting value plus the average one.
        now, before = (np.sum(u**2, axis=0) for u in (self.unfolded(params).loadings, self._anchor))
        return bool(np.any(now > 2 * (before + len(self._anchor))))

    def with_penalty(self, penalty: float) -> "Unfolding":
        tied = copy(self)
        tied._anchor_weight = ANCHOR_WEIGHT_PER_PENALTY * penalty * self._noise
        return tied

    def own_penalty_hessian(self, direction: Array) -> Array | float:
        loadings, scores = self.unfolded(direction)
        return self._anchor_weight and self.join([self._anchor_weight * loadings, 0 * scores])

    def own_penalty(self, params: Array) -> tuple[float, Array | float]:
        if not self._anchor_weight:
            return 0.0, 0.0
        # Only the span of the loadings is identified, so penalise the anchor's distance from it.
        loadings, count = self.unfolded(params).loadings, self.active.sum()
        overlap = self._anchor @ loadings.T / count
        outside = self._anchor - overlap @ loadings
        gradient = np.zeros_like(params)
        self.unfolded(gradient).loadings[:] = -self._anchor_weight * overlap.T @ outside
        return float(self._anchor_weight * np.sum(outside**2) / 2), gradient


class UnfoldingBlocks(NamedTuple):
    """The inverse information of each node's loadings, and of each column of the scores."""

    predictor: Unfolding
    loadings: PositionBlocks
    score_variance: Array

    def solve(self, score: Array) -> Array:
        shared, free = self.predictor.unfolded(score)
        return self.predictor.join([self.loadings.solve(shared), apply(self.score_variance, free)])

    def factor_variances(self) -> Sides:
        shared = np.pad(self.loadings.inverse, ((0, 1), (0, 1), (0, 0)))[None]
        return Sides(*self.predictor.orient(shared, self.score_variance))

"""One node-mode unfolding: the layers side by side, as a matrix of low rank."""

from typing import NamedTuple, TypeVar

import numpy as np

from mlnet._typing import Array
from mlnet.engine.sweep import Sides
from mlnet.predictor.base import Information, Predictor
from mlnet.predictor.blocks import PositionBlocks, apply, invert, stack
from mlnet.predictor.factors import Factors
from mlnet.predictor.structure import standardize

Item = TypeVar("Item")

#: The barrier's weight for each column of the unfolding. Fitting one node exactly gains less
#: than one unit of log-likelihood per column.
BARRIER_WEIGHT = 4.0


class Unfolded(NamedTuple):
    """``eta[t] = [loadings; 1]' scores[t]`` or its transpose: ``U`` and ``V`` of the paper.

    Attributes
    ----------
    loadings : (d - 1, n)
        Shared by all layers. The constant column of ``U`` is known and is not estimated.
    scores : (T, d, n)
        Free for each node of the other side in each layer.
    """

    loadings: Array
    scores: Array


class Unfolding(Predictor):
    """The parameters are those of `Unfolded`.

    A weak factor can gain likelihood by collapsing onto one node. A barrier on each node's
    leverage, which starts well above its value at ``start``, stands in for the paper's row bound.

    Parameters
    ----------
    start
        Starting values.
    live : (n,) bool
        The nodes on the side of the loadings that have usable cells.
    transposed
        The loadings belong to the receivers.
    dispersion
        The unit of the log-likelihood.
    """

    def __init__(self, start: Unfolded, live: Array, transposed: bool, dispersion: float) -> None:
        super().__init__([part.shape for part in start])
        self.live, self.transposed = live, transposed
        self._stiffness = BARRIER_WEIGHT * dispersion * start.scores[:, 0].size
        leverage = np.sum(standardize(start.loadings, live)[0] ** 2, axis=0) / live.sum()
        self._most_leverage = 2 * leverage + len(start.loadings) / live.sum()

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

    def push(self, params: Array, direction: Array) -> Factors:
        return self.factors(direction)

    def pull(self, params: Array, score: Factors) -> Array:
        shared, free = self.orient(score.left, score.right)
        effects = self.orient(score.row, score.column)[1]
        return self.join([shared.sum(axis=0), stack(free, effects[:, None])])

    def block_inverse(self, params: Array, information: Information) -> "UnfoldingBlocks":
        shared, free = self.orient(information.rows, information.columns)
        loadings = self.unfolded(params).loadings
        own = shared[:, :-1, :-1].sum(axis=0) + self._barrier_blocks(loadings)
        basis = stack(loadings, self.live[None].astype(float))
        return UnfoldingBlocks(self, PositionBlocks(own, basis), invert(free))

    def retract(self, params: Array) -> Array:
        loadings, scores = self.unfolded(params)
        standard, mean, root = standardize(loadings, self.live)
        transform = np.block([[root, np.zeros((len(root), 1))], [mean, 1.0]])
        return self.join([standard, transform @ scores])

    def reach(self, params: Array, covariate_sizes: Array) -> Array:
        result = np.ones_like(params)
        scores = self.unfolded(params).scores[:, :-1]
        self.unfolded(result).loadings[:] = np.sqrt(np.mean(scores**2, axis=(0, 2)))[:, None]
        return result

    def barrier(self, params: Array) -> tuple[float, Array | float]:
        loadings = self.unfolded(params).loadings
        excess = self._excess(loadings)
        if not excess.any():
            return 0.0, 0.0
        count = self.live.sum()
        push = 2 * self._stiffness * excess * loadings / count
        # Leverage is unchanged by affine maps, so its gradient has no part along them.
        basis = stack(loadings, self.live[None].astype(float))
        gradient = np.zeros_like(params)
        self.unfolded(gradient).loadings[:] = push - push @ basis.T @ basis / count
        return float(self._stiffness * excess @ excess / 2), gradient

    def _excess(self, loadings: Array) -> Array:
        return np.maximum(np.sum(loadings**2, axis=0) / self.live.sum() - self._most_leverage, 0)

    def _barrier_blocks(self, loadings: Array) -> Array:
        """A positive semi-definite stand-in for the barrier's Hessian."""
        excess, count = self._excess(loadings), self.live.sum()
        slope = 2 * loadings / count * (excess > 0)
        bend = 2 * excess / count * np.eye(len(loadings))[:, :, None]
        return self._stiffness * (slope[:, None] * slope + bend)


class UnfoldingBlocks:
    """The inverse information of each row of the loadings and each column of the scores."""

    def __init__(self, predictor: Unfolding, loadings: PositionBlocks, scores: Array) -> None:
        self.predictor, self.loadings, self.score_variance = predictor, loadings, scores

    def solve(self, score: Array) -> Array:
        shared, free = self.predictor.unfolded(score)
        return self.predictor.join([self.loadings.solve(shared), apply(self.score_variance, free)])

    def factor_variances(self) -> Sides:
        shared = np.pad(self.loadings.inverse, ((0, 1), (0, 1), (0, 0)))[None]
        return Sides(*self.predictor.orient(shared, self.score_variance))

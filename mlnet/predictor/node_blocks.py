"""The information about each node's position, with the other nodes held fixed."""

from abc import ABC, abstractmethod

import numpy as np

from mlnet._typing import Array
from mlnet.engine.sweep import Sides
from mlnet.predictor.blocks import Invariances, PositionBlocks, reciprocal


class NodeBlocks:
    """One side's nodes: each one's position together with its degree effect in every layer.

    Parameters
    ----------
    information : (T, width + 1, width + 1, n)
    chain : (T or 1, k, width)
        The Jacobian of the node's factor in each layer with respect to its position.
    free_effects
        False if the nodes have no such effects.
    """

    def __init__(
        self, information: Array, chain: Array, invariance: Invariances, free_effects: bool = True
    ) -> None:
        self.chain = np.broadcast_to(chain, (len(information), *chain.shape[1:]))
        self.weight = information[:, -1, -1]
        self.effect_variance = reciprocal(free_effects * self.weight)
        self.mean = information[:, :-1, -1] * self.effect_variance[:, None]
        within = information[:, :-1, :-1]
        if free_effects:
            within = within - self.mean[:, :, None] * information[:, None, -1, :-1]
        self.positions = PositionBlocks(np.tensordot(self._outer_chain, within, 3), invariance)
        self.centre = self.chain @ self.mean

    @property
    def _outer_chain(self) -> Array:
        return np.einsum("tac,tbd->abtcd", self.chain, self.chain)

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


class PositionedBlocks(ABC):
    """The preconditioner of a predictor with positions on both sides."""

    senders: NodeBlocks
    receivers: NodeBlocks

    @abstractmethod
    def solve(self, score: Array) -> Array:
        """Precondition a score."""

    @abstractmethod
    def factor_variances(self) -> Sides:
        """The approximate covariance, at unit dispersion, of each node's factor and effect."""

    def position_variances(self) -> Sides:
        """The part of `factor_variances` that comes from the positions."""
        return Sides(self.senders.factor_variance(False), self.receivers.factor_variance(False))

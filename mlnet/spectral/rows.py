"""The sampling error of one node's position, which to first order comes from its own edges."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from mlnet._typing import Array
from mlnet.engine.sweep import serial_blas
from mlnet.spectral.graphs import Graphs
from mlnet.spectral.residuals import Residuals, layer_correlation

#: Edges and non-edges that are added in each dimension before a variance is estimated.
PSEUDO_EDGES = 1.75
#: The same for a variance under a null hypothesis, which only has to stay above zero.
NULL_PSEUDO_EDGES = 0.1


@dataclass(frozen=True, eq=False)
class Rows:
    """The error of ``positions[i]`` is ``sum_l sum_j (A_l - P_l)[i, j] influence[l, j]``.

    Attributes
    ----------
    positions : (n, d)
    influence : (L, n, d)
    left, right : (L, n, r)
        ``P_l`` is estimated by ``left[l] @ right[l].T``.
    """

    graphs: Graphs
    positions: Array
    influence: Array
    left: Array
    right: Array

    def residuals(self, layer: int) -> Residuals:
        return Residuals(self.graphs.select(layer), self.left[layer], self.right[layer])

    def linearised(self, node: int, at: Array) -> tuple[Array, Array]:
        """The node's expected edges ``(L, n)``, and their influence, at the position ``at``."""
        return self.right @ at, self.influence

    def covariance(self, node: int, at: Array | None = None) -> Array:
        """The covariance of a node's position.

        For a binary graph, ``at`` is a hypothesised position at which to take the variances, as in
        a score test. Otherwise they are estimated from the node's own edges, and are too small in
        the samples where the position is. Pseudo-edges correct that, as in the Agresti-Coull
        interval.
        """
        count = NULL_PSEUDO_EDGES
        if at is None or not self.graphs.binary:
            at, count = self.positions[node], PSEUDO_EDGES
        (expected, influence), pseudo = self.linearised(node, at), count * self.leverage
        if self.graphs.binary:
            variance = bernoulli_variance(expected, pseudo)
        else:
            variance = (self.graphs.row(node) - expected) ** 2
            variance[:, node] *= not self.graphs.hollow
            # A pseudo-edge's squared weight is a typical squared residual, sum r^4 / sum r^2.
            variance += pseudo * np.sum(variance**2) / max(variance.sum(), 1e-300)
        variance[:, node] *= not self.graphs.hollow
        errors = influence * np.sqrt(variance)[..., None]
        return np.tensordot(errors, np.tensordot(self.correlation, errors, 1), ([0, 1], [0, 1]))

    @cached_property
    def correlation(self) -> Array:
        """``(L, L)``: how much edges persist from one layer to another."""
        if len(self.left) == 1:
            return np.ones((1, 1))
        with serial_blas():
            return layer_correlation(self.graphs, self.left, self.right)

    @cached_property
    def leverage(self) -> Array:
        """``(L, n)``: each cell's leverage on a position. They add up to the rank."""
        flat = self.influence.reshape(-1, self.influence.shape[-1])
        shares = np.einsum("jk,jk->j", flat @ np.linalg.pinv(flat.T @ flat), flat)
        return shares.reshape(self.influence.shape[:2])


def bernoulli_variance(expected: Array, pseudo: Array) -> Array:
    """``q (1 - q)`` after adding ``pseudo`` successes and as many failures to each trial."""
    probability = (expected.clip(0, 1) + pseudo) / (1 + 2 * pseudo)
    return probability * (1 - probability)


def distance(gap: Array, covariance: Array) -> float:
    """The Wald statistic of a difference."""
    return float(gap @ np.linalg.lstsq(covariance, gap)[0])


def same_position(rows: Rows, first: int, second: int, tested: Array) -> float:
    """The statistic for two nodes having one position, with the variances at their midpoint."""
    pair = rows.positions[[first, second]]
    total = np.add(*(rows.covariance(node, pair.mean(axis=0)) for node in (first, second)))
    return distance((pair[0] - pair[1])[tested], total[np.ix_(tested, tested)])


def same_direction(rows: Rows, first: int, second: int, tested: Array) -> float:
    """The statistic for two positions being proportional."""
    pair = rows.positions[[first, second]]
    lengths = np.linalg.norm(pair[:, tested], axis=1)
    ray = pair.sum(axis=0) / np.linalg.norm(pair.sum(axis=0)[tested])
    across = np.linalg.svd(ray[None, tested])[2][1:] @ np.eye(len(ray))[tested]
    # Scaled by each other's lengths and not by their own, which may be zero.
    gap = across @ (lengths[1] * pair[0] - lengths[0] * pair[1])
    total = sum(
        other**2 * rows.covariance(node, own * ray)
        for node, own, other in zip((first, second), lengths, lengths[::-1], strict=True)
    )
    return distance(gap, across @ total @ across.T)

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
#: The same where the variance is that of a hypothesis. It only keeps it above zero.
NULL_PSEUDO_EDGES = 0.1


@dataclass(frozen=True, eq=False)
class Rows:
    """``positions[i]`` errs by ``sum_l sum_j (A_l - P_l)[i, j] gain[l, j]``.

    Attributes
    ----------
    positions : (n, d)
    gain : (L, n, d)
    left, right : (L, n, r)
        ``P_l`` is estimated by ``left[l] @ right[l].T``.
    """

    graphs: Graphs
    positions: Array
    gain: Array
    left: Array
    right: Array

    def residuals(self, layer: int) -> Residuals:
        return Residuals(self.graphs.select(layer), self.left[layer], self.right[layer])

    def linearised(self, node: int, at: Array) -> tuple[Array, Array]:
        """The node's expected edges ``(L, n)``, and its gain, if its position were ``at``."""
        return self.right @ at, self.gain

    def covariance(self, node: int, at: Array | None = None) -> Array:
        """That of a node's position; ``at`` takes a binary graph's variances from a hypothesis.

        Without one they come from the very edges whose error they describe, and so are small just
        when the position is too small. Pseudo-edges make up for that, as in Agresti and Coull's
        interval for a proportion.
        """
        count = NULL_PSEUDO_EDGES
        if at is None or not self.graphs.binary:
            at, count = self.positions[node], PSEUDO_EDGES
        (expected, gain), pseudo = self.linearised(node, at), count * self.leverage
        if self.graphs.binary:
            variance = bernoulli_variance(expected, pseudo)
        else:
            variance = (self.graphs.row(node) - expected) ** 2
            variance[:, node] *= not self.graphs.hollow
            # A pseudo-edge is as heavy as the residuals that make up most of the variance.
            variance += pseudo * np.sum(variance**2) / max(variance.sum(), 1e-300)
        variance[:, node] *= not self.graphs.hollow
        errors = gain * np.sqrt(variance)[..., None]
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
        """``(L, n)``: each cell's share in a position. They add up to its dimension."""
        flat = self.gain.reshape(-1, self.gain.shape[-1])
        shares = np.einsum("jk,jk->j", flat @ np.linalg.pinv(flat.T @ flat), flat)
        return shares.reshape(self.gain.shape[:2])


def bernoulli_variance(expected: Array, pseudo: Array) -> Array:
    """``q (1 - q)`` after adding ``pseudo`` successes and as many failures to each trial."""
    chance = (expected.clip(0, 1) + pseudo) / (1 + 2 * pseudo)
    return chance * (1 - chance)


def distance(gap: Array, covariance: Array) -> float:
    """The Wald statistic of a difference."""
    return float(gap @ np.linalg.lstsq(covariance, gap)[0])


def same_position(rows: Rows, first: int, second: int, tested: Array) -> float:
    """The statistic for two nodes having one position, with the variances at their midpoint."""
    pair = rows.positions[[first, second]]
    total = np.add(*(rows.covariance(node, pair.mean(axis=0)) for node in (first, second)))
    return distance((pair[0] - pair[1])[tested], total[np.ix_(tested, tested)])


def same_direction(rows: Rows, first: int, second: int, tested: Array) -> float:
    """The statistic for two nodes lying on one ray from the origin."""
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

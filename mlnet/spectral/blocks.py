"""A blockmodel at given memberships, and the memberships that it implies in turn."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from mlnet._typing import Array
from mlnet.spectral.graphs import Graphs


class EdgeLaw(NamedTuple):
    """An edge's log-likelihood is ``(edge * natural - cumulant) / dispersion`` at its mean."""

    natural: Callable[[Array], Array]
    cumulant: Callable[[Array], Array]
    variance: Callable[[Array], Array]


BERNOULLI = EdgeLaw(special.logit, lambda p: -np.log1p(-p), lambda p: p * (1 - p))
POISSON = EdgeLaw(np.log, np.positive, np.positive)
GAUSSIAN = EdgeLaw(np.positive, lambda mean: mean**2 / 2, np.ones_like)


@dataclass(frozen=True, eq=False)
class Blocks:
    """``E A_l[i, j] = weights[0, i] weights[1, j] rates[l, k, q]`` for nodes of blocks k and q.

    ``shares`` is ``(n, K)``: each node's probability of being in each block.
    """

    graphs: Graphs
    shares: Array
    degree_corrected: bool

    @property
    def law(self) -> EdgeLaw:
        if self.graphs.binary and not self.degree_corrected:
            return BERNOULLI
        return POISSON if self.graphs.nonnegative else GAUSSIAN

    @property
    def labels(self) -> Array:
        return self.shares.argmax(axis=1)

    @cached_property
    def hardened(self) -> "Blocks":
        """With each node wholly in its likeliest block."""
        return replace(self, shares=np.eye(self.shares.shape[1])[self.labels])

    @cached_property
    def weights(self) -> Array:
        """``(2, n)``: each node's degree over all layers as a sender and a receiver, or ones."""
        if not self.degree_corrected:
            return np.ones((2, len(self.shares)))
        return np.array(
            [side.degrees.sum(axis=0) for side in (self.graphs, self.graphs.transposed)]
        )

    @cached_property
    def edges(self) -> tuple[Array, Array]:
        """``(L, n, K)``: each node's edges to each block, and from each."""
        out = self.graphs.times(self.shares)
        return out, out if self.graphs.symmetric else self.graphs.transposed.times(self.shares)

    def pairs(self, weights: Array) -> Array:
        """``(K, K)``: the ordered pairs between two blocks, each counted by its nodes' weights."""
        own = (self.shares.T * weights.prod(axis=0)) @ self.shares * self.graphs.hollow
        return (np.outer(*(weights @ self.shares)) - own).clip(1e-300)

    @cached_property
    def totals(self) -> Array:
        """``(L, K, K)``: the edges between two blocks."""
        return self.shares.T @ self.edges[0]

    @cached_property
    def rates(self) -> Array:
        return self.totals / self.pairs(self.weights)

    @cached_property
    def mean_weights(self) -> Array:
        """``(2, K)``."""
        return self.weights @ self.shares / self.shares.sum(axis=0).clip(1e-300)

    @property
    def means(self) -> Array:
        """The block matrices, with the nodes' weights scaled to average one in each block."""
        return self.rates * np.outer(*self.mean_weights)

    @cached_property
    def squared_residuals(self) -> Array:
        """``(L, K, K)``: their sums."""
        graphs, shares, weights = self.graphs, self.shares, self.weights
        squares, crossed = self.totals, self.totals
        if not graphs.binary:
            layers = range(len(graphs.layers))
            squares = np.array([shares.T @ (graphs.squared(m) @ shares) for m in layers])
        if self.degree_corrected:
            crossed = (shares.T * weights[0]) @ graphs.times(shares * weights[1, :, None])
        return (squares - self.rates * (2 * crossed - self.rates * self.pairs(weights**2))).clip(0)

    @cached_property
    def inner_rates(self) -> Array:
        """The rates, half an edge away from any limit, where evidence would be infinite."""
        if self.law is GAUSSIAN:
            return self.rates
        least = self.graphs.edge_size / 2 / self.pairs(self.weights).max()
        return self.rates.clip(least, 1 - least if self.law is BERNOULLI else None)

    @cached_property
    def dispersion(self) -> Array:
        """``(L, 1, 1)``."""
        if self.law is BERNOULLI:
            return np.ones((len(self.rates), 1, 1))
        expected = self.law.variance(self.inner_rates) * self.pairs(self.weights)
        least = self.graphs.edge_size.ravel() ** 2
        residual = np.maximum(self.squared_residuals.sum(axis=(1, 2)), least)
        return (residual / expected.sum(axis=(1, 2)))[:, None, None]

    @cached_property
    def redundancy(self) -> float:
        """How many times over the evidence is counted where edges persist or are returned."""
        graphs = self.graphs
        if graphs.symmetric and len(graphs.layers) == 1:
            return 1.0
        together = replace(self, graphs=graphs.merged).squared_residuals.sum()
        apart = self.squared_residuals.sum() * len(graphs.sides)
        return float(max(together / max(apart, 1e-300), 1))

    @cached_property
    def log_prior(self) -> Array:
        """``(n, K)``. The degrees are taken as given, yet blocks may differ in them."""
        degrees = self.weights.sum(axis=0)
        # The classes are finest among the low degrees, where labels are in doubt.
        cuts = np.quantile(degrees, np.linspace(0, 1, int(len(degrees) ** 0.4))[1:-1] ** 2)
        classes = np.searchsorted(cuts, degrees)
        counts = np.array([np.bincount(classes, column) for column in self.shares.T]).T + 0.25
        return np.log(counts / counts.sum(axis=1, keepdims=True))[classes]

    def implied_shares(self) -> Array:
        """Each node's posterior, given the others' shares."""
        dispersion = self.dispersion * self.redundancy
        natural, cumulant = (f(self.inner_rates) / dispersion for f in self.law[:2])
        evidence = self.log_prior.copy()
        for side in range(2 - self.graphs.symmetric):
            own, other = self.weights[side, :, None], self.weights[1 - side, :, None]
            partners = other.T @ self.shares - other * self.shares * self.graphs.hollow
            evidence += np.tensordot(self.edges[side], natural, ([0, 2], [0, 2]))
            evidence -= own * partners @ cumulant.sum(axis=0).T
            natural, cumulant = natural.mT, cumulant.mT
        return special.softmax(evidence, axis=1)

    def bound(self, dispersion: Array) -> float:
        """The variational bound on the log-likelihood, up to a constant."""
        natural, cumulant = (f(self.inner_rates) for f in self.law[:2])
        edges = np.sum((self.totals * natural - self.pairs(self.weights) * cumulant) / dispersion)
        labels = np.sum(self.shares * self.log_prior + special.entr(self.shares))
        return float(edges / (1 + self.graphs.symmetric) + labels)


def refine(blocks: Blocks, maxiter: int, tol: float = 1e-5) -> tuple[Blocks, bool]:
    """Variational EM, and whether the shares settled."""
    for step in range(maxiter):
        change = blocks.implied_shares() - blocks.shares
        if np.sqrt(np.mean(change**2)) < tol:
            return blocks, True
        # All nodes move at once, so two of them could swap for ever if they moved in full.
        blocks = replace(blocks, shares=blocks.shares + change * (1 if step < 5 else 0.7))
    return blocks, False

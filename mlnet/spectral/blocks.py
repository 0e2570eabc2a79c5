"""The blockmodel's likelihood at given membership probabilities, and variational EM."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from mlnet._typing import Array
from mlnet.spectral.graphs import Graphs


class EdgeFamily(NamedTuple):
    """An edge's log-likelihood is ``(edge * natural - cumulant) / dispersion`` at its mean."""

    natural: Callable[[Array], Array]
    cumulant: Callable[[Array], Array]
    variance: Callable[[Array], Array]


BERNOULLI = EdgeFamily(special.logit, lambda p: -np.log1p(-p), lambda p: p * (1 - p))
POISSON = EdgeFamily(np.log, np.positive, np.positive)
GAUSSIAN = EdgeFamily(np.positive, lambda mean: mean**2 / 2, np.ones_like)


@dataclass(frozen=True, eq=False)
class Blocks:
    """``E A_l[i, j] = weights[0, i] weights[1, j] rates[l, k, q]`` for nodes of blocks k and q.

    ``probabilities`` is ``(n, K)``: each node's probability of being in each block.
    """

    graphs: Graphs
    probabilities: Array
    degree_corrected: bool

    @property
    def family(self) -> EdgeFamily:
        if self.graphs.binary and not self.degree_corrected:
            return BERNOULLI
        return POISSON if self.graphs.nonnegative else GAUSSIAN

    @property
    def labels(self) -> Array:
        return self.probabilities.argmax(axis=1)

    @cached_property
    def hard_assigned(self) -> "Blocks":
        """With each node wholly in its likeliest block."""
        return replace(self, probabilities=np.eye(self.probabilities.shape[1])[self.labels])

    @cached_property
    def weights(self) -> Array:
        """``(2, n)``: each node's degree over all layers as a sender and a receiver, or ones."""
        if not self.degree_corrected:
            return np.ones((2, len(self.probabilities)))
        return np.array(
            [side.degrees.sum(axis=0) for side in (self.graphs, self.graphs.transposed)]
        )

    @cached_property
    def edges(self) -> tuple[Array, Array]:
        """``(L, n, K)``: each node's edges to each block, and from each."""
        out = self.graphs.times(self.probabilities)
        return out, out if self.graphs.symmetric else self.graphs.transposed.times(
            self.probabilities
        )

    def pairs(self, weights: Array) -> Array:
        """``(K, K)``: the ordered pairs between two blocks, each counted by its nodes' weights."""
        own = (
            (self.probabilities.T * weights.prod(axis=0)) @ self.probabilities * self.graphs.hollow
        )
        return (np.outer(*(weights @ self.probabilities)) - own).clip(1e-300)

    @cached_property
    def totals(self) -> Array:
        """``(L, K, K)``: the edges between two blocks."""
        return self.probabilities.T @ self.edges[0]

    @cached_property
    def rates(self) -> Array:
        return self.totals / self.pairs(self.weights)

    @cached_property
    def mean_weights(self) -> Array:
        """``(2, K)``."""
        return self.weights @ self.probabilities / self.probabilities.sum(axis=0).clip(1e-300)

    @property
    def means(self) -> Array:
        """The block matrices, with the nodes' weights scaled to average one in each block."""
        return self.rates * np.outer(*self.mean_weights)

    @cached_property
    def squared_residuals(self) -> Array:
        """``(L, K, K)``: the residual sum of squares between two blocks."""
        graphs, probabilities, weights = self.graphs, self.probabilities, self.weights
        squares, crossed = self.totals, self.totals
        if not graphs.binary:
            layers = range(len(graphs.layers))
            squares = np.array(
                [probabilities.T @ (graphs.squared(m) @ probabilities) for m in layers]
            )
        if self.degree_corrected:
            crossed = (probabilities.T * weights[0]) @ graphs.times(
                probabilities * weights[1, :, None]
            )
        return (squares - self.rates * (2 * crossed - self.rates * self.pairs(weights**2))).clip(0)

    @cached_property
    def interior_rates(self) -> Array:
        """The rates, kept half an edge away from 0 and 1, where the log-likelihood is infinite."""
        if self.family is GAUSSIAN:
            return self.rates
        minimum = self.graphs.edge_size / 2 / self.pairs(self.weights).max()
        return self.rates.clip(minimum, 1 - minimum if self.family is BERNOULLI else None)

    @cached_property
    def dispersion(self) -> Array:
        """``(L, 1, 1)``."""
        if self.family is BERNOULLI:
            return np.ones((len(self.rates), 1, 1))
        expected = self.family.variance(self.interior_rates) * self.pairs(self.weights)
        minimum = self.graphs.edge_size.ravel() ** 2
        residual = np.maximum(self.squared_residuals.sum(axis=(1, 2)), minimum)
        return (residual / expected.sum(axis=(1, 2)))[:, None, None]

    @cached_property
    def design_effect(self) -> float:
        """The factor by which dependence between layers and directions inflates a total's variance.

        The log-likelihood treats all edges as independent, and is divided by this.
        """
        graphs = self.graphs
        if graphs.symmetric and len(graphs.layers) == 1:
            return 1.0
        together = replace(self, graphs=graphs.merged).squared_residuals.sum()
        apart = self.squared_residuals.sum() * len(graphs.sides)
        return float(max(together / max(apart, 1e-300), 1))

    @cached_property
    def log_prior(self) -> Array:
        """``(n, K)``: the log prior of each block, estimated within classes of similar degree."""
        degrees = self.weights.sum(axis=0)
        # The classes are finest among the low degrees, where labels are least certain.
        cuts = np.quantile(degrees, np.linspace(0, 1, int(len(degrees) ** 0.4))[1:-1] ** 2)
        classes = np.searchsorted(cuts, degrees)
        counts = (
            np.array([np.bincount(classes, column) for column in self.probabilities.T]).T + 0.25
        )
        return np.log(counts / counts.sum(axis=1, keepdims=True))[classes]

    def posterior(self) -> Array:
        """The mean-field update: each node's posterior, given the other nodes' probabilities."""
        dispersion = self.dispersion * self.design_effect
        natural, cumulant = (f(self.interior_rates) / dispersion for f in self.family[:2])
        evidence = self.log_prior.copy()
        for side in range(2 - self.graphs.symmetric):
            own, other = self.weights[side, :, None], self.weights[1 - side, :, None]
            partners = (
                other.T @ self.probabilities - other * self.probabilities * self.graphs.hollow
            )
            evidence += np.tensordot(self.edges[side], natural, ([0, 2], [0, 2]))
            evidence -= own * partners @ cumulant.sum(axis=0).T
            natural, cumulant = natural.mT, cumulant.mT
        return special.softmax(evidence, axis=1)

    def bound(self, dispersion: Array) -> float:
        """The variational bound on the log-likelihood, up to a constant."""
        natural, cumulant = (f(self.interior_rates) for f in self.family[:2])
        edges = np.sum((self.totals * natural - self.pairs(self.weights) * cumulant) / dispersion)
        labels = np.sum(self.probabilities * self.log_prior + special.entr(self.probabilities))
        return float(edges / (1 + self.graphs.symmetric) + labels)


def refine(blocks: Blocks, maxiter: int, tol: float = 1e-5) -> tuple[Blocks, bool]:
    """Variational EM, and whether it converged."""
    for step in range(maxiter):
        change = blocks.posterior() - blocks.probabilities
        if np.sqrt(np.mean(change**2)) < tol:
            return blocks, True
        # All nodes are updated at once, so without damping two of them could oscillate.
        blocks = replace(
            blocks, probabilities=blocks.probabilities + change * (1 if step < 5 else 0.7)
        )
    return blocks, False

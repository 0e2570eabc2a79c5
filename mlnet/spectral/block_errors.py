"""The errors of the block matrices: from the edges, from uncertain labels, and at a low rank."""

from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from mlnet._typing import Array
from mlnet.spectral.blocks import BERNOULLI, Blocks
from mlnet.spectral.layer_estimates import LayerEstimates
from mlnet.spectral.residuals import Residuals, outer_rows
from mlnet.spectral.rows import distance

#: Between two blocks with fewer edges than this, two are added before the variance is taken.
MIN_EDGES = 20
#: Beyond these, intervals undercover in simulations; see `BlockErrors.errors_valid`.
MAX_MISSING_INFORMATION = 0.5
MAX_COUPLING = 0.3
VALUES_PER_BAND = 4_000_000
PROJECTION_STEPS = 5


class BlockErrors:
    """The covariance of the block means. ``entries`` are their positions in a flattened matrix."""

    def __init__(self, blocks: Blocks, entries: Array) -> None:
        self.blocks, self.entries = blocks, entries
        self._scale = np.outer(*blocks.mean_weights)
        self._pairs = blocks.pairs(blocks.weights)
        self._twice = 1 + blocks.graphs.symmetric * np.eye(len(self._pairs))

    def _flat(self, matrices: Array) -> Array:
        return matrices.reshape(*matrices.shape[:-2], self._pairs.size)[..., self.entries]

    @cached_property
    def _pseudo_variances(self) -> Array:
        """``(L, K, K)``: what adding up to two pseudo-edges adds to the variance of a total.

        With few edges, the estimated variance is too small in the samples where the total is too
        small.
        """
        blocks, unit = self.blocks, self.blocks.graphs.edge_size**2
        skew = (1 - 2 * blocks.rates) ** 2 if blocks.family is BERNOULLI else 1
        lacking = MIN_EDGES * unit - blocks.squared_residuals / self._twice
        return skew * lacking.clip(0, 2 * unit) * self._twice**2 * blocks.graphs.nonnegative

    @cached_property
    def _rate_errors(self) -> Array:
        """``(L, K, K)``, if the labels were known and the edges independent."""
        variances = self.blocks.squared_residuals * self._twice + self._pseudo_variances
        return (np.sqrt(variances) / self._pairs).clip(1e-300)

    def _label_factor(self, weights: Array) -> Array:
        """``(r, L, m)``: a root of the posterior covariance of ``totals / pairs(weights)``."""
        blocks = self.blocks
        probabilities, pairs, masses = (
            blocks.probabilities,
            blocks.pairs(weights),
            weights @ blocks.probabilities,
        )
        rates, count = blocks.totals / pairs, probabilities.shape[1]
        uncertain = np.flatnonzero(probabilities.max(axis=1) < 1 - 1e-5)
        factor: Array = np.zeros((0, len(rates) * len(self.entries)))
        n_bands = 1 + len(uncertain) * count * rates.size // VALUES_PER_BAND
        for nodes in np.array_split(uncertain, n_bands):
            out, into = (edges[:, nodes].swapaxes(0, 1) for edges in blocks.edges)
            sent, received = weights[:, nodes, None, None, None]
            # What each node adds to a rate as a member of the sending or of the receiving block.
            as_sender = (out[:, :, None] - sent * masses[1] * rates) / pairs
            as_receiver = (into[..., None] - received * masses[0, :, None] * rates) / pairs
            own = probabilities[nodes]
            moves = (np.eye(count) - own[:, None]) * np.sqrt(own)[..., None]
            shifts = moves[:, :, None, :, None] * as_sender[:, None]
            shifts += moves[:, :, None, None, :] * as_receiver[:, None]
            factor = np.vstack([factor, self._flat(shifts).reshape(-1, factor.shape[1])])
            if len(factor) > factor.shape[1]:
                factor = np.asarray(np.linalg.qr(factor, mode="r"))
        return factor.reshape(len(factor), len(rates), len(self.entries))

    @cached_property
    def missing_information(self) -> float:
        """Louis's largest fraction of missing information, the labels being the missing data."""
        errors = self._flat(self._rate_errors) * np.sqrt(self.blocks.design_effect)
        factor = self._label_factor(self.blocks.weights) / errors
        return (
            float(np.linalg.norm(factor.reshape(-1, errors.size), 2) ** 2) if len(factor) else 0.0
        )

    @cached_property
    def coupling(self) -> float:
        """The bias, in standard errors, of the mean-field approximation to the posterior."""
        blocks, probabilities = self.blocks, self.blocks.probabilities
        count = probabilities.shape[1]
        label_covariances = probabilities @ outer_rows(np.eye(count), np.eye(count)) - outer_rows(
            probabilities, probabilities
        )
        joined = np.array(
            [label_covariances.T @ (a @ label_covariances) for a in blocks.graphs.layers]
        )
        strength = (
            blocks.family.natural(blocks.interior_rates)
            * blocks.graphs.edge_size
            / (blocks.dispersion * blocks.design_effect)
        )
        shift = np.einsum("lakbq,lkq->lab", joined.reshape(-1, *[count] * 4), strength)
        return float(np.max(np.abs(shift) / self._pairs / self._rate_errors))

    @property
    def errors_valid(self) -> bool:
        """Whether the labels are certain enough for the covariance in `estimates` to hold."""
        return self.missing_information < MAX_MISSING_INFORMATION and self.coupling < MAX_COUPLING

    @cached_property
    def estimates(self) -> LayerEstimates:
        """The block means. Uncertain labels add to their covariance, as in Louis's formula."""
        blocks, hard = self.blocks, self.blocks.hard_assigned
        uncertainty = self._label_factor(np.ones_like(blocks.weights))
        uncertainty /= np.sqrt(1 - min(self.missing_information, MAX_MISSING_INFORMATION))
        scale, pseudo = self._flat(self._scale / self._pairs), self._flat(self._pseudo_variances)
        senders, receivers = hard.probabilities * hard.weights[..., None]

        def between(first: int, second: int) -> Array:
            fits = {
                m: Residuals(blocks.graphs.select(m), senders @ blocks.rates[m], receivers)
                for m in (first, second)
            }
            sums = fits[first].form_covariance(fits[second], hard.probabilities, hard.probabilities)
            sums = sums[np.ix_(self.entries, self.entries)]
            sums += np.diag(pseudo[first]) * (first == second)
            return sums * np.outer(scale, scale) + uncertainty[:, first].T @ uncertainty[:, second]

        return LayerEstimates(self._flat(blocks.means), between)


class LowRank:
    """Minimum-distance estimates of block matrices of a lower rank, and the Wald test of that rank.

    ``slots`` is ``(K, K)``: which parameter each cell of a matrix is.
    """

    def __init__(self, free: LayerEstimates, slots: Array, rank: int) -> None:
        self._free, self._slots, self._rank = free, slots, rank
        self._rows, maps = zip(*map(self._project, range(len(free.values))), strict=True)
        self.estimates = LayerEstimates(
            np.einsum("lab,lb->la", maps, free.values),
            lambda first, second: maps[first] @ free.between(first, second) @ maps[second].T,
        )

    def _project(self, layer: int) -> tuple[Array, Array]:
        """The rank restrictions linearised at the estimate, and the projection that gives it."""
        slots, rank, free = self._slots, self._rank, self._free.values[layer]
        covariance, identity = self._free.between(layer, layer), np.eye(len(free))
        symmetric, projection = np.array_equal(slots, slots.T), identity
        for _ in range(PROJECTION_STEPS):
            left, _, right = np.linalg.svd((projection @ free)[slots])
            beyond = left[:, rank:], (left if symmetric else right.T)[:, rank:]
            rows = np.einsum("ka,kqm,qb->abm", beyond[0], identity[slots], beyond[1])
            rows = rows[np.triu_indices(len(rows))] if symmetric else np.vstack([*rows])
            multipliers = np.linalg.lstsq(rows @ covariance @ rows.T, rows)[0]
            projection = identity - covariance @ rows.T @ multipliers
        return rows, projection

    def wald(self) -> tuple[float, int]:
        """The statistic of the restrictions in all layers, and their number."""
        rows, values = block_diag(*self._rows), self._free.values.ravel()
        covariance = rows @ self._free.covariance(np.arange(len(values))) @ rows.T
        return distance(rows @ values, covariance), len(rows)

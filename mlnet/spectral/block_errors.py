"""The errors of the block matrices: from the edges, from doubtful labels, and under a low rank."""

from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from mlnet._typing import Array
from mlnet.spectral.blocks import BERNOULLI, Blocks
from mlnet.spectral.residuals import Residuals, outer_rows
from mlnet.spectral.rows import distance
from mlnet.spectral.spread import LayerEstimates

#: Between two blocks with fewer edges than this, two are added before the variance is taken.
FEW_EDGES = 20
#: Beyond these, intervals were measured to fail; see `BlockErrors.trustworthy`.
MAX_MISSING_INFORMATION = 0.5
MAX_COUPLING = 0.3
VALUES_PER_BAND = 4_000_000
PROJECTION_STEPS = 5


class BlockErrors:
    """``entries`` are the positions of the parameters in a flattened matrix."""

    def __init__(self, blocks: Blocks, entries: Array) -> None:
        self.blocks, self.entries = blocks, entries
        self._scale = np.outer(*blocks.mean_weights)
        self._pairs = blocks.pairs(blocks.weights)
        self._twice = 1 + blocks.graphs.symmetric * np.eye(len(self._pairs))

    def _flat(self, matrices: Array) -> Array:
        return matrices.reshape(*matrices.shape[:-2], self._pairs.size)[..., self.entries]

    @cached_property
    def _pseudo_variances(self) -> Array:
        """``(L, K, K)``: with few edges, a sum's variance looks small just when the sum is."""
        blocks, unit = self.blocks, self.blocks.graphs.edge_size**2
        lopsided = (1 - 2 * blocks.rates) ** 2 if blocks.law is BERNOULLI else 1
        lacking = FEW_EDGES * unit - blocks.squared_residuals / self._twice
        return lopsided * lacking.clip(0, 2 * unit) * self._twice**2 * blocks.graphs.nonnegative

    @cached_property
    def _rate_errors(self) -> Array:
        """``(L, K, K)``, if the labels were known and the edges independent."""
        variances = self.blocks.squared_residuals * self._twice + self._pseudo_variances
        return (np.sqrt(variances) / self._pairs).clip(1e-300)

    def _label_factor(self, weights: Array) -> Array:
        """``(r, L, m)``: a root of the posterior covariance of ``totals / pairs(weights)``."""
        blocks = self.blocks
        shares, pairs, masses = blocks.shares, blocks.pairs(weights), weights @ blocks.shares
        rates, count = blocks.totals / pairs, shares.shape[1]
        doubtful = np.flatnonzero(shares.max(axis=1) < 1 - 1e-5)
        factor: Array = np.zeros((0, len(rates) * len(self.entries)))
        n_bands = 1 + len(doubtful) * count * rates.size // VALUES_PER_BAND
        for nodes in np.array_split(doubtful, n_bands):
            out, into = (edges[:, nodes].swapaxes(0, 1) for edges in blocks.edges)
            sent, received = weights[:, nodes, None, None, None]
            # What each node adds to a rate as a member of the sending or of the receiving block.
            as_sender = (out[:, :, None] - sent * masses[1] * rates) / pairs
            as_receiver = (into[..., None] - received * masses[0, :, None] * rates) / pairs
            own = shares[nodes]
            moves = (np.eye(count) - own[:, None]) * np.sqrt(own)[..., None]
            shifts = moves[:, :, None, :, None] * as_sender[:, None]
            shifts += moves[:, :, None, None, :] * as_receiver[:, None]
            factor = np.vstack([factor, self._flat(shifts).reshape(-1, factor.shape[1])])
            if len(factor) > factor.shape[1]:
                factor = np.asarray(np.linalg.qr(factor, mode="r"))
        return factor.reshape(len(factor), len(rates), len(self.entries))

    @cached_property
    def missing_information(self) -> float:
        """The largest share of the information on the rates that is lost with the labels."""
        errors = self._flat(self._rate_errors) * np.sqrt(self.blocks.redundancy)
        factor = self._label_factor(self.blocks.weights) / errors
        return (
            float(np.linalg.norm(factor.reshape(-1, errors.size), 2) ** 2) if len(factor) else 0.0
        )

    @cached_property
    def coupling(self) -> float:
        """In standard errors, what is neglected in taking joined nodes' labels as independent."""
        blocks, shares = self.blocks, self.blocks.shares
        count = shares.shape[1]
        doubts = shares @ outer_rows(np.eye(count), np.eye(count)) - outer_rows(shares, shares)
        joined = np.array([doubts.T @ (a @ doubts) for a in blocks.graphs.layers])
        strength = (
            blocks.law.natural(blocks.inner_rates)
            * blocks.graphs.edge_size
            / (blocks.dispersion * blocks.redundancy)
        )
        shift = np.einsum("lakbq,lkq->lab", joined.reshape(-1, *[count] * 4), strength)
        return float(np.max(np.abs(shift) / self._pairs / self._rate_errors))

    @property
    def trustworthy(self) -> bool:
        """Whether the labels are sure enough for `estimates` to account for their errors."""
        return self.missing_information < MAX_MISSING_INFORMATION and self.coupling < MAX_COUPLING

    @cached_property
    def estimates(self) -> LayerEstimates:
        """The block means. Doubt about labels adds to their covariance as in Louis's formula."""
        blocks, hard = self.blocks, self.blocks.hardened
        doubt = self._label_factor(np.ones_like(blocks.weights))
        doubt /= np.sqrt(1 - min(self.missing_information, MAX_MISSING_INFORMATION))
        scale, pseudo = self._flat(self._scale / self._pairs), self._flat(self._pseudo_variances)
        senders, receivers = hard.shares * hard.weights[..., None]

        def between(first: int, second: int) -> Array:
            fits = {
                m: Residuals(blocks.graphs.select(m), senders @ blocks.rates[m], receivers)
                for m in (first, second)
            }
            sums = fits[first].form_covariance(fits[second], hard.shares, hard.shares)
            sums = sums[np.ix_(self.entries, self.entries)]
            sums += np.diag(pseudo[first]) * (first == second)
            return sums * np.outer(scale, scale) + doubt[:, first].T @ doubt[:, second]

        return LayerEstimates(self._flat(blocks.means), between)


class LowRank:
    """The efficient estimates of block matrices of a lower rank, and the evidence against it.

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
        """The restrictions, linearised at the answer, and the map from free values to that."""
        slots, rank, free = self._slots, self._rank, self._free.values[layer]
        covariance, identity = self._free.between(layer, layer), np.eye(len(free))
        symmetric, projection = np.array_equal(slots, slots.T), identity
        for _ in range(PROJECTION_STEPS):
            left, _, right = np.linalg.svd((projection @ free)[slots])
            beyond = left[:, rank:], (left if symmetric else right.T)[:, rank:]
            rows = np.einsum("ka,kqm,qb->abm", beyond[0], identity[slots], beyond[1])
            rows = rows[np.triu_indices(len(rows))] if symmetric else np.vstack([*rows])
            pull = np.linalg.lstsq(rows @ covariance @ rows.T, rows)[0]
            projection = identity - covariance @ rows.T @ pull
        return rows, projection

    def wald(self) -> tuple[float, int]:
        """The statistic of the restrictions in all layers, and their number."""
        rows, values = block_diag(*self._rows), self._free.values.ravel()
        covariance = rows @ self._free.covariance(np.arange(len(values))) @ rows.T
        return distance(rows @ values, covariance), len(rows)

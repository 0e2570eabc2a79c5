"""Which parameters a model has, how many, and whether the data can identify them."""

from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.design.sample import Sample
from mlnet.families import Likelihood
from mlnet.optimize.point import Problem
from mlnet.predictor.mode3 import Mode3
from mlnet.predictor.structure import Structure
from mlnet.predictor.tucker import Tucker

Ranks = tuple[int, int]


class ModelShape(NamedTuple):
    """The shape of the linear predictor.

    Attributes
    ----------
    degree_rank
        ``None`` for free degree effects, and ``(0, 0)`` for none.
    common
        All layers have one connection matrix.
    mode3
        The degree effects are those of the `Mode3` predictor.
    """

    rank: Ranks
    degree_rank: Ranks | None = None
    common: bool = False
    mode3: bool = False

    @property
    def centred(self) -> bool:
        """Whether there are degree effects to absorb the means of centred positions."""
        return self.degree_rank != (0, 0)

    @property
    def widths(self) -> Array:
        """The number of parameters of a sender, and of a receiver, that all layers share."""
        return np.add(self.rank, self.degree_rank or 0)

    @property
    def unfolding_widths(self) -> Array:
        """How many parameters the unfoldings fit to a sender, and to a receiver, in each layer."""
        return self.widths[::-1] + self.centred

    def problem(
        self, sample: Sample, likelihood: Likelihood, start: Structure
    ) -> tuple[Problem, Array]:
        """The joint maximisation problem at the rank of ``start``, and its starting parameters."""
        source, (n_layers, k1, k2) = sample.source, start.connection.shape
        predictor = Tucker(
            start, sample.nodes, source.symmetric, self.common, source.absorbed, sample.layers
        )
        if self.mode3 and self.degree_rank is not None:
            predictor = Mode3(n_layers, (k1, k2), self.degree_rank, sample.nodes, source.symmetric)
        return Problem(source, likelihood, predictor), predictor.packed(start)

    def count_parameters(self, sample: Sample) -> int:
        """The number of free parameters in the linear predictor."""
        source, n_layers, (k1, k2) = sample.source, sample.layers.sum(), self.rank
        # Each layer has one intercept, and the other terms of each side are centred. An undirected
        # network has only one side.
        total = source.n_coef + self.centred * n_layers
        for side in range(1 if source.symmetric else 2):
            k, directions = self.rank[side], sample.nodes[side].sum() - self.centred
            total += k * (directions - k)
            if self.degree_rank is None:
                total += sample.active[side].sum() - n_layers
            elif self.centred:
                extra, followed = self.degree_rank[side], self.mode3 * k
                total += extra * (directions - extra - followed) + n_layers * (extra + followed)
        entries = k1 * (k1 + 1) // 2 if source.symmetric else k1 * k2
        nodes = sum(active.sum() for active in sample.nodes)
        per_layer = entries + (nodes // 2 if source.symmetric else nodes - 1)
        used = sample.absorbed_counts > 0
        total += source.absorbed.count_parameters(used, per_layer, source.symmetric)
        return int(total + entries * (1 if self.common else n_layers))

    def is_estimable(self, sample: Sample) -> bool:
        """Whether the sample has enough nodes, layers and cells for these ranks."""
        n_layers = sample.layers.sum()
        return bool(
            all(self.widths <= [active.sum() - 2 for active in sample.nodes])
            and max(self.rank) <= n_layers * min(self.rank)
            and max(self.degree_rank or [0]) <= n_layers
            and self.count_parameters(sample) < sample.nobs
        )

    def is_identified(self, sample: Sample) -> bool:
        """Whether every layer and node in use has more cells than parameters of its own."""
        free, widths = self.degree_rank is None, self.widths
        rows, columns = (side.sum(axis=1) for side in sample.active)
        spare = sample.counts.rows.sum(axis=1) - (rows + columns - 1 if free else sum(widths) + 1)
        by_layer = (spare > np.prod(self.rank)) & (rows > widths[0]) & (columns > widths[1])
        by_node = (
            (counts - free * active).sum(axis=0)[active.any(axis=0)] > k
            for counts, active, k in zip(sample.counts, sample.active, widths, strict=True)
        )
        return bool(
            (self.common or by_layer[sample.layers].all()) and all(side.all() for side in by_node)
        )

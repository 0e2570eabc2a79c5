"""The covariance of loaded results, where it cannot be computed again from the file."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlnet._typing import Array
from mlnet.errors import WITHOUT_DATA, Refusal
from mlnet.inference.covariance.blocks import Contrasts, VarianceBlocks
from mlnet.inference.covariance.groups import Grouping
from mlnet.inference.covariance.sandwich import GroupErrors, Sandwich
from mlnet.inference.estimate import Estimate


class CovarianceParts(NamedTuple):
    """The attributes of a `Sandwich` that tables need, and perhaps what tests need.

    Only the exact fits of format version 1 have the last two.

    Attributes
    ----------
    pair_errors
        For some pairs at a time, their errors in the coefficients, ``(p, pairs)``, and in the
        matrices with and without the error in the axes, ``(T, k1 k2, pairs)``.
    between_nodes : (n, k, n, k) for each side
        The covariance of all positions.
    """

    coef: VarianceBlocks
    connection: VarianceBlocks
    sender: VarianceBlocks
    receiver: VarianceBlocks
    angle_bse: Array
    max_df: float
    pair_errors: tuple[tuple[Array, Array, Array], ...] | None = None
    between_nodes: tuple[Array, ...] | None = None

    @classmethod
    def of(cls, covariance: Sandwich) -> "CovarianceParts":
        """Those that say nothing of any one pair."""
        blocks = covariance.coef, covariance.connection, covariance.sender, covariance.receiver
        return cls(*blocks, covariance.angle_bse, covariance.max_df)


class StoredCovariance(Sandwich):
    """A sandwich whose sums were made before it was saved."""

    def __init__(self, estimate: Estimate, grouping: Grouping, parts: CovarianceParts) -> None:
        self.influence, self.structure = estimate.influence, estimate.structure
        self.grouping, self.parts, self._policy = grouping, parts, estimate.plan.policy
        self.coef, self.connection = parts.coef, parts.connection
        self.sender, self.receiver = parts.sender, parts.receiver
        self.angle_bse, self.max_df = parts.angle_bse, parts.max_df

    def group_errors(
        self, layers: Array, rotation_error: bool, with_coef: bool = True
    ) -> Iterator[GroupErrors]:
        for coef, with_axes, without_axes in self._pair_errors():
            yield GroupErrors(coef, (with_axes if rotation_error else without_axes)[layers])

    def coef_pair_errors(self) -> Array:
        """Stored errors do not say which pair is which, so these are the blockwise ones."""
        self._pair_errors()
        blockwise = Sandwich(self.influence, self.structure, self.grouping, self._policy)
        return blockwise.coef_pair_errors()

    def of_contrasts(self, contrasts: Contrasts, rotation_error: bool = True) -> Array:
        self._pair_errors()
        return super().of_contrasts(contrasts, rotation_error)

    def of_combinations(
        self, mix: sparse.csr_array, entries: Array, rotation_error: bool
    ) -> tuple[VarianceBlocks, Array]:
        self._pair_errors()
        return super().of_combinations(mix, entries, rotation_error)

    def node_difference(self, side: int, first: int, second: int) -> Array:
        if self.parts.between_nodes is None:
            raise Refusal(WITHOUT_DATA)
        cross = self.parts.between_nodes[side][first, :, second]
        blocks = (self.sender, self.receiver)[side].blocks
        return blocks[first] + blocks[second] - cross - cross.T

    def _pair_errors(self) -> tuple[tuple[Array, Array, Array], ...]:
        if self.parts.pair_errors is None:
            raise Refusal(WITHOUT_DATA)
        return self.parts.pair_errors


def lift_df_limit(covariance: Sandwich) -> None:
    """Let the degrees of freedom pass the number of clusters, as in format version 1."""
    covariance.max_df = np.inf
    for name in ("coef", "connection", "sender", "receiver"):
        setattr(covariance, name, getattr(covariance, name)._replace(max_df=np.inf))

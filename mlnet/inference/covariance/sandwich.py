"""The one covariance estimator: the sum over independent groups of their squared errors.

Groups are pairs, pairs and nodes, the user's clusters, or single cells. Only the diagonal blocks
are formed at once. The covariance of any other contrast is computed when a test asks for it.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlnet._typing import Array
from mlnet.inference.covariance.blocks import (
    Contrasts,
    VarianceBlocks,
    combine,
    fourth_powers,
    wishart_df,
)
from mlnet.inference.covariance.clusters import ClusterErrors, holds_layers
from mlnet.inference.covariance.dyadic import (
    coefficient_shocks,
    connection_shocks,
    contrast_shocks,
    node_leverage,
)
from mlnet.inference.covariance.groups import Grouping
from mlnet.inference.covariance.loadings import Loadings
from mlnet.inference.covariance.sums import Squares, direct_errors
from mlnet.inference.influence.base import Influence
from mlnet.policy import Policy
from mlnet.predictor.blocks import invert_stack, matrix_function
from mlnet.predictor.factors import gram
from mlnet.predictor.structure import Structure

#: The errors of some groups, and the sign with which their squares count.
Signed = tuple[Array, int]


class GroupErrors(NamedTuple):
    """What some groups, along the last axis, add to the errors. Their squares count by ``sign``.

    Attributes
    ----------
    coef : (p, groups)
    entries : (layers, k1 k2, groups)
    """

    coef: Array
    entries: Array
    sign: int = 1


class Sandwich:
    """The covariance of the coefficients, the connection matrices and each node's position.

    Positions stay clustered by pair under the user's clusters, since one of those may hold all that
    is known of a node.

    Attributes
    ----------
    coef, connection, sender, receiver : VarianceBlocks
        One block for the coefficients, one for each layer and one for each node.
    angle_bse : (angles,)
        The standard errors of the angles of the normalising rotation.
    max_df : float
        The number of clusters less one.
    """

    def __init__(
        self, influence: Influence, structure: Structure, grouping: Grouping, policy: Policy
    ) -> None:
        self.influence, self.structure, self.grouping = influence, structure, grouping
        exact = _can_be_exact(influence, grouping, policy)
        self._loadings = loadings = Loadings.of(influence, structure, exact)
        self._squares = squares = Squares(influence, grouping, loadings)
        self.max_df = squares.n_pairs - 1.0 if grouping.clustered else np.inf

        def whole(direct: VarianceBlocks, loading: Array, cross: Array | float) -> VarianceBlocks:
            blocks = direct.blocks + _through_shared(loading, cross, squares.shared)
            return VarianceBlocks(blocks, direct.fourth, self.max_df)

        self.coef = squares.coef._replace(max_df=self.max_df)
        self.connection = whole(squares.direct, loadings.connection, squares.cross)
        self.sender, self.receiver = map(whole, squares.nodes, loadings.nodes, (0, 0))
        self.angle_bse = np.sqrt(np.vecdot(loadings.angles @ squares.shared, loadings.angles))
        self._clusters: ClusterErrors | None = None
        self._shocks: GroupErrors | None = None
        if grouping.groups:
            self._sum_clusters(policy)
        if grouping.cov_type == "dyadic":
            self._add_node_shocks(policy)
        self.coef.blocks[:] += self.hidden_variance(np.eye(len(structure.coef)))
        if influence.extra_variance is not None:
            parts = (self.connection, self.sender, self.receiver)
            for part, extra in zip(parts, influence.extra_variance, strict=True):
                part.blocks[:] += extra

    def _add_node_shocks(self, policy: Policy) -> None:
        influence, squares = self.influence, self._squares
        by_pair = self._loadings.conditioned @ squares.by_pair[0]
        coef = influence.conditioning.basis @ coefficient_shocks(by_pair, influence.surface.source)
        inflation = np.ones(squares.by_node.shape[-1])
        if self.grouping.corrected and squares.by_node.size:
            leverage = node_leverage(influence, self.structure).clip(0, policy.max_leverage)
            inflation /= np.sqrt(1 - leverage)
        sums = squares.by_node * inflation, squares.direct.variance, squares.of_mean
        entries, root = connection_shocks(*sums, influence.information.connection)
        self._shocks, self._node_factors = GroupErrors(coef, entries), root * inflation
        self.coef.add(VarianceBlocks.of(coef[None]))
        self.connection.add(VarianceBlocks.of(self._shocks.entries))

    def node_shocks(self, errors: Array) -> Array:
        """What the dyadic covariance adds to another estimate with these ``(1, pairs)`` errors.

        One estimate shows little of the nodes' shocks, so it has at least the matrices' share.
        """
        return contrast_shocks(errors, self.influence.surface.source, self._node_factors)

    def coef_pair_errors(self) -> Array:
        """``(p, pairs)``: each pair's part in the coefficients' errors, if groups span layers."""
        return self._loadings.coef @ self._squares.by_pair[0]

    def hidden_variance(self, weights: Array) -> Array:
        """A bound on a bias counts as two standard errors, so that a 95% interval reaches it."""
        bounds = self.influence.hidden_bias
        if bounds is None or not self.grouping.corrected:
            return np.zeros((len(weights),) * 2)
        return gram(weights @ self.influence.conditioning.basis @ bounds / 2)

    def _sum_clusters(self, policy: Policy) -> None:
        self._clusters = ClusterErrors.of(self.influence, self.grouping, self._loadings, policy)
        self.max_df = min(self.max_df, self._clusters.max_df)
        layers = np.arange(len(self.structure.connection))
        coef = [(part.coef, part.sign) for part in self.group_errors(layers[:0], True, False)]
        terms = ((errors[None], sign) for errors, sign in coef + self._clusters.common)
        self.coef = self._squared(terms, with_coef=True)
        if self._clusters.whole:
            parts = self.group_errors(layers, True, with_coef=False)
            self.connection = self._squared(((part.entries, part.sign) for part in parts), False)

    def group_errors(
        self, layers: Array, rotation_error: bool, with_coef: bool = True
    ) -> Iterator[GroupErrors]:
        """The errors in the coefficients and in the given layers, some groups at a time.

        ``rotation_error`` counts the error in the axes that the normalisation picks. Without
        ``with_coef``, groups that count for coefficients only are left out.
        """
        loadings = self._layer_loadings(rotation_error)[layers]
        parts = (
            (direct, self._squares.by_pair[..., pairs], 1)
            for pairs, direct in direct_errors(self.influence, self.grouping, layers)
        )
        if self._clusters:
            parts = (
                (direct[layers], shared, sign) for direct, shared, sign in self._clusters.whole
            )
        for direct, shared, sign in parts:
            if loadings.any():
                own = shared[-1 if rotation_error else 0]
                direct = direct + np.tensordot(loadings.astype(own.dtype), own, 1)
            yield GroupErrors(self._loadings.coef @ shared[0], direct, sign)
        for errors, sign in self._clusters.common if self._clusters and with_coef else ():
            # There may be a cluster for each cell, so they come a layer's worth at a time.
            step = self.influence.surface.source.n_pairs
            for part in np.split(errors, range(step, errors.shape[1], step), axis=1):
                coef = np.pad(part, ((0, len(self._loadings.coef) - len(part)), (0, 0)))
                yield GroupErrors(coef, np.zeros((*loadings.shape[:2], part.shape[1])), sign)
        if self._shocks is not None:
            yield self._shocks._replace(entries=self._shocks.entries[layers])

    def _layer_loadings(self, rotation_error: bool) -> Array:
        return self._loadings.connection if rotation_error else self._loadings.compared

    def of_contrasts(self, contrasts: Contrasts, rotation_error: bool = True) -> Array:
        """The covariance matrix of some linear combinations of the estimates."""
        if self.grouping.clustered:
            totals = np.zeros((2, *(len(contrasts.coef),) * 2))
            for errors, sign in self._contrast_errors(contrasts, rotation_error):
                totals[int(sign < 0)] += gram(errors)
            matrix = self._difference(totals[0], totals[1], bool(contrasts.coef.any()))
        else:
            # A cell has a direct effect on one layer only, so the sums of squares are enough.
            squares, layers = self._squares, contrasts.layers
            loadings = contrasts.on_layers(self._layer_loadings(rotation_error)[layers])
            loadings += contrasts.coef @ self._loadings.coef
            cross = contrasts.on_layers(squares.cross[layers])
            matrix = contrasts.within_layers(squares.direct.blocks)
            matrix += _through_shared(loadings, cross, squares.shared)
        if self.influence.extra_variance is not None:
            matrix += contrasts.within_layers(self.influence.extra_variance.connection)
        return matrix + self.hidden_variance(contrasts.coef)

    def of_combinations(
        self, mix: sparse.csr_array, entries: Array, rotation_error: bool
    ) -> tuple[VarianceBlocks, Array]:
        """Each of many weighted sums of layers on its own: its covariance, and Hotelling's df.

        ``mix`` is ``(sums, T)``, and ``entries`` are positions in a flattened matrix.
        """

        def independent(blocks: Array) -> Array:
            return combine(mix**2, blocks[:, entries][..., entries])

        if self.grouping.clustered:
            variance = self._squared(self._combined_errors(mix, entries, rotation_error), False)
        else:
            squares, loadings = self._squares, self._layer_loadings(rotation_error)
            loadings, cross = (combine(mix, part[:, entries]) for part in (loadings, squares.cross))
            blocks = independent(squares.direct.blocks)
            blocks += _through_shared(loadings, cross, squares.shared)
            variance = VarianceBlocks(blocks, np.zeros(blocks.shape[:2]))
        if self.influence.extra_variance is not None:
            variance.blocks[:] += independent(self.influence.extra_variance.connection)
        if not self.grouping.corrected:
            plain = VarianceBlocks(variance.blocks, 0 * variance.fourth)
            return plain, np.full(mix.shape[0], np.inf)
        errors = self._combined_errors(mix, entries, rotation_error)
        return variance, self._joint_df(variance.blocks, errors)

    def separate_df(self, contrasts: Contrasts, rotation_error: bool, matrix: Array) -> Array:
        """The degrees of freedom of each contrast, given their covariance matrix."""
        errors = self._contrast_errors(contrasts, rotation_error)
        fourth = np.sum([fourth_powers(part) for part, sign in errors if sign > 0], axis=0)
        return VarianceBlocks(matrix[None], fourth[None], self.max_df).df[0]

    def joint_df(self, contrasts: Contrasts, rotation_error: bool, matrix: Array) -> float:
        """Those of the Wishart matrix that varies as much as their covariance matrix does."""
        errors = self._contrast_errors(contrasts, rotation_error)
        return float(self._joint_df(matrix[None], ((part[None], sign) for part, sign in errors))[0])

    def node_difference(self, side: int, first: int, second: int) -> Array:
        """The covariance of the difference between two nodes' positions."""
        loadings, both = self._loadings.nodes[side], [first, second]
        moved = loadings[first] - loadings[second]
        matrix = self._squares.nodes[side].blocks[both].sum(axis=0)
        matrix += moved @ self._squares.shared @ moved.T
        extra = self.influence.extra_variance
        return matrix if extra is None else matrix + extra[1 + side][both].sum(axis=0)

    def _contrast_errors(self, contrasts: Contrasts, rotation_error: bool) -> Iterator[Signed]:
        with_coef = bool(contrasts.coef.any())
        for coef, entries, sign in self.group_errors(contrasts.layers, rotation_error, with_coef):
            errors = contrasts.on_layers(entries)
            yield (errors + contrasts.coef @ coef if with_coef else errors), sign

    def _combined_errors(
        self, mix: sparse.csr_array, entries: Array, rotation_error: bool
    ) -> Iterator[Signed]:
        layers = np.unique(mix.indices)
        for _, errors, sign in self.group_errors(layers, rotation_error, False):
            chosen = errors if len(entries) == errors.shape[1] else errors[:, entries]
            yield combine(mix[:, layers], chosen), sign

    def _squared(self, errors: Iterable[Signed], with_coef: bool) -> VarianceBlocks:
        """The blocks of errors ``(batch, d, groups)``. Later ones may have only the first rows."""
        parts: list[VarianceBlocks] = []
        for part, sign in errors:
            parts = parts or [VarianceBlocks.zeros(*part.shape[:2]) for _ in range(2)]
            (blocks, fourth, _), size = parts[sign < 0], part.shape[1]
            VarianceBlocks(blocks[:, :size, :size], fourth[:, :size]).add(VarianceBlocks.of(part))
        blocks = self._difference(parts[0].blocks, parts[1].blocks, with_coef)
        return VarianceBlocks(blocks, parts[0].fourth, self.max_df)

    def _joint_df(self, blocks: Array, errors: Iterable[Signed]) -> Array:
        precision, squared_shares = invert_stack(blocks), np.zeros(len(blocks))
        for part, sign in errors:
            shares = np.einsum("bag,bag->bg", part, precision.astype(part.dtype) @ part)
            squared_shares += (sign > 0) * np.vecdot(shares, shares)
        return wishart_df(squared_shares, blocks.shape[-1], self.max_df)

    def _difference(self, added: Array, subtracted: Array, with_coef: bool) -> Array:
        """That of multiway clustering, which must not turn negative by chance.

        With the small-sample correction it keeps the mean of the added terms in every direction, as
        it does in the population unless the cells of a cluster are negatively correlated.
        """
        if not subtracted.any():
            return added
        spread = np.sqrt(np.einsum("...aa->...a", added)).clip(1e-150)[..., None]
        sizes, axes = np.linalg.eigh(added / spread / spread.mT)
        roots = np.sqrt(sizes.clip(1e-12))[..., None, :]
        into, back = axes / roots / spread, axes * roots * spread
        n_ways = sum(with_coef or not holds_layers(way) for way in self.grouping.groups)
        least = self.grouping.corrected / 2 ** (n_ways - 1)
        shares = matrix_function(into.mT @ subtracted @ into, lambda lost: (1 - lost).clip(least))
        return back @ shares @ back.mT


def _can_be_exact(influence: Influence, grouping: Grouping, policy: Policy) -> bool:
    """Groups that split a pair's layers cost the square of the shared parameters for every cell."""
    if influence.exact is None:
        return False
    if grouping.clustered and all(len(way) == 1 for way in grouping.groups):
        return True
    if influence.free_combinations is not None:
        # Beside an exact part, the blockwise one leaves the positions out of varying coefficients.
        return True
    flops = 2.0 * influence.surface.source.y.size * influence.exact.coef.shape[1] ** 2
    return policy.influence == "exact" or flops <= policy.max_flops


def _through_shared(loadings: Array, cross: Array | float, shared: Array) -> Array:
    """What the shared errors add to the covariance of the direct ones."""
    half = gram(loadings, cross + loadings @ shared / 2)
    return half + half.swapaxes(-1, -2)

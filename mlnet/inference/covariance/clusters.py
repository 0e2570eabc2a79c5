"""The errors of the user's clusters, in up to three ways.

The covariance adds that of each way, subtracts those of the intersections of two ways, and adds
that of all three (Cameron, Gelbach and Miller 2011).

A layer's scores for its own parameters sum to zero. Clusters of whole layers would therefore cancel
the variance of its matrix and of its varying coefficients, and count for the common ones only.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import sweep
from mlnet.engine.tiles import flat_cells
from mlnet.errors import Refusal
from mlnet.inference.covariance.groups import Grouping, PairBlock, sum_by_cluster
from mlnet.inference.covariance.loadings import Loadings
from mlnet.inference.covariance.sums import pair_tiles, shared_versions
from mlnet.inference.influence.base import Influence
from mlnet.inference.influence.varying_scores import VaryingScores
from mlnet.policy import Policy

#: A layer's matrix needs its cells in this many clusters for each of its entries.
CLUSTERS_PER_ENTRY = 2


class ClusterErrors(NamedTuple):
    """The terms of the covariance, each with its sign.

    Attributes
    ----------
    whole
        The direct errors, ``(T, k1 k2, G)``, and the shared ones, ``(versions, S, G)``.
    common
        For the terms with clusters of whole layers, the common coefficients' errors, ``(p, G)``.
    max_df
        The fewest clusters in any way, less one.
    """

    whole: list[tuple[Array, Array, int]]
    common: list[tuple[Array, int]]
    max_df: float

    @classmethod
    def of(
        cls, influence: Influence, grouping: Grouping, loadings: Loadings, policy: Policy
    ) -> "ClusterErrors":
        source, ways = influence.surface.source, grouping.groups
        n_layers, n_entries, n_shared = loadings.connection.shape
        if all(map(holds_layers, ways)) and (n_entries or source.varying is not None):
            raise _too_few(1, n_entries, len(source.covariates))
        subsets = [own for size in range(len(ways)) for own in combinations(ways, size + 1)]
        terms = [_Term(_intersection(own), (-1) ** (len(own) + 1), len(own)) for own in subsets]
        whole, common = (
            [
                t
                for t, own in zip(terms, subsets, strict=True)
                if any(map(holds_layers, own)) is kind
            ]
            for kind in (False, True)
        )
        count = sum(int(term.codes.max()) + 1 for term in whole)
        if (size := 8 * count * (n_layers * n_entries + n_shared)) > policy.max_bytes:
            raise Refusal(
                f"{count:,} clusters would take {size / 1e9:.1f} GB, and the limit is "
                f"{policy.max_bytes / 1e9:g} GB; use fewer clusters, or cov_type='pair' or 'HC0'"
            )
        sums = _cluster_errors(influence, grouping, loadings, [term.codes for term in whole])
        coef = _common_errors(influence, grouping, loadings, [term.codes for term in common])

        counts = []
        for term, (direct, shared) in zip(whole, sums, strict=True):
            if term.n_ways == 1:
                counts.append(np.count_nonzero(direct.any(axis=(0, 1)) | shared.any(axis=(0, 1))))
                by_layer = np.count_nonzero(direct.any(axis=1), axis=1)
                fewest = by_layer[by_layer > 0].min(initial=counts[-1])
                _check_enough(fewest, n_entries, len(source.covariates))
        for term, errors in zip(common, coef, strict=True):
            if term.n_ways == 1 and len(errors):
                counts.append(np.count_nonzero(errors.any(axis=0)))
                _check_enough(int(counts[-1]), 0, len(errors))
        return cls(
            [(*errors, term.sign) for term, errors in zip(whole, sums, strict=True)],
            [(errors, term.sign) for term, errors in zip(common, coef, strict=True)],
            min(counts, default=np.inf) - 1.0,
        )


class _Term(NamedTuple):
    codes: Array
    sign: int
    n_ways: int


def holds_layers(way: Array) -> bool:
    """Whether each of its clusters consists of whole layers."""
    return way.shape[1:] == (1, 1)


def _intersection(ways: Sequence[Array]) -> Array:
    codes = ways[0]
    for way in ways[1:]:
        both = codes * (way.max() + 1) + way
        codes = np.unique(both, return_inverse=True)[1].reshape(both.shape)
    return codes


def _check_enough(count: int, n_entries: int, n_covariates: int) -> None:
    if n_entries + n_covariates and count < max(CLUSTERS_PER_ENTRY * n_entries, n_covariates + 1):
        raise _too_few(count, n_entries, n_covariates)


def _too_few(count: int, n_entries: int, n_covariates: int) -> Refusal:
    return Refusal(
        f"there are too few clusters: {count} in a layer, for {n_entries} entries in its matrix "
        f"and {n_covariates} coefficients. To let layers vary as wholes, use compare_groups, "
        "regress_layers or break_test"
    )


def _on_tile(way: Array, cells: Cells) -> tuple[Array, tuple[Array, int]]:
    """The clusters that a tile meets, and the arguments of `sum_by_cluster` for them."""
    present, local = np.unique(cells.tile.cut(way), return_inverse=True)
    return present, (local.reshape(cells.tile.cut(way).shape), len(present))


def _cluster_errors(
    influence: Influence, grouping: Grouping, loadings: Loadings, ways: Sequence[Array]
) -> list[tuple[Array, Array]]:
    """For each way, its clusters' errors: direct ``(T, k1 k2, G)``, shared ``(versions, S, G)``."""
    if not ways:
        return []
    source, functions = influence.surface.source, loadings.directions
    by_layer, versions = (
        any(len(way) > 1 for way in ways),
        shared_versions(influence, grouping, loadings),
    )

    def shared_errors(half: Cells, scores: Array, normalisation: Array) -> Array:
        if functions is None:
            return normalisation
        if by_layer:
            return np.concatenate([functions.on(half) * scores, normalisation], axis=1)
        summed = functions.through_layers(half, scores[:, 0])[None]
        return np.concatenate([summed, normalisation], axis=1)

    def kernel(cells: Cells) -> list[tuple[int, Array, Array, Array]]:
        parts, block = [], PairBlock(influence, grouping, cells)
        for (half, scores), (_, left_out) in zip(block.halves, block.left_out, strict=True):
            direct = influence.connection.on(half) * scores
            shared = loadings.normalisation_errors(flat_cells(direct), summed=not by_layer)
            shared = shared.reshape(*shared.shape[:2], *direct.shape[2:])
            errors = [shared_errors(half, left_out if v else scores, shared) for v in versions]
            for number, way in enumerate(ways):
                present, clusters = _on_tile(way, half)
                sums = (
                    sum_by_cluster(direct, *clusters, True),
                    np.concatenate([sum_by_cluster(own, *clusters, False) for own in errors]),
                )
                parts.append((number, present, *sums))
        return parts

    n_layers, n_entries, n_shared = loadings.connection.shape
    counts = [int(way.max()) + 1 for way in ways]
    totals = [
        (np.zeros((n_layers, n_entries, n)), np.zeros((len(versions), n_shared, n))) for n in counts
    ]
    for _, parts in sweep(source, kernel, pair_tiles(source, loadings, by_layer)):
        for number, present, direct, shared in parts:
            totals[number][0][..., present] += direct
            totals[number][1][..., present] += shared
    return totals


def _common_errors(
    influence: Influence, grouping: Grouping, loadings: Loadings, ways: Sequence[Array]
) -> list[Array]:
    """For each way, its clusters' errors in the common coefficients, ``(p, G)``."""
    source, functions = influence.surface.source, loadings.directions
    n_functions = loadings.coef.shape[1] - loadings.normalisation.shape[1]
    n_varying = source.n_coef - source.n_common if isinstance(functions, VaryingScores) else 0
    weights = loadings.coef[: len(loadings.coef) - n_varying, :n_functions]
    totals = [np.zeros((len(weights), int(way.max()) + 1)) for way in ways]
    if functions is None or not (ways and len(weights)):
        return totals

    def kernel(cells: Cells) -> list[tuple[int, Array, Array]]:
        parts = []
        for half, scores in PairBlock(influence, grouping, cells).halves:
            if isinstance(functions, VaryingScores):
                values = functions.combined(weights, half)
            else:
                values = np.einsum("pq,tqij->tpij", weights, functions.on(half), optimize=True)
            for number, way in enumerate(ways):
                present, clusters = _on_tile(way, half)
                parts.append(
                    (number, present, sum_by_cluster(values * scores, *clusters, False)[0])
                )
        return parts

    for _, parts in sweep(source, kernel, pair_tiles(source, loadings, True, n_varying)):
        for number, present, errors in parts:
            totals[number][:, present] += errors
    return totals

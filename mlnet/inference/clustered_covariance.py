"""The sandwich for clusters of the user's choosing, one-way or two-way."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import sweep
from mlnet.errors import Refusal
from mlnet.inference.blockwise_covariance import BlockwiseCovariance
from mlnet.inference.covariance import GroupErrors, Spread
from mlnet.inference.pair_block import cell_scores
from mlnet.predictor.factors import gram

MOST_BYTES = 1.2e9
#: A layer's matrix needs its cells in this many clusters for each of its entries.
CLUSTERS_PER_ENTRY = 2


class ClusteredCovariance(BlockwiseCovariance):
    """Coefficients and matrices by the given clusters.

    Positions stay clustered by pair, since one cluster may hold all that is known of a node.
    """

    def _sum_squares(self) -> None:
        super()._sum_squares()
        groups = list(self.grouping.groups)
        if len(groups) == 2:
            # Cameron, Gelbach and Miller: the two ways, less what they have in common.
            both = groups[0] * (groups[1].max() + 1) + groups[1]
            groups.append(np.unique(both, return_inverse=True)[1].reshape(both.shape))
        self._parts = [self._summed(each, check=way < 2) for way, each in enumerate(groups)]
        errors = list(self.group_errors(np.arange(len(self._direct)), True))
        self.coef = self._spread([part.coef[None] for part in errors])
        self.connection = self._spread([part.entries for part in errors])

    def _summed(self, groups: Array, check: bool) -> tuple[Array, Array]:
        """Each cluster's direct effect on the matrices, and its effect on the shared quantities."""
        influence, source, count = (
            self.influence,
            self.influence.surface.source,
            int(groups.max()) + 1,
        )
        n_layers, n_entries, _ = self._cross.shape
        if (size := 8 * count * (n_layers * n_entries + self._n_common)) > MOST_BYTES:
            raise Refusal(
                f"{count:,} clusters would take {size / 1e9:.1f} GB, and the limit is "
                f"{MOST_BYTES / 1e9:g} GB; use fewer clusters, or cov_type='pair' or 'HC0'"
            )

        def kernel(cells: Cells) -> list[tuple[Array, Array]]:
            parts = [influence.connection, *([influence.coef] if influence.coef else [])]
            errors = np.concatenate([part.on(cells) for part in parts], axis=1)
            errors *= cell_scores(influence, self.grouping, cells, influence.surface)
            labels = np.broadcast_to(cells.tile.cut(groups), cells.tile.shape)
            return list(map(_by_cluster, errors, labels, cells.observed()))

        direct, coef = np.zeros((n_layers, n_entries, count)), np.zeros((self._n_common, count))
        for tile, layers in sweep(source, kernel):
            for layer, (present, sums) in enumerate(layers, tile.layers.start):
                direct[layer][:, present] += sums[:n_entries]
                coef[:, present] += sums[n_entries:]
        used = np.count_nonzero(direct.any(axis=1), axis=1)
        fewest = used[used > 0].min(initial=np.count_nonzero(coef.any(axis=0)) or count)
        if check and fewest < max(CLUSTERS_PER_ENTRY * n_entries, self._n_common + 1):
            raise Refusal(
                f"there are too few clusters: {fewest} in a layer, for {n_entries} entries in its "
                f"matrix and {self._n_common} coefficients. To let layers vary as wholes, use "
                "compare_groups, regress_layers or break_test"
            )
        angles = np.tensordot(self.rotation.angles, direct, axes=((0, 2), (0, 1)))
        return direct, np.concatenate([coef, angles])

    def group_errors(self, layers: Array, turned: bool) -> Iterator[GroupErrors]:
        for way, (direct, shared) in enumerate(self._parts):
            entries = direct[layers] + self._loadings[turned][layers] @ shared
            yield GroupErrors(shared[: len(self.structure.coef)], entries, -1 if way == 2 else 1)

    def _spread(self, errors: list[Array]) -> Spread:
        added = Spread.of(np.concatenate(errors[:2], axis=-1))
        return (
            added._replace(blocks=self.net(added.blocks, gram(errors[2]))) if errors[2:] else added
        )


def _by_cluster(errors: Array, labels: Array, observed: Array) -> tuple[Array, Array]:
    present, slot = np.unique(labels[observed], return_inverse=True)
    member = sparse.csr_array(
        (np.ones(len(slot)), (slot, np.arange(len(slot)))), (len(present), len(slot))
    )
    return present, (member @ errors[:, observed].T).T

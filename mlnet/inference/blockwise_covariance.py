"""The covariance in one sweep, for fits in which no pair carries much weight.

An entry of a layer's matrix errs by a direct part, from that layer's cells, and by a part that
runs through a few shared quantities: the coefficients and the angles of the normalising rotation.
A position errs by a part from its node's own cells, and through the same shared quantities.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import sweep
from mlnet.engine.tiles import by_pair_block
from mlnet.inference.covariance import Contrasts, Covariance, GroupErrors, Spread, mixed
from mlnet.inference.influence import Directions
from mlnet.inference.pair_block import PairBlock, cell_scores
from mlnet.predictor.factors import gram


class _Sums(NamedTuple):
    direct: Spread
    cross: Array
    shared: Array
    nodes: list[list[Spread]]


class BlockwiseCovariance(Covariance):
    """Keeps each layer's block. Any other part is computed when a test asks for it."""

    def _sum_squares(self) -> None:
        rotation, n_coef = self.rotation, self.coef.blocks.shape[1]
        shared = self._sweep()
        self._shared = shared.blocks[0]
        self.coef.add(Spread(shared.blocks[:, :n_coef, :n_coef], shared.fourth[:, :n_coef]))
        self.angle_bse = np.sqrt(shared.variance[0, self._n_common :][: self.n_angles])
        spreads = (self.connection, self.sender, self.receiver)
        self._direct = self.connection.blocks.copy()
        self._own = [self.sender.blocks.copy(), self.receiver.blocks.copy()]

        # The coefficients move the matrices, and through them the rotation.
        turns = [rotation.connection, rotation.sender, rotation.receiver]
        responses = self.influence.response or [np.zeros((*t.shape[:-1], 0)) for t in turns]
        coef_angles = np.sum(rotation.angles @ responses[0], axis=0)

        def through(response: Array, turn: Array) -> Array:
            return np.concatenate([response + turn @ coef_angles, turn], axis=-1)

        loadings = list(map(through, responses, turns))
        unturned = turns[0] * (np.arange(turns[0].shape[-1]) >= self.n_angles)
        self._loadings = {True: loadings[0], False: through(responses[0], unturned)}
        crosses = (self._cross, np.zeros(1), np.zeros(1))
        for spread, loading, cross in zip(spreads, loadings, crosses, strict=True):
            spread.blocks[:] += _through_shared(loading, cross, self._shared)
        self._node_loadings = loadings[1:]
        if self._n_common > n_coef:
            self.connection.fourth[:] += loadings[0] ** 4 @ shared.fourth[0]

    @property
    def _n_common(self) -> int:
        """How many estimates all layers have in common."""
        coef = self.influence.coef
        return 0 if coef is None else coef.thin.rows.shape[1]

    def node_difference(self, side: int, first: int, second: int) -> Array:
        own, loadings = self._own[side], self._node_loadings[side]
        moved = loadings[first] - loadings[second]
        matrix = own[first] + own[second] + moved @ self._shared @ moved.T
        unseen = self.influence.unseen
        return matrix if unseen is None else matrix + unseen[1 + side][[first, second]].sum(axis=0)

    def _sweep(self) -> Spread:
        source, n_coef = self.influence.surface.source, self._n_common
        n_layers, n_angles, n_entries = self.rotation.angles.shape
        n_shared = n_coef + n_angles
        self._cross, shared = np.zeros((n_layers, n_entries, n_shared)), Spread.zeros(1, n_shared)
        if self.grouping.clustered:
            # Each pair stands in one of its two cells, and the other holds zero.
            self._shared_errors = np.zeros((n_shared, *source.shape[1:]), source.dtype)
        tiles = by_pair_block(source.shape, n_entries + n_coef, source.bipartite)
        for tile, sums in sweep(source, self._on_block, tiles):
            self.connection.add(sums.direct)
            self._cross += sums.cross
            shared.add(Spread(*(part.sum(axis=0) for part in Spread.of(sums.shared))))
            if self.grouping.clustered:
                errors = sums.shared.reshape(n_shared, *tile.shape[1:])
                self._shared_errors[:, tile.rows, tile.columns] = errors
            for half, (sender, receiver) in zip((tile, tile.mirror), sums.nodes, strict=False):
                self.sender.add(sender, half.rows)
                self.receiver.add(receiver, half.columns)
        return shared

    def _on_block(self, cells: Cells) -> _Sums:
        influence = self.influence
        block = PairBlock(influence, self.grouping, cells)
        direct = block.errors(influence.connection)
        angles = self.rotation.angles.astype(direct.dtype)
        if self.grouping.clustered:
            shared = np.tensordot(angles, direct, axes=((0, 2), (0, 1)))[None]
        else:
            shared = angles @ direct
        if influence.coef is not None:
            coef = block.over_layers(block.errors(influence.coef))
            shared = np.concatenate([coef, shared], axis=1)

        def own(directions: Directions, half: Cells, scores: Array, node_axis: int) -> Spread:
            if node_axis == 3 and influence.receiver_surface is not None:
                scores = cell_scores(influence, self.grouping, half, influence.receiver_surface)
            if self.grouping.clustered:
                errors = directions.through_layers(half, scores[:, 0])[None]
            else:
                errors = directions.on(half) * scores
            errors = errors.transpose(node_axis, 1, 0, 5 - node_axis)
            n_nodes, k, *groups = errors.shape
            return Spread.of(errors.reshape(n_nodes, k, groups[0] * groups[1]))

        nodes = [
            [own(influence.sender, *half, 2), own(influence.receiver, *half, 3)]
            for half in block.halves
        ]
        cross = (
            np.tensordot(direct, shared[0], (2, 1)) if len(shared) == 1 else gram(direct, shared)
        )
        return _Sums(Spread.of(direct), cross, shared, nodes)

    def _sandwich(self, contrasts: Contrasts, turned: bool) -> Array:
        if self.grouping.clustered:
            return super()._sandwich(contrasts, turned)
        cross = contrasts.on_layers(self._cross[contrasts.layers])
        loadings = contrasts.on_layers(self._loadings[turned][contrasts.layers])
        loadings[:, : contrasts.coef.shape[1]] += contrasts.coef
        return contrasts.within_layers(self._direct) + _through_shared(
            loadings, cross, self._shared
        )

    def _combined(self, mix: sparse.csr_array, entries: Array, turned: bool) -> Spread:
        if self.grouping.clustered:
            return super()._combined(mix, entries, turned)
        loadings, cross = (
            mixed(mix, part[:, entries]) for part in (self._loadings[turned], self._cross)
        )
        blocks = mixed(mix**2, self._direct[:, entries][..., entries])
        return Spread(
            blocks + _through_shared(loadings, cross, self._shared), np.zeros(blocks.shape[:2])
        )

    def group_errors(self, layers: Array, turned: bool) -> Iterator[GroupErrors]:
        influence, (n_layers, n_entries, _) = self.influence, self._cross.shape
        source, n_coef = influence.surface.source, len(self.structure.coef)
        if not len(layers):
            coef = self._shared_errors[:n_coef].reshape(n_coef, source.n_pairs)
            yield GroupErrors(coef, np.zeros((0, n_entries, coef.shape[-1])))
            return
        if len(layers) < n_layers:
            influence = influence.of_layers(layers)
        loadings = self._loadings[turned][layers].astype(source.dtype)

        def kernel(cells: Cells) -> GroupErrors:
            block, (_, rows, columns) = PairBlock(influence, self.grouping, cells), cells.tile
            errors, stored = block.errors(influence.connection), self._shared_errors
            shared = block.fold(stored[:, rows, columns].copy(), stored[:, columns, rows].mT)
            if loadings.any():
                errors += np.tensordot(loadings, shared, 1)
            return GroupErrors(shared[:n_coef], errors)

        tiles = by_pair_block((len(layers), *source.shape[1:]), 2 * n_entries, source.bipartite)
        for _, errors in sweep(influence.surface.source, kernel, tiles):
            yield errors


def _through_shared(loadings: Array, cross: Array, shared: Array) -> Array:
    """What the shared quantities add to the covariance of the direct parts."""
    half = gram(loadings, cross + loadings @ shared / 2)
    return half + half.swapaxes(-1, -2)

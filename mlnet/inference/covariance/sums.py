"""The sweeps over the cells that a sandwich is made of.

A group of cells causes the error ``direct + loadings shared`` in a layer's entries. ``direct``
comes from its cells in that layer, and ``shared`` is its effect on the quantities of `Loadings`.

Under the small-sample correction, the direct errors, the coefficients and comparisons of layers
take about CR2 scores, which make the variance of a linear estimate unbiased. The positions, and the
scale and axes that they give to the entries, are far from linear where a few pairs carry a node.
They take the whole jackknife (CR3). So ``shared`` may come in two versions, in that order.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.coefficients import block_diagonal
from mlnet.engine.source import Cells, Source
from mlnet.engine.sweep import sweep
from mlnet.engine.tiles import Tile, by_pair_block
from mlnet.inference.covariance.blocks import VarianceBlocks, fourth_powers
from mlnet.inference.covariance.dyadic import layer_weights
from mlnet.inference.covariance.groups import (
    Grouping,
    PairBlock,
    cell_scores,
    count_pairs,
    jackknife_share,
)
from mlnet.inference.covariance.loadings import Loadings
from mlnet.inference.influence.base import Influence
from mlnet.inference.influence.varying_scores import VaryingScores
from mlnet.predictor.factors import gram


class Squares:
    """The squares and products of the errors, summed over pairs or over single cells.

    Attributes
    ----------
    direct, nodes : VarianceBlocks
        For each layer's entries, and for each side's positions, those of the direct errors. Where
        the shared errors are of first order, the fourth powers are those of the whole error.
    cross : (T, k1 k2, S)
    shared : (S, S)
    coef : VarianceBlocks
    by_pair : (versions, S, pairs)
        Each pair's shared errors, if the groups are pairs.
    n_pairs : int
        How many pairs have a score.
    by_node, of_mean : (T, k1 k2, nodes) and (k1 k2,)
        For the dyadic covariance: the direct errors of each node's pairs, summed, and the squares
        of the pairs' direct errors in the mean layer. A bipartite network's receivers come last.
    """

    def __init__(self, influence: Influence, grouping: Grouping, loadings: Loadings) -> None:
        source, (n_layers, n_entries, n_shared) = (
            influence.surface.source,
            loadings.connection.shape,
        )
        self.direct = VarianceBlocks.zeros(n_layers, n_entries)
        self.nodes = [VarianceBlocks.zeros(*side.shape[:2]) for side in loadings.nodes]
        self.cross, self.shared = (
            np.zeros(loadings.connection.shape),
            np.zeros((n_shared, n_shared)),
        )
        self.coef, self.n_pairs = VarianceBlocks.zeros(1, len(loadings.coef)), 0
        dtype = float if loadings.exact else source.dtype
        versions = len(shared_versions(influence, grouping, loadings))
        n_pairs = grouping.clustered * count_pairs(source)
        self.by_pair = np.zeros((versions, n_shared, n_pairs), dtype)

        first_receiver = source.bipartite * source.shape[1]
        n_nodes = (grouping.cov_type == "dyadic") * (first_receiver + source.shape[2])
        self.by_node, self.of_mean = np.zeros((n_layers, n_entries, n_nodes)), np.zeros(n_entries)

        varying = _own_layer_only(loadings)
        spared = 0 if varying is None else int(varying.kept.sum()) - len(varying.kept)
        tiles = pair_tiles(source, loadings, not grouping.clustered, spared)
        kernel = partial(_block_squares, influence, grouping, loadings)
        for tile, part in sweep(source, kernel, tiles):
            self.direct.add(part.direct)
            self.cross += part.cross
            self.shared += part.shared
            spans = [(tile.rows, tile.columns), (tile.columns, tile.rows)]
            for span, sides in zip(spans, part.nodes, strict=False):
                for total, own, where in zip(self.nodes, sides, span, strict=True):
                    total.add(own, slice(None) if loadings.exact else where)
            if grouping.clustered:
                self.by_pair[..., part.pairs] = part.by_pair
                self.coef.add(VarianceBlocks.of((loadings.coef @ part.by_pair[0])[None]))
                self.n_pairs += part.n_pairs
            if part.dyadic:
                rows, columns, of_mean = part.dyadic
                self.by_node[..., tile.rows] += rows
                self.by_node[..., first_receiver:][..., tile.columns] += columns
                self.of_mean += of_mean
        if not grouping.clustered:
            self.coef.blocks[:] = loadings.coef @ self.shared @ loadings.coef.T


def shared_versions(influence: Influence, grouping: Grouping, loadings: Loadings) -> list[bool]:
    """For each version of the shared errors, whether it takes the whole jackknife."""
    through_positions = loadings.first_order and loadings.connection.size > 0
    both = through_positions and jackknife_share(influence, grouping) < 1
    return [False, True] if both else [False]


class _BlockSquares(NamedTuple):
    direct: VarianceBlocks
    cross: Array
    shared: Array
    nodes: list[list[VarianceBlocks]]
    pairs: Array | None = None
    by_pair: Array = np.zeros(0)
    n_pairs: int = 0
    dyadic: tuple[Array, ...] = ()


def _block_squares(
    influence: Influence, grouping: Grouping, loadings: Loadings, cells: Cells
) -> _BlockSquares:
    block = PairBlock(influence, grouping, cells)
    direct = block.errors(influence.connection)
    shared = loadings.normalisation_errors(direct, summed=grouping.clustered)
    varying = None if grouping.clustered else _own_layer_only(loadings)
    if varying is None and loadings.directions is not None:
        shared = np.concatenate(
            [
                np.concatenate([block.group_errors(loadings.directions, left_out), shared], axis=1)
                for left_out in shared_versions(influence, grouping, loadings)
            ]
        )
    squares, halves = VarianceBlocks.of(direct), [] if loadings.exact else block.left_out
    nodes = [_node_squares(influence, grouping, *half) for half in halves]
    if varying is not None:
        return _BlockSquares(squares, *_varying_products(block, varying, direct, shared), nodes)
    if not grouping.clustered:
        products = np.tensordot(shared, shared, ((0, 2), (0, 2)))
        return _BlockSquares(squares, gram(direct, shared), products, nodes)

    by_pair, shared = shared, shared[-1]
    if loadings.first_order:
        whole = direct + np.tensordot(loadings.connection, shared, 1)
        squares = squares._replace(fourth=fourth_powers(whole))
    if loadings.exact:
        errors = (np.tensordot(side, shared, 1) for side in loadings.nodes)
        nodes = [[VarianceBlocks(np.zeros(1), fourth_powers(side)) for side in errors]]
    cross = np.tensordot(direct, shared, (2, 1))
    dyadic: tuple[Array, ...] = ()
    if grouping.cov_type == "dyadic":
        weights = layer_weights(influence.information.connection).astype(direct.dtype)
        mean = (weights.T[:, None] @ direct.swapaxes(0, 1))[:, 0]
        dyadic = *block.node_sums(direct), np.vecdot(mean, mean)
    return _BlockSquares(
        squares, cross, gram(shared), nodes, block.pairs, by_pair, block.n_used, dyadic
    )


def _own_layer_only(loadings: Loadings) -> VaryingScores | None:
    """Any varying coefficients' scores, if a cell is part of those of its own layer only."""
    functions = loadings.directions
    return functions if isinstance(functions, VaryingScores) and functions.pairs is None else None


def _varying_products(
    block: PairBlock, varying: VaryingScores, direct: Array, normalisation: Array
) -> tuple[Array, Array]:
    """``cross`` and ``shared`` of `Squares` over single cells, skipping the scores' zeros."""
    assert varying.before is not None
    before, own, kept = block.errors(varying.before), block.errors(varying.residuals), varying.kept
    others, layers = np.concatenate([before, normalisation], axis=1), np.nonzero(kept)[1]
    with_others, with_direct = (gram(own, each).swapaxes(0, 1)[kept] for each in (others, direct))
    products = np.block(
        [
            [np.tensordot(others, others, ((0, 2), (0, 2))), with_others.T],
            [with_others, block_diagonal(gram(own), kept)],
        ]
    )
    in_layer = np.arange(len(own))[:, None, None] == layers
    cross = np.concatenate([gram(direct, others), in_layer * with_direct.T], axis=2)
    # The varying coefficients' scores stand between the two other kinds.
    first, last = before.shape[1], others.shape[1]
    order = np.r_[:first, last : len(products), first:last]
    return cross[..., order], products[np.ix_(order, order)]


def _node_squares(
    influence: Influence, grouping: Grouping, cells: Cells, scores: Array
) -> list[VarianceBlocks]:
    """Those of the direct errors of the tile's senders, and of its receivers."""
    squares = []
    for directions, axis in ((influence.sender, 2), (influence.receiver, 3)):
        if axis == 3 and influence.receiver_surface is not None:
            scores = cell_scores(influence, grouping, cells, influence.receiver_surface)
        if grouping.clustered:
            errors = directions.through_layers(cells, scores[:, 0])[None]
        else:
            errors = directions.on(cells) * scores
        errors = errors.transpose(axis, 1, 0, 5 - axis)
        n_nodes, k, *groups = errors.shape
        squares.append(VarianceBlocks.of(errors.reshape(n_nodes, k, groups[0] * groups[1])))
    return squares


def direct_errors(
    influence: Influence, grouping: Grouping, layers: Array
) -> Iterator[tuple[Array, Array]]:
    """The numbers of some pairs and their direct errors in the given layers, until all are done."""
    source, n_entries = influence.surface.source, influence.information.connection.shape[1]
    if not len(layers):
        yield np.arange(count_pairs(source)), np.zeros((0, n_entries, count_pairs(source)))
        return
    if len(layers) < source.shape[0]:
        influence = influence.of_layers(layers)

    def kernel(cells: Cells) -> tuple[Array, Array]:
        block = PairBlock(influence, grouping, cells)
        return block.pairs, block.errors(influence.connection)

    tiles = by_pair_block((len(layers), *source.shape[1:]), 2 * n_entries, source.bipartite)
    for _, part in sweep(influence.surface.source, kernel, tiles):
        yield part


def pair_tiles(source: Source, loadings: Loadings, by_layer: bool, spared: int = 0) -> list[Tile]:
    """Tiles small enough for every cell's errors, but for ``spared`` shared ones."""
    n_layers, n_entries, n_shared = loadings.connection.shape
    values = n_entries + n_shared - spared - loadings.normalisation.shape[1]
    if loadings.exact and not by_layer:
        values = 4 * (n_entries + n_shared // n_layers)
    return by_pair_block(source.shape, values, source.bipartite)

"""CR3 by blocks: a pair's scores, had the fit of each of its two nodes left that pair out."""

from collections.abc import Callable, Sequence

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells, Source
from mlnet.engine.sweep import sweep
from mlnet.engine.tiles import whole_layers
from mlnet.inference.influence.base import Directions
from mlnet.inference.leverage import Leverage
from mlnet.optimize.point import FittedPredictor
from mlnet.policy import Policy
from mlnet.predictor.blocks import apply, invert, reciprocal


def blockwise_jackknife_scores(
    surface: FittedPredictor,
    nodes: Sequence[Directions],
    leverage: Leverage,
    policy: Policy,
    share: float = 1.0,
) -> Array:
    """``(T, n1, n2)``: the scores, corrected for the sender's block and for the receiver's.

    ``nodes`` says what the parameters that a sender, and a receiver, has in all layers multiply.
    A ``share`` of one half gives about CR2, which restores the residuals' variance and no more.
    """
    source = surface.source
    scores, weights = np.empty((2, *source.shape), source.dtype)
    for tile, (score, weight) in sweep(source, surface.residuals):
        scores[tile], weights[tile] = score, weight
    sender, receiver = (
        _Block(source, weights, nodes[side], side, policy.hat_damping) for side in (0, 1)
    )
    # The mean of the two orders, so that reversing every edge changes nothing.
    both = sender.left_out(receiver.left_out(scores.copy()))
    both += receiver.left_out(sender.left_out(scores.copy()))
    both = share * both / 2 + (1 - share) * scores

    def inflation(cells: Cells) -> Array:
        return 1 - leverage.on(weights[cells.tile], cells)

    for tile, rest in sweep(source, inflation):
        both[tile] /= rest
    # The blocks overlap, so on a pair that dominates them all their corrections would multiply.
    raw, corrected = (
        np.einsum("tij,tij,tij->ij", v, v, reciprocal(weights)) for v in (scores, both)
    )
    both *= np.sqrt(np.minimum(raw * reciprocal(corrected) / (1 - leverage.limit) ** 2, 1))
    return both


class _Block:
    """One side's information about each node, without each of its cells' pairs in turn."""

    def __init__(
        self, source: Source, weights: Array, regressors: Directions, side: int, damping: float
    ) -> None:
        self._source, self._weights, self._regressors = source, weights, regressors
        self._tiles = whole_layers(
            source.shape, 3 * max(thin.shape[1] for thin in regressors.low_rank)
        )

        def information(cells: Cells) -> Array:
            values = regressors.on(cells)
            return np.einsum("taij,tbij->iabj", values * weights[cells.tile][:, None], values)

        by_pair = self._summed(information)
        by_node = by_pair.sum(axis=0 if side else 3, keepdims=True)
        self._inverse = invert(by_node - damping * by_pair)

    def left_out(self, scores: Array) -> Array:
        """Turn scores into those of nodes that were fitted without the pair, in place."""
        on = self._regressors.on
        sums = self._summed(lambda cells: np.einsum("taij,tij->iaj", on(cells), scores[cells.tile]))
        shifts = apply(self._inverse, sums).astype(scores.dtype)
        for tile, values in sweep(self._source, on, self._tiles):
            scores[tile] += self._weights[tile] * np.einsum("taij,iaj->tij", values, shifts)
        return scores

    def _summed(self, kernel: Callable[[Cells], Array]) -> Array:
        return sum((part for _, part in sweep(self._source, kernel, self._tiles)), np.zeros(1))

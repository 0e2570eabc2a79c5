"""How much each node counts when the positions are centred and scaled."""

import numpy as np

from mlnet.engine.sweep import Sides
from mlnet.optimize.point import Point
from mlnet.policy import Policy
from mlnet.predictor.node_blocks import PositionedBlocks


def node_weights(point: Point, nodes: Sides, policy: Policy) -> Sides:
    """One for each node in use, but less for those whose positions are mostly noise.

    A tiny node can land so far out that it would set the scale of a dimension for all the others.
    Beyond a limit, a node's weight is inversely proportional to its position's variance, so no node
    adds more noise to the normalisation than one at that limit does.
    """
    blocks, weights = point.blocks, []
    assert isinstance(blocks, PositionedBlocks)
    for side, active in zip((blocks.senders, blocks.receivers), nodes, strict=True):
        inverse = side.positions.inverse
        variance = np.einsum("aan->n", inverse) / max(len(inverse), 1)
        limit = policy.max_node_variance_ratio * np.median(variance[active])
        if variance.max() > limit:
            limit = max(limit, policy.noisy_positions / max(point.pearson_dispersion(), 1e-300))
        weights.append(
            active * np.divide(limit, variance, out=np.ones(len(active)), where=variance > limit)
        )
    return Sides(*weights)

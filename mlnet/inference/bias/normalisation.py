"""The bias that comes of scaling noisy positions to unit variance.

If noise is the share ``C`` of one side's variance, the scaling shrinks the true positions by
``(I - C)^(1/2)``, and the connection matrices grow by the inverse of that.
"""

from collections.abc import Callable, Sequence

import numpy as np

from mlnet._typing import Array
from mlnet.engine.sweep import Sides
from mlnet.policy import Policy
from mlnet.predictor.blocks import matrix_function
from mlnet.predictor.normalize import aligned
from mlnet.predictor.structure import Structure

#: The share of a first-order error over which a derivative is taken.
SMALL_STEP = 1e-4
#: Two independent positions of unit variance differ by this much, so no error can be larger.
MAX_NODE_VARIANCE = 2.0


def deflated(structure: Structure, variances: Sides, nodes: Sides, policy: Policy) -> Structure:
    """Undo that growth. ``variances`` holds each node's covariance, ``(k, k, n)`` on each side."""
    factors = []
    for variance, weights in zip(variances, nodes, strict=True):
        by_node = np.moveaxis(variance, -1, 0) * weights[:, None, None]
        noise = matrix_function(by_node, lambda v: v.clip(0, MAX_NODE_VARIANCE)).sum(axis=0)
        noise /= weights.sum()
        factors.append(
            matrix_function(noise, lambda v: np.sqrt(1 - v.clip(0, policy.max_position_noise)))
        )
    return structure._replace(connection=factors[0] @ structure.connection @ factors[1])


def simulated_position_variances(
    read: Callable[[Sequence[Array]], Structure],
    params: Sequence[Array],
    errors: Sequence[Sequence[Array]],
) -> Sides:
    """Each node's covariance, from draws of the first-order error in each fit's parameters."""
    centre, moves = read(params), []
    for draw in zip(*errors, strict=True):
        moved = read([at + SMALL_STEP * error for at, error in zip(params, draw, strict=True)])
        pairs = zip(aligned(moved, centre).positions, centre.positions, strict=True)
        moves.append([(new - old) / SMALL_STEP for new, old in pairs])
    sides = zip(*moves, strict=True)
    return Sides(*(np.einsum("fan,fbn->abn", side, side) / len(moves) for side in sides))

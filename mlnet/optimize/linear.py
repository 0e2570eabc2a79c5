"""Preconditioned conjugate gradients, for one system or a batch of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.predictor.blocks import reciprocal

Operator = Callable[[Array], Array]


class Solution(NamedTuple):
    """The last iterate, and whether every direction tried had positive curvature."""

    value: Array
    definite: bool


def conjugate_gradients(
    product: Operator,
    precondition: Operator,
    target: Array,
    *,
    relative: float = 0.0,
    absolute: Array | float = 0.0,
    maxiter: int = 500,
) -> Solution:
    """Solve ``product(x) = target`` along the last axis; leading axes hold separate systems.

    The tolerances apply to the squared residual in the preconditioner's norm.
    """
    solution, residual = np.zeros_like(target), target.copy()
    direction = precondition(residual)
    size = np.asarray(np.vecdot(residual, direction))
    enough = np.maximum(relative * size, absolute)
    for _ in range(maxiter):
        unsolved = size > enough
        if not unsolved.any():
            break
        image = product(direction)
        curvature = np.asarray(np.vecdot(direction, image))
        if not (curvature > 0)[unsolved].any():
            return Solution(solution, definite=False)
        length = (unsolved * size * reciprocal(curvature))[..., None]
        solution += length * direction
        residual -= length * image
        conditioned = precondition(residual)
        size, previous = np.asarray(np.vecdot(residual, conditioned)), size
        direction = conditioned + (unsolved * size * reciprocal(previous))[..., None] * direction
    return Solution(solution, definite=True)

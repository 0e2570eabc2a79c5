"""Preconditioned conjugate gradients, for one system or a batch of them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.predictor.blocks import reciprocal

Operator = Callable[[Array], Array]
MOST_ITERATIONS = 500


class Solution(NamedTuple):
    """The last iterate, and whether every direction tried had positive curvature."""

    value: Array
    definite: bool


def conjugate_gradients(
    product: Operator,
    precondition: Operator,
    target: Array,
    enough: Array | float,
    on_step: Callable[[Array], None] = lambda length: None,
) -> Solution:
    """Solve ``product(x) = target`` along the last axis; leading axes hold separate systems.

    ``enough`` bounds the squared residual in the preconditioner's norm. ``on_step`` is told how
    far the iterate moves along the direction that was multiplied last.
    """
    solution, residual = np.zeros_like(target), target.copy()
    direction = precondition(residual)
    size = np.asarray(np.vecdot(residual, direction))
    for _ in range(MOST_ITERATIONS):
        unsolved = size > enough
        if not unsolved.any():
            break
        image = product(direction)
        curvature = np.asarray(np.vecdot(direction, image))
        if not (curvature > 0)[unsolved].any():
            return Solution(solution, definite=False)
        length = (unsolved * size * reciprocal(curvature))[..., None]
        solution += length * direction
        on_step(length)
        residual -= length * image
        conditioned = precondition(residual)
        size, previous = np.asarray(np.vecdot(residual, conditioned)), size
        direction = conditioned + (unsolved * size * reciprocal(previous))[..., None] * direction
    return Solution(solution, definite=True)

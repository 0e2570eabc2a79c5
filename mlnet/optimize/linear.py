"""Preconditioned conjugate gradients, for one system or a batch of them."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from mlnet._typing import Array
from mlnet.predictor.blocks import reciprocal

Operator = Callable[[Array], Array]
#: Each iteration is a sweep over the data. A system that needs this many is nearly singular.
MAX_ITERATIONS = 500


class Solution(NamedTuple):
    """The last iterate, and whether every direction tried had positive curvature."""

    value: Array
    definite: bool


def conjugate_gradients(
    product: Operator,
    precondition: Operator,
    target: Array,
    enough: Array | float,
    truncated: bool = False,
    on_step: Callable[[Array], None] = lambda length: None,
) -> Solution:
    """Solve ``product(x) = target`` along the last axis; leading axes hold separate systems.

    ``enough`` bounds the squared residual in the preconditioner's norm. Reaching the limit on
    iterations first is a warning, unless the caller can use a ``truncated`` solution, as a Newton
    step can. ``on_step`` receives the step length along the latest search direction.
    """
    solution, residual = np.zeros_like(target), target.copy()
    direction = precondition(residual)
    size = np.asarray(np.vecdot(residual, direction))
    for _ in range(MAX_ITERATIONS):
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
    if not truncated and np.any(size > enough):
        warnings.warn(
            f"conjugate gradients did not converge in {MAX_ITERATIONS} iterations, so the bias "
            "correction and the standard errors may be inaccurate. The information matrix is "
            "nearly singular: lower the rank or raise the penalty",
            ConvergenceWarning,
            stacklevel=2,
        )
    return Solution(solution, definite=True)

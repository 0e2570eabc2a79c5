"""Find the covariates that add nothing to the fixed effects and to the other covariates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.design.partialling import Partialled
from mlnet.engine.source import Cells, Source
from mlnet.engine.sweep import sweep


class Redundancy(NamedTuple):
    """Which covariates add nothing to the fixed effects and to the other covariates.

    Attributes
    ----------
    omitted : (r,)
        Their positions among all the covariates.
    aliases : (r, all covariates)
        For each omitted covariate, a linear combination of the covariates that is collinear with
        the fixed effects. The omitted one has coefficient one in it.
    """

    omitted: Array
    aliases: Array

    @property
    def kept(self) -> Array:
        return np.delete(np.arange(self.aliases.shape[1]), self.omitted)


def triangular_factor(source: Source, parts: Sequence[Partialled]) -> Array:
    """``R`` of the QR decomposition of the partialled covariates.

    Their Gram matrix would lose half the digits, and a quadratic in raw years needs those.
    """

    def kernel(cells: Cells) -> Array:
        root = np.sqrt(cells.weights())
        return qr_triangle(np.array([(root * part.on(cells)).ravel() for part in parts]).T)

    return qr_triangle(np.vstack([triangle for _, triangle in sweep(source, kernel)]))


def qr_triangle(matrix: Array) -> Array:
    return np.asarray(np.linalg.qr(matrix, "r"))


def find_redundant(triangle: Array, errors: Array, priority: Sequence[int]) -> Redundancy:
    """Find collinear covariates by Gram-Schmidt, in the order of priority.

    A covariate is redundant if its residual is no larger than its rounding error.
    """
    count = len(errors)
    orthonormal, in_columns = np.zeros((0, len(triangle))), np.zeros((0, count))
    aliases = {}
    for k in priority:
        left, weights = triangle[:, k], np.eye(1, count, k)[0]
        # Orthogonalise twice for numerical stability, unless the fixed effects alone absorb it.
        for _ in range(2 * bool(np.linalg.norm(left) > errors[k])):
            along = orthonormal @ left
            left, weights = left - along @ orthonormal, weights - along @ in_columns
        if (size := np.linalg.norm(left)) > (error := np.abs(weights) @ errors):
            orthonormal = np.vstack([orthonormal, left / size])
            in_columns = np.vstack([in_columns, weights / size])
        else:
            aliases[k] = weights * (np.abs(weights) * np.linalg.norm(triangle, axis=0) > error)
            aliases[k][k] = 1
    omitted = sorted(aliases)
    return Redundancy(
        np.array(omitted, dtype=int), np.reshape([aliases[k] for k in omitted], (-1, count))
    )

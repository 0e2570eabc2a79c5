"""Linear algebra on many small blocks at once.

The batch runs along the last axis, ``(..., d, d, n)``, so that each step is one long vector
operation instead of ``n`` calls to LAPACK.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array

#: A pivot below this share of its diagonal entry has lost most of its digits and counts as zero.
SINGULAR = 1e-10
#: When noise is subtracted from an information matrix, at least this share is left in every
#: direction, so that no variance grows more than twentyfold.
MIN_CURVATURE = 0.05
#: Blocks are inverted in groups of this many numbers (400 kB), which stay in the processor's cache.
CACHED_VALUES = 50_000


def invert(blocks: Array) -> Array:
    """A generalised inverse of each positive semi-definite block, by the sweep operator."""
    if blocks.ndim > 3 and len(blocks) > 1 and blocks.size > 2 * CACHED_VALUES:
        count = min(len(blocks), blocks.size // CACHED_VALUES)
        return np.concatenate([invert(part) for part in np.array_split(blocks, count)])
    inverse = blocks.copy()
    for pivot in range(blocks.shape[-2]):
        value = inverse[..., pivot, pivot, :]
        scale = reciprocal(value, SINGULAR * np.abs(blocks[..., pivot, pivot, :]))
        row = inverse[..., pivot, :, :].copy()
        scaled = row * scale[..., None, :]
        inverse -= row[..., :, None, :] * scaled[..., None, :, :]
        inverse[..., pivot, :, :] = inverse[..., :, pivot, :] = scaled
        inverse[..., pivot, pivot, :] = -scale
    return np.negative(inverse, out=inverse)


def invert_stack(matrices: Array) -> Array:
    """`invert` for matrices in the usual layout, ``(batch, d, d)``."""
    return np.moveaxis(invert(np.moveaxis(matrices, 0, -1)), -1, 0)


def apply(blocks: Array, vectors: Array) -> Array:
    """Multiply each block with its vector, ``(..., d, n)``."""
    return np.einsum("...abn,...bn->...an", blocks, vectors)


def reciprocal(values: Array, floor: Array | float = 0.0) -> Array:
    """``1 / values`` above the floor, and zero elsewhere."""
    result = np.zeros(values.shape, np.result_type(values, np.float32))
    # The margin above the smallest float keeps products with the reciprocal from overflowing.
    usable = values > np.maximum(floor, 1e4 * np.finfo(result.dtype).tiny)
    return np.divide(1, values, out=result, where=usable)


def stack(*parts: Array) -> Array:
    """Join ``(..., width, n)`` arrays along their width, broadcasting the leading axes."""
    leading = np.broadcast_shapes(*(part.shape[:-2] for part in parts))
    width = sum(part.shape[-2] for part in parts)
    joined, start = np.empty((*leading, width, parts[0].shape[-1]), np.result_type(*parts)), 0
    for part in parts:
        joined[..., start : (start := start + part.shape[-2]), :] = part
    return joined


def with_ones(thin: Array, present: bool = True) -> Array:
    """Append a row of ones to ``(..., d, n)``, or a row of zeros if ``present`` is false."""
    return stack(thin, np.full((1, thin.shape[-1]), present, thin.dtype))


def squares(thin: Array) -> Array:
    """The distinct products of two rows of ``(..., d, n)``, in the order of the upper triangle."""
    width = thin.shape[-2]
    products = [thin[..., [row], :] * thin[..., row:, :] for row in range(width)]
    return np.concatenate(products or [thin], axis=-2)


def unpack(packed: Array) -> Array:
    """Rebuild symmetric blocks from their upper triangles, in the order of `squares`."""
    width = int(np.sqrt(2 * packed.shape[-2]))
    position = np.zeros((width, width), dtype=np.intp)
    position[np.triu_indices(width)] = np.arange(packed.shape[-2])
    return packed[..., np.maximum(position, position.T), :]


def quadratic_form(blocks: Array) -> Array:
    """The coefficients that, times `squares` of ``x``, give ``x' block x``."""
    first, second = np.triu_indices(blocks.shape[-2])
    return blocks[..., first, second, :] * np.where(first == second, 1.0, 2.0)[:, None]


def matrix_function(matrices: Array, function: Callable[[Array], Array]) -> Array:
    """Apply a function to the eigenvalues of symmetric matrices, ``(..., d, d)``."""
    values, vectors = np.linalg.eigh(matrices)
    return (vectors * function(values)[..., None, :]) @ vectors.swapaxes(-1, -2)


def noise_inflation(inverse: Array, noise: Array) -> Array:
    """``(I - inverse noise)^-1``, the factor that turns ``A^-1`` into ``(A - noise)^-1``.

    This is the correction of an information matrix ``A`` for measurement error in the regressors.
    """
    root = matrix_function(inverse, lambda values: np.sqrt(values.clip(0)))
    growth = matrix_function(
        root @ noise @ root, lambda shares: 1 / (1 - shares).clip(MIN_CURVATURE) - 1
    )
    return np.eye(noise.shape[-1]) + root @ growth @ invert_stack(root)


def matrix_power(matrix: Array, power: float) -> Array:
    """A power of one symmetric positive definite matrix."""
    # The floor keeps negative powers finite if the matrix is singular or zero.
    floor = max(SINGULAR**2 * np.trace(matrix), 1e-290)
    return matrix_function(matrix, lambda values: np.maximum(values, floor) ** power)


class Invariances(NamedTuple):
    """The directions in which one side's ``(k, n)`` positions are not identified.

    Other parameters can offset a move in these directions, so the likelihood does not change.

    Attributes
    ----------
    basis : (b, n)
    redundant : (k, b) bool
        True where adding that row of the basis to that row of the positions is such a move.
    """

    basis: Array
    redundant: Array

    @classmethod
    def affine(cls, positions: Array, active: Array, centred: bool = True) -> "Invariances":
        """Any linear map of the positions and, if they are ``centred``, any shift."""
        basis = stack(positions, centred * (active[None] > 0).astype(float))
        return cls(
            basis, np.outer(np.ones(len(positions), bool), [True] * len(positions) + [centred])
        )


class PositionBlocks:
    """The inverse of each node's information about its own position.

    The positions are identified only up to an affine map of all of them, so those directions are
    projected out of a solution.

    Parameters
    ----------
    information : (k, k, n)
    invariance
        The directions that are not identified.
    """

    def __init__(self, information: Array, invariance: Invariances) -> None:
        self.information, self.inverse = information, invert(information)
        self._basis = basis = invariance.basis
        free = invariance.redundant.ravel()
        affine = np.tensordot(information, basis[:, None] * basis, axes=(2, 2))
        affine = affine.transpose(0, 2, 1, 3).reshape(1, len(free), len(free))
        self._affine = invert_stack(affine * np.outer(free, free))[0]

    def solve(self, score: Array) -> Array:
        along = score @ self._basis.T
        affine = (self._affine @ along.ravel()).reshape(along.shape)
        return apply(self.inverse, score) - affine @ self._basis

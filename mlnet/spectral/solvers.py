"""Leading eigenpairs of a matrix that may be known only by its products."""

from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import LinearOperator, eigsh

from mlnet._typing import Array

#: Applies a symmetric matrix to the columns of an ``(n, w)`` array.
Product = Callable[[Array], Array]
#: The relative residual at which an eigenvector is taken as exact.
TOLERANCE = 1e-8
#: Up to this size the whole spectrum costs less than iterating.
MAX_DENSE_SIZE = 100


def eigenpairs(
    product: Product, size: int, count: int, which: str = "LM", tol: float = TOLERANCE
) -> tuple[Array, Array]:
    """The values largest in magnitude (``"LM"``), largest (``"LA"``) or at both ends (``"BE"``).

    They come in decreasing order of magnitude, each vector with its largest entry positive.
    """
    if size <= max(MAX_DENSE_SIZE, 2 * count + 1):
        values, vectors = np.linalg.eigh(product(np.eye(size)))
        merit = {"LM": np.abs(values), "LA": values, "BE": np.abs(np.arange(size) - (size - 1) / 2)}
        kept = np.argsort(-merit[which])[:count]
        values, vectors = values[kept], vectors[:, kept]
    else:
        operator = LinearOperator((size, size), lambda x: product(x.reshape(-1, 1)), dtype=float)
        start = np.random.default_rng(0).standard_normal(size)
        # ARPACK checks convergence only once its Lanczos basis is full. Well separated values need
        # a small basis; those at the edge of the noise, asked for at a loose tolerance, need more.
        basis = 2 * count + (10 if tol < 1e-4 else 20)
        values, vectors = eigsh(
            operator, count, which=which, v0=start, ncv=min(basis, size), tol=tol
        )
    # The values of a bipartite graph come in pairs, of which the positive one should lead.
    order = np.argsort(-np.abs(values) - 1e-7 * values)
    return values[order], signed(vectors[:, order])


def signed(vectors: Array) -> Array:
    """Turn each column so that its largest entry is positive."""
    largest = np.take_along_axis(vectors, np.abs(vectors).argmax(axis=0)[None], axis=0)
    return vectors * np.copysign(1, largest)

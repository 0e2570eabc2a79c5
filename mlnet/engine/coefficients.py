"""The order of the coefficients when some covariates have one in each layer.

Of the covariates, the first ``p`` have one coefficient that is *common* to all layers. The last
``q`` are *varying*, and a ``(q, T)`` mask marks the layers in which each has a coefficient. A
vector of coefficients holds the common ones, then the varying ones covariate by covariate.
"""

import numpy as np

from mlnet._typing import Array


def coefficient_places(n_covariates: int, varying: Array | None) -> tuple[Array, Array]:
    """The covariate of each coefficient, and its layer, which is -1 for a common one."""
    if varying is None:
        return np.arange(n_covariates), np.full(n_covariates, -1)
    count, (terms, layers) = n_covariates - len(varying), np.nonzero(varying)
    return np.append(np.arange(count), count + terms), np.append(np.full(count, -1), layers)


def layer_slopes(coef: Array, n_covariates: int, varying: Array | None) -> Array:
    """``(T or 1, ..., covariates)``: each covariate's coefficient in each layer, or zero.

    The coefficients lie along the last axis of ``coef``, and whatever follows them is ignored.
    """
    if varying is None:
        return coef[None, ..., :n_covariates]
    count, (terms, layers) = n_covariates - len(varying), np.nonzero(varying)
    slopes = np.zeros((varying.shape[1], *coef.shape[:-1], n_covariates), coef.dtype)
    slopes[..., :count] = coef[..., :count]
    slopes[layers, ..., count + terms] = np.moveaxis(coef[..., count : count + len(terms)], -1, 0)
    return slopes


def block_diagonal(blocks: Array, varying: Array) -> Array:
    """The matrix over the varying coefficients that has one ``(q, q)`` block for each layer."""
    terms, layers = np.nonzero(varying)
    return blocks[layers[:, None], terms[:, None], terms] * (layers[:, None] == layers)

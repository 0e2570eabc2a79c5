"""The connection matrices as combinations of a few basis matrices."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.inference.covariance.blocks import VarianceBlocks
from mlnet.predictor.structure import leading_directions
from mlnet.results.fit import FittedModel
from mlnet.results.names import dimensions


class ConnectionFactors(NamedTuple):
    """Matrices of low rank across the layers: ``connection[t] = sum_r scores[t, r] basis[r]``.

    Attributes
    ----------
    basis : (r, k1, k2) array
        Orthonormal matrices.
    scores, scores_bse : DataFrame
        Layers by factor. The standard errors take the basis as given.
    connection : (T, k1, k2) array
    """

    basis: Array
    scores: pd.DataFrame
    scores_bse: pd.DataFrame
    connection: Array


def factor_connection(fitted: FittedModel, spread: VarianceBlocks, count: int) -> ConnectionFactors:
    """``count`` factors, given the covariance of each layer's matrix."""
    active, n_entries, shape = (
        fitted.sample.layers,
        len(fitted.layout.entries),
        fitted.connection.shape,
    )
    if count not in range(1, min(n_entries, active.sum()) + 1):
        raise ValueError(
            f"layer_rank={count!r} is impossible for {active.sum()} matrices of {n_entries} free "
            "entries"
        )
    flat = fitted.connection.reshape(len(active), -1)
    basis = leading_directions(flat[active].T / np.sqrt(spread.variance[active].sum(axis=1)), count)
    basis *= np.copysign(1, basis[np.arange(count), np.abs(basis).argmax(axis=1)])[:, None]
    variance = np.einsum("ra,tab,rb->tr", basis, spread.blocks, basis)
    scores, errors = (
        pd.DataFrame(
            np.where(active[:, None], values, np.nan), fitted.model.layers, dimensions(count)
        )
        for values in (flat @ basis.T, np.sqrt(variance))
    )
    return ConnectionFactors(
        basis.reshape(count, *shape[1:]), scores, errors, (scores.to_numpy() @ basis).reshape(shape)
    )

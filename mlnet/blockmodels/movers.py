"""The nodes of a joint embedding, in the form that the test of moves takes."""

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.inference.changes.node_regressions import rank_one
from mlnet.inference.changes.node_series import NodeSeries
from mlnet.predictor.blocks import reciprocal
from mlnet.results.movers import Partners, Side
from mlnet.spectral.graphs import Graphs
from mlnet.spectral.residuals import Residuals

#: The partners that a row names come from an even sample of this size, so that the cost does not
#: grow with the square of a sparse graph's size.
MAX_PARTNERS = 2_000


def moving_side(
    graphs: Graphs, own: Array, partners: Array, labels: pd.Index, is_fitted: Array, order: Array
) -> Side:
    """Each node's row in each layer, regressed on its partners' positions.

    Parameters
    ----------
    own, partners : (n, d)
        The positions of the rows and of the columns of ``graphs``.
    labels, is_fitted
        All nodes of the model, and which of them the graphs have.
    order
        The graphs' layers in their sequence.
    """
    size, rank = own.shape
    own, partners = (np.linalg.qr(each)[0] * np.sqrt(size) for each in (own, partners))
    slopes = graphs.times(partners) / size
    weights = np.sum(partners**2, axis=1, keepdims=True) / (size**2 * max(rank, 1))
    variances = np.array(
        [
            Residuals(graphs.select(layer), fit, partners).squares_times(weights)[:, 0].clip(0)
            for layer, fit in enumerate(slopes)
        ]
    )
    # A node without an edge in a layer has no residual, and yet its zeros are no exact measurement.
    precisions = reciprocal((variances + rank_one(variances, np.ones_like(variances))) / 2)
    matrices = own.T @ slopes / size
    fitted = NodeSeries((slopes - own @ matrices).mT, precisions).take(order)
    if rank:
        fitted = fitted.own_moves(own.T, matrices[order])
    series = NodeSeries(*(np.zeros((*each.shape[:-1], len(labels))) for each in fitted))
    series.values[..., is_fitted], series.precisions[:, is_fitted] = fitted

    sample = np.linspace(0, size - 1, min(size, MAX_PARTNERS)).astype(int)
    numbers = np.flatnonzero(is_fitted)[sample]
    others = Partners(
        labels[numbers],
        partners[sample].T,
        np.ones((len(order), len(sample)), dtype=bool),
        lambda nodes: 1.0 * (nodes[:, None] != numbers),
        centred=False,
    )
    return Side(labels, series, others)

"""Group the rows of an embedding."""

import warnings
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from mlnet._typing import Array
from mlnet.errors import Refusal

#: The clusters are learnt from this many rows at most, and then given to all.
MAX_ROWS = 20_000
STARTS = 4


def cluster(points: Array, count: int, mixture: bool, seed: int) -> Array:
    """Labels from a Gaussian mixture with full covariances, or from k-means."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    points = points / np.sqrt(np.mean(points**2, axis=0))
    # Sorted, so that the order of the nodes cannot affect the random starts.
    sample = points[np.lexsort(points.round(6).T[::-1])[:: -(-len(points) // MAX_ROWS)]]
    if (distinct := len(np.unique(sample.round(6), axis=0))) < count:
        raise Refusal(f"n_blocks={count} is more than the {distinct} distinct positions allow")
    options = {"n_init": STARTS, "random_state": seed % 2**32}
    model = (
        GaussianMixture(count, reg_covar=1e-4, **options) if mixture else KMeans(count, **options)
    )
    with warnings.catch_warnings(), _thread_pools().limit(limits=1):
        # The labels settle long before the mixture's parameters do.
        warnings.simplefilter("ignore", ConvergenceWarning)
        labels = model.fit(sample).predict(points)
    return np.argsort(by_size(labels, count, points[:, 0]))[labels]


@cache
def _thread_pools() -> ThreadpoolController:
    """Those of scikit-learn too, whose threads gain nothing here and stall on a busy machine."""
    return ThreadpoolController()


def by_size(labels: Array, count: int, tiebreak: Array) -> Array:
    """The clusters from the largest down, and those of one size by their sum of ``tiebreak``."""
    return np.lexsort([-np.bincount(labels, tiebreak, count), -np.bincount(labels, None, count)])


def directions(points: Array) -> Array:
    """Each row at unit length, which takes out the nodes' degrees."""
    return points / np.linalg.norm(points, axis=1, keepdims=True).clip(1e-300)

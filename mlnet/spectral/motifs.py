"""How often small subgraphs occur in a binary undirected graph: the survey's Theorem 17."""

import numpy as np
from scipy import sparse

from mlnet._typing import Array
from mlnet.spectral.graphs import Graphs

#: Each motif's nodes and edges.
MOTIFS = {"edge": (2, 1), "two-star": (3, 2), "triangle": (3, 3)}
PATHS_PER_BAND = 5_000_000


def frequencies(graph: Graphs, per_density: bool) -> tuple[Array, Array]:
    """Each motif's copies over those in the complete graph, and the covariance of that.

    With ``per_density`` they are divided by the density to the power of their edges.
    """
    (matrix,), (degrees,), others = graph.layers, graph.degrees, graph.n_nodes - 1
    stars = degrees * (degrees - 1) / 2 + matrix @ (degrees - 1)
    triples = others * (others - 1) / 2
    local = np.array([degrees / others, stars / (3 * triples), _triangles(graph) / triples])
    nodes, edges = np.array(list(MOTIFS.values())).T
    means = local.mean(axis=1)
    influence = nodes[:, None] * (local - means[:, None])
    if per_density:
        influence -= np.outer(edges * means / means[0], influence[0])
        influence, means = (influence.T / means[0] ** edges).T, means / means[0] ** edges
    return means, influence @ influence.T / graph.n_nodes**2


def _triangles(graph: Graphs) -> Array:
    """The number of triangles that each node is in."""
    (matrix,), size = graph.layers, graph.n_nodes
    paths = (
        np.minimum(matrix @ graph.degrees[0], size) if sparse.issparse(matrix) else [size] * size
    )
    cuts = np.flatnonzero(np.diff(np.cumsum(paths) // PATHS_PER_BAND)) + 1
    bands = (matrix[start:stop] for start, stop in zip([0, *cuts], [*cuts, size], strict=True))
    return np.concatenate([((band @ matrix) * band).sum(axis=1) for band in bands]) / 2

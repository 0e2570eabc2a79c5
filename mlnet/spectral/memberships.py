"""Find the blocks: spectral starts, each refined by the likelihood."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from mlnet._typing import Array
from mlnet.errors import Refusal
from mlnet.spectral.blocks import Blocks, refine
from mlnet.spectral.clustering import by_size, cluster, directions
from mlnet.spectral.graphs import Graphs
from mlnet.spectral.joint import side_by_side
from mlnet.spectral.spectrum import decompose

#: The starts are compared after this many steps.
TRIAL_STEPS = 15


def find_blocks(
    graphs: Graphs, count: int, degree_corrected: bool, maxiter: int, seed: int
) -> tuple[Blocks, bool]:
    """The best fit, with the largest block first, and whether it converged."""
    points, clear = _embedding(graphs, count, degree_corrected)
    views = [points, points[:, clear]] if degree_corrected < clear.sum() < len(clear) else [points]
    if degree_corrected and count > 1:
        views = [directions(view) for view in views]
    starts = {
        labels.tobytes(): labels
        for labels in (cluster(v, count, mixture, seed) for v in views for mixture in (True, False))
    }
    fits = [
        refine(Blocks(graphs, np.eye(count)[labels], degree_corrected), min(TRIAL_STEPS, maxiter))[
            0
        ]
        for labels in starts.values()
    ]
    best, converged = refine(max(fits, key=lambda fit: fit.bound(fits[0].dispersion)), maxiter)
    if (used := np.count_nonzero(np.bincount(best.labels) > 1)) < count:
        raise Refusal(
            f"n_blocks={count} is more than the data allow: the best fit has only {used} with two "
            "nodes or more"
        )
    order = by_size(best.labels, count, graphs.sum_squares.sum(axis=0))
    return replace(best, probabilities=best.probabilities[:, order]), converged


def _embedding(graphs: Graphs, rank: int, degree_corrected: bool) -> tuple[Array, Array]:
    """Each node's coordinates as a sender and a receiver, and which are clear of the noise."""
    if degree_corrected:
        # The regularised Laplacian, whose vectors localise neither on hubs nor on low degrees.
        degrees = (side.degrees.sum(axis=0) for side in (graphs, graphs.transposed))
        rows, columns = (sparse.diags_array((d + d.mean()) ** -0.5) for d in degrees)
        graphs = replace(graphs, layers=[rows @ a @ columns for a in graphs.layers], binary=False)
    if len(graphs.layers) > 1:
        spectra = [side_by_side(side, rank, rounds=0) for side in graphs.sides]
    else:
        spectrum = decompose(graphs.layers[0], rank, graphs.symmetric)
        spectra = [spectrum, spectrum.transposed][: len(graphs.sides)]
    return np.hstack([s.left for s in spectra]), np.concatenate([s.clear for s in spectra])

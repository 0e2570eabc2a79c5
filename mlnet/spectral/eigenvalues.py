"""From the perturbation of a matrix in its own axes to the errors of its eigenvalues."""

import numpy as np

from mlnet._typing import Array
from mlnet.spectral.spectrum import Spectrum

#: Eigenvalues within this many standard errors of their difference may be tied.
TIED = 2.5


def with_errors(spectrum: Spectrum, estimates: Array, perturbation: Array) -> tuple[Array, Array]:
    """The estimates and their covariance, given that of the ``d^2`` entries of the perturbation.

    Tied eigenvalues repel each other, so each also takes the variance of the entries that join it
    to its ties. Of a value that the noise hides, all that is known is that it is no larger.
    """
    rank, clear = len(estimates), spectrum.clear
    diagonal = np.arange(rank) * (rank + 1)
    covariance = perturbation[np.ix_(diagonal, diagonal)]
    variances = np.diag(perturbation).reshape(rank, rank).clip(0)
    order = np.argsort(estimates)
    own = np.diag(variances)[order]
    apart = np.diff(estimates[order]) > TIED * np.sqrt(own[1:] + own[:-1])
    group = np.cumsum([0, *apart])[np.argsort(order)]
    tied = (group[:, None] == group) & ~np.eye(rank, dtype=bool)
    covariance += np.diag(np.sum(variances * tied, axis=1))
    # Near the edge, taking the noise out magnifies the error.
    stretch = clear / np.sqrt(1 - spectrum.noise_share)
    covariance = covariance * np.outer(stretch, stretch) + np.diag(~clear * spectrum.values**2 / 4)
    return estimates * clear, covariance


def membership_variances(spectrum: Spectrum, estimates: Array, variances: Array) -> Array:
    """What drawing the nodes at random adds to the adjacency eigenvalues: Theorem 13.

    The spread of the vectors' squares also holds twice the ``variances`` that the edges cause. Half
    of that is left in, since the noise also shrinks the spread and blurs its estimate.
    """
    shares = (spectrum.left**2 + spectrum.right**2) / 2
    return np.maximum(estimates**2 * len(shares) * shares.var(axis=0) - variances, 0)

"""The covariance of the eigenvalues, by first-order perturbation theory."""

import numpy as np

from mlnet._typing import Array
from mlnet.spectral.spectrum import Spectrum

#: Eigenvalues within this many standard errors of their difference may be tied.
TIE_THRESHOLD = 2.5


def with_errors(spectrum: Spectrum, estimates: Array, perturbation: Array) -> tuple[Array, Array]:
    """The estimates and their covariance, given that of the ``d^2`` entries of ``U' (A - P) V``.

    Nearly equal eigenvalues are also moved by the off-diagonal entries between them, whose
    variances are added. An eigenvalue that is not clear of the noise is estimated as zero, with a
    standard error of half its sample value.
    """
    rank, clear = len(estimates), spectrum.clear
    diagonal = np.arange(rank) * (rank + 1)
    covariance = perturbation[np.ix_(diagonal, diagonal)]
    variances = np.diag(perturbation).reshape(rank, rank).clip(0)
    order = np.argsort(estimates)
    own = np.diag(variances)[order]
    apart = np.diff(estimates[order]) > TIE_THRESHOLD * np.sqrt(own[1:] + own[:-1])
    group = np.cumsum([0, *apart])[np.argsort(order)]
    tied = (group[:, None] == group) & ~np.eye(rank, dtype=bool)
    covariance += np.diag(np.sum(variances * tied, axis=1))
    # The delta method for the bias correction, which is steep near the detection threshold.
    inflation = clear / np.sqrt(1 - spectrum.noise_share)
    covariance = covariance * np.outer(inflation, inflation) + np.diag(
        ~clear * spectrum.values**2 / 4
    )
    return estimates * clear, covariance


def membership_variances(spectrum: Spectrum, estimates: Array, variances: Array) -> Array:
    """The variance that sampling the nodes adds to the eigenvalues: the survey's Theorem 13.

    The plug-in estimate also contains twice the ``variances`` that come from the edges. Only half
    of that is subtracted, since edge noise also biases the plug-in estimate downwards.
    """
    shares = (spectrum.left**2 + spectrum.right**2) / 2
    return np.maximum(estimates**2 * len(shares) * shares.var(axis=0) - variances, 0)

"""The embeddings of ``D^-1/2 A D^-1/2`` and of ``D^-1 A``."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from mlnet._typing import Array
from mlnet.spectral.graphs import Graphs, Matrix
from mlnet.spectral.residuals import Residuals, outer_rows
from mlnet.spectral.rows import Rows
from mlnet.spectral.spectrum import Spectrum, signal


def normalised(graph: Graphs) -> Matrix:
    """``D^-1/2 A D^-1/2``."""
    scale = sparse.diags_array(graph.degrees[0] ** -0.5)
    return scale @ graph.layers[0] @ scale


@dataclass(frozen=True, eq=False)
class LaplacianRows(Rows):
    """``Y = U |Lambda|^(1/2)``, whose first column is the root of each node's share of edges."""

    def linearised(self, node: int, at: Array) -> tuple[Array, Array]:
        root = max(at[0] * np.sqrt(self.graphs.degrees.sum()), 1e-3 * self.left[0, node, 0])
        return self.right @ at * root, (self.influence - at / (2 * root)) / root


@dataclass(frozen=True, eq=False)
class RandomWalkRows(Rows):
    """``D^-1/2 Y`` without its constant first column."""

    def linearised(self, node: int, at: Array) -> tuple[Array, Array]:
        degree = self.graphs.degrees[0, node]
        whole = np.append(self.left[0, node, 0], degree * at)
        return self.right @ whole, (self.influence[..., 1:] - at) / degree


def laplacian_rows(graph: Graphs, spectrum: Spectrum, random_walk: bool) -> Rows:
    """The positions and their errors, as in the survey's Theorems 8 and 9."""
    roots = np.sqrt(graph.degrees[0])[:, None]
    positions = spectrum.left * np.sqrt(np.abs(spectrum.values))
    effective_values = np.append(1.0, spectrum.effective_values[1:])
    left = (positions * roots)[None]
    parts = (positions / roots / effective_values)[None], left, left * np.sign(spectrum.values)
    if random_walk:
        return RandomWalkRows(graph, (positions / roots)[:, 1:], *parts)
    return LaplacianRows(graph, positions, *parts)


def laplacian_values(graph: Graphs, spectrum: Spectrum) -> tuple[Array, Array]:
    """The eigenvalues without bias, and the covariance of the perturbation in their axes.

    With ``r = D^-1/2 u``, the error ``E_ij`` moves entry ``(k, q)`` of that perturbation by
    ``r_ik r_jq - (lambda_k + lambda_q) r_ik r_iq / 2``, since the degrees are estimated too.
    """
    values, degrees = spectrum.values, graph.degrees[0][:, None]
    walk, scaled = spectrum.left / np.sqrt(degrees), spectrum.left * np.sqrt(degrees)
    residuals = Residuals(graph, scaled * values * spectrum.clear, scaled)
    variances = residuals.sum_squares[:, None]
    far = np.sum(residuals.squares_times(walk**2) / degrees, axis=0).clip(0)
    near = residuals.squares_times(walk)
    # Edge noise adds far / lambda to an eigenvalue, and noise in the degrees multiplies it by kept.
    kept = 1 - np.sum((2 * near / values - variances * walk) * walk / degrees, axis=0).clip(max=0.5)
    plain = np.copysign(np.sqrt(signal(values, far * kept, far * kept)), values) / kept
    estimates = plain + (1 - values) * (residuals.diagonal @ walk**2)

    own = outer_rows(walk, walk) * np.add.outer(values, values).ravel() / 2
    mixed = (outer_rows(walk, near) + outer_rows(near, walk)).T @ own
    covariance = residuals.form_covariance(residuals, walk, walk) - mixed - mixed.T
    covariance += own.T @ (variances * own + residuals.squares_times(own))
    # The delta method for the bias correction.
    inflation = 1 / (kept * np.sqrt(1 - spectrum.noise_share))
    inflation = np.sqrt(np.outer(inflation, inflation)).ravel()
    covariance *= np.outer(inflation, inflation)
    # The first eigenvalue is 1 in every graph.
    estimates[0], covariance[0], covariance[:, 0] = 1.0, 0.0, 0.0
    return estimates, covariance

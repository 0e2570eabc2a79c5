"""The adjacency embedding of one graph, its one-step update, and its eigenvalues."""

from dataclasses import dataclass

import numpy as np

from mlnet._typing import Array
from mlnet.spectral.graphs import Graphs, dense
from mlnet.spectral.residuals import Residuals, outer_rows
from mlnet.spectral.rows import PSEUDO_EDGES, Rows, bernoulli_variance
from mlnet.spectral.spectrum import Spectrum

#: The one-step update holds about this many cells at a time.
CELLS_PER_BAND = 250_000


@dataclass(frozen=True, eq=False)
class AdjacencyRows(Rows):
    """Rows with the second-order terms that matter in sparse graphs.

    A node's noise also enters its neighbours' positions, and comes back through them. That
    multiplies its position by ``row_inflation``. In a matrix that is not square, noise also
    multiplies all rows by ``scale``. The covariance includes the square of the resulting bias.
    """

    row_inflation: Array
    scale: Array

    def covariance(self, node: int, at: Array | None = None) -> Array:
        inflation = self.row_inflation[node]
        bias = self.positions[node] * (1 - 1 / (inflation * self.scale))
        return super().covariance(node, at) * np.outer(inflation, inflation) + np.outer(bias, bias)


def adjacency_rows(graphs: Graphs, spectrum: Spectrum) -> Rows:
    """``X = U |Lambda|^(1/2)``. The layers stand side by side in the matrix of ``spectrum``."""
    root = np.sqrt(np.abs(spectrum.values))
    positions = spectrum.left * root
    right = spectrum.right.reshape(len(graphs.layers), -1, len(root))
    left = np.broadcast_to(positions, (len(right), *positions.shape))
    influence = right * (root / spectrum.effective_values)
    design = right * (spectrum.values / root)
    (by_row, by_column), signal = spectrum.noise * spectrum.clear, spectrum.signal
    scale = ((signal + by_row) / (signal + by_column)) ** 0.25
    return AdjacencyRows(graphs, positions, influence, left, design, spectrum.row_inflation, scale)


@dataclass(frozen=True, eq=False)
class OneStepRows(Rows):
    """Positions after one Newton step on each node's Bernoulli likelihood.

    ``feedback`` is the factor by which a node's noise comes back through its neighbours.
    """

    feedback: Array

    def linearised(self, node: int, at: Array) -> tuple[Array, Array]:
        design = self.right[0]
        weighted = design * _weights(self, self.left[0, [node]], np.array([node])).T
        influence = weighted @ np.linalg.inv(design.T @ weighted) * self.feedback
        return self.right @ at, influence[None]


def one_step(rows: Rows, spectrum: Spectrum) -> Rows:
    """The one-step estimator of the survey's Theorem 16. Pseudo-edges keep its weights finite."""
    (design,), (matrix,), positions = rows.right, rows.graphs.layers, rows.positions.copy()
    n_nodes, rank = positions.shape
    squares = outer_rows(design, design)
    for band in np.array_split(np.arange(n_nodes), -(-(n_nodes**2) // CELLS_PER_BAND)):
        weights = _weights(rows, positions[band], band)
        score = ((dense(matrix[band]) - positions[band] @ design.T) * weights) @ design
        information = (weights @ squares).reshape(-1, rank, rank)
        positions[band] += np.linalg.solve(information, score[..., None])[..., 0]
    feedback = spectrum.values / spectrum.effective_values
    return OneStepRows(rows.graphs, positions, rows.influence, rows.left, rows.right, feedback)


def _weights(rows: Rows, start: Array, nodes: Array) -> Array:
    weights = 1 / bernoulli_variance(start @ rows.right[0].T, PSEUDO_EDGES * rows.leverage)
    weights[np.arange(len(nodes)), nodes] *= not rows.graphs.hollow
    return weights


def adjacency_values(graph: Graphs, spectrum: Spectrum) -> tuple[Array, Array]:
    """The eigenvalues or singular values without bias, and the covariance of ``U' A V``."""
    left, right, clear = spectrum.left, spectrum.right, spectrum.clear
    residuals = Residuals(graph, left * spectrum.values * clear, right)
    values = np.copysign(np.sqrt(spectrum.signal), spectrum.values)
    return values + residuals.diagonal @ (left * right), residuals.form_covariance(
        residuals, left, right
    )

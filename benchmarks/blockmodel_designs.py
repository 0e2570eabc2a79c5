"""The blockmodels on which the spectral methods are calibrated, with their true positions."""

from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.linalg import orthogonal_procrustes

from mlnet.blockmodels import sample_blockmodel

INDEFINITE = np.array([[0.5, 0.1, 0.2], [0.1, 0.15, 0.6], [0.2, 0.6, 0.2]])
POSITIVE = np.array([[0.7, 0.2], [0.2, 0.5]])
OTHERS = np.array(
    [
        [[0.2, 0.5, 0.1], [0.5, 0.3, 0.2], [0.1, 0.2, 0.6]],
        [[0.6, 0.2, 0.1], [0.2, 0.5, 0.2], [0.1, 0.2, 0.7]],
    ]
)


class Design(NamedTuple):
    """``edges`` is "binary" or "counts". A share ``sticky`` of the cells repeats another's draw."""

    matrix: np.ndarray
    uneven: bool = False
    directed: bool = False
    edges: str = "binary"
    sticky: float = 0.0

    @property
    def rank(self):
        return self.matrix.shape[-1]

    @property
    def shares(self):
        return np.array([0.5, 0.3, 0.2] if self.rank == 3 else [0.7, 0.3])

    def nodes(self, n):
        """The labels and the degree parameters."""
        labels = np.repeat(range(self.rank), np.round(self.shares * n).astype(int))
        return labels, np.random.default_rng(0).uniform(0.3, 1, n) if self.uneven else np.ones(n)

    def expected(self, n):
        labels, degrees = self.nodes(n)
        return self.matrix[..., labels, :][..., labels] * np.outer(degrees, degrees)

    def draw(self, n, rng, labels=None):
        own, degrees = self.nodes(n)
        if self.edges == "binary" and not self.sticky:
            labels = own if labels is None else labels
            return sample_blockmodel(labels, self.matrix, degrees, directed=self.directed, rng=rng)
        mean = self.expected(n)
        if self.edges == "counts":
            graph = rng.poisson(rng.gamma(2, mean / 2)).astype(float)
        else:
            shared = np.triu(rng.random((n, n)), 1)
            repeats = rng.random(mean.shape) < self.sticky
            graph = (np.where(repeats, shared + shared.T, rng.random(mean.shape)) < mean) * 1.0
        return graph if self.directed else np.triu(graph, 1) + np.triu(graph, 1).mT


SINGLE = {
    "I(1)": Design(INDEFINITE),
    "Pos(1)": Design(POSITIVE),
    "I(0.3)": Design(0.3 * INDEFINITE),
    "I(0.15)": Design(0.15 * INDEFINITE),
    "Pos(0.2)": Design(0.2 * POSITIVE),
    "Con": Design(np.array([[0.4, 0.01], [0.01, 0.3]])),
    "DC": Design(INDEFINITE, uneven=True),
    "counts": Design(INDEFINITE, edges="counts"),
    "directed": Design(INDEFINITE * [1, 0.6, 1.2], directed=True, sticky=0.7),
}
MIXED = np.array([INDEFINITE, INDEFINITE, *OTHERS])
LAYERED = {
    "4 x I(1)": Design(np.array([INDEFINITE] * 4)),
    "4 x Pos(1)": Design(np.array([POSITIVE] * 4)),
    "4 x Pos(0.3)": Design(0.3 * np.array([POSITIVE] * 4)),
    "mixed(1)": Design(MIXED),
    "mixed(0.4)": Design(0.4 * MIXED),
    "one flat layer": Design(np.array([*MIXED[:3], np.full((3, 3), 0.3)])),
    "persistent": Design(MIXED, sticky=0.7),
    "directed counts": Design(MIXED * [1, 0.6, 1.2], directed=True, edges="counts"),
    "60 sparse": Design(0.05 * np.tile(MIXED, (15, 1, 1))),
}
DESIGNS = SINGLE | LAYERED
DESIGNS |= {f"I({r})": Design(r * INDEFINITE) for r in (0.4, 0.1, 0.07)}
DESIGNS |= {
    "DC Pos(0.2)": Design(0.2 * POSITIVE, uneven=True),
    "tied": Design(0.1 + np.diag(0.06 / SINGLE["I(1)"].shares)),
    "degree 20": Design(np.array([[0.1, 0.01], [0.01, 0.16]])),
    "rank 2 of 3": Design(np.outer(*[[0.6, 0.5, 0.7]] * 2) - np.outer(*[[0.3, -0.3, 0.1]] * 2)),
}


def leading(matrix, rank):
    """The values, left vectors and right vectors; signed eigenvalues if it is symmetric."""
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    left, values, right = left[:, :rank], values[:rank], right[:rank].T
    if matrix.shape == matrix.T.shape and np.allclose(matrix, matrix.T):
        return values * np.sign(np.sum(left * right, axis=0)), left, left
    return values, left, right


def turn(truth, estimate):
    """The rotation that takes the true positions closest to the estimated ones."""
    return orthogonal_procrustes(truth, np.asarray(estimate))[0]


def true_embedding(expected, rank, matrix):
    """The eigenvalues and the positions of a `SpectralEmbedding` of the expected matrix."""
    roots = np.sqrt(expected.sum(axis=1, keepdims=True))
    values, left, _ = leading(
        expected if matrix == "adjacency" else expected / roots / roots.T, rank
    )
    positions = left * np.sqrt(np.abs(values))
    return values, (positions / roots)[:, 1:] if matrix == "random_walk" else positions


def true_joint(expected, rank, method):
    """The positions of a `MultilayerEmbedding` of the expected layers, and those in the first."""
    values, basis, right = leading(np.hstack(expected), rank)
    if method == "unfolded":
        return basis * np.sqrt(values), right[: len(basis)] * np.sqrt(values)
    if method != "omnibus":
        return basis, None
    scores = basis.T @ expected @ basis
    values, vectors = np.linalg.eigh(np.block([[(a + b) / 2 for a in scores] for b in scores]))
    parts = vectors.reshape(len(scores), rank, -1)
    agreement = np.sum(parts.sum(axis=0) ** 2, axis=0) / len(scores)
    kept = np.argsort(-np.abs(values) * (agreement > 0.45))[:rank]
    own = basis @ parts[..., kept] * np.sqrt(np.abs(values[kept]))
    return own.mean(axis=0), own[0]


@cache
def truth(name, n, kind):
    design = DESIGNS[name]
    known = true_joint if design.matrix.ndim == 3 else true_embedding
    return known(design.expected(n), design.rank, kind)

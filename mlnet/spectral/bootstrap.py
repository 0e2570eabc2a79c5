"""Tests of a whole graph, whose null distributions come from graphs drawn from the fit."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse, special
from scipy.linalg import orthogonal_procrustes

from mlnet._typing import Array
from mlnet.predictor.blocks import matrix_function, matrix_power
from mlnet.spectral.adjacency import adjacency_values
from mlnet.spectral.blocks import Blocks, refine
from mlnet.spectral.graphs import Graphs, Matrix
from mlnet.spectral.residuals import Residuals
from mlnet.spectral.sampling import draw_blocks, draw_products
from mlnet.spectral.solvers import Product, eigenpairs
from mlnet.spectral.spectrum import Spectrum, decompose

#: The mean and standard deviation of the Tracy-Widom distribution for real matrices.
TW_MEAN, TW_SPREAD = -1.2065, 1.2680
#: The eigensolver's tolerance, which is small beside the extreme values' sampling error.
EDGE_TOLERANCE = 2e-3
REFITTING_STEPS = 5
BALANCING_STEPS = 4


class Outcome(NamedTuple):
    statistic: float
    pvalue: float


def tracy_widom_tail(statistic: Array | float) -> Array:
    """By the shifted gamma law that has the same first three moments."""
    skewness = 0.29346
    shape, scale = 4 / skewness**2, TW_SPREAD * skewness / 2
    return special.gammaincc(shape, np.maximum(shape + (statistic - TW_MEAN) / scale, 0))


def bootstrap(observed: Array, draw: Callable[[], Array], draws: int) -> Outcome:
    """Lei's bootstrap correction, for the largest of several standardised statistics.

    The p-value is the Tracy-Widom one or the empirical one, whichever is larger.
    """
    values = np.array([np.ravel(observed), *(np.ravel(draw()) for _ in range(draws))])

    def largest(reference: Array) -> Array:
        spread = reference.std(axis=0, ddof=1).clip(1e-6)
        return np.max((values - reference.mean(axis=0)) / spread, axis=1)

    statistic = float(TW_MEAN + TW_SPREAD * largest(values[1:])[0])
    tail = min(1.0, values.shape[1] * float(tracy_widom_tail(statistic)))
    # For the count, the observed values help to standardise, so that all are exchangeable.
    observed_score, *scores = largest(values)
    beyond = int(np.count_nonzero(scores >= observed_score))
    return Outcome(statistic, max(tail, (beyond + (beyond > 0)) / (draws + 1)))


def _extreme_values(forward: Product, backward: Product, size: int, symmetric: bool) -> Array:
    """Both ends of a symmetric matrix's spectrum, in magnitude; else the largest singular value."""
    if not symmetric:
        return eigenpairs(lambda x: forward(backward(x)), size, 1, "LA", EDGE_TOLERANCE)[0] ** 0.5
    return np.sort(eigenpairs(forward, size, 2, "BE", EDGE_TOLERANCE)[0]) * [-1, 1]


def _residual_extremes(graph: Graphs, matrix: Matrix, left: Array, right: Array) -> Array:
    """Those of ``matrix - left right'``, without the diagonal if the graph is hollow."""
    diagonal = np.sum(left * right, axis=1, keepdims=True) * graph.hollow
    return _extreme_values(
        lambda x: matrix @ x - left @ (right.T @ x) + diagonal * x,
        lambda x: matrix.T @ x - right @ (left.T @ x) + diagonal * x,
        len(left),
        graph.symmetric,
    )


def block_residual_extremes(blocks: Blocks) -> Array:
    """``(L, 1 or 2)``: the extreme eigenvalues of the standardised residuals, which tend to 2."""
    labels, size = blocks.labels, len(blocks.probabilities)
    hard = blocks.hard_assigned
    roots, found = np.sqrt(hard.weights), []
    inverse = np.divide(1, roots, np.zeros_like(roots), where=roots > 0)
    scales = (hard.family.variance(hard.interior_rates) * hard.dispersion * (size - 1)) ** -0.5
    for matrix, rates, scale in zip(hard.graphs.layers, hard.rates, scales, strict=True):
        cells = sparse.coo_array(matrix)
        rows, columns = cells.coords
        values = inverse[0, rows] * inverse[1, columns] * scale[labels[rows], labels[columns]]
        scaled = sparse.csr_array((values * cells.data, cells.coords), cells.shape)
        fit = (rates * scale)[labels] * roots[0, :, None], hard.probabilities * roots[1, :, None]
        found.append(_residual_extremes(hard.graphs, scaled, *fit))
    return np.array(found)


def _redraw(blocks: Blocks, rng: np.random.Generator) -> Blocks:
    """New graphs from the fit. The nodes are sorted, so that their order cannot affect a test."""
    order = np.lexsort([*blocks.weights, blocks.labels])
    labels, weights, graphs = blocks.labels[order], blocks.weights[:, order], blocks.graphs
    layers = [
        draw_blocks(labels, rates, weights, graphs.symmetric, graphs.hollow, rng)
        for rates in blocks.rates
    ]
    probabilities = np.eye(blocks.probabilities.shape[1])[labels]
    return replace(blocks, graphs=replace(graphs, layers=layers), probabilities=probabilities)


def goodness_of_fit(
    blocks: Blocks, known_labels: bool, draws: int, rng: np.random.Generator
) -> Outcome:
    """Lei's test. Labels that were estimated are estimated again in each draw."""
    observed = block_residual_extremes(blocks)
    if not draws:
        statistic = blocks.graphs.n_nodes ** (2 / 3) * (observed.max() - 2)
        return Outcome(statistic, min(1.0, observed.size * float(tracy_widom_tail(statistic))))

    def draw() -> Array:
        steps = 0 if known_labels else REFITTING_STEPS
        return block_residual_extremes(refine(_redraw(blocks, rng), steps, tol=1e-3)[0])

    return bootstrap(observed, draw, draws)


def _standardised_extremes(graph: Graphs, spectrum: Spectrum) -> Array:
    """The residuals' extreme values, with rows and columns scaled to equal variance.

    The scaling makes their distribution nearly independent of the fitted parameters.
    """
    left, right = spectrum.left * spectrum.values, spectrum.right
    residuals = Residuals(graph, left, right)
    sides = [residuals, residuals.transposed][: len(graph.sides)]
    scales = [np.ones((len(left), 1)) for _ in sides]
    for _ in range(BALANCING_STEPS):
        sums = [each.squares_times(x).clip(0) for each, x in zip(sides, scales[::-1], strict=True)]
        scales = [
            np.sqrt(x / (s + 0.1 * s.mean() + 1e-9)) for x, s in zip(scales, sums, strict=True)
        ]
    rows, columns = (sparse.diags_array(np.sqrt(x[:, 0])) for x in (scales[0], scales[-1]))
    return _residual_extremes(graph, rows @ graph.layers[0] @ columns, rows @ left, columns @ right)


def _without_noise(spectrum: Spectrum) -> Array:
    """The left vectors, shrunk towards their mean by the variance that noise added to them.

    Graphs drawn from the unshrunk vectors would have overdispersed degrees.
    """
    mean = spectrum.left.mean(axis=0)
    centred = spectrum.left - mean
    root, inverse = (
        matrix_power(centred.T @ centred + 1e-12 * np.eye(len(mean)), p) for p in (0.5, -0.5)
    )
    noise = inverse * (spectrum.noise[1] / spectrum.effective_values**2) @ inverse
    shrunk = (
        mean
        + centred
        @ inverse
        @ matrix_function(noise, lambda share: (1 - share).clip(0) ** 0.5)
        @ root
    )
    return shrunk / np.linalg.norm(shrunk, axis=0)


def rank_by_bootstrap(graph: Graphs, rank: int, draws: int, rng: np.random.Generator) -> Outcome:
    """Test the residuals of a low-rank fit for a larger eigenvalue than noise would give.

    The outcome is NaN if the fit's own dimensions do not all stand clear of the noise.
    """
    spectrum = decompose(graph.layers[0], rank, graph.symmetric)
    if not spectrum.clear.all():
        return Outcome(np.nan, np.nan)
    order = np.lexsort(spectrum.left.round(7).T[::-1])
    left, right = (_without_noise(side)[order] for side in (spectrum, spectrum.transposed))
    values = adjacency_values(graph, spectrum)[0]
    left, right = left * np.sign(values) * np.abs(values) ** 0.5, right * np.abs(values) ** 0.5

    def draw() -> Array:
        matrix = draw_products(left, right, graph.symmetric, graph.hollow, rng)
        drawn = decompose(matrix, rank, graph.symmetric, tol=1e-5)
        return _standardised_extremes(replace(graph, layers=[matrix]), drawn)

    return bootstrap(_standardised_extremes(graph, spectrum), draw, draws)


def rank_by_subsample(graph: Graphs, rank: int, rng: np.random.Generator) -> Outcome:
    """The survey's Theorem 20: the sum of a random fraction ``n^-1/2`` of the residuals."""
    spectrum, size = decompose(graph.layers[0], rank, graph.symmetric), graph.n_nodes
    left, right = spectrum.left * spectrum.values, spectrum.right
    order, share = np.lexsort(left.round(7).T[::-1]), size**-0.5
    level = np.full((size, 1), np.sqrt(share))
    picked = draw_products(level, level, graph.symmetric, graph.hollow, rng)
    picked = picked[np.argsort(order)][:, np.argsort(order)]
    total = (picked * graph.layers[0]).sum() - np.vdot(left, picked @ right)
    variance = Residuals(graph, left, right).sum_squares.sum() * (1 + graph.symmetric) * share
    statistic = float(total / np.sqrt(variance))
    return Outcome(statistic, float(2 * special.ndtr(-abs(statistic))))


def subspace_gap(pair: Graphs, spectra: list[Spectrum]) -> float:
    """The Procrustes distance between two graphs' vectors, over its expectation under the null."""
    first, second = spectra
    turn = orthogonal_procrustes(first.left, second.left)[0]
    expected = 0.0
    for layer, (each, axes) in enumerate(zip(spectra, (turn, np.eye(len(turn))), strict=True)):
        fit = Residuals(pair.select(layer), each.left * each.values, each.right)
        influence = each.right / each.effective_values @ axes * second.values
        expected += fit.transposed.sum_squares @ np.sum(influence**2, axis=1)
    return float(np.sum(((first.left @ turn - second.left) * second.values) ** 2) / expected)


def same_memberships(
    blocks: Blocks, spectra: list[Spectrum], draws: int, rng: np.random.Generator
) -> Outcome:
    """The test of the survey's Theorem 21; ``blocks`` is both graphs' fit under the null."""

    def draw() -> Array:
        pair = _redraw(blocks, rng).graphs
        drawn = [decompose(a, len(blocks.rates[0]), pair.symmetric, tol=1e-5) for a in pair.layers]
        return np.array(subspace_gap(pair, drawn))

    return bootstrap(np.array(subspace_gap(blocks.graphs, spectra)), draw, draws)

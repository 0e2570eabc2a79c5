"""Starting values: the degree effects alone, then the leading structure of their residuals."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells, Source
from mlnet.engine.sweep import Sides, margins, unit_probe
from mlnet.estimators.separation import Sample
from mlnet.families import Likelihood
from mlnet.optimize.newton import Stopping, maximize
from mlnet.optimize.point import Point, Problem
from mlnet.predictor.blocks import reciprocal
from mlnet.predictor.structure import Structure, leading_directions, standardize
from mlnet.predictor.tucker import Tucker

#: Pearson residuals are clipped at this many times their root mean square.
CLIP = 4.0
SPARE_DIRECTIONS = 5
MOST_POWER_STEPS = 25
#: No cell starts with a larger interaction than this, under a nonlinear link.
LARGEST_START = 12.0


class Baseline(NamedTuple):
    """A rough fit without latent dimensions, and its Pearson dispersion."""

    point: Point
    structure: Structure
    dispersion: float


def tucker_problem(sample: Sample, likelihood: Likelihood, like: Structure) -> Problem:
    """The joint likelihood in parameters shaped like the given ones."""
    return Problem(sample.source, likelihood, Tucker(like, *sample.nodes, sample.source.symmetric))


def fit_baseline(sample: Sample, likelihood: Likelihood) -> Baseline:
    """Fit the degree effects and covariates, to within the noise in them."""
    start = _margin_start(sample, likelihood)
    problem = tucker_problem(sample, likelihood, start)
    params = problem.predictor.join(start)
    point = maximize(problem, params, Stopping(maxiter=50, tol=0.1 * params.size)).point

    def squared_pearson(cells: Cells) -> tuple[Sequence[Array], Sequence[float]]:
        residual = _pearson(point, cells)
        return (), [np.vdot(residual, residual)]

    total = margins(point.problem.source, squared_pearson)[1][0]
    structure = Structure(*problem.predictor.split(point.params))
    return Baseline(point, structure, float(total / sample.counts.rows.sum()))


def spectral_start(
    sample: Sample, baseline: Baseline, rank: tuple[int, int], rng: np.random.Generator
) -> Structure:
    """A Tucker decomposition of the clipped Pearson residuals, by subspace iteration."""
    point, source = baseline.point, baseline.point.problem.source
    limit = CLIP * float(np.sqrt(baseline.dispersion))

    def clipped(cells: Cells) -> tuple[Sequence[Array], Sequence[float]]:
        residual = _pearson(point, cells)
        return [np.clip(residual, -limit, limit, out=residual)], ()

    def multiply(senders: Array, receivers: Array) -> Sides:
        return margins(source, clipped, [Sides(senders[None], receivers[None])])[0][0]

    bases = random_positions(sample, max(rank) + SPARE_DIRECTIONS, rng)
    for _ in range(MOST_POWER_STEPS):
        previous, products = bases, multiply(*bases)
        bases = Sides(*map(_leading_rows, products, previous))
        overlaps = [
            np.sum((new[:k] @ old.T) ** 2) - k
            for new, old, k in zip(bases, previous, rank, strict=True)
        ]
        if min(overlaps) > -0.02:
            break

    sender, receiver = (
        standardize(basis[:k], live)[0]
        for basis, k, live in zip(bases, rank, sample.nodes, strict=True)
    )
    # A Pearson residual is the error in the predictor times the root of the cell's information.
    core = sender @ multiply(sender, receiver).rows.swapaxes(1, 2)
    information = point.information.rows[:, -1, -1].sum(axis=1)
    scale = reciprocal(np.sqrt(information * sample.counts.rows.sum(axis=1)))
    start = baseline.structure._replace(
        sender=sender, receiver=receiver, connection=core * scale[:, None, None]
    )
    return start if point.problem.likelihood.has_scale else _tamed(start)


def _tamed(start: Structure) -> Structure:
    """Shrink the layers in which a linear guess would overshoot through the link."""
    spreads = [np.linalg.norm(side, axis=0).max() for side in start.positions]
    largest = np.linalg.norm(start.connection, 2, axis=(1, 2)) * np.prod(spreads)
    shrinkage = LARGEST_START / np.maximum(largest, LARGEST_START)
    return start._replace(connection=start.connection * shrinkage[:, None, None])


def random_positions(sample: Sample, count: int, rng: np.random.Generator) -> Sides:
    """Orthonormal random rows, dealt to nodes by their totals so that labels play no part."""
    n_nodes = sample.source.shape[1]
    draws = np.linalg.qr(rng.standard_normal((n_nodes, min(count, n_nodes))))[0].T
    return Sides(
        *(
            draws[:, np.argsort(np.lexsort((*np.sort(other, axis=0), *np.sort(own, axis=0))))]
            for own, other in (sample.totals, sample.totals[::-1])
        )
    )


def _leading_rows(products: Array, basis: Array) -> Array:
    """Turn an orthonormal basis towards the leading row space of ``(T, width, n)``."""
    stacked = products.reshape(-1, products.shape[-1])
    for _ in range(4):
        basis = np.linalg.qr(stacked.T @ (stacked @ basis.T))[0].T
    return leading_directions(basis @ stacked.T, len(basis)) @ basis


def _pearson(point: Point, cells: Cells) -> Array:
    score, weight = point.residuals(cells)
    root = weight + np.finfo(weight.dtype).tiny
    return np.divide(score, np.sqrt(root, out=root), out=root)


def _margin_start(sample: Sample, likelihood: Likelihood) -> Structure:
    """Effects from the row, column and layer means."""
    source = sample.source
    n_layers, n_rows, n_columns = source.shape

    def level(totals: Array, offsets: Array, counts: Array) -> Array:
        live = counts > 0
        result = np.zeros(counts.shape)
        result[live] = likelihood.link(totals[live] / counts[live]) - offsets[live] / counts[live]
        return result

    by_row, by_column = zip(sample.totals, _offset_sums(source), sample.counts, strict=True)
    half_level = level(*(sums.sum(axis=1, keepdims=True) for sums in by_row)) / 2
    return Structure(
        np.zeros((0, n_rows)),
        np.zeros((0, n_columns)),
        np.zeros((n_layers, 0, 0)),
        level(*by_row) - half_level,
        level(*by_column) - half_level,
        np.zeros(len(source.covariates)),
    )


def _offset_sums(source: Source) -> Sides:
    if source.offset is None:
        return Sides(*(np.zeros((source.shape[0], n)) for n in source.shape[1:]))
    sums, _ = margins(
        source, lambda cells: ([cells.weights() * cells.offset], ()), [unit_probe(source)]
    )
    return sums[0].first()

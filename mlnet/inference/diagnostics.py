"""One sweep that says how far a fit is from large, even and independent data."""

from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.margins import Terms, margins_and_pairs
from mlnet.engine.source import Cells
from mlnet.inference.leverage import Leverage
from mlnet.optimize.point import Point
from mlnet.policy import Policy


class Diagnostics(NamedTuple):
    """Summaries of the residuals, none of which but the first depends on the unit of ``y``.

    Attributes
    ----------
    dispersion
        The sandwich variance of the parameters over their model variance, on average.
    leverage
        The leverage of the cell in which a typical parameter is fitted; ``2 / n`` on even data.
    persistence
        The variance of a pair's residuals summed over the layers, over what independence gives.
    unevenness
        How far the dispersion varies between nodes, or with the mean, relative to its size.
    """

    dispersion: float
    leverage: float
    persistence: float
    unevenness: float


class Diagnosed(NamedTuple):
    """A likelihood at its maximum, with what the bias correction needs to know of it.

    Attributes
    ----------
    bias_score
        The second-order score of independent cells, ``-J' w c Var(eta) / 2``, where ``c`` is the
        mean's second derivative over its first (Cordeiro and McCullagh 1991).
    trust
        The share of its correction that each parameter takes.
    """

    point: Point
    leverage: Leverage
    diagnostics: Diagnostics
    bias_score: Array
    trust: Array | float = 1.0


def diagnose(point: Point, leverage: Leverage, policy: Policy, absorbed: float = 0.0) -> Diagnosed:
    """``absorbed`` is the share of the cells that effects use up which ``leverage`` leaves out."""
    source, likelihood = point.problem.source, point.problem.likelihood
    # Keeps one event in a cell of almost no weight from deciding the dispersion.
    min_weights = 1e-6 * point.layer_weights / source.n_pairs + np.finfo(source.dtype).tiny
    max_variance = policy.max_predictor_variance / max(point.dispersion, 1e-30)

    def kernel(cells: Cells) -> Terms:
        score, weight = point.residuals(cells)
        hat = leverage.on(weight, cells)
        scaled = weight + cells.tile.cut(min_weights).astype(weight.dtype)
        np.sqrt(np.divide(hat, scaled, out=scaled), out=scaled)
        scaled *= score
        sums = np.array([np.vdot(hat, hat)])
        matrices = [hat, scaled, np.square(scaled)]
        if not likelihood.linear:
            limit = np.asarray(max_variance * point.surface.on(cells).unit ** 2, weight.dtype)
            shift = np.minimum(hat, limit * weight)
            shift *= point.surface.mean_curvature(cells)
            sums = np.append(sums, cells.against_covariates(shift))
            matrices.insert(0, shift)
        return matrices, sums

    probes = [] if likelihood.linear else [point.regressors]
    shifts, sums, (hat, summed, squared) = margins_and_pairs(source, kernel, probes)
    mean_leverage = sums[0] / hat.sum()
    dispersion = squared.sum() / (hat.sum() - sums[0])
    if not dispersion > 0:
        exact_fit = Diagnostics(0.0, mean_leverage, 1.0, 0.0)
        return Diagnosed(point, leverage, exact_fit, np.zeros_like(point.params))

    unevenness = 0.0
    if likelihood.known_variance and source.weights is None:
        dispersion = 1.0
    else:
        by_weight = point.squared_scores / point.total_weight / (1 - mean_leverage)
        by_side = [_variation(squared.sum(axis=side), hat.sum(axis=side)) for side in (0, 1)]
        unevenness = max(*by_side, abs(np.log(by_weight / dispersion)))
        dispersion /= 1 - absorbed
    persistence = np.sum(summed**2) / squared.sum()
    score = point.vjp(shifts[0], sums[1:]) if shifts else np.zeros_like(point.params)
    figures = map(float, (dispersion, mean_leverage, persistence, unevenness))
    return Diagnosed(point, leverage, Diagnostics(*figures), -dispersion / 2 * score)


def _variation(totals: Array, weights: Array) -> float:
    """The weighted coefficient of variation of ``totals / weights``."""
    used = weights > 0
    second_moment = np.sum(totals[used] ** 2 / weights[used]) * weights.sum() / totals.sum() ** 2
    return float(np.sqrt(max(second_moment - 1, 0)))

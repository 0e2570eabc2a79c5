"""One sweep that says how far a fit is from large, even and independent data."""

from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.margins import Terms, margins_and_pairs
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides
from mlnet.inference.leverage import leverage
from mlnet.optimize.point import Point

#: An expansion in the error of the predictor says nothing once its variance is larger than this.
MOST_VARIANCE = 4.0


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


def diagnose(point: Point, variance: Sides) -> tuple[Diagnostics, Array]:
    """The diagnostics and, from the same sweep, the score ``J' (-w c q / 2)`` of the bias.

    ``q`` is the ``variance`` of the fitted predictor, and ``c`` the bend of the link.
    """
    source, likelihood = point.problem.source, point.problem.likelihood
    # Keeps one event in a cell of almost no weight from deciding the dispersion.
    least_weights = 1e-6 * point.layer_weights / source.n_pairs + np.finfo(source.dtype).tiny
    most_variance = MOST_VARIANCE / max(point.dispersion, 1e-30)

    def kernel(cells: Cells) -> Terms:
        score, weight = point.residuals(cells)
        hat = leverage(variance, weight, cells)
        scaled = weight + cells.tile.cut(least_weights).astype(weight.dtype)
        np.sqrt(np.divide(hat, scaled, out=scaled), out=scaled)
        scaled *= score
        sums = [np.vdot(hat, hat)]
        matrices = [hat, scaled, np.square(scaled)]
        if not likelihood.linear:
            most = np.asarray(most_variance * point.surface.on(cells).unit ** 2, weight.dtype)
            pull = np.minimum(hat, most * weight)
            pull *= point.surface.bend(cells)
            sums += [np.vdot(pull, x) for x in cells.covariates]
            matrices.insert(0, pull)
        return matrices, sums

    probes = [] if likelihood.linear else [point.regressors]
    pulls, sums, (hat, summed, squared) = margins_and_pairs(source, kernel, probes)
    mean_leverage = sums[0] / hat.sum()
    dispersion = squared.sum() / (hat.sum() - sums[0])
    if not dispersion > 0:
        return Diagnostics(0.0, mean_leverage, 1.0, 0.0), np.zeros_like(point.params)

    unevenness = 0.0
    if likelihood.known_variance:
        dispersion = 1.0
    else:
        by_weight = point.squared_scores / point.total_weight / (1 - mean_leverage)
        spreads = [_spread(squared.sum(axis=side), hat.sum(axis=side)) for side in (0, 1)]
        unevenness = max(*spreads, abs(np.log(by_weight / dispersion)))
    persistence = np.sum(summed**2) / squared.sum()
    score = point.pull(pulls[0], sums[1:]) if pulls else np.zeros_like(point.params)
    figures = map(float, (dispersion, mean_leverage, persistence, unevenness))
    return Diagnostics(*figures), -dispersion / 2 * score


def _spread(totals: Array, weights: Array) -> float:
    """The weighted coefficient of variation of ``totals / weights``."""
    used = weights > 0
    second_moment = np.sum(totals[used] ** 2 / weights[used]) * weights.sum() / totals.sum() ** 2
    return float(np.sqrt(max(second_moment - 1, 0)))

"""The power ``p`` in ``variance = scale * mean^p`` that the residuals of a log-link fit show.

With ``r = (y - mean)^2 / mean^p``, the power and the scale solve

    sum w (r - scale) = 0,    sum w (r - scale) log(mean) = 0.

These hold on average whatever the distribution. The weight ``w`` is one over the variance that
``r / scale`` has under a Tweedie distribution, ``2 + p (2 p - 1) scale mean^(p - 2)``. It discounts
the cells with tiny means, whose ``r`` is nearly always close to zero and now and then huge.
"""

from typing import NamedTuple

import numpy as np
from scipy import optimize

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import sweep
from mlnet.optimize.point import FittedPredictor

#: The quasi-likelihood takes another form at 1 and at 2, and these are as efficient.
MIN_POWER, MAX_POWER = 1.01, 1.99
#: A zero gains ``1 / (2 - p)`` times its information when its mean goes to zero, so near ``p = 2``
#: a fit gives up the flows to separate the zeros. That gain is held to this much for each cell.
MAX_GAIN_FROM_ZEROS = 4.0
MAX_SCALE_STEPS = 200
#: Cells are summed at these logs of their mean over the average response.
GRID = np.linspace(-30, 30, 241)


class ResidualTable(NamedTuple):
    """The residuals by the size of the mean, with a row for each set of layers that share a scale.

    Attributes
    ----------
    log_means : (m,)
        Relative to the row's average response, so that nothing here has a unit.
    counts, squares : (rows, m)
        The number of cells, and their sum of ``(y / mean - 1)^2``.
    zero_share
        The share of responses that are zero.
    """

    log_means: Array
    counts: Array
    squares: Array
    zero_share: float


def residual_table(surface: FittedPredictor, averages: Array, rows: Array) -> ResidualTable:
    """Tabulate the residuals in one sweep.

    ``rows`` gives each layer's row of the table, or -1 to leave the layer out, and ``averages``
    is each row's average response.
    """
    levels = np.log(averages)[rows][:, None, None]

    def kernel(cells: Cells) -> tuple[Array, Array, float]:
        level = cells.tile.cut(levels)
        used = cells.observed() & (rows[cells.tile.layers] >= 0)[:, None, None]
        log_mean = np.clip(surface.eta(cells) - level, GRID[0], GRID[-1])
        y, weights = cells.y, cells.weights()[used]
        squares = weights * np.square(y * np.exp(-log_mean - level) - 1)[used]
        if (prior := cells.prior_weights) is not None:
            squares *= prior[used]
        # Each cell is shared between its two nearest points, so the table is continuous in the fit.
        place = (log_mean[used] - GRID[0]) / (GRID[1] - GRID[0])
        below = np.minimum(place.astype(int), len(GRID) - 2)
        share = place - below
        present, row = np.unique(rows[cells.tile.layers], return_inverse=True)
        below += len(GRID) * np.repeat(row, used.sum(axis=(1, 2)))
        size = len(present) * len(GRID)
        sums = [
            np.bincount(below, values * (1 - share), size)
            + np.bincount(below + 1, values * share, size)
            for values in (weights, squares)
        ]
        return present, np.reshape(sums, (2, -1, len(GRID))), float(weights @ (y[used] == 0))

    table, zeros = np.zeros((2, len(averages), len(GRID))), 0.0
    for _, (present, sums, n_zeros) in sweep(surface.source, kernel, surface.source.tiles_in_use):
        table[:, present[present >= 0]] += sums[:, present >= 0]
        zeros += n_zeros
    zero_share = zeros / max(table[0].sum(), 1)
    table = table[:, table[1].any(axis=1)]
    filled = table[0].any(axis=0)
    return ResidualTable(GRID[filled], table[0][:, filled], table[1][:, filled], zero_share)


def variance_power(table: ResidualTable) -> float:
    """The root of the estimating equations, or the limit beyond which it lies."""
    highest = min(MAX_POWER, 2 - table.zero_share / MAX_GAIN_FROM_ZEROS)
    middle = 1.5
    if not (direction := _power_score(middle, table)):
        return middle
    limit = highest if direction > 0 else MIN_POWER
    if _power_score(limit, table) * direction >= 0:
        return float(limit)
    return float(optimize.brentq(_power_score, middle, limit, args=(table,), xtol=1e-10))


def error_ratio(table: ResidualTable, used: float, true: float) -> float:
    """About how many times larger the errors are at the power ``used`` than at the ``true`` one.

    This is the ratio for a factor that is common to all the means.
    """

    def total(exponent: float) -> float:
        return float(np.sum(table.counts * np.exp(exponent * table.log_means)))

    if not table.counts.size:
        return 1.0
    return float(np.sqrt(total(2 - 2 * used + true) * total(2 - true)) / total(2 - used))


def _power_score(power: float, table: ResidualTable) -> float:
    """The second equation, at the scales that solve the first."""
    if not table.counts.size:
        return 0.0
    information = np.exp((2 - power) * table.log_means)
    pearson = table.squares * information

    def solved(weights: Array) -> Array:
        sums = [np.sum(weights * each, axis=1, keepdims=True) for each in (pearson, table.counts)]
        return sums[0] / sums[1]

    scale = solved(information)
    for _ in range(MAX_SCALE_STEPS):
        weights = 1 / (2 + power * (2 * power - 1) * scale / information)
        scale, previous = solved(weights), scale
        if np.allclose(scale, previous, rtol=1e-10, atol=0):
            break
    return float(np.sum(weights * (pearson / scale - table.counts) * table.log_means))

"""Fitted means, and how well they fit."""

from collections.abc import Sequence

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides, sweep
from mlnet.optimize.point import Surface
from mlnet.predictor.factors import on_cells


def deviance(surface: Surface) -> float:
    """The sum of the unit deviances."""
    return surface.total(surface.likelihood.deviance) / surface.source.cells_per_observation


def saturated_loglike(surface: Surface, scale: float) -> float:
    """The log-likelihood of a model that fits every cell exactly."""
    total = surface.total(lambda y, eta: surface.likelihood.saturated_loglike(y, scale))
    return total / surface.source.cells_per_observation


def predict(surface: Surface, unknown: Sequence[Array], limits: Sides, mean: bool) -> Array:
    """``(T, n, n)``: the predictor or the mean in every cell, whether or not it counts.

    ``unknown`` marks the rows and columns that have no effect, and ``limits`` is the sample's.
    """

    def kernel(cells: Cells) -> Array:
        tile = cells.tile
        eta = on_cells(surface.thin, surface.coef, cells)
        if (offset := cells.offset) is not None:
            eta += offset
        eta[tile.senders(unknown[0])[:, :, None] | tile.receivers(unknown[1])[:, None]] = np.nan
        rows, columns = (
            tile.senders(limits.rows)[:, :, None],
            tile.receivers(limits.columns)[:, None],
        )
        if rows.any() or columns.any():
            # Of two infinite effects, the one that was set aside first is the larger.
            pull = sum(np.sign(side) / np.maximum(np.abs(side), 1) for side in (rows, columns))
            eta = np.where((rows != 0) | (columns != 0), pull * np.inf, eta)
        return surface.likelihood.mean(eta) if mean else eta

    result = np.empty(surface.source.shape)
    for tile, values in sweep(surface.source, kernel):
        result[tile] = values
    return result

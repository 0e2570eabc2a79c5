"""Fitted means, and how well they fit."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from mlnet._typing import Array
from mlnet.engine.source import Cells
from mlnet.engine.sweep import gathered, layer_sums
from mlnet.optimize.point import FittedPredictor
from mlnet.predictor.blocks import reciprocal
from mlnet.predictor.factors import on_cells


def user_weights(cells: Cells) -> Array:
    """The prior weights on a tile, in the user's unit."""
    prior = cells.prior_weights
    return np.broadcast_to(
        cells.source.weight_unit * (1 if prior is None else prior), cells.tile.shape
    )


def deviance(surface: FittedPredictor) -> float:
    """The sum of the unit deviances."""
    source = surface.source
    return surface.total("deviance") * source.weight_unit / source.cells_per_observation


def pearson_squares(surface: FittedPredictor) -> Array:
    """``(T,)``: the sum of the squared Pearson residuals in each layer, at unit scale."""

    def kernel(cells: Cells) -> list[Array]:
        score, weight = surface.residuals(cells)
        return [score**2 * reciprocal(weight) * surface.on(cells).working_scale]

    source = surface.source
    return layer_sums(source, kernel)[0] * source.weight_unit / source.cells_per_observation


def loglike(surface: FittedPredictor, scale: float | Array) -> float:
    """The log-likelihood at a scale for all layers, or one for each."""
    scales = np.reshape(scale, (-1, 1, 1))

    def kernel(cells: Cells) -> list[Array]:
        y, trials, weights = cells.y, cells.trials, user_weights(cells)
        values = surface.on(cells).loglike(y, surface.eta(cells), cells.tile.cut(scales), weights)
        if trials is not None:
            successes = np.where(trials > 1, y, 0) * trials
            choices = np.log1p(trials) + special.betaln(successes + 1, trials - successes + 1)
            values = trials * values - weights * choices
        return [cells.weigh(np.where(cells.observed(), values, 0))]

    return float(layer_sums(surface.source, kernel).sum()) / surface.source.cells_per_observation


def predict(
    surface: FittedPredictor, unknown: Sequence[Array], limits: Sequence[Array], mean: bool
) -> Array:
    """``(T, n, n)``: the predictor or the mean in every cell, whether or not it counts.

    ``unknown`` marks the cells that lack an effect, and ``limits`` are the sample's. Both list
    arrays that broadcast to the cells.
    """

    def kernel(cells: Cells) -> Array:
        tile = cells.tile
        eta = on_cells(surface.low_rank, surface.coef, cells)
        if (offset := cells.offset) is not None:
            eta += offset
        for lacking in unknown:
            eta[np.broadcast_to(tile.cut(lacking), eta.shape)] = np.nan
        infinite = [tile.cut(each) for each in limits if each.any()]
        likelihood = surface.on(cells)
        values, ends = (
            (likelihood.mean(eta), likelihood.limits) if mean else (eta, (-np.inf, np.inf))
        )
        if infinite:
            # Of two infinite effects, the one that was set aside first is the larger.
            pull = sum(np.sign(each) / np.maximum(np.abs(each), 1) for each in infinite)
            undecided = sum(np.abs(each) for each in infinite) > 0
            values = np.select([pull < 0, pull > 0, undecided], [*ends, np.nan], values)
        return values

    return gathered(surface.source, kernel)


def residuals(surface: FittedPredictor, kind: str) -> Array:
    """The ``"response"``, ``"pearson"`` or ``"deviance"`` residuals; NaN in unused cells."""

    def kernel(cells: Cells) -> Array:
        likelihood, y, eta = surface.on(cells), cells.y, surface.eta(cells)
        trials, values = 1 if cells.trials is None else cells.trials, y - likelihood.mean(eta)
        if kind == "pearson":
            score, weight = surface.unweighted(cells)
            values = np.copysign(
                score
                * np.sqrt(likelihood.working_scale * cells.source.weight_unit * reciprocal(weight)),
                values,
            )
        elif kind == "deviance":
            values = np.copysign(
                np.sqrt(trials * user_weights(cells) * likelihood.deviance(y, eta).clip(0)), values
            )
        else:
            values *= trials
        return np.where(cells.observed(), values, np.nan)

    return gathered(surface.source, kernel)

"""Regress each covariate on the fixed effects, to nearly full precision."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.design.sample import Sample
from mlnet.design.shape import ModelShape
from mlnet.engine.source import Cells
from mlnet.engine.sweep import layer_sums
from mlnet.families import Gaussian, likelihood_for
from mlnet.optimize.hessian import solve
from mlnet.optimize.point import Point
from mlnet.predictor.blocks import reciprocal
from mlnet.predictor.structure import Structure

#: The tolerance of the regression, relative to the covariate's variation within layers. It is close
#: to rounding error, so that exact collinearity can be told from near collinearity.
PRECISION = 1e-12
#: The relative error of a number that has been through a few operations in each precision.
SINGLE_ROUNDING, DOUBLE_ROUNDING = 2e-7, 2e-14


class Partialled(NamedTuple):
    """A covariate and its least-squares fit on the fixed effects.

    Attributes
    ----------
    effects
        The sender effects and the receiver effects, ``(T or 1, n)``, and the coefficients of any
        other regressors, which end with the absorbed effects.
    error
        A bound on the norm of the residuals that rounding alone would leave.
    """

    values: Array
    effects: tuple[Array, Array, Array]
    error: float

    def on(self, cells: Cells) -> Array:
        """The residuals on a tile, zero in the cells that do not count."""
        tile, (sender, receiver, coef) = cells.tile, self.effects
        rest = np.broadcast_to(tile.cut(self.values), tile.shape) - tile.senders(sender)[..., None]
        rest -= tile.receivers(receiver)[:, None]
        return cells.blank(cells.add_linear(rest, -coef))

    def without_regressors(self, count: int) -> "Partialled":
        """The same effects, without the first ``count`` coefficients."""
        sender, receiver, coef = self.effects
        return self._replace(effects=(sender, receiver, coef[count:]))


def effects_only(sample: Sample) -> Sample:
    """The sample without its covariates, in double precision."""
    source = replace(sample.source, covariates=(), varying=None, dtype=np.float64)
    return sample._replace(source=source)


def partial_out(sample: Sample, covariates: Sequence[Array]) -> list[Partialled]:
    """Fit each of the given covariates on the sample's effects and its own, with equal weights."""
    if not covariates:
        return []
    source, (n_layers, *n_nodes) = sample.source, sample.source.shape
    bare = replace(source, offset=None, trials=None, weights=None)
    rows, columns = (np.zeros((n_layers, n)) for n in n_nodes)
    coef = np.zeros(source.n_coef + source.absorbed.size)
    zero = Structure.without_dimensions(rows, columns, coef)
    problem, params = ModelShape((0, 0)).problem(
        sample._replace(source=bare), likelihood_for(Gaussian()), zero
    )
    point, counts = Point(problem, params), sample.counts.rows.sum(axis=1)

    def fit(values: Array) -> Partialled:
        (totals,) = layer_sums(bare, lambda cells: [cells.weights() * cells.tile.cut(values)])
        means = (totals * reciprocal(counts))[:, None, None]

        def centred(cells: Cells) -> Array:
            return cells.weights() * (cells.tile.cut(values) - cells.tile.cut(means))

        squares = layer_sums(bare, lambda cells: [np.square(centred(cells))]).sum()
        score = point.parameter_score(centred)
        fitted = problem.predictor.factors(solve(point, score, absolute=PRECISION**2 * squares)[0])
        size = np.sqrt(squares + counts @ means.ravel() ** 2)
        error = 10 * PRECISION * np.sqrt(squares) + _rounding(values) * size
        half = means[:, 0] / 2
        return Partialled(values, (fitted.row + half, fitted.column + half, fitted.coef), error)

    return list(map(fit, covariates))


def _rounding(values: Array) -> float:
    """The relative rounding error of a covariate.

    Stata and Parquet files often hold single precision. Whole numbers are taken to be exact.
    """
    with np.errstate(over="ignore"):
        single = all(np.array_equal(layer, layer.astype(np.float32)) for layer in values)
    whole = single and all(np.array_equal(layer, layer.round()) for layer in values)
    return SINGLE_ROUNDING if single and not whole else DOUBLE_ROUNDING

"""Each node's cells in one layer, regressed on what is known of its partners.

The fitted predictor is an offset, so the coefficients are departures from the fit. All nodes and
layers of one side take their Newton steps together, in one sweep over the cells for each step.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.margins import margins
from mlnet.engine.source import Cells
from mlnet.engine.sweep import Sides
from mlnet.inference.leverage import Leverage
from mlnet.optimize.point import FittedPredictor
from mlnet.predictor.blocks import (
    apply,
    invert,
    quadratic_form,
    reciprocal,
    squares,
    stack,
    unpack,
    with_ones,
)
from mlnet.predictor.factors import gram

#: The prior standard deviation of a departure, in units of the link. It keeps sparse rows finite.
PRIOR_DEPARTURE = 2.0
#: Newton's method ends with a step of less than this many squared standard errors.
TOLERANCE = 0.1
MAX_STEPS = 12
MAX_LEVERAGE = 0.9


class NodeRegressions(NamedTuple):
    """One regression for each layer and node.

    Attributes
    ----------
    coef : (T, k, n)
    covariance : (T, k, k, n)
        The HC3 sandwich over the node's partners.
    model_covariance : (T, k, k, n)
        The inverse information, times a dispersion for the node and one for the layer.
    df : (T, n)
        The degrees of freedom of the sandwich.
    estimated : (T, n)
        Marks the regressions that have more cells than coefficients.
    """

    coef: Array
    covariance: Array
    model_covariance: Array
    df: Array
    estimated: Array


def regress_nodes(
    surface: FittedPredictor,
    side: int,
    partners: Array,
    intercept: bool,
    counts: Array,
    precision: float = 0.0,
    last_step: float = 0.0,
) -> NodeRegressions:
    """Fit the regressions of the senders (``side=0``) or of the receivers.

    Parameters
    ----------
    partners : (T or 1, k, partners)
        The regressors.
    intercept
        Let the node's degree effect adjust as well.
    counts : (T, n)
        The number of cells in each regression.
    precision
        That of a normal prior on each coefficient, for regressors that may be collinear.
    last_step
        Newton's method may also end with a step of this root mean square, in units of the link.
    """
    rows = _Rows(surface, side, with_ones(partners, intercept))
    width, likelihood = partners.shape[1], surface.likelihood
    start, squared, weights = rows.at_fit()
    dispersion = squared.sum(axis=0) * reciprocal(weights.sum(axis=0))
    unit = np.reshape(likelihood.unit, (-1, 1))
    prior = precision * np.diag(np.arange(width + 1) < width)[None]
    if not likelihood.linear:
        spread = PRIOR_DEPARTURE * unit[..., None]
        prior = prior + gram(rows.regressors) / partners.shape[-1] / spread**2
    ridge = prior[..., None] * dispersion
    tolerance = np.maximum(TOLERANCE * dispersion, (last_step * unit) ** 2 * weights)
    coef, information = _maximize(rows, start, prior[..., None], dispersion, tolerance)

    inverse = invert(information + ridge)
    meat, squared_leverage = rows.sandwich_parts(coef, inverse)
    leverage, pearson = (np.sum(inverse * each, axis=(1, 2)) for each in (information, meat))
    estimated = counts > width + intercept
    # The prior counts as further data, so a coefficient that the cells miss keeps its spread.
    meat += ridge * dispersion
    covariance = np.einsum("tabn,tbcn->tacn", inverse, np.einsum("tabn,tbcn->tacn", meat, inverse))
    scale = rank_one(pearson * estimated, leverage * estimated)
    # Satterthwaite's count of the partners, each weighted by its leverage.
    df = np.maximum(leverage**2 * reciprocal(squared_leverage) - leverage, 1)
    return NodeRegressions(
        coef[:, :-1],
        covariance[:, :-1, :-1],
        inverse[:, :-1, :-1] * scale[:, None, None],
        df,
        estimated,
    )


class _Derivatives(NamedTuple):
    """Of each regression's log-likelihood: ``(T, k, n)`` and ``(T, k, k, n)``."""

    score: Array
    information: Array


def _maximize(
    rows: "_Rows", at: _Derivatives, prior: Array, dispersion: Array, tolerance: Array
) -> tuple[Array, Array]:
    """Newton's method from zero, which shortens a step that overshoots. Also the information."""
    coef, length, ridge = np.zeros_like(at.score), np.ones_like(tolerance), prior * dispersion
    for remaining in range(MAX_STEPS, -1, -1):
        score = at.score - apply(ridge, coef)
        step = apply(invert(at.information + ridge), score)
        decrement = np.sum(step * score, axis=1)
        done = rows.surface.likelihood.linear | (decrement <= tolerance)
        if done.all() or not remaining:
            break
        # No step is longer than the prior's standard deviation.
        reach = np.sqrt(np.sum(step * apply(prior, step), axis=1).clip(1))
        trial = coef + (length / reach)[:, None] * step
        new = rows.derivatives(trial)
        # Wolfe's curvature condition, which a score that is not finite fails.
        better = np.sum(step * (new.score - apply(ridge, trial)), axis=1) >= -decrement / 2
        better &= np.isfinite(new.information).all(axis=(1, 2))
        coef, length = np.where(better[:, None], trial, coef), np.where(better, 1, length / 2)
        at = _Derivatives(
            np.where(better[:, None], new.score, at.score),
            np.where(better[:, None, None], new.information, at.information),
        )
    return coef + done[:, None] * step, at.information


def rank_one(totals: Array, weights: Array) -> Array:
    """``(T, n)``: the ratios ``totals / weights``, as a node's factor times a layer's."""
    by_node = totals.sum(axis=0) * reciprocal(weights.sum(axis=0))
    by_layer = totals @ reciprocal(by_node) * reciprocal(weights @ (by_node > 0))
    return np.outer(by_layer, by_node)


class _Rows(NamedTuple):
    """Sums over each node's partners, with ``coef' regressors`` added to the predictor."""

    surface: FittedPredictor
    side: int
    regressors: Array

    def at_fit(self) -> tuple[_Derivatives, Array, Array]:
        """The derivatives at zero; and the sums of the cells' squared scores and information."""

        def kernel(cells: Cells) -> list[Array]:
            score, weight = self.surface.residuals(cells)
            return [score, weight, score**2]

        probes = [self.regressors, with_ones(squares(self.regressors)), self._ones]
        score, information, squared = self._sums(kernel, probes)
        return _Derivatives(score, unpack(information[:, :-1])), squared[:, 0], information[:, -1]

    def derivatives(self, coef: Array) -> _Derivatives:
        """NaN for a regression whose predictor leaves the link's range."""
        surface = self._moved(coef)

        def kernel(cells: Cells) -> list[Array]:
            score, weight = surface.residuals(cells)
            if surface.likelihood.interior is not None:
                score += 0 * surface.terms("loss", cells)
            return [score, weight]

        score, information = self._sums(kernel, [self.regressors, squares(self.regressors)])
        return _Derivatives(score, unpack(information))

    def sandwich_parts(self, coef: Array, inverse: Array) -> tuple[Array, Array]:
        """The meat, and the sum of the squared leverages."""
        surface, products = self._moved(coef), squares(self.regressors)
        variance = self._sides(quadratic_form(inverse), products).astype(surface.source.dtype)

        def kernel(cells: Cells) -> list[Array]:
            score, weight = surface.residuals(cells)
            leverage = Leverage(variance, MAX_LEVERAGE).on(weight, cells)
            score /= 1 - leverage
            return [np.square(score, out=score), np.square(leverage, out=leverage)]

        meat, squared_leverage = self._sums(kernel, [products, self._ones])
        return unpack(meat), squared_leverage[:, 0]

    @property
    def _ones(self) -> Array:
        return np.ones((1, 1, self.regressors.shape[-1]))

    def _sides(self, own: Array, partners: Array) -> Sides:
        return Sides(partners, own) if self.side else Sides(own, partners)

    def _moved(self, coef: Array) -> FittedPredictor:
        surface = self.surface
        low_rank = Sides(*map(stack, surface.low_rank, self._sides(coef, self.regressors)))
        return replace(surface, low_rank=low_rank.astype(surface.source.dtype))

    def _sums(self, kernel: Callable[[Cells], list[Array]], probes: Sequence[Array]) -> list[Array]:
        source = self.surface.source
        nothing = np.zeros((1, 0, source.shape[1 + self.side]))
        sides = [self._sides(nothing, probe) for probe in probes]
        return [both[self.side] for both in margins(source, lambda c: (kernel(c), ()), sides)[0]]

"""Ratios of fitted totals over blocks of pairs: between two periods, or under a scenario.

The change between two periods is split as in the logarithmic mean Divisia index (Ang 2004). A
pair's change in mean is the change in its predictor times the slope of the inverse link between
the two values. Each term of the predictor gets its own change times that slope, so the parts add
up exactly, and no order of the terms has to be chosen.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.engine.source import Cells, Source
from mlnet.engine.sweep import Sides, sweep
from mlnet.engine.tiles import Tile
from mlnet.families import Likelihood
from mlnet.inference.delta import DeltaMethod, Linearised, Spread
from mlnet.optimize.point import FittedPredictor
from mlnet.predictor.blocks import reciprocal
from mlnet.predictor.structure import Structure

#: The step of a central difference, on the scale of the link. It is accurate to eight digits.
STEP = 1e-4


class Ratio(NamedTuple):
    """Two totals over some cells, with the error of the logarithm of their ratio.

    Attributes
    ----------
    parts : (3, 2)
        The change due to the degree effects, the covariates and the latent term, over the first
        total; each with its standard error.
    observed
        The ratio of the responses' totals.
    """

    before: float
    after: float
    cells: int
    spread: Spread = Spread(np.nan, np.inf)
    parts: Array = np.full((3, 2), np.nan)
    observed: float = np.nan

    @property
    def is_defined(self) -> bool:
        return self.before > 0 and self.after > 0


class FittedLayers:
    """The fit in some layers, as ``(len(layers), n1, n2)`` arrays.

    Attributes
    ----------
    observed, used
        The cells that have a response, and those of them whose fixed effects are finite.
    y, eta, mean
        A cell that was set aside has its response as its mean, which is the limit of the fit.
    """

    def __init__(self, surface: FittedPredictor, data: Source, layers: Array) -> None:
        self.surface, self.layers = surface, layers
        rows, columns = (slice(0, n) for n in data.shape[1:])
        self._tiles = [Tile(slice(t, t + 1), rows, columns) for t in layers.tolist()]

        def kernel(cells: Cells) -> tuple[Array, ...]:
            given, eta, used = Cells(data, cells.tile), surface.eta(cells), cells.observed()
            y = given.y
            return given.observed(), used, y, eta, np.where(used, surface.on(cells).mean(eta), y)

        parts = zip(*(part for _, part in sweep(surface.source, kernel, self._tiles)), strict=True)
        self.observed, self.used, self.y, self.eta, self.mean = map(np.concatenate, parts)

    def covariate_term(self, source: Source) -> Array:
        """The source's covariates times their coefficients, plus its offset."""

        def kernel(cells: Cells) -> Array:
            values = cells.add_linear(np.zeros(cells.tile.shape), self.surface.coef)
            return values if cells.offset is None else values + cells.offset

        return np.concatenate([kernel(Cells(source, tile)) for tile in self._tiles])

    def against(self, source: Source, weights: Array) -> Array:
        """``(p,)``: the derivative in the coefficients of `covariate_term`, summed with weights."""
        pairs = zip(self._tiles, weights[:, None], strict=True)
        return np.sum([Cells(source, tile).against_covariates(w) for tile, w in pairs], axis=0)

    def with_varying_centred(self) -> Source:
        """The source with each varying covariate less its mean over these layers' cells.

        A change in its coefficient would otherwise count by the origin of the covariate, which is
        arbitrary for a logarithm.
        """
        source = self.surface.source
        centred = tuple(
            x - np.broadcast_to(x, source.shape)[self.layers][self.observed].mean()
            for x in source.covariates[source.n_common :]
        )
        return replace(source, covariates=source.covariates[: source.n_common] + centred)


def secant(likelihood: Likelihood, first: Array, second: Array) -> Array:
    """The slope of the inverse link between two predictors, or its derivative where they meet."""
    middle = (first + second) / 2
    half = np.maximum(np.abs(second - first) / 2, _step(likelihood) + STEP**2 * np.abs(middle))
    low, high = middle - half, middle + half
    return (likelihood.mean(high) - likelihood.mean(low)) / (high - low)


def _step(likelihood: Likelihood) -> float:
    return STEP * float(np.min(likelihood.unit))


class PeriodChange:
    """The change from the mean layer of one period to that of another.

    Each pair is averaged over the layers in which it is observed, and counts if it is observed in
    both periods.

    Parameters
    ----------
    later : (len(fit.layers),) bool
        Marks the layers of the second period.
    likelihood
        One with the link of all these layers.
    structure, node_weights
        The reported estimates, and the weights under which their positions have mean zero. These
        are zero if the positions are not centred.
    """

    def __init__(
        self,
        delta: DeltaMethod,
        fit: FittedLayers,
        later: Array,
        likelihood: Likelihood,
        structure: Structure,
        node_weights: Sides,
    ) -> None:
        self._delta, self._fit, self._node_weights = delta, fit, node_weights
        periods = [fit.observed & period[:, None, None] for period in (~later, later)]
        self._shared = periods[0].any(axis=0) & periods[1].any(axis=0)
        shares = [period * reciprocal(1.0 * period.sum(axis=0)) for period in periods]
        self._contrast = shares[1] - shares[0]
        self._means = [np.sum(share * fit.mean, axis=0) for share in shares]
        self._responses = [np.sum(share * fit.y, axis=0) for share in shares]
        self._source = fit.with_varying_centred()
        latent = structure.sender.T @ structure.connection[fit.layers] @ structure.receiver
        # With one layer subtracted, a term that is constant has a change of exactly zero.
        terms = (term - term[0] for term in (fit.covariate_term(self._source), latent))
        self._changes = [np.sum(self._contrast * term, axis=0) for term in terms]

        # A mean on a limit has an infinite degree effect, which then makes up the whole change.
        low, high = likelihood.limits
        inside = np.all([period.any(axis=0) for period in periods * fit.used], axis=0)
        inside &= np.all([(low < mean) & (mean < high) for mean in self._means], axis=0)
        with np.errstate(all="ignore"):
            slopes = np.where(fit.used, secant(likelihood, fit.eta, fit.eta), 0)
            ends, step = [likelihood.link(mean) for mean in self._means], 10 * _step(likelihood)
            self._secant = np.where(inside, secant(likelihood, *ends), 0)
            #: For each period, the derivative of its mean in each cell's predictor.
            self._mean_slopes = [share * slopes for share in shares]
            #: That of the secant.
            self._secant_slopes = np.zeros_like(slopes)
            for own, other, chain in zip(ends, ends[::-1], self._mean_slopes, strict=True):
                rise = secant(likelihood, own + step, other) - secant(likelihood, own - step, other)
                per_mean = rise / (2 * step) / secant(likelihood, own, own)
                self._secant_slopes += np.where(inside & np.isfinite(per_mean), per_mean, 0) * chain

    def of_block(self, block: Array) -> Ratio:
        """The change in the total over the pairs that an ``(n1, n2)`` array marks."""
        block, delta, fit = block & self._shared, self._delta, self._fit
        before, after = (float(mean[block].sum()) for mean in self._means)
        earlier, later = (float(y[block].sum()) for y in self._responses)
        observed = later / earlier if earlier > 0 else np.nan
        ratio = Ratio(before, after, int(block.sum()), observed=observed)
        if not ratio.is_defined:
            return ratio
        # All derivatives are divided by the first total.
        first, second = (block / before * slopes for slopes in self._mean_slopes)
        through_term = block / before * self._secant * self._contrast
        parts = [np.sum((self._secant * change)[block]) / before for change in self._changes]
        covariates, latent = (
            delta.gradient(fit.layers, block / before * change * self._secant_slopes - part * first)
            for part, change in zip(parts, self._changes, strict=True)
        )
        latent += delta.latent_gradient(fit.layers, self._centred(through_term))
        coef = fit.against(self._source, through_term) * self._changes[0][block].any()
        whole = delta.linearised(
            delta.gradient(fit.layers, second - after / before * first), 0 * coef
        )
        errors = [delta.linearised(covariates, coef), delta.linearised(latent, 0 * coef)]
        degrees = Linearised(*(total - a - b for total, a, b in zip(whole, *errors, strict=True)))
        parts.insert(0, after / before - 1 - sum(parts))
        bse, df = delta.spread(whole)
        return ratio._replace(
            spread=Spread(bse * before / after, df),
            parts=np.transpose([parts, [delta.spread(each).bse for each in (degrees, *errors)]]),
        )

    def _centred(self, weights: Array) -> Array:
        """The weights on the predictor that give these weights on its centred latent term."""
        rows, columns = (side * reciprocal(side.sum(keepdims=True)) for side in self._node_weights)
        weights = weights - rows[:, None] * weights.sum(axis=1, keepdims=True)
        return weights - columns * weights.sum(axis=2, keepdims=True)


class ScenarioChange:
    """The change from the fitted means to those under other covariates, with all effects fixed.

    Parameters
    ----------
    scenario
        The source of the fit, with the scenario's covariates and offset.
    counted : (len(fit.layers), n1, n2) bool
        The cells to add up, of those that are observed.
    """

    def __init__(
        self,
        delta: DeltaMethod,
        fit: FittedLayers,
        scenario: Source,
        counted: Array,
        likelihood: Likelihood,
    ) -> None:
        self._delta, self._fit, self._counted = delta, fit, counted & fit.observed
        moved = fit.eta + (fit.covariate_term(scenario) - fit.covariate_term(fit.surface.source))
        with np.errstate(all="ignore"):
            self._means = fit.mean, np.where(fit.used, likelihood.mean(moved), fit.mean)
            self._slopes = [
                np.where(fit.used, secant(likelihood, eta, eta), 0) for eta in (fit.eta, moved)
            ]
        pairs = zip(scenario.covariates, fit.surface.source.covariates, strict=True)
        self._differences = replace(scenario, covariates=tuple(new - old for new, old in pairs))

    def of_block(self, block: Array) -> Ratio:
        """The change in the total over the pairs that an ``(n1, n2)`` array marks."""
        cells, delta, fit = block & self._counted, self._delta, self._fit
        before, after = (float(mean[cells].sum()) for mean in self._means)
        ratio = Ratio(before, after, int(cells.sum()))
        if not ratio.is_defined:
            return ratio
        first, second = cells * self._slopes[0] / before, cells * self._slopes[1] / after
        coef = fit.against(self._differences, second)
        error = delta.linearised(delta.gradient(fit.layers, second - first), coef)
        return ratio._replace(spread=delta.spread(error))

"""Predictions with their intervals, residuals, and draws from the fit."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import patsy

from mlnet._typing import Array
from mlnet.data.recoding import at_cells
from mlnet.data.scenario import Scenario, build_scenario
from mlnet.engine.source import Cells
from mlnet.engine.sweep import gathered
from mlnet.engine.tiles import mirrored
from mlnet.errors import Refusal
from mlnet.families import Likelihood, Poisson
from mlnet.inference import fit_statistics
from mlnet.inference.covariance.sandwich import Sandwich
from mlnet.inference.prediction import EffectPatterns, absorbed_variance, predictor_variances
from mlnet.predictor.effects import effect_factors
from mlnet.results.base import critical_value
from mlnet.results.effects import degree_effects, pair_effects
from mlnet.results.fit import FittedModel
from mlnet.results.paths import check_paths_known


def scenario_for(fitted: FittedModel, exog: Any, scope: patsy.EvalEnvironment) -> Scenario:
    """The covariates and the offset that ``exog`` asks for. Every prediction starts here."""
    model = fitted.model
    scenario = build_scenario(exog, model.network, model.origin, model.formula_data, scope)
    if exog is not None:
        _check_estimable(fitted, scenario)
        check_paths_known(fitted, scenario)
    return _kept(fitted, scenario)


def _kept(fitted: FittedModel, scenario: Scenario) -> Scenario:
    kept = {name: scenario.covariates[name] for name in fitted.layout.regressors}
    return scenario._replace(covariates=kept)


def _check_estimable(fitted: FittedModel, scenario: Scenario) -> None:
    """Refuse to change a combination of the covariates that the fixed effects absorb."""
    network, cells = fitted.model.network, scenario.cells
    names = list(network.exog)
    for omitted, alias in zip(*fitted.estimate.redundancy, strict=True):
        change, size = np.zeros(1), np.zeros(1)
        for k in np.flatnonzero(alias).tolist():
            old, new = network.exog[names[k]], scenario.covariates[names[k]]
            old = old if cells is None else at_cells(old, cells, network.source.shape)
            change, size = change + alias[k] * (new - old), size + np.abs(alias[k] * old)
        if np.any(np.abs(change) > 1e-6 * size):
            raise Refusal(
                f"this scenario needs the coefficient of {names[omitted]}, which was omitted "
                "because the data cannot tell it from the fixed effects and the other covariates"
            )


def predict(fitted: FittedModel, scenario: Scenario, which: str = "mean") -> Array:
    """The ``"mean"`` or the ``"linear"`` predictor of each cell, or of each row of a table."""
    if which not in ("mean", "linear"):
        raise ValueError(f"which must be 'mean' or 'linear'; got {which!r}")
    covariates = tuple(scenario.covariates.values())
    if scenario.cells is None:
        return _predict_cells(fitted, covariates, scenario.offset, which == "mean")
    # Rows may share a cell, so their covariates are added to what the cell has without any.
    source, zeros = fitted.sample.source, (np.zeros((1, 1, 1)),) * len(covariates)
    effects = _predict_cells(fitted, zeros, None, False).ravel()[scenario.cells]
    linear = effects + (0 if scenario.offset is None else scenario.offset)
    with np.errstate(invalid="ignore"):
        for slopes, values in zip(source.slopes(fitted.structure.coef).T, covariates, strict=True):
            linear += at_cells(slopes[:, None, None], scenario.cells, source.shape) * values
    linear = np.where(np.isinf(effects), effects, linear)
    if which == "linear":
        return linear
    return _mean(fitted.likelihood, linear, _layer_numbers(fitted, scenario))


def fitted_means(fitted: FittedModel, layers: Array) -> Array:
    """``(len(layers), n1, n2)``: the means that `predict` gives without a scenario."""
    network = fitted.model.network
    scenario = _kept(fitted, Scenario(network.exog, network.offset))
    return _predict_cells(
        fitted, tuple(scenario.covariates.values()), scenario.offset, True, layers
    )


def _predict_cells(
    fitted: FittedModel,
    covariates: tuple[Array, ...],
    offset: Array | None,
    mean: bool,
    layers: Array | None = None,
) -> Array:
    source = replace(fitted.with_pair_effects(offset), covariates=covariates)
    senders, receivers = (degree_effects(fitted, side).isna() for side in (0, 1))
    unknown = [senders.to_numpy()[:, :, None], receivers.to_numpy()[:, None]]
    limits = [fitted.limits.rows[:, :, None], fitted.limits.columns[:, None]]
    if fitted.model.pair_effects:
        unknown.append(pair_effects(fitted).isna().to_numpy()[None])
        limits.append(fitted.sample.source.absorbed.on_cells(fitted.sample.absorbed_limits))
    surface = replace(fitted.surface, source=source)
    if layers is not None:
        surface = surface.select(layers)
        unknown, limits = (
            [x[layers] if len(x) > 1 else x for x in each] for each in (unknown, limits)
        )
    values = fit_statistics.predict(surface, unknown, limits, mean)
    if not source.has_diagonal:
        nodes = np.arange(source.shape[1])
        values[:, nodes, nodes] = np.nan
    return values


def _layer_numbers(fitted: FittedModel, scenario: Scenario) -> Array:
    """The layer of each entry on the first axis of a prediction."""
    source = fitted.model.network.source
    return (
        np.arange(source.shape[0]) if scenario.cells is None else scenario.cells // source.n_pairs
    )


def _mean(likelihood: Likelihood, linear: Array, layers: Array) -> Array:
    """The inverse of each layer's link, and the limit of the mean at an infinite predictor."""
    mean = np.empty_like(linear)
    for member, own in likelihood.members:
        where = own if isinstance(own, slice) else np.isin(layers, own)
        eta = linear[where]
        with np.errstate(all="ignore"):
            mean[where] = np.select(
                [eta == -np.inf, eta == np.inf], member.limits, member.mean(eta)
            )
    return mean


def _variance(fitted: FittedModel, covariance: Sandwich, scenario: Scenario) -> Array:
    """The variance of the linear predictor."""
    source, patterns = fitted.sample.source, None
    if fitted.model.form.degree_rank is not None:
        sides = zip(
            fitted.structure.effects, fitted.sample.grid, fitted.n_effect_factors, strict=True
        )
        patterns = [EffectPatterns(*effect_factors(*side)[1:]) for side in sides]

    def at_rows(values: Array) -> Array:
        return values if scenario.cells is None else at_cells(values, scenario.cells, source.shape)

    conditioning = fitted.estimate.influence.conditioning
    covariates = conditioning.apply(list(scenario.covariates.values()), source.absorbed, at_rows)
    variance = predictor_variances(covariance, patterns, covariates, scenario.cells)
    if source.absorbed:
        variance += at_rows(absorbed_variance(fitted.estimate, source.absorbed))
    return variance


def residuals(fitted: FittedModel, kind: str) -> Array:
    """The ``"response"``, ``"pearson"`` or ``"deviance"`` residual of every cell."""
    return fit_statistics.residuals(fitted.surface, kind)


def labelled(values: Array, index: pd.Index | None) -> Any:
    """A Series for the rows of a table, and otherwise the array."""
    return values if index is None else pd.Series(values, index)


def simulate(fitted: FittedModel, rng: Any) -> Array:
    """A response drawn from the fit, with independent cells. NaN where the data have none."""
    rng, network = np.random.default_rng(rng), fitted.model.network
    source, means = (
        network.source,
        predict(fitted, _kept(fitted, Scenario(network.exog, network.offset))),
    )
    observed = gathered(source, Cells.observed, bool) & ~np.isnan(means)
    drawn = np.full(source.shape, np.nan)
    scales = np.broadcast_to(fitted.layer_scales, source.shape)
    weights = gathered(source, fit_statistics.user_weights)
    for member, layers in fitted.likelihood.members:
        cells = np.zeros_like(observed)
        cells[layers] = observed[layers]
        trials = None
        if source.trials is not None:
            trials = np.broadcast_to(source.trials, source.shape)[cells]
        # Not every generator takes a mean of exactly zero.
        mean, own = means[cells] + 1e-300, weights[cells]
        if isinstance(member.family, Poisson):
            # A rate over as many periods as the weight says has the variance that the fit assumes.
            drawn[cells] = member.sample(mean * own, 1.0, trials, rng) / own
        else:
            drawn[cells] = member.sample(mean, scales[cells] / own, trials, rng)
    return drawn if fitted.model.directed else mirrored(drawn)


class Prediction:
    """Predicted means, and how well they are known.

    For a table each quantity is a Series with the table's index, and otherwise an array of the
    shape ``(T, n1, n2)``.

    Attributes
    ----------
    predicted_mean, linear
        The mean, and the linear predictor.
    se_linear
        The standard error of the linear predictor; zero where that is infinite.
    """

    def __init__(self, fitted: FittedModel, covariance: Sandwich, scenario: Scenario) -> None:
        self._network, self._likelihood = fitted.model.network, fitted.likelihood
        self._index, self._layers = scenario.labels, _layer_numbers(fitted, scenario)
        linear, errors = (
            predict(fitted, scenario, "linear"),
            np.sqrt(_variance(fitted, covariance, scenario)),
        )
        errors = np.select([np.isnan(linear), np.isinf(linear)], [np.nan, 0], errors)
        self.linear, self.se_linear = labelled(linear, self._index), labelled(errors, self._index)
        self.predicted_mean = labelled(_mean(self._likelihood, linear, self._layers), self._index)

    @cached_property
    def se_mean(self) -> Any:
        """The standard error of the mean, by the delta method."""
        step = 1e-3
        return labelled(
            np.abs(self._shifted(step) - self._shifted(-step)) / (2 * step), self._index
        )

    def conf_int(self, alpha: float = 0.05) -> tuple[Any, Any]:
        """Confidence limits for each mean.

        Parameters
        ----------
        alpha : float
            One less the coverage.

        Returns
        -------
        lower, upper : Series or array
        """
        ends = [self._shifted(sign * critical_value(alpha, np.inf)) for sign in (-1, 1)]
        return labelled(np.minimum(*ends), self._index), labelled(np.maximum(*ends), self._index)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """The means with their errors and limits, under statsmodels' column names.

        Parameters
        ----------
        alpha : float
            One less the coverage.

        Returns
        -------
        DataFrame
            Indexed like the table, or else by layer, sender and receiver.
        """
        columns = (self.predicted_mean, self.se_mean, *self.conf_int(alpha))
        names, index = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"], self._index
        if index is None:
            index = pd.MultiIndex.from_product(
                [self._network.layers, *self._network.nodes], names=["layer", "sender", "receiver"]
            )
        return pd.DataFrame(dict(zip(names, map(np.ravel, columns), strict=True)), index)

    def _shifted(self, errors: float) -> Array:
        linear = np.asarray(self.linear) + errors * np.asarray(self.se_linear)
        return _mean(self._likelihood, linear, self._layers)

"""Predictions with their intervals, residuals, and draws from the fit."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import patsy

from mlnet._typing import Array
from mlnet.data.scenario import changed_covariates
from mlnet.engine.source import Cells
from mlnet.engine.sweep import gathered
from mlnet.engine.tiles import mirrored
from mlnet.inference import fit_statistics
from mlnet.inference.prediction import EffectPatterns, predictor_variances
from mlnet.predictor.effects import effect_factors
from mlnet.results.parameters import ParameterResults, critical_value


class Prediction:
    """The means of all cells, and how well they are known. Arrays are ``(T, n1, n2)``.

    Attributes
    ----------
    predicted_mean, linear
        The mean, and the linear predictor.
    se_linear
        The standard error of the linear predictor; zero where that is infinite.
    """

    def __init__(
        self, results: "PredictionResults", mean: Array, linear: Array, variance: Array
    ) -> None:
        self._model, self._likelihood = results.model, results.likelihood
        self.predicted_mean, self.linear = mean, linear
        self.se_linear = np.where(
            np.isnan(linear), np.nan, np.where(np.isinf(linear), 0, np.sqrt(variance))
        )

    @cached_property
    def se_mean(self) -> Array:
        """The standard error of the mean, by the delta method."""
        step = 1e-3
        return np.abs(self._shifted(step) - self._shifted(-step)) / (2 * step)

    def conf_int(self, alpha: float = 0.05) -> tuple[Array, Array]:
        """The lower and the upper limit for each mean."""
        ends = [self._shifted(sign * critical_value(alpha, np.inf)) for sign in (-1, 1)]
        return np.minimum(*ends), np.maximum(*ends)

    def summary_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A row for each cell, with statsmodels' column names."""
        columns = (self.predicted_mean, self.se_mean, *self.conf_int(alpha))
        names = ["mean", "mean_se", "mean_ci_lower", "mean_ci_upper"]
        cells = pd.MultiIndex.from_product(
            [self._model.layers, *self._model.network.nodes], names=["layer", "sender", "receiver"]
        )
        return pd.DataFrame(
            {name: values.ravel() for name, values in zip(names, columns, strict=True)}, cells
        )

    def _shifted(self, errors: float) -> Array:
        known = np.isfinite(self.linear)
        with np.errstate(all="ignore"):
            values = self._likelihood.mean(
                np.where(known, self.linear + errors * self.se_linear, 0)
            )
        return np.where(known, values, self.predicted_mean)


class PredictionResults(ParameterResults):
    """The part of `LSMResults` that is about cells."""

    def predict(self, exog: Any = None, which: str = "mean") -> Array:
        """The fitted ``"mean"`` or ``"linear"`` predictor of every cell, ``(T, n1, n2)``.

        Missing cells and the diagonal are included. A cell that was set aside gets its limit. One
        whose covariate or effect is unknown gets NaN. A binomial mean is that of one trial.

        Parameters
        ----------
        exog : dict or DataFrame, optional
            Other covariates, with all effects held fixed. A dict gives new values by covariate
            name. A table is read with the model's formula, and changes the cells that it lists.
        """
        return self._predict(
            changed_covariates(self.model, exog, patsy.EvalEnvironment.capture(1)), which
        )

    def _predict(self, covariates: tuple[Array, ...], which: str) -> Array:
        if which not in ("mean", "linear"):
            raise ValueError(f"which must be 'mean' or 'linear'; got {which!r}")
        source = replace(self._with_pair_effects(self.model.network.offset), covariates=covariates)
        rows, columns = (effects.isna().to_numpy() for effects in map(self._effects, (0, 1)))
        unknown, limits = (
            [rows[:, :, None], columns[:, None]],
            [self._limits.rows[:, :, None], self._limits.columns[:, None]],
        )
        if self.model.pair_effects:
            unknown.append(self.pair_effects.isna().to_numpy()[None])
            limits.append(self.sample.pair_limits[None])
        return fit_statistics.predict(
            replace(self._surface, source=source), unknown, limits, which == "mean"
        )

    @property
    def fittedvalues(self) -> Array:
        """``predict()``."""
        return self.predict()

    def get_prediction(self, exog: Any = None) -> Prediction:
        """`predict` with standard errors and intervals for the means."""
        covariates = changed_covariates(self.model, exog, patsy.EvalEnvironment.capture(1))
        mean, linear = (self._predict(covariates, which) for which in ("mean", "linear"))
        source, form, patterns = self.estimate.influence.surface.source, self.model.form, None
        if form.degree_rank is not None:
            sides = zip(
                self.structure.effects, self.sample.grid, self._n_effect_factors, strict=True
            )
            patterns = [EffectPatterns(*effect_factors(*side)[1:]) for side in sides]
        # The influence may be that of covariates from which pair effects have been partialled out.
        shifted = zip(covariates, source.covariates, self.sample.source.covariates, strict=True)
        target = replace(
            source, covariates=tuple(new + (used - given) for new, used, given in shifted)
        )
        pair_dispersion = self.model.pair_effects * self.plan.diagnostics.dispersion
        return Prediction(
            self,
            mean,
            linear,
            predictor_variances(self.covariance, patterns, target, pair_dispersion),
        )

    @property
    def resid_response(self) -> Array:
        """The response less its mean; NaN in the cells that the fit did not use."""
        return fit_statistics.residuals(self._surface, "response")

    @property
    def resid_pearson(self) -> Array:
        """`resid_response` over the root of the variance function."""
        return fit_statistics.residuals(self._surface, "pearson")

    @property
    def resid_deviance(self) -> Array:
        """The signed root of each cell's deviance."""
        return fit_statistics.residuals(self._surface, "deviance")

    def simulate(self, rng: Any = None) -> Array:
        """A response drawn from the fit, with independent cells. NaN where the data have none."""
        rng, source, means = np.random.default_rng(rng), self.model.network.source, self.predict()
        observed = gathered(source, Cells.observed, bool) & ~np.isnan(means)
        drawn, scales = (
            np.full(source.shape, np.nan),
            np.broadcast_to(self.layer_scales, source.shape),
        )
        for member, layers in self.likelihood.members:
            cells = np.zeros_like(observed)
            cells[layers] = observed[layers]
            trials = (
                None
                if source.trials is None
                else np.broadcast_to(source.trials, source.shape)[cells]
            )
            # Not every generator takes a mean of exactly zero.
            drawn[cells] = member.sample(means[cells] + 1e-300, scales[cells], trials, rng)
        return drawn if self.model.directed else mirrored(drawn)

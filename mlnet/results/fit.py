"""The fitted predictor: degree effects, means, and how well they fit."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.engine.source import Source
from mlnet.engine.sweep import Sides
from mlnet.estimators.joint import refit_effects
from mlnet.design.sample import Sample
from mlnet.inference import fit_statistics
from mlnet.inference.estimate import Estimate
from mlnet.optimize.point import FittedPredictor
from mlnet.predictor.blocks import reciprocal
from mlnet.predictor.effects import effect_factors, layer_means, share_levels
from mlnet.predictor.structure import Structure
from mlnet.results.names import dimensions

if TYPE_CHECKING:
    from mlnet.models.multilayer import MultilayerLSM


class EffectFactors(NamedTuple):
    """``effects = level + scores @ loadings.T``, by layer and by node."""

    level: pd.Series
    scores: pd.DataFrame
    loadings: pd.DataFrame


class FitResults:
    """The part of `LSMResults` that needs no covariance."""

    def __init__(
        self, model: "MultilayerLSM", sample: Sample, estimate: Estimate, method: str
    ) -> None:
        self.model, self.sample, self.estimate, self.method = model, sample, estimate, method
        self.rank, self.degree_rank = model.form.rank, model.form.degree_rank
        self.likelihood = estimate.influence.surface.likelihood
        self.family = self.likelihood.family
        self.converged, self.iterations = estimate.converged, estimate.iterations
        self.plan, self.penalty = estimate.plan, estimate.plan.penalty
        self.degree_test, self.orthogonality = estimate.degree_test, estimate.orthogonality
        self.nobs, self.n_set_aside = sample.nobs, model.network.n_observed - sample.nobs
        self.df_model = model.form.count_parameters(sample) - 1
        self.df_resid = self.nobs - self.df_model - 1

    @cached_property
    def sender_effects(self) -> pd.DataFrame:
        """``beta``, layers by nodes. In each layer its mean equals that of ``alpha``."""
        return self._effects(0)

    @cached_property
    def receiver_effects(self) -> pd.DataFrame:
        """``alpha``, layers by nodes."""
        return self._effects(1)

    @cached_property
    def sender_effect_factors(self) -> EffectFactors:
        """The factors of ``sender_effects``, in a model with a ``degree_rank``."""
        return self._effect_factors(0)

    @cached_property
    def receiver_effect_factors(self) -> EffectFactors:
        """The factors of ``receiver_effects``, in a model with a ``degree_rank``."""
        return self._effect_factors(1)

    def _effects(self, side: int) -> pd.DataFrame:
        known = self.sample.active if self.model.degree_rank is None else self.sample.grid
        values = np.where(known[side], self.structure.effects[side], np.nan)
        limits = self._limits[side]
        values = np.where(limits == 0, values, np.copysign(np.inf, limits))
        return pd.DataFrame(values, self.model.layers, self.model.network.nodes[side])

    def _effect_factors(self, side: int) -> EffectFactors:
        if self.model.degree_rank is None:
            raise AttributeError(
                "free degree effects have no factors; give the model a degree_rank"
            )
        level, scores, loadings = effect_factors(
            self.structure.effects[side], self.sample.grid[side], self._n_effect_factors[side]
        )
        layers, active = self.model.layers, self.sample.layers[:, None]
        return EffectFactors(
            pd.Series(np.where(active, level, np.nan)[:, 0], layers),
            pd.DataFrame(np.where(active, scores, np.nan), layers, dimensions(len(loadings))),
            self._by_node(loadings, side),
        )

    @property
    def _n_effect_factors(self) -> Array:
        """Mode-3 effects also follow the positions."""
        form = self.model.form
        return np.add(form.degree_rank or 0, np.multiply(form.rank, form.mode3 and form.centred))

    @property
    def _limits(self) -> Sides:
        """The infinite effects; a model without effects has none."""
        return Sides(*(side * self.model.form.centred for side in self.sample.limits))

    def _by_node(self, values: Array, side: int) -> pd.DataFrame:
        known = np.where(self.sample.nodes[side], values, np.nan)
        return pd.DataFrame(known.T, self.model.network.nodes[side], dimensions(len(values)))

    @cached_property
    def fitted(self) -> tuple[Structure, Array | None]:
        """The reported estimates with the degree effects that suit them, and any pair effects."""
        estimate, form = self.estimate, self.model.form
        structure, pairs = estimate.structure, estimate.pair_effects
        if form.degree_rank is not None and not (form.mode3 and form.centred):
            return structure, pairs
        if self.plan.bias != "none":
            source = replace(self.sample.source, dtype=estimate.influence.surface.source.dtype)
            surface = FittedPredictor.at(
                _as_offset(source, source.offset, pairs), self.likelihood, structure.factors
            )
            structure = refit_effects(
                surface, structure, None if form.mode3 else estimate.uncorrected.effects
            )
        if not form.mode3:
            structure = share_levels(structure, self.sample.active)
        if pairs is not None:
            rows, columns = (
                layer_means(side.T, active.T)
                for side, active in zip(structure.effects, self.sample.active, strict=True)
            )
            pairs = pairs + rows + columns.T
            structure = structure._replace(
                sender_effects=structure.sender_effects - rows.T,
                receiver_effects=structure.receiver_effects - columns.T,
            )
        return structure, pairs

    @property
    def structure(self) -> Structure:
        return self.fitted[0]

    @cached_property
    def pair_effects(self) -> pd.DataFrame:
        """Senders by receivers. Each node's degree effects then have mean zero over the layers."""
        if (values := self.fitted[1]) is None:
            raise AttributeError("the model has no pair effects; give it pair_effects=True")
        limits, known = (
            self.sample.pair_limits,
            np.where(self.sample.pair_counts > 0, values, np.nan),
        )
        return pd.DataFrame(
            np.where(limits == 0, known, np.copysign(np.inf, limits)), *self.model.network.nodes
        )

    def _with_pair_effects(self, offset: Array | None) -> Source:
        return _as_offset(replace(self.sample.source, dtype=np.float64), offset, self.fitted[1])

    @cached_property
    def _surface(self) -> FittedPredictor:
        source = self._with_pair_effects(self.sample.source.offset)
        return FittedPredictor.at(source, self.likelihood, self.structure.factors)

    @cached_property
    def deviance(self) -> float:
        """The deviance at the reported estimates."""
        return fit_statistics.deviance(self._surface)

    @cached_property
    def layer_scales(self) -> Array:
        """`scale` as an array, ``(T or 1, 1, 1)``."""
        has_scale = self.likelihood.has_scale
        if self.estimate.scale is not None or not np.any(has_scale):
            return np.full((np.size(has_scale), 1, 1), self.estimate.scale or 1.0)
        squares = fit_statistics.pearson_squares(self._surface)
        counts = self.sample.counts.rows.sum(axis=1)
        if not np.ndim(has_scale):
            squares, counts = squares.sum(), counts.sum()
        df = counts * self.df_resid / counts.sum()
        return np.where(
            has_scale, np.reshape(squares * reciprocal(np.asarray(df)), (-1, 1, 1)), 1.0
        )

    @property
    def scale(self) -> Any:
        """Pearson's statistic over ``df_resid`` if the family has a scale, and otherwise 1.

        With a family for each layer this is a Series.
        """
        if not isinstance(self.family, list):
            return float(self.layer_scales.item())
        return pd.Series(self.layer_scales.ravel(), self.model.layers).where(self.sample.layers)

    @cached_property
    def llf(self) -> float:
        """The log-likelihood at the reported estimates, without any penalty."""
        scales = self.layer_scales.copy()
        for member, layers in self.likelihood.members:
            if member.linear:
                # As in statsmodels, a Gaussian variance is taken at its own maximum.
                scales[layers] *= self.df_resid / self.nobs
        if not scales.any():
            return np.inf
        return fit_statistics.loglike(self._surface, np.where(scales > 0, scales, 1))

    @property
    def _n_params(self) -> int:
        return (
            self.df_model + 1 + sum(member.nuisance.size for member, _ in self.likelihood.members)
        )

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return -2 * self.llf + 2 * self._n_params

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, from the log-likelihood."""
        return -2 * self.llf + float(np.log(self.nobs)) * self._n_params


def _as_offset(source: Source, offset: Array | None, pairs: Array | None) -> Source:
    if pairs is not None:
        offset = pairs[None] + (0 if offset is None else offset)
    return replace(source, offset=offset, pair_effects=False)

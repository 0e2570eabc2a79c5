"""The point estimates of a latent space model, and how well they fit.

Nothing here depends on the covariance type. This is also the only module of the results, but for
predictions and saving, that looks inside an `Estimate`.
"""

from dataclasses import replace
from functools import cached_property

import numpy as np

from mlnet._typing import Array
from mlnet.design.covariates import condition
from mlnet.design.sample import Sample
from mlnet.engine.absorbed import AbsorbedEffects
from mlnet.engine.source import Source
from mlnet.engine.sweep import Sides, serial_blas
from mlnet.estimators.nuisance import residuals_by_mean
from mlnet.estimators.scree import Scree, scree
from mlnet.families import Poisson
from mlnet.inference import fit_statistics
from mlnet.inference.contributions import pair_shares
from mlnet.inference.covariance.groups import Grouping
from mlnet.inference.covariance.sandwich import Sandwich
from mlnet.inference.estimate import Estimate
from mlnet.optimize.point import FittedPredictor
from mlnet.optimize.refit import refit_effects
from mlnet.predictor.blocks import reciprocal
from mlnet.predictor.effects import layer_means, share_levels
from mlnet.predictor.structure import Structure
from mlnet.residuals.variance_power import error_ratio, variance_power
from mlnet.results.protocol import Model


class FittedModel:
    """A model together with its estimates, as arrays.

    Attributes
    ----------
    clarity, clear_dimensions
        For the senders and the receivers: each dimension's signal-to-noise ratio, and whether it
        stands clear of the noise.
    clear_entries
        Marks the entries of a connection matrix both of whose dimensions are clear.
    """

    def __init__(self, model: Model, sample: Sample, estimate: Estimate) -> None:
        self.model, self.sample, self.estimate = model, sample, estimate
        self.layout, self.rank, self.plan = model.layout, model.form.rank, estimate.plan
        self.likelihood = estimate.influence.surface.likelihood
        self.n_set_aside = model.network.n_observed - sample.nobs
        self.df_model = model.form.count_parameters(sample) - 1
        self.df_resid = sample.nobs - self.df_model - 1
        self.clarity = estimate.clarity
        self.clear_dimensions = tuple(side > self.plan.policy.min_clarity for side in self.clarity)
        self.clear_entries = self.layout.within(*self.clear_dimensions)

    def covariance(self, grouping: Grouping) -> Sandwich:
        """The covariance of the estimates when the cells are grouped in this way."""
        if grouping.cov_type == "nonrobust":
            grouping = grouping._replace(
                scale=self.layer_scales
                / self.likelihood.working_scale
                / self.sample.source.weight_unit
            )
        with serial_blas():
            return Sandwich(
                self.estimate.influence, self.estimate.structure, grouping, self.plan.policy
            )

    # The connection matrices.

    @cached_property
    def connection(self) -> Array:
        """``(T, k1, k2)``."""
        return self.by_layer(self.estimate.structure.connection)

    def by_layer(self, values: Array) -> Array:
        """Values that are shaped like the matrices, with NaN in the layers that have none."""
        common = self.layout.common
        if common or (self.sample.layers.sum() == 1 and self.estimate.influence.normalised):
            # Normalising makes a single matrix diagonal; the rest is rounding error.
            values = np.where(np.eye(*self.rank) > 0, values, 0)
        return np.where(common | self.sample.layers[:, None, None], values, np.nan)

    @property
    def model_based_variances(self) -> Array:
        """``(T, k1 k2)``: the variances of the matrices' entries if all cells were independent."""
        information = self.estimate.influence.information.connection
        return self.plan.diagnostics.dispersion * reciprocal(information)

    def pair_shares(self, contrast: Array) -> Array:
        """Each pair's share of the squared size of a contrast between the layers' matrices."""
        clear = np.outer(*self.clear_dimensions).ravel()
        return pair_shares(self.estimate.influence, self.estimate.structure, contrast, clear)

    @cached_property
    def scree(self) -> Scree:
        """The singular values from which each rank can be judged."""
        with serial_blas():
            design = condition(self.sample, range(len(self.layout.regressors)))
            return scree(design.sample, self.model.likelihood)

    # The linear predictor.

    @cached_property
    def reported(self) -> tuple[Structure, Array | None]:
        """The reported estimates with the degree effects refitted to them, and any pair effects."""
        estimate, form = self.estimate, self.model.form
        structure, source = estimate.structure, self.sample.source
        pairs = estimate.absorbed.reshape(source.absorbed.shape) if source.absorbed else None
        if form.degree_rank is not None and not (form.mode3 and form.centred):
            return structure, pairs
        if self.plan.bias != "none":
            # The user's covariates may need every digit.
            dtype = np.float64 if source.covariates else estimate.influence.surface.source.dtype
            source = _as_offset(replace(source, dtype=dtype), source.offset, pairs)
            start = None if form.mode3 else structure.effects
            structure = refit_effects(source, self.likelihood, structure, start)
        if not form.mode3:
            structure = share_levels(structure, self.sample.active)
        if pairs is not None:
            rows, columns = (
                layer_means(side.T, active.T)
                for side, active in zip(structure.effects, self.sample.active, strict=True)
            )
            if self.model.pair_effects == "symmetric":
                rows = columns = (rows + columns) / 2
            pairs = pairs + rows + columns.T
            structure = structure._replace(
                sender_effects=structure.sender_effects - rows.T,
                receiver_effects=structure.receiver_effects - columns.T,
            )
        return structure, pairs

    @property
    def structure(self) -> Structure:
        """The `reported` estimates, but for pair effects."""
        return self.reported[0]

    @property
    def pair_effects(self) -> Array | None:
        """``(n1, n2)``, if the model has them. They include all of the mean latent term."""
        return self.reported[1]

    @property
    def n_effect_factors(self) -> Array:
        """The rank of each side's degree effects. Those of `Mode3LSM` also span the positions."""
        form = self.model.form
        return np.add(form.degree_rank or 0, np.multiply(form.rank, form.mode3 and form.centred))

    @property
    def limits(self) -> Sides:
        """The sign of each infinite degree effect, and zero for the finite ones."""
        return Sides(*(side * self.model.form.centred for side in self.sample.limits))

    def with_pair_effects(self, offset: Array | None) -> Source:
        """The cells in double precision, with any pair effects added to the given offset."""
        return _as_offset(replace(self.sample.source, dtype=np.float64), offset, self.pair_effects)

    @cached_property
    def surface(self) -> FittedPredictor:
        """The likelihood of the cells at the reported estimates."""
        source = self.with_pair_effects(self.sample.source.offset)
        return FittedPredictor.at(source, self.likelihood, self.structure.factors)

    # Goodness of fit.

    @cached_property
    def deviance(self) -> float:
        return fit_statistics.deviance(self.surface)

    @cached_property
    def layer_scales(self) -> Array:
        """``(T or 1, 1, 1)``: Pearson's estimate of the scale, or 1 in a family without one."""
        has_scale = self.likelihood.has_scale
        if self.estimate.scale is not None or not np.any(has_scale):
            return np.full((np.size(has_scale), 1, 1), self.estimate.scale or 1.0)
        squares = fit_statistics.pearson_squares(self.surface)
        counts = self.sample.counts.rows.sum(axis=1)
        if not np.ndim(has_scale):
            squares, counts = squares.sum(), counts.sum()
        df = counts * self.df_resid / counts.sum()
        return np.where(
            has_scale, np.reshape(squares * reciprocal(np.asarray(df)), (-1, 1, 1)), 1.0
        )

    @cached_property
    def llf(self) -> float:
        scales = self.layer_scales.copy()
        for member, layers in self.likelihood.members:
            if member.linear:
                # As in statsmodels, a Gaussian variance is taken at its own maximum.
                scales[layers] *= self.df_resid / self.sample.nobs
        if not scales.any():
            return np.inf
        return fit_statistics.loglike(self.surface, np.where(scales > 0, scales, 1))

    @cached_property
    def residual_power(self) -> tuple[float, float] | None:
        """For PPML: the residuals' variance power, and how many times smaller errors are at it."""
        likelihood = self.likelihood
        is_ppml = isinstance(likelihood.family, Poisson) and likelihood.log_link
        if not is_ppml or self.sample.source.dropped:
            return None
        table = residuals_by_mean(self.surface, self.sample, self.sample.layers)
        power = variance_power(table)
        return (power, error_ratio(table, 1, power)) if table.counts.size else None

    @property
    def n_params(self) -> int:
        """The number of parameters that information criteria count."""
        n_nuisance = sum(member.nuisance.size for member, _ in self.likelihood.members)
        return self.df_model + 1 + n_nuisance


def _as_offset(source: Source, offset: Array | None, pairs: Array | None) -> Source:
    if pairs is not None:
        offset = pairs[None] + (0 if offset is None else offset)
    return replace(source, offset=offset, absorbed=AbsorbedEffects())

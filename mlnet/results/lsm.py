"""One results class for every estimator."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special
from statsmodels.stats.contrast import ContrastResults

from mlnet._typing import Array
from mlnet.data.labels import as_text, near_matches
from mlnet.errors import Refusal
from mlnet.estimators.counting import count_parameters
from mlnet.estimators.joint import refit_effects
from mlnet.estimators.separation import Sample
from mlnet.inference import fit_statistics
from mlnet.inference.blockwise_covariance import BlockwiseCovariance
from mlnet.inference.clarity import CLEAR, clarity
from mlnet.inference.covariance import Contrasts, Spread
from mlnet.inference.estimate import Estimate
from mlnet.inference.exact_covariance import ExactCovariance
from mlnet.inference.pair_block import CovType, Grouping
from mlnet.inference.wald import joint_test, separate_tests
from mlnet.optimize.point import Surface
from mlnet.predictor.effects import effect_factors, share_levels
from mlnet.predictor.structure import Structure
from mlnet.report.summary import Summary
from mlnet.results import constraints, notes
from mlnet.results.hypothesis import WaldTest
from mlnet.results.names import Layout, dimensions
from mlnet.results.overview import summarize

if TYPE_CHECKING:
    from mlnet.models.multilayer import MultilayerLSM

SIDES = ("sender", "receiver")
#: `cov_params` refuses to form a matrix with more rows than this (3.2 GB).
MOST_COV_PARAMS = 20_000


class EffectFactors(NamedTuple):
    """``effects = level + scores @ loadings.T``, by layer and by node."""

    level: pd.Series
    scores: pd.DataFrame
    loadings: pd.DataFrame


class LSMResults:
    """A fitted multilayer latent space model.

    ``params`` holds the covariates, then each layer's connection matrix row by row, with names
    such as ``L1_2[1992]``. Positions are centred with ``Theta'Theta = n I``; ``sum_t L_t L_t'``
    and ``sum_t L_t' L_t`` are diagonal and decreasing; and the sign of each dimension gives its
    positions a positive third moment.

    Attributes
    ----------
    method, cov_type : str
    converged : bool
    iterations : int
    penalty : float
        The penalty that was used.
    plan : Plan
        Which corrections ran, how the starts ended, and the diagnostics behind those choices.
    clarity, clear_dimensions : (k1,) and (k2,) arrays
        Each dimension's strength over the most that noise would reach, and whether it passes 1.
    degree_test : ScoreTest or None
        The score test of ``degree_rank`` against free degree effects.
    use_t : bool
        Whether intervals and tests use estimated degrees of freedom.
    nobs : int
        The cells in the likelihood. An undirected pair counts once.
    n_set_aside : int
        The observed cells that were left out because a degree effect is infinite.
    df_model, df_resid : int
        As in statsmodels, ``df_model`` is the number of free parameters less one.
    """

    def __init__(
        self,
        model: "MultilayerLSM",
        sample: Sample,
        estimate: Estimate,
        method: str,
        cov_type: CovType,
        use_correction: bool,
    ) -> None:
        self.model, self.sample, self.estimate = model, sample, estimate
        self.method, self.cov_type = method, cov_type
        self.converged, self.iterations = estimate.converged, estimate.iterations
        self.plan, self.penalty = estimate.plan, estimate.plan.penalty
        self.degree_test, self.use_t = estimate.degree_test, use_correction
        self.nobs, self.n_set_aside = sample.nobs, model.network.n_observed - sample.nobs
        self.df_model = count_parameters(sample, model.rank, model.degree_rank) - 1
        self.df_resid = self.nobs - self.df_model - 1
        self.layout = Layout(list(model.exog), model.layers, model.rank, not model.directed)
        grouping = Grouping(
            cov_type, use_correction, self.scale if cov_type == "nonrobust" else 1.0
        )
        exact = grouping.clustered and estimate.influence.exact is not None
        self.covariance = (ExactCovariance if exact else BlockwiseCovariance)(
            estimate.influence, estimate.structure, grouping
        )
        self.clarity = clarity(
            estimate.uncorrected, estimate.influence.information, self.plan.diagnostics.dispersion
        )
        self.clear_dimensions = tuple(side > CLEAR for side in self.clarity)
        self.clear_entries = self.layout.within(*self.clear_dimensions)

    # Parameters

    @cached_property
    def params(self) -> pd.Series:
        """The coefficients and the entries of the connection matrices."""
        return self.layout.series(self.estimate.structure.coef, self.connection)

    @cached_property
    def bias(self) -> pd.Series:
        """What the bias correction subtracted from ``params``."""
        raw = self.estimate.uncorrected
        return self.layout.series(raw.coef, raw.connection) - self.params

    @cached_property
    def bse(self) -> pd.Series:
        """The standard errors of ``params``."""
        return self.layout.series(np.sqrt(self.covariance.coef.variance[0]), self.connection_bse)

    @cached_property
    def tvalues(self) -> pd.Series:
        """``params / bse``."""
        return self.params / self.bse

    @cached_property
    def pvalues(self) -> pd.Series:
        """Two-sided p-values for being zero; NaN in a dimension that is not clear of the noise."""
        return (2 * special.stdtr(self.df_inference, -np.abs(self.tvalues))).where(self._testable)

    @cached_property
    def df_inference(self) -> pd.Series:
        """The degrees of freedom of each t-statistic; infinite without the correction."""
        coef, connection = map(self._df, (self.covariance.coef, self.covariance.connection))
        return self.layout.series(coef[0], connection)

    def _df(self, spread: Spread) -> Array:
        return spread.df if self.use_t else np.full(spread.fourth.shape, np.inf)

    @cached_property
    def _testable(self) -> Array:
        entries = np.tile(self.clear_entries, len(self.layout.layers))
        return np.concatenate([np.ones(len(self.layout.covariates), dtype=bool), entries])

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals that cover with probability ``1 - alpha``, in the columns 0 and 1."""
        margin = _critical_value(alpha, self.df_inference) * self.bse
        return pd.DataFrame({0: self.params - margin, 1: self.params + margin})

    def cov_params(self) -> pd.DataFrame:
        """The covariance of ``params``. No other method forms this whole matrix."""
        if (size := len(self.params)) > MOST_COV_PARAMS:
            raise ValueError(
                f"the covariance of {size:,} parameters would take {8 * size**2 / 1e9:.1f} GB, and "
                f"the limit is {MOST_COV_PARAMS:,} parameters; use bse, t_test or wald_test"
            )
        everything = self.layout.contrasts(np.arange(size), sparse.eye_array(size, format="csr"))
        matrix = self.covariance.of_contrasts(everything)
        unestimated = self.params.isna().to_numpy()
        matrix[unestimated] = matrix[:, unestimated] = np.nan
        return pd.DataFrame(matrix, self.params.index, self.params.index, copy=False)

    @cached_property
    def connection(self) -> Array:
        """The matrices ``L_t``, ``(T, k1, k2)``."""
        return self._by_layer(self.estimate.structure.connection)

    @cached_property
    def connection_bse(self) -> Array:
        """Their standard errors."""
        variance = self.covariance.connection.variance
        return self._by_layer(np.sqrt(variance).reshape(self.connection.shape))

    def _by_layer(self, values: Array) -> Array:
        if self.sample.layers.sum() == 1:
            # Normalising makes a single matrix diagonal; the rest is rounding error.
            values = np.where(np.eye(*self.model.rank, dtype=bool), values, 0)
        return np.where(self.sample.layers[:, None, None], values, np.nan)

    # Positions

    @cached_property
    def sender_positions(self) -> pd.DataFrame:
        """``Theta``, nodes by dimension."""
        return self._by_node(self.estimate.structure.sender, 0)

    @cached_property
    def receiver_positions(self) -> pd.DataFrame:
        """``Phi``, nodes by dimension."""
        return self._by_node(self.estimate.structure.receiver, 1)

    @cached_property
    def sender_positions_bse(self) -> pd.DataFrame:
        """The standard errors of ``sender_positions``."""
        return self._by_node(np.sqrt(self.covariance.sender.variance.T), 0)

    @cached_property
    def receiver_positions_bse(self) -> pd.DataFrame:
        """The standard errors of ``receiver_positions``."""
        return self._by_node(np.sqrt(self.covariance.receiver.variance.T), 1)

    def position_cov(self, node: Any, side: str = "sender") -> pd.DataFrame:
        """The covariance of one node's position as a ``"sender"`` or as a ``"receiver"``."""
        nodes = self.model.nodes
        if node not in nodes:
            raise ValueError(f"unknown node {node!r}; {near_matches(node, as_text(nodes))}")
        index = nodes.get_loc(node)
        known = self.sample.nodes[_side_number(side)][index]
        block = getattr(self.covariance, side).blocks[index]
        axes = dimensions(len(block))
        return pd.DataFrame(np.where(known, block, np.nan), axes, axes)

    def position_conf_int(
        self, alpha: float = 0.05, side: str = "sender"
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The lower and the upper limits for each coordinate of one side's positions."""
        positions = getattr(self, f"{SIDES[_side_number(side)]}_positions")
        margin = getattr(self, f"{side}_positions_bse")
        margin = margin * _critical_value(alpha, self._df(getattr(self.covariance, side)))
        return positions - margin, positions + margin

    def _by_node(self, values: Array, side: int) -> pd.DataFrame:
        known = np.where(self.sample.nodes[side], values, np.nan)
        return pd.DataFrame(known.T, self.model.nodes, dimensions(len(values)))

    # Degree effects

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
        sample = self.sample
        known = sample.live if self.model.degree_rank is None else sample.grid
        values = np.where(known[side], self.structure.effects[side], np.nan)
        limits = sample.limits[side]
        values = np.where(limits == 0, values, np.copysign(np.inf, limits))
        return pd.DataFrame(values, self.model.layers, self.model.nodes)

    def _effect_factors(self, side: int) -> EffectFactors:
        if self.model.degree_rank is None:
            raise AttributeError(
                "free degree effects have no factors; give the model a degree_rank"
            )
        level, scores, loadings = effect_factors(
            self.structure.effects[side], self.sample.grid[side], self.model.degree_rank[side]
        )
        layers, live = self.model.layers, self.sample.layers[:, None]
        return EffectFactors(
            pd.Series(np.where(live, level, np.nan)[:, 0], layers),
            pd.DataFrame(np.where(live, scores, np.nan), layers, dimensions(len(loadings))),
            self._by_node(loadings, side),
        )

    # Fit

    @cached_property
    def structure(self) -> Structure:
        """The reported estimates, with the degree effects that go with them."""
        estimate = self.estimate
        if self.model.degree_rank is not None:
            return estimate.structure
        structure = estimate.structure
        if self.plan.bias != "none":
            start = estimate.uncorrected.effects
            structure = refit_effects(estimate.influence.surface, structure, start)
        return share_levels(structure, self.sample.live)

    @cached_property
    def _surface(self) -> Surface:
        source = replace(self.sample.source, dtype=np.float64)
        return Surface.at(source, self.model.likelihood, self.structure.factors)

    def predict(self, which: str = "mean") -> Array:
        """The fitted ``"mean"`` or ``"linear"`` predictor of every cell, ``(T, n, n)``.

        Missing cells and the diagonal are included. A cell that was set aside gets its limit. One
        whose covariate or degree effect is unknown gets NaN.
        """
        if which not in ("mean", "linear"):
            raise ValueError(f"which must be 'mean' or 'linear'; got {which!r}")
        network, surface = self.model.network, self._surface
        source = replace(
            surface.source, covariates=tuple(network.exog.values()), offset=network.offset
        )
        unknown = [effects.isna().to_numpy() for effects in map(self._effects, (0, 1))]
        return fit_statistics.predict(
            replace(surface, source=source), unknown, self.sample.limits, mean=which == "mean"
        )

    @property
    def fittedvalues(self) -> Array:
        """``predict()``."""
        return self.predict()

    @cached_property
    def deviance(self) -> float:
        """The deviance at the reported estimates."""
        return fit_statistics.deviance(self._surface)

    @cached_property
    def scale(self) -> float:
        """The residual variance of a Gaussian model, and 1 for other families."""
        return self.deviance / self.df_resid if self.model.likelihood.has_scale else 1.0

    @cached_property
    def llf(self) -> float:
        """The log-likelihood at the reported estimates, without any penalty."""
        scale = self.deviance / self.nobs if self.model.likelihood.has_scale else 1.0
        if not scale:
            return np.inf
        return fit_statistics.saturated_loglike(self._surface, scale) - self.deviance / (2 * scale)

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return -2 * self.llf + 2 * (self.df_model + 1)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, from the log-likelihood."""
        return -2 * self.llf + float(np.log(self.nobs)) * (self.df_model + 1)

    # Tests

    def wald_test(self, r_matrix: Any, *, scalar: Literal[True] = True) -> WaldTest:
        """Test linear restrictions jointly.

        Parameters
        ----------
        r_matrix : str, list of str, array or (array, array)
            As in statsmodels: ``"rta = 0, L1_1[1994] = L1_1[1995]"``, a matrix ``R``, or
            ``(R, q)`` for ``R params = q``. A string may also name whole matrices, as in
            ``"L[1994] = L[1995]"`` or ``"L[1994] = L[1995] = L[1996]"``.
        scalar : True
            Accepted as in statsmodels; the statistic is always a scalar.
        """
        if not scalar:
            raise ValueError("scalar=False is not supported: the statistic is always a scalar")
        restriction = constraints.independent_rows(self._restriction(r_matrix))
        note = notes.unclear(self) if restriction.whole_matrices else ""
        if not (count := len(restriction.values)):
            return WaldTest(0.0, 0, np.inf, restriction.text, note)
        wald = joint_test(
            self._contrasts(restriction),
            restriction.values,
            self.estimate.structure,
            self.covariance,
        )
        if wald.rank < count:
            raise Refusal(
                f"the {count} restrictions cannot be tested jointly: the data hold only "
                f"{wald.rank} independent directions for them; test fewer at once"
            )
        return WaldTest(wald.statistic, count, wald.df, restriction.text, note)

    def t_test(self, r_matrix: Any) -> ContrastResults:
        """Test linear restrictions one at a time; ``r_matrix`` is as in `wald_test`."""
        restriction = self._restriction(r_matrix)
        if not len(restriction.values):
            raise Refusal(notes.unclear(self))
        contrasts = self._contrasts(restriction)
        effect, spread, df = separate_tests(contrasts, self.estimate.structure, self.covariance)
        statistic = (effect - restriction.values) / spread
        if df is None:
            return ContrastResults(
                effect=effect, statistic=statistic, sd=spread, distribution="norm"
            )
        return ContrastResults(effect=effect, t=statistic, sd=spread, df_denom=df)

    def _restriction(self, r_matrix: Any) -> constraints.Restriction:
        restriction = constraints.parse(r_matrix, self.layout, self.clear_entries)
        for column in restriction.columns[self.bse.iloc[restriction.columns] == 0]:
            raise Refusal(f"{self.layout.names[column]} has no sampling error to test against")
        for column in restriction.columns[~self._testable[restriction.columns]]:
            raise Refusal(
                f"{self.layout.names[column]} belongs to a dimension that does not stand clear of "
                "the noise, so no test of it is valid; test whole matrices, or lower the rank"
            )
        return restriction

    def _contrasts(self, restriction: constraints.Restriction) -> Contrasts:
        contrasts = self.layout.contrasts(restriction.columns, restriction.matrix)
        for layer in contrasts.layers[~self.sample.layers[contrasts.layers]]:
            raise ValueError(f"layer {self.layout.layers[layer]} has no usable cell to test")
        return contrasts

    def summary(self, alpha: float = 0.05) -> Summary:
        """The report: the fit, the estimates, the largest changes and what was set aside."""
        return summarize(self, alpha)


def _side_number(side: str) -> int:
    if side not in SIDES:
        raise ValueError(f"unknown side {side!r}; {near_matches(side, SIDES)}")
    return SIDES.index(side)


def _critical_value(alpha: float, df: Any) -> Any:
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1; got {alpha}")
    return -special.stdtrit(df, alpha / 2)

"""The results of a latent space model: the public interface, with its documentation.

The work is done by the parts that it holds: a `FittedModel` for the point estimates, a `Sandwich`
for their errors, `Positions` for the nodes and a `LayerView` for the tests over layers.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import patsy
from scipy import sparse

from mlnet._typing import Array
from mlnet.design.sample import Sample
from mlnet.errors import Refusal
from mlnet.estimators.scree import Scree
from mlnet.inference.covariance.groups import Grouping
from mlnet.inference.covariance.sandwich import Sandwich
from mlnet.inference.estimate import Estimate
from mlnet.inference.wald import Wald, joint_test, separate_tests
from mlnet.report.summary import Summary
from mlnet.results import effects, figures, notes, prediction, storage
from mlnet.results.base import Results
from mlnet.results.changes import Change, largest_changes
from mlnet.results.constraints import Restriction
from mlnet.results.covariance_types import check_covariance_holds, choose_grouping
from mlnet.results.effects import EffectFactors
from mlnet.results.factors import ConnectionFactors, factor_connection
from mlnet.results.fit import FittedModel
from mlnet.results.hypothesis import WaldTest
from mlnet.results.layers import comparisons
from mlnet.results.layers.breaks import Breaks, BreakTest
from mlnet.results.layers.comparisons import Differences, LayerComparison
from mlnet.results.layers.groups import GroupComparison, LayerRegression, group_test
from mlnet.results.layers.view import LayerView
from mlnet.results.names import scree_table
from mlnet.results.overview import summarize
from mlnet.results.positions import Positions
from mlnet.results.prediction import Prediction
from mlnet.results.protocol import Model
from mlnet.results.regions import SIDES, Region, side_number
from mlnet.seeds import seed_from

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class LSMResults(Results):
    """A fitted multilayer latent space model, as `MultilayerLSM.fit` returns it.

    ``params`` holds the covariates, then each layer's connection matrix row by row, with names
    such as ``L1_2[1992]``.

    Attributes
    ----------
    model : MultilayerLSM or Mode3LSM
        With any ranks that were chosen.
    method, cov_type : str
    rank, degree_rank : (int, int)
        The ranks of the fit, whether given or chosen. ``degree_rank`` is ``None`` for free effects.
    family : Family or list of Family
        With any estimated ``var_power`` or ``alpha``.
    converged : bool
    iterations : int
    penalty : float
        The penalty that was used.
    plan : Plan
        Which corrections ran, how the starts ended, and the diagnostics behind those choices.
    clarity, clear_dimensions : (k1,) and (k2,) arrays
        Each dimension's strength over the most that noise alone would reach, and whether that ratio
        passes 1. Tests of matrices and of nodes use only the dimensions that do.
    degree_test : ScoreTest or None
        The score test of ``degree_rank`` against free degree effects.
    orthogonality : Orthogonality or None
        How far the data are from what the published method assumes.
    use_t : bool
        Whether intervals and tests use estimated degrees of freedom.
    nobs : int
        The cells in the likelihood. An undirected pair counts once.
    n_set_aside : int
        The observed cells that were left out because a degree or pair effect is infinite.
    df_model, df_resid : int
        As in statsmodels, ``df_model`` is the number of free parameters less one.

    Notes
    -----
    The term ``Theta L_t Phi'`` fixes its factors only up to a change of axes, so they are
    normalised. Positions are centred, with ``Theta'Theta = n I``; ``sum_t L_t L_t'`` and
    ``sum_t L_t' L_t`` are diagonal and decreasing; and the sign of each dimension gives its
    positions a positive third moment.

    Examples
    --------
    >>> import mlnet
    >>> data = mlnet.simulate(40, 4, rank=2, coef=[0.3], rng=0)
    >>> results = mlnet.MultilayerLSM(data.endog, data.exog, rank=2).fit()
    >>> list(results.params.index[:3])
    ['x1', 'L1_1[0]', 'L1_2[0]']
    >>> results.connection.shape, results.sender_positions.shape
    ((4, 2, 2), (40, 2))
    >>> results.compare_layers(1, 2).pvalue < 0.05
    True
    """

    def __init__(
        self,
        model: Model,
        sample: Sample,
        estimate: Estimate,
        method: str,
        grouping: Grouping,
        ranks_chosen: bool,
    ) -> None:
        check_covariance_holds(estimate.plan, grouping)
        self.fitted = fitted = FittedModel(model, sample, estimate)
        self.model: Any = model
        self.sample, self.estimate, self.layout = sample, estimate, fitted.layout
        self.method, self.ranks_chosen = method, ranks_chosen
        self.grouping, self.cov_type, self.use_t = grouping, grouping.cov_type, grouping.corrected
        self.rank, self.degree_rank = model.form.rank, model.form.degree_rank
        self.family = fitted.likelihood.family
        self.converged, self.iterations = estimate.converged, estimate.iterations
        self.plan, self.penalty = estimate.plan, estimate.plan.penalty
        self.degree_test, self.orthogonality = estimate.degree_test, estimate.orthogonality
        self.nobs, self.n_set_aside = sample.nobs, fitted.n_set_aside
        self.df_model, self.df_resid = fitted.df_model, fitted.df_resid
        self.clarity, self.clear_dimensions = fitted.clarity, fitted.clear_dimensions
        self.clear_entries = fitted.clear_entries
        self._adjacent: dict[str, Differences] = {}

    @cached_property
    def covariance(self) -> Sandwich:
        """The covariance as an operator; `cov_params` gives it as a matrix."""
        return self.fitted.covariance(self.grouping)

    def get_robustcov_results(self, cov_type: str, **cov_kwds: Any) -> "LSMResults":
        """The same estimates under another covariance, without a refit.

        Parameters
        ----------
        cov_type : str
        **cov_kwds
            As in `MultilayerLSM.fit`.

        Returns
        -------
        LSMResults
            What ``fit`` would have returned with these options. This object is unchanged.

        Examples
        --------
        >>> import mlnet
        >>> results = mlnet.MultilayerLSM(mlnet.simulate(40, 4, rng=0).endog, rank=2).fit()
        >>> two_way = results.get_robustcov_results("cluster", groups=("sender", "receiver"))
        >>> two_way.params.equals(results.params)
        True
        """
        grouping = choose_grouping(self.model, cov_type, cov_kwds, self.method)
        other = LSMResults(
            self.model, self.sample, self.estimate, self.method, grouping, self.ranks_chosen
        )
        other.fitted, other.covariance = self.fitted, self.fitted.covariance(grouping)
        return other

    # Coefficients and connection matrices.

    @cached_property
    def params(self) -> pd.Series:
        """The coefficients and the entries of the connection matrices."""
        return self.layout.series(self.estimate.structure.coef, self.connection)

    @cached_property
    def bse(self) -> pd.Series:
        """The standard errors of ``params``."""
        return self.layout.series(np.sqrt(self.covariance.coef.variance[0]), self.connection_bse)

    @cached_property
    def df_inference(self) -> pd.Series:
        """The degrees of freedom of each t-statistic; infinite without the correction."""
        if not self.use_t:
            return super().df_inference
        return self.layout.series(self.covariance.coef.df[0], self.covariance.connection.df)

    @cached_property
    def bias(self) -> pd.Series:
        """What the bias correction subtracted from ``params``."""
        raw = self.estimate.uncorrected
        return self.layout.series(raw.coef, raw.connection) - self.params

    @property
    def connection(self) -> Array:
        """The connection matrices ``L_t``, as a ``(T, k1, k2)`` array."""
        return self.fitted.connection

    @cached_property
    def connection_bse(self) -> Array:
        """The standard errors of ``connection``."""
        variance = self.covariance.connection.variance
        return self.fitted.by_layer(np.sqrt(variance).reshape(self.connection.shape))

    @cached_property
    def layer_rank(self) -> int:
        """The rank of the matrices across the layers: the model's, or as `select_rank` finds it."""
        if self.model.layer_rank is not None:
            return self.model.layer_rank
        return self.model.choose_layer_rank(self.plan.policy)

    def factor_connection(self, layer_rank: int | None = None) -> ConnectionFactors:
        """Write the connection matrices as ``vec(L_t) = M w_t``, the paper's Remark 2.

        ``M`` holds the leading singular vectors of the matrices, each divided by the root of its
        total sampling variance.

        Parameters
        ----------
        layer_rank : int, optional
            The number of columns of ``M``; by default ``results.layer_rank``.

        Returns
        -------
        ConnectionFactors
            The ``basis`` matrices, the ``scores`` ``w_t`` with ``scores_bse``, and the low-rank
            ``connection`` that they give.
        """
        if not any(self.rank):
            raise ValueError("a model with rank=0 has no connection matrices")
        count = self.layer_rank if layer_rank is None else layer_rank
        return factor_connection(self.fitted, self.covariance.connection, count)

    # Degree and pair effects.

    @cached_property
    def sender_effects(self) -> pd.DataFrame:
        """``beta``, layers by nodes. In each layer its mean equals that of ``alpha``."""
        return effects.degree_effects(self.fitted, 0)

    @cached_property
    def receiver_effects(self) -> pd.DataFrame:
        """``alpha``, layers by nodes."""
        return effects.degree_effects(self.fitted, 1)

    @cached_property
    def sender_effect_factors(self) -> EffectFactors:
        """The factors of ``sender_effects``, in a model with a ``degree_rank``."""
        return effects.degree_effect_factors(self.fitted, 0)

    @cached_property
    def receiver_effect_factors(self) -> EffectFactors:
        """The factors of ``receiver_effects``, in a model with a ``degree_rank``."""
        return effects.degree_effect_factors(self.fitted, 1)

    @cached_property
    def pair_effects(self) -> pd.DataFrame:
        """Senders by receivers. Each node's degree effects then have mean zero over the layers."""
        return effects.pair_effects(self.fitted)

    # Goodness of fit.

    @property
    def llf(self) -> float:
        """The log-likelihood at the reported estimates, without any penalty."""
        return self.fitted.llf

    @property
    def deviance(self) -> float:
        """The deviance at the reported estimates."""
        return self.fitted.deviance

    @property
    def scale(self) -> Any:
        """Pearson's statistic over ``df_resid`` if the family has a scale, and otherwise 1.

        With a family for each layer this is a Series.
        """
        scales = self.fitted.layer_scales
        if not isinstance(self.family, list):
            return float(scales.item())
        return pd.Series(scales.ravel(), self.model.layers).where(self.sample.layers)

    @property
    def aic(self) -> float:
        """Akaike's information criterion, ``-2 llf + 2 p`` for ``p`` parameters."""
        return -2 * self.llf + 2 * self.fitted.n_params

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, ``-2 llf + p log(nobs)``."""
        return -2 * self.llf + float(np.log(self.nobs)) * self.fitted.n_params

    # Nodes.

    @property
    def sender_positions(self) -> pd.DataFrame:
        """``Theta``, nodes by dimension."""
        return self._positions("sender").table

    @property
    def receiver_positions(self) -> pd.DataFrame:
        """``Phi``, nodes by dimension."""
        return self._positions("receiver").table

    @property
    def sender_positions_bse(self) -> pd.DataFrame:
        """The standard errors of ``sender_positions``."""
        return self._positions("sender").bse

    @property
    def receiver_positions_bse(self) -> pd.DataFrame:
        """The standard errors of ``receiver_positions``."""
        return self._positions("receiver").bse

    def position_cov(self, node: Any, side: str = "sender") -> pd.DataFrame:
        """The covariance matrix of one node's position.

        Parameters
        ----------
        node : label
        side : {"sender", "receiver"}

        Returns
        -------
        DataFrame
            Dimension by dimension; NaN if the node has no usable cell.
        """
        return self._positions(side).cov(node)

    def position_conf_int(
        self, alpha: float = 0.05, side: str = "sender"
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """A confidence interval for each coordinate of one side's positions.

        Parameters
        ----------
        alpha : float
            Each interval covers with probability ``1 - alpha``.
        side : {"sender", "receiver"}

        Returns
        -------
        lower, upper : DataFrame
            Nodes by dimension.
        """
        return self._positions(side).conf_int(alpha)

    def position_region(
        self, node: Any, alpha: float = 0.05, side: str = "sender", dimensions: Any = None
    ) -> Region:
        """The Wald confidence ellipsoid for a node's position.

        Parameters
        ----------
        node : label
        alpha : float
            The region covers with probability ``1 - alpha``.
        side : {"sender", "receiver"}
        dimensions : sequence of int, optional
            The coordinates, counted from 1; by default all.

        Returns
        -------
        Region
        """
        return self._positions(side).region(node, alpha, dimensions)

    def compare_nodes(self, a: Any, b: Any, side: str = "sender") -> WaldTest:
        """Test that two nodes have the same position, in the dimensions clear of the noise.

        Parameters
        ----------
        a, b : label
        side : {"sender", "receiver"}

        Returns
        -------
        WaldTest
            With a NaN p-value and a ``reason`` if no dimension is clear.
        """
        return self._positions(side).compare(a, b)

    # Layers.

    def compare_layers(self, a: Any, b: Any, alpha: float = 0.05) -> LayerComparison:
        """Test that two layers have exactly the same matrix, as a whole and entry by entry.

        Parameters
        ----------
        a, b : label
        alpha : float
            The level of Bonferroni's rule over the entries.

        Returns
        -------
        LayerComparison
            The Wald test of the whole matrix, its effect size, and a t-test for each entry.
        """
        return LayerComparison(self._view, a, b, alpha)

    def adjacent_tests(
        self, alpha: float = 0.05, correction: str | None = "holm", entrywise: bool = False
    ) -> pd.DataFrame:
        """Test each layer's matrix for being exactly equal to the one before.

        Parameters
        ----------
        alpha : float
            The level at which ``pvalue_adj`` rejects.
        correction : str or None
            For the number of tests: any method of statsmodels' ``multipletests``, or ``"fdr"``.
        entrywise : bool
            Take the largest t-statistic of any entry, with Bonferroni's p-value, in place of the
            Wald test. With ``correction=None`` this is the paper's section 4.2.

        Returns
        -------
        DataFrame
            By the later layer: ``statistic``, ``pvalue``, ``pvalue_adj``, ``reject``,
            ``effect_size`` and ``unusual``. A change is unusual if it is rejected and also stands
            out from the other changes. If a test cannot be made its p-values are NaN, and a
            further column gives the ``reason``.
        """
        differences = self.adjacent_differences(entrywise)
        return comparisons.adjacent_tests(self._view, differences, alpha, correction, entrywise)

    def pairwise_tests(self, alpha: float = 0.05, correction: str | None = "holm") -> pd.DataFrame:
        """Test every pair of layers for having exactly the same matrix.

        Parameters
        ----------
        alpha, correction
            As in `adjacent_tests`.

        Returns
        -------
        DataFrame
            By the ``first`` and the ``second`` layer: the columns of `adjacent_tests`, but for
            ``unusual``.
        """
        return comparisons.pairwise_tests(self._view, alpha, correction)

    def layer_distances(self) -> pd.DataFrame:
        """The effect size between every two layers.

        Returns
        -------
        DataFrame
            Layers by layers: the Frobenius norm of ``L_s - L_t`` over that of their mean. With pair
            effects the mean is not identified, and the norm is given alone.
        """
        return comparisons.layer_distances(self._view)

    def compare_groups(self, a: Any, b: Any, rng: Any = 0) -> GroupComparison | BreakTest:
        """Test that two groups of layers differ by no more than layers ordinarily vary.

        Parameters
        ----------
        a, b : list of labels
        rng : seed or Generator
            For any permutations or simulated critical values.

        Returns
        -------
        GroupComparison or BreakTest
            If one group comes wholly before the other in time, they are a break at a known date,
            and the result is that of `break_test` on their layers.
        """
        view = self._view
        return group_test(view, view.numbers(a), view.numbers(b), seed_from(rng))

    def regress_layers(self, formula: str, data: Any, rng: Any = 0) -> LayerRegression:
        """Regress the matrices on variables of the layers, with a joint test for each term.

        Parameters
        ----------
        formula : str
            Such as ``"~ weekend + holiday"``.
        data : DataFrame
            One row for each layer, with its label in the index or in a column. A table without
            labels must list the layers in the model's order.
        rng : seed or Generator
            For the permutations that are used when layers are few.

        Returns
        -------
        LayerRegression
        """
        scope = patsy.EvalEnvironment.capture(1)
        return LayerRegression(self._view, formula, data, scope, seed_from(rng))

    def break_test(
        self,
        at: Any = None,
        null: str = "drift",
        trim: float = 0.15,
        controls: Any = None,
        rng: Any = 0,
    ) -> BreakTest:
        """Test for one lasting break in the connection matrix.

        Parameters
        ----------
        at : label, optional
            The first layer of the new regime, if it is known.
        null : {"drift", "stationary", "constant"}
            What the matrices do without a break: a random walk plus noise, perhaps with a trend;
            stationary noise around one level; or nothing at all.
        trim : float
            The share of the layers at each end in which no break is looked for.
        controls : DataFrame, Series or array, optional
            Variables of the layers, such as a weekend dummy, matched as in `regress_layers`. A
            column that serves to match the layers is not a control.
        rng : seed or Generator
            For the simulated critical values.

        Returns
        -------
        BreakTest

        Examples
        --------
        >>> import mlnet
        >>> path = [[[1.0]]] * 6 + [[[1.5]]] * 6
        >>> data = mlnet.simulate(30, 12, connection=path, rng=0)
        >>> test = mlnet.MultilayerLSM(data.endog, rank=1).fit().break_test()
        >>> int(test.date), test.pvalue < 0.05
        (6, True)
        """
        return BreakTest(self._view, at, null, trim, controls, seed_from(rng))

    def find_breaks(
        self,
        null: str = "drift",
        min_size: int = 3,
        max_breaks: int | None = None,
        controls: Any = None,
        alpha: float = 0.05,
        rng: Any = 0,
    ) -> Breaks:
        """Find and date several lasting breaks in the connection matrix.

        Parameters
        ----------
        null, controls, rng
            As in `break_test`.
        min_size : int
            The fewest layers in a regime.
        max_breaks : int, optional
            5 by default.
        alpha : float
            The probability of reporting a break where there is none.

        Returns
        -------
        Breaks
        """
        return Breaks(self._view, null, min_size, max_breaks, controls, alpha, seed_from(rng))

    def adjacent_differences(self, entrywise: bool) -> Differences:
        """Each layer's matrix less the one before, as `adjacent_tests` uses them.

        Parameters
        ----------
        entrywise : bool
            Include the error in the normalised axes, which a test of whole matrices does not need.

        Returns
        -------
        Differences
            The estimates, their covariances and their degrees of freedom.
        """
        view, key = self._view, "entrywise" if entrywise else "whole"
        view.require_order("a comparison of adjacent layers")
        if key not in self._adjacent:
            earlier, later = view.order[:-1], view.order[1:]
            self._adjacent[key] = Differences.between(view, earlier, later, entrywise)
        return self._adjacent[key]

    @cached_property
    def largest_changes(self) -> tuple[list[Change], int]:
        return largest_changes(self.fitted, self.covariance, self._attempt)

    # Cells.

    def predict(self, exog: Any = None, which: str = "mean") -> Any:
        """Predict each row of a table, or every cell, with all effects held fixed.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            A pandas, Polars or Arrow table is read as the fitted one was, with its own offset and
            exposure. A dict gives new values for variables or covariates, by name: one value, an
            array that broadcasts to the cells, or a Series indexed like the fitted table.
        which : {"mean", "linear"}
            A binomial mean is that of one trial.

        Returns
        -------
        Series or array
            Indexed like the table, or else ``(T, n1, n2)``. Missing cells are predicted too, and a
            cell that was set aside gets its limit. NaN marks an ignored diagonal, and the cells
            whose covariate or effect is unknown.
        """
        scenario = prediction.scenario_for(self.fitted, exog, patsy.EvalEnvironment.capture(1))
        return prediction.labelled(
            prediction.predict(self.fitted, scenario, which), scenario.labels
        )

    @property
    def fittedvalues(self) -> Array:
        """``predict()``."""
        return self.predict()

    def get_prediction(self, exog: Any = None) -> Prediction:
        """`predict` with standard errors and intervals for the means.

        Parameters
        ----------
        exog : DataFrame or dict, optional
            As in `predict`.

        Returns
        -------
        Prediction
        """
        scenario = prediction.scenario_for(self.fitted, exog, patsy.EvalEnvironment.capture(1))
        return Prediction(self.fitted, self.covariance, scenario)

    @property
    def resid_response(self) -> Array:
        """The response less its mean; NaN in the cells that the fit did not use."""
        return prediction.residuals(self.fitted, "response")

    @property
    def resid_pearson(self) -> Array:
        """`resid_response` over the root of the variance function."""
        return prediction.residuals(self.fitted, "pearson")

    @property
    def resid_deviance(self) -> Array:
        """The signed root of each cell's deviance."""
        return prediction.residuals(self.fitted, "deviance")

    def simulate(self, rng: Any = None) -> Array:
        """Draw a response from the fit, with independent cells.

        Parameters
        ----------
        rng : seed or Generator, optional

        Returns
        -------
        (T, n1, n2) array
            NaN where the data have no response.
        """
        return prediction.simulate(self.fitted, rng)

    # Figures.

    def plot_connection(
        self, entry: str | None = None, alpha: float = 0.05, breaks: Any = "auto", ax: Any = None
    ) -> Any:
        """Draw each entry over the layers, with pointwise and simultaneous bands.

        Parameters
        ----------
        entry : str, optional
            Such as ``"L1_2"``. By default every entry gets a panel, or all share one given ``ax``.
        alpha : float
            The simultaneous band covers an entry in all layers at once, by Sidak's bound.
        breaks : "auto", list of labels, result of `find_breaks`, or None
            Marked with lines. By default those of ``find_breaks()``, where that can run.
        ax : Axes or array of Axes, optional

        Returns
        -------
        Axes or array of Axes
        """
        view = self._view
        if isinstance(breaks, str) and breaks == "auto":
            breaks = None
            with suppress(Refusal):
                breaks = self.find_breaks() if self.model.ordered and len(view.order) >= 6 else None
        dates = [] if breaks is None else getattr(breaks, "breaks", breaks)
        return figures.connection(self, view, entry, alpha, dates, ax)

    def plot_differences(
        self, entry: str | None = None, alpha: float = 0.05, ax: Any = None
    ) -> Any:
        """Draw each layer's entries less those of the layer before, as in the paper's Figure 5.

        Parameters
        ----------
        entry, ax
            As in `plot_connection`.
        alpha : float
            The wider intervals are Bonferroni's for the entries of one matrix. A difference is
            filled in if its wider interval excludes zero.

        Returns
        -------
        Axes or array of Axes
        """
        return figures.differences(self._view, self.adjacent_differences(True), entry, alpha, ax)

    def plot_positions(
        self,
        side: str = "sender",
        dimensions: tuple[int, int] = (1, 2),
        groups: Any = None,
        labels: bool = True,
        alpha: float | None = 0.05,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """Draw the nodes in two dimensions, with confidence ellipses.

        Parameters
        ----------
        side : {"sender", "receiver"}
        dimensions : (int, int)
            Counted from 1.
        groups : Series, dict or sequence, optional
            Colours the nodes; by label, or in the model's order.
        labels : bool
            Name the nodes, from the outside in, wherever a name covers no other.
        alpha : float or None
            Each ellipse covers with probability ``1 - alpha``. ``None`` leaves them out.
        ax : Axes, optional

        Returns
        -------
        Axes
        """
        nodes = self._positions(side)
        return figures.positions(nodes, self.model.directed, dimensions, groups, labels, alpha, ax)

    def plot_distances(self, ax: "Axes | None" = None) -> "Axes":
        """Draw a heat map of `layer_distances`.

        Parameters
        ----------
        ax : Axes, optional

        Returns
        -------
        Axes
        """
        from mlnet.report import plots

        return plots.distances(self.layer_distances(), not self.model.pair_effects, ax)

    @property
    def scree_values(self) -> Scree:
        """The singular values behind each rank; see `RankSelection.scree`."""
        return self.fitted.scree

    def plot_scree(self, ax: "Axes | None" = None) -> "Axes":
        """Draw each of `scree_values` over its first one, with the ranks of this fit filled in.

        Parameters
        ----------
        ax : Axes, optional

        Returns
        -------
        Axes
        """
        from mlnet.report import plots

        ranks = [*self.rank, self.model.layer_rank or 0, *(self.degree_rank or (0, 0))]
        return plots.scree(scree_table(self.scree_values), ranks, ax)

    # Tables and files.

    def summary(self, alpha: float = 0.05) -> Summary:
        """The report: the fit, the estimates, the largest changes and what was set aside.

        Parameters
        ----------
        alpha : float
            The intervals cover with probability ``1 - alpha``.

        Returns
        -------
        Summary
            It prints as text, and has ``as_html()``, ``as_latex()`` and ``as_csv()``.
        """
        return summarize(self, alpha)

    def to_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A tidy table of ``params``.

        Parameters
        ----------
        alpha : float
            The intervals cover with probability ``1 - alpha``.

        Returns
        -------
        DataFrame
            By parameter: ``term``, ``layer``, ``coef``, ``bse``, ``tvalue``, ``pvalue``, ``lower``
            and ``upper``.
        """
        layout, interval = self.layout, self.conf_int(alpha)
        labels = [None] if layout.common else list(self.model.layers)
        columns = {
            "term": layout.covariates + layout.stems * len(labels),
            "layer": pd.array(
                [None] * len(layout.covariates) + [t for t in labels for _ in layout.stems], object
            ),
            "coef": self.params,
            "bse": self.bse,
            "tvalue": self.tvalues,
            "pvalue": self.pvalues,
        }
        return pd.DataFrame(columns | {"lower": interval[0], "upper": interval[1]})

    def positions_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A tidy table of the positions.

        Parameters
        ----------
        alpha : float
            The intervals cover with probability ``1 - alpha``.

        Returns
        -------
        DataFrame
            ``side``, ``node``, ``dimension``, ``position``, ``bse``, ``lower`` and ``upper``.
        """
        sides = SIDES[: 1 + self.model.directed]
        parts = {side: self._positions(side).tidy(alpha) for side in sides}
        return pd.concat(parts, names=["side", "node", "dimension"]).reset_index()

    def save(self, path: str | os.PathLike[str], include_data: bool = True) -> None:
        """Write the results to one file, which `mlnet.load` reads.

        Parameters
        ----------
        path : str or path
            A file that is already there is replaced only once the new one is complete.
        include_data : bool
            Without the data, tables, figures and the tests over layers still work, but for the
            ``"constant"`` null. Whatever needs the cells then says so.
        """
        storage.write(self, path, include_data)

    # The parts.

    @cached_property
    def _view(self) -> LayerView:
        return LayerView(self.fitted, self.covariance)

    @cached_property
    def _sides(self) -> list[Positions]:
        return [Positions(self.fitted, self.covariance, side) for side in SIDES]

    def _positions(self, side: str) -> Positions:
        return self._sides[side_number(side)]

    # What `Results` needs.

    def _cov_matrix(self) -> Array:
        size = len(self.params)
        everything = self.layout.contrasts(np.arange(size), sparse.eye_array(size, format="csr"))
        return self.covariance.of_contrasts(everything)

    def _joint_test(self, restriction: Restriction) -> Wald:
        contrasts = self.layout.contrasts(restriction.columns, restriction.matrix)
        return joint_test(contrasts, restriction.values, self.estimate.structure, self.covariance)

    def _separate_tests(self, restriction: Restriction) -> tuple[Array, Array, Array | None]:
        contrasts = self.layout.contrasts(restriction.columns, restriction.matrix)
        return separate_tests(contrasts, self.estimate.structure, self.covariance)

    def _unclear(self) -> str:
        return notes.unclear(self.fitted)

    @property
    def _tested(self) -> Array:
        return self.clear_entries

    @property
    def _terms(self) -> Mapping[str, Sequence[str]]:
        return {
            name: [column for column in term.columns if column not in self.model.omitted]
            for name, term in self.model.terms.items()
        }

    @property
    def _f_denominator(self) -> float:
        return self.df_resid if self.cov_type in ("nonrobust", "HC0") else np.inf

"""The estimates, their errors and the goodness of fit, on which all other methods build."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from mlnet._typing import Array
from mlnet.design.sample import Sample
from mlnet.estimators.scree import Scree
from mlnet.inference.covariance.groups import Grouping
from mlnet.inference.covariance.sandwich import Sandwich
from mlnet.inference.estimate import Estimate
from mlnet.inference.wald import Wald, joint_test, separate_tests
from mlnet.results import effects, notes
from mlnet.results.base import Results
from mlnet.results.constraints import Restriction
from mlnet.results.covariance_types import check_covariance_holds
from mlnet.results.effects import EffectFactors
from mlnet.results.factors import ConnectionFactors, factor_connection
from mlnet.results.fit import FittedModel
from mlnet.results.layers.comparisons import Differences
from mlnet.results.layers.view import LayerView
from mlnet.results.names import scree_table
from mlnet.results.paths import CoefPath
from mlnet.results.positions import Positions
from mlnet.results.protocol import Model
from mlnet.results.regions import SIDES, side_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Estimates(Results):
    """The state of a fit. `LSMResults` lists the attributes."""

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

    def coef_path(self, term: str, alpha: float = 0.05) -> pd.DataFrame:
        """The coefficient of a ``varying`` term in each layer.

        Parameters
        ----------
        term : str
            One of the model's ``varying`` terms or, if it has several columns, one of those.
        alpha : float
            The intervals cover with probability ``1 - alpha``.

        Returns
        -------
        DataFrame
            By layer: ``coef``, ``bse``, ``tvalue``, ``pvalue``, ``lower`` and ``upper``. A
            reference layer has a coefficient and an error of zero. A layer in which the effects
            absorb the term has NaN.

        Notes
        -----
        Neighbouring layers share much of their error, so overlapping intervals do not show that
        nothing changed. Test a difference, as in ``t_test("x[1] = x[0]")``.

        Examples
        --------
        >>> import mlnet
        >>> data = mlnet.simulate(60, 3, rank=1, coef=[0.5], rng=0)
        >>> results = mlnet.MultilayerLSM(data.endog, data.exog, rank=1, varying=["x1"]).fit()
        >>> results.coef_path("x1")["coef"].round(1).tolist()
        [0.5, 0.5, 0.5]
        """
        path = CoefPath.of(self.fitted, self.covariance, term)
        return path.table(self.model.layers, alpha)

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
        """Senders by receivers.

        Each node's degree effects then have mean zero over the layers; with symmetric effects, the
        sum of its two degree effects has.
        """
        return effects.pair_effects(self.fitted)

    @cached_property
    def pair_asymmetry(self) -> pd.DataFrame:
        """With symmetric pair effects, the antisymmetric part of the mean latent term.

        The matrices are reported less their mean, and the pair effects hold only the symmetric part
        of that mean's term. This is the rest of the linear predictor. It is zero at rank 0.
        """
        return effects.pair_asymmetry(self.fitted)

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

    @cached_property
    def _view(self) -> LayerView:
        return LayerView(self.fitted, self.covariance)

    @cached_property
    def _sides(self) -> list[Positions]:
        return [Positions(self.fitted, self.covariance, side) for side in SIDES]

    def _positions(self, side: str) -> Positions:
        return self._sides[side_number(side)]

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
        own, omitted = self.model.network.coef_names, set(self.model.omitted)
        return {
            name: [each for column in term.columns for each in own[column] if each not in omitted]
            for name, term in self.model.terms.items()
        }

    @property
    def _f_denominator(self) -> float:
        return self.df_resid if self.cov_type in ("nonrobust", "HC0") else np.inf

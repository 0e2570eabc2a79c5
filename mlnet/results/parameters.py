"""The coefficients and the connection matrices, with their errors."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, special

from mlnet._typing import Array
from mlnet.arguments import checked_alpha
from mlnet.engine.sweep import Sides
from mlnet.design.sample import Sample
from mlnet.inference.blockwise_covariance import BlockwiseCovariance
from mlnet.inference.clarity import CLEAR, clarity
from mlnet.inference.clustered_covariance import ClusteredCovariance
from mlnet.inference.covariance import Covariance, VarianceBlocks
from mlnet.inference.estimate import Estimate
from mlnet.inference.exact_covariance import ExactCovariance
from mlnet.inference.pair_block import Grouping
from mlnet.predictor.structure import leading_directions
from mlnet.results.fit import FitResults
from mlnet.results.names import dimensions

if TYPE_CHECKING:
    from mlnet.models.multilayer import MultilayerLSM

#: `cov_params` refuses to form a matrix with more rows than this (3.2 GB).
MAX_COV_PARAMS = 20_000


class ConnectionFactors(NamedTuple):
    """``connection[t] = sum_r scores[t, r] basis[r]``: matrices of low rank across the layers.

    The basis is orthonormal, and ``scores_bse`` takes it as given.
    """

    basis: Array
    scores: pd.DataFrame
    scores_bse: pd.DataFrame
    connection: Array


class ParameterResults(FitResults):
    """The part of `LSMResults` that holds ``params``."""

    def __init__(
        self,
        model: "MultilayerLSM",
        sample: Sample,
        estimate: Estimate,
        method: str,
        grouping: Grouping,
        ranks_chosen: bool,
    ) -> None:
        super().__init__(model, sample, estimate, method)
        self.grouping, self.cov_type, self.use_t = grouping, grouping.cov_type, grouping.corrected
        self.ranks_chosen, self.layout = ranks_chosen, model.layout
        self.clarity = clarity(
            estimate.uncorrected, estimate.influence, self.plan.diagnostics.dispersion
        )
        if estimate.serial is not None:
            self.clarity = Sides(*map(np.divide, self.clarity, estimate.serial))
        self.clear_dimensions = tuple(side > CLEAR for side in self.clarity)
        self.clear_entries = self.layout.within(*self.clear_dimensions)

    @cached_property
    def covariance(self) -> Covariance:
        """The covariance as an operator; `cov_params` gives it as a matrix."""
        grouping, influence = self.grouping, self.estimate.influence
        if self.cov_type == "nonrobust":
            grouping = grouping._replace(scale=self.layer_scales / self.likelihood.working_scale)
        if self.cov_type == "pair" and influence.exact is not None:
            return ExactCovariance(influence, self.estimate.structure, grouping)
        kind = ClusteredCovariance if self.cov_type == "cluster" else BlockwiseCovariance
        return kind(influence, self.estimate.structure, grouping)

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

    def _df(self, spread: VarianceBlocks) -> Array:
        return spread.df if self.use_t else np.full(spread.fourth.shape, np.inf)

    @cached_property
    def _testable(self) -> Array:
        entries = np.tile(self.clear_entries, len(self.layout.matrices))
        return np.concatenate([np.ones(len(self.layout.covariates), dtype=bool), entries])

    def conf_int(self, alpha: float = 0.05) -> pd.DataFrame:
        """Intervals that cover with probability ``1 - alpha``, in the columns 0 and 1."""
        margin = critical_value(alpha, self.df_inference) * self.bse
        return pd.DataFrame({0: self.params - margin, 1: self.params + margin})

    def to_frame(self, alpha: float = 0.05) -> pd.DataFrame:
        """A tidy table of ``params``: each one's ``term`` and ``layer``, estimate and tests."""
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

    def cov_params(self) -> pd.DataFrame:
        """The covariance of ``params``. No other method forms this whole matrix."""
        check_cov_size(size := len(self.params))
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
        common = self.layout.common
        if common or (self.sample.layers.sum() == 1 and self.estimate.influence.normalised):
            # Normalising makes a single matrix diagonal; the rest is rounding error.
            values = np.where(np.eye(*self.rank) > 0, values, 0)
        return np.where(common | self.sample.layers[:, None, None], values, np.nan)

    @cached_property
    def layer_rank(self) -> int:
        """The rank of the matrices across the layers: the model's, or as `select_rank` finds it."""
        if self.model.layer_rank is not None:
            return self.model.layer_rank
        return self.model.choose_ranks(complete=True).layer_rank

    def factor_connection(self, layer_rank: int | None = None) -> ConnectionFactors:
        """The connection matrices as ``M w_t``, of low rank across the layers as in Remark 2.

        Each layer counts towards the basis by its precision. The default rank is ``layer_rank``.
        """
        if not any(self.rank):
            raise ValueError("a model with rank=0 has no connection matrices")
        count, active = self.layer_rank if layer_rank is None else layer_rank, self.sample.layers
        if count not in range(1, min(len(self.layout.entries), active.sum()) + 1):
            raise ValueError(
                f"layer_rank={count!r} is impossible for {active.sum()} matrices of "
                f"{len(self.layout.entries)} free entries"
            )
        flat, spread = self.connection.reshape(len(active), -1), self.covariance.connection
        basis = leading_directions(flat[active].T / np.sqrt(spread.variance[active].sum(axis=1)), count)
        basis *= np.copysign(1, basis[np.arange(count), np.abs(basis).argmax(axis=1)])[:, None]
        variance = np.einsum("ra,tab,rb->tr", basis, spread.blocks, basis)
        scores, errors = (
            pd.DataFrame(
                np.where(active[:, None], values, np.nan), self.model.layers, dimensions(count)
            )
            for values in (flat @ basis.T, np.sqrt(variance))
        )
        shape = self.connection.shape
        return ConnectionFactors(
            basis.reshape(count, *shape[1:]),
            scores,
            errors,
            (scores.to_numpy() @ basis).reshape(shape),
        )


def critical_value(alpha: float, df: Any) -> Any:
    """That of a two-sided t-test."""
    return -special.stdtrit(df, checked_alpha(alpha) / 2)


def check_cov_size(size: int) -> None:
    """Refuse to form the covariance of too many parameters."""
    if size > MAX_COV_PARAMS:
        raise ValueError(
            f"the covariance of {size:,} parameters would take {8 * size**2 / 1e9:.1f} GB, and the "
            f"limit is {MAX_COV_PARAMS:,} parameters; use bse, t_test or wald_test"
        )

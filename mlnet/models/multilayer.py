"""The generalised multilayer latent space model."""

import inspect
import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import patsy
from statsmodels.tools.sm_exceptions import ConvergenceWarning, ValueWarning

from mlnet._typing import Array
from mlnet.data.formula import column, evaluate
from mlnet.data.network import build_network
from mlnet.data.table import Placement
from mlnet.engine.sweep import serial_blas
from mlnet.errors import Refusal
from mlnet.estimators.counting import count_parameters
from mlnet.estimators.covariates import CovariateError
from mlnet.estimators.search import Settings
from mlnet.estimators.separation import Sample, usable_sample
from mlnet.families import Family, Gaussian, likelihood_for
from mlnet.models import options
from mlnet.optimize.newton import Stopping
from mlnet.predictor.structure import Structure
from mlnet.results import notes
from mlnet.results.lsm import LSMResults
from mlnet.results.names import Layout


class MultilayerLSM:
    """``y[t, i, j] ~ family(theta_i' L_t phi_j + beta_it + alpha_jt + x[t, i, j]' gamma)``.

    Parameters
    ----------
    endog : (T, n, n) array
        Layers first, then senders, then receivers. NaN or a mask marks a missing cell. The array
        is not copied, so leave it unchanged while the results are in use.
    exog : dict of name to array, optional
        Covariates that broadcast to ``endog``, each with one coefficient for all layers.
    rank : int or (int, int)
        The dimension of the sender and of the receiver positions. ``0`` is the gravity model.
    family : statsmodels family, optional
        ``Gaussian()`` (the default), ``Poisson()`` or ``Binomial()``, with its default link.
    degree_rank : int or (int, int), optional
        The number of factors in the sender and in the receiver effects, equation (5) of the
        paper. By default the effects are free in every layer.
    directed : bool, optional
        By default a network is undirected if every layer is exactly symmetric.
    self_loops : bool
        Whether the diagonal counts.
    offset, exposure : array, optional
        Added to the linear predictor, the exposure as its logarithm.
    nodes, layers : sequence, optional
        Labels; ``0, 1, ...`` by default.
    ordered : bool, optional
        Whether the layers are a sequence. By default numbers, dates, periods and ordered
        categoricals are.

    Examples
    --------
    >>> import mlnet
    >>> data = mlnet.simulate(60, 4, rank=2, rng=0)
    >>> results = mlnet.MultilayerLSM(data.endog, rank=2).fit()
    >>> results.wald_test("L[1] = L[2]").pvalue < 0.05
    True
    """

    def __init__(
        self,
        endog: Any,
        exog: Mapping[str, Any] | None = None,
        *,
        rank: int | tuple[int, int],
        family: Family | None = None,
        degree_rank: int | tuple[int, int] | None = None,
        directed: bool | None = None,
        self_loops: bool = False,
        offset: Any = None,
        exposure: Any = None,
        nodes: Any = None,
        layers: Any = None,
        ordered: bool | None = None,
    ) -> None:
        self.family = Gaussian() if family is None else family
        self.likelihood = likelihood_for(self.family)
        self.rank = options.rank_pair(rank, "rank", 0)
        self.degree_rank = None
        if degree_rank is not None:
            self.degree_rank = options.rank_pair(degree_rank, "degree_rank", 1)
        self.network = network = build_network(
            endog,
            exog,
            self.likelihood,
            directed=options.flag(directed, "directed", optional=True),
            self_loops=options.flag(self_loops, "self_loops"),
            offset=offset,
            exposure=exposure,
            nodes=nodes,
            layers=layers,
            ordered=options.flag(ordered, "ordered", optional=True),
        )
        self.endog, self.exog = network.source.y, network.exog
        self.nodes, self.layers = network.nodes, network.layers
        self.directed, self.ordered = not network.source.symmetric, network.sequence is not None
        self.endog_names = "y"
        self.formula: str | None = None
        #: How many cells had no row in the table, and what they were taken to be.
        self.absent: tuple[int, str] = (0, "missing")
        options.check_structure(self.degree_rank, bool(self.exog))
        n_nodes = (len(self.nodes),) * 2
        options.check_ranks(
            self.rank, self.degree_rank, len(self.layers), n_nodes, not self.directed
        )

    @property
    def exog_names(self) -> list[str]:
        """The names of ``params``, where statsmodels' tools look for them."""
        return list(Layout(list(self.exog), self.layers, self.rank, not self.directed).names)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: pd.DataFrame,
        *,
        sender: str,
        receiver: str,
        layer: str,
        absent: str | None = None,
        duplicates: str = "raise",
        **kwargs: Any,
    ) -> Self:
        """Build the model from a table with one row for each cell.

        Parameters
        ----------
        formula : str
            A patsy formula, such as ``"trade ~ np.log(dist) + rta"`` or ``"y ~ 1"``. It is Python
            code, and sees the caller's names.
        data : DataFrame
        sender, receiver, layer : str
            The columns that hold the labels.
        absent : {"zero", "missing"}, optional
            What a cell without a row is. By default it is zero for counts and binary data if the
            table lists no zero, and missing otherwise.
        duplicates : {"raise", "sum"}
            What to do with several rows for one cell.
        **kwargs
            The keywords of the constructor. ``offset`` and ``exposure`` are column names or have
            one value per row; ``nodes`` and ``layers`` are the full sets of labels.
        """
        for key in kwargs:
            options.one_of(key, list(inspect.signature(cls).parameters)[2:], "keyword")
        options.one_of(absent, (None, "zero", "missing"), "absent")
        options.one_of(duplicates, ("raise", "sum"), "duplicates")
        if not isinstance(data, pd.DataFrame):
            raise TypeError(f"data must be a pandas DataFrame; got {type(data).__name__}")
        if data.empty:
            raise ValueError("the table has no rows")
        likelihood = likelihood_for(
            Gaussian() if kwargs.get("family") is None else kwargs["family"]
        )
        design = evaluate(formula, data, patsy.EvalEnvironment.capture(1))
        shifts = {
            name: _per_row(data, kwargs[name], name)
            for name in ("offset", "exposure")
            if kwargs.get(name) is not None
        }
        n_regressors = len(design.covariates) + len(shifts)
        placement = Placement(
            data,
            {"sender": sender, "receiver": receiver, "layer": layer},
            nodes=kwargs.get("nodes"),
            layers=kwargs.get("layers"),
            directed=kwargs.get("directed"),
            self_loops=bool(kwargs.get("self_loops")),
            n_arrays=1 + 2 * n_regressors,
        )
        meaning = placement.meaning_of_absent(absent, design.response, likelihood, n_regressors > 0)
        endog = placement.response(design.response, meaning, duplicates)
        exog = {name: placement.regressor(x, name) for name, x in design.covariates.items()}
        if "offset" in shifts:
            kwargs["offset"] = placement.regressor(shifts["offset"], "the offset")
        if "exposure" in shifts:
            kwargs["exposure"] = placement.exposure(shifts["exposure"])
        model = cls(endog, exog, **kwargs | {"nodes": placement.nodes, "layers": placement.layers})
        model.formula, model.endog_names = formula, design.name
        model.absent = (placement.n_absent, meaning)
        return model

    def fit(
        self,
        method: str | None = None,
        *,
        cov_type: str | None = None,
        cov_kwds: Mapping[str, Any] | None = None,
        bias_correction: bool = True,
        start_params: LSMResults | None = None,
        n_starts: int | None = None,
        penalty: float | None = None,
        maxiter: int = 200,
        tol: float | None = None,
        rng: Any = 0,
        n_jobs: int | None = None,
        disp: bool = False,
    ) -> LSMResults:
        """Estimate the model.

        Parameters
        ----------
        method : {"joint", "fusion"}, optional
            Fusion if the model has a ``degree_rank``, and the joint likelihood if not.
        cov_type : {"pair", "HC0", "nonrobust"}, optional
            The default, ``"pair"``, clusters by unordered pair across all layers.
        cov_kwds : dict, optional
            ``{"use_correction": False}`` turns off the small-sample correction of ``"pair"``.
        bias_correction : bool
            Subtract the second-order bias from all estimates.
        start_params : LSMResults, optional
            An earlier fit of the same shape to start from.
        n_starts : int, optional
            How many starting values to try. By default several, if there may be several maxima.
        penalty : float, optional
            ``c`` in the penalty ``c / (2 n) * sum_t |Theta L_t Phi'|^2``, in units of the
            dispersion. By default there is none unless the estimates run away.
        maxiter : int
            The most Newton steps in one maximisation.
        tol : float, optional
            The Newton decrement over the dispersion at which to stop: 1e-9 by default, and 1e-3
            from a million cells on.
        rng : seed or Generator
            For the starting values and the sign flips.
        n_jobs : int, optional
            Threads; one for each core by default. The results do not depend on it.
        disp : bool
            Show a progress bar.
        """
        from tqdm import tqdm

        method = options.choose_method(method, self.degree_rank)
        chosen_cov, use_correction = options.choose_covariance(cov_type, cov_kwds)
        source = replace(self.network.source, n_jobs=options.choose_threads(n_jobs))
        tol = options.not_negative(tol, "tol")
        with serial_blas(), tqdm(desc="Newton steps", disable=not disp) as progress:
            stopping = Stopping(
                options.whole_number(maxiter, "maxiter", 0),
                options.default_tolerance(source) if tol is None else tol,
                progress.update,
            )
            settings = Settings(
                stopping,
                options.not_negative(penalty, "penalty"),
                None if n_starts is None else options.whole_number(n_starts, "n_starts", 1),
                options.flag(bias_correction, "bias_correction"),
                int(np.random.default_rng(rng).integers(2**63)),
            )
            sample = usable_sample(source, self.likelihood)
            self._check_sample(sample)
            precision = options.working_precision(sample)
            sample = sample._replace(source=replace(sample.source, dtype=precision))
            start = self._start(start_params, sample)
            try:
                estimate = options.estimate(
                    sample, self.likelihood, self.rank, self.degree_rank, settings, start
                )
            except CovariateError as error:
                names = ", ".join(list(self.exog)[index] for index in error.indices)
                raise Refusal(error.template.format(names)) from None
            options.check_covariance_holds(estimate.plan, use_correction)
            results = LSMResults(self, sample, estimate, method, chosen_cov, use_correction)
        if note := notes.convergence(results):
            warnings.warn(note, ConvergenceWarning, stacklevel=2)
        if note := notes.unestimated(results):
            warnings.warn(note, ValueWarning, stacklevel=2)
        return results

    def _check_sample(self, sample: Sample) -> None:
        if not sample.layers.any():
            raise Refusal(
                "nothing is left to fit: every sender or receiver has the same extreme response "
                "(all 0, or all 1) throughout each layer"
            )
        senders, receivers = (int(live.sum()) for live in sample.nodes)
        options.check_ranks(
            self.rank,
            self.degree_rank,
            sample.layers.sum(),
            (senders, receivers),
            not self.directed,
        )
        n_params = count_parameters(sample, self.rank, self.degree_rank)
        if n_params >= sample.nobs:
            raise Refusal(
                f"rank={self.rank} is more than the data allow: the model has {n_params:,} "
                f"parameters and only {sample.nobs:,} usable cells"
            )

    def _start(self, earlier: LSMResults | None, sample: Sample) -> Structure | None:
        if earlier is None:
            return None
        if not isinstance(earlier, LSMResults):
            raise TypeError("start_params must be the results of an earlier fit")
        other = earlier.model
        if not (
            other.nodes.equals(self.nodes)
            and other.layers.equals(self.layers)
            and (other.rank, list(other.exog)) == (self.rank, list(self.exog))
        ):
            raise ValueError("start_params must have the same nodes, layers, covariates and rank")
        return earlier.estimate.uncorrected


def _per_row(data: pd.DataFrame, value: Any, argument: str) -> Array:
    if isinstance(value, str):
        value = column(data, value, argument)
    elif isinstance(value, pd.Series) and not value.index.equals(data.index):
        raise ValueError(f"{argument} must have the index of the table")
    if np.shape(value) != (len(data),):
        raise ValueError(f"{argument} must be a column name or have one value for each row")
    return pd.Series(value).to_numpy(dtype=np.float64, na_value=np.nan)

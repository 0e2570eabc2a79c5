"""The generalised multilayer latent space model."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
import patsy
from statsmodels.tools.sm_exceptions import ConvergenceWarning, ValueWarning

from mlnet._typing import Array
from mlnet.arguments import (
    check_keywords,
    flag,
    is_auto,
    not_negative,
    one_of,
    suggesting,
    whole_number,
)
from mlnet.data.clusters import cluster_codes
from mlnet.data.columns import as_frame
from mlnet.data.formula import Term, single_terms
from mlnet.data.frame import FormulaData, Origin, model_arguments
from mlnet.data.network import Network, build_network
from mlnet.engine.sweep import narrowed, serial_blas
from mlnet.errors import Refusal
from mlnet.estimators.covariates import CovariateError
from mlnet.estimators.form import Form
from mlnet.estimators.rank import Choice, Field, choose_ranks
from mlnet.estimators.search import Settings
from mlnet.estimators.separation import Sample, usable_sample
from mlnet.families import Family
from mlnet.inference.pair_block import Grouping
from mlnet.models import options
from mlnet.optimize.newton import Stopping
from mlnet.predictor.structure import Structure
from mlnet.results import notes
from mlnet.results.lsm import LSMResults
from mlnet.results.names import Layout
from mlnet.seeds import seed_from


class MultilayerLSM:
    """``y[t, i, j] ~ family(theta_i' L_t phi_j + beta_it + alpha_jt + x[t, i, j]' gamma)``.

    Parameters
    ----------
    endog : (T, n, n) array
        Layers first, then senders, then receivers. NaN or a mask marks a missing cell. The array
        is not copied, so leave it unchanged while the results are in use.
    exog : dict of name to array, optional
        Covariates that broadcast to ``endog``, each with one coefficient for all layers.
    rank : int, (int, int) or "auto"
        The dimension of the sender and of the receiver positions. ``0`` is the gravity model, and
        ``"auto"`` leaves the choice to `select_rank`.
    family : statsmodels family, optional
        With any link; ``Gaussian()`` by default. A list, or a dict by layer, gives each layer its
        own family and scale.
    degree_rank : int, (int, int) or "auto", optional
        The number of factors in the sender and in the receiver effects, equation (5) of the
        paper; ``0`` for no effects at all. By default they are free in every layer.
    pair_effects : bool
        One effect for each ordered pair. The matrices are then reported less their mean.
    directed : bool, optional
        By default a network is undirected if every layer is symmetric, up to rounding.
    bipartite : bool
        Senders and receivers are different nodes, and ``endog`` is ``(T, n1, n2)``.
    self_loops : bool
        Whether the diagonal counts.
    common_connection : bool
        One connection matrix for all layers.
    offset, exposure : array, optional
        Added to the linear predictor, the exposure as its logarithm.
    trials : array, optional
        For the binomial family, whose response is then the number of successes.
    nodes, layers : sequence, optional
        Labels; ``0, 1, ...`` by default. Bipartite nodes are a pair of sequences.
    ordered : bool, optional
        Whether the layers are a sequence. By default numbers, dates in any usual spelling,
        periods and ordered categoricals are.

    Examples
    --------
    >>> import mlnet
    >>> data = mlnet.simulate(60, 4, rank=2, rng=0)
    >>> results = mlnet.MultilayerLSM(data.endog, rank=2).fit()
    >>> results.wald_test("L[1] = L[2]").pvalue < 0.05
    True
    """

    _mode3 = False
    layer_rank: int | None = None
    #: For a model from a table: how it was read, and the cell of each row.
    origin: Origin | None = None
    row_cells: Array | None = None
    #: The table itself, whose columns may name clusters. It is not saved.
    table: pd.DataFrame | None = None
    #: What predictions need of the table. Some saved results lack it.
    formula_data: FormulaData | None = None

    @suggesting
    def __init__(
        self,
        endog: Any,
        exog: Mapping[str, Any] | None = None,
        *,
        rank: int | tuple[int, int] | str,
        family: Family | Sequence[Family] | Mapping[Any, Family] | None = None,
        degree_rank: int | tuple[int, int] | str | None = None,
        pair_effects: bool = False,
        directed: bool | None = None,
        bipartite: bool = False,
        self_loops: bool = False,
        common_connection: bool = False,
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
        nodes: Any = None,
        layers: Any = None,
        ordered: bool | None = None,
    ) -> None:
        #: The ranks that ``fit`` will choose. ``form`` holds zero or free effects in their place.
        self.unknown: list[Field] = []
        if is_auto(rank, "rank"):
            self.unknown.append("rank")
            rank = 0
        if is_auto(degree_rank, "degree_rank") or (self._mode3 and degree_rank is None):
            self.unknown.append("degree_rank")
            degree_rank = None
        form = Form(
            options.rank_pair(rank, "rank"),
            None if degree_rank is None else options.rank_pair(degree_rank, "degree_rank"),
            flag(common_connection, "common_connection"),
            self._mode3,
        )
        network = build_network(
            endog,
            exog,
            family,
            directed=flag(directed, "directed", optional=True),
            pair_effects=flag(pair_effects, "pair_effects"),
            bipartite=flag(bipartite, "bipartite"),
            self_loops=flag(self_loops, "self_loops"),
            offset=offset,
            exposure=exposure,
            trials=trials,
            nodes=nodes,
            layers=layers,
            ordered=flag(ordered, "ordered", optional=True),
        )
        options.check_structure(form, self.unknown, network.source)
        self._adopt(network, form)
        #: The terms by name, in the order of the covariates. An array is a term of its own.
        self.terms: dict[str, Term] = single_terms(self.exog)

    @classmethod
    def from_network(
        cls, network: Network, form: Form, layer_rank: int | None, origin: Origin | None
    ) -> Self:
        """The model of data that have been checked before, with all its ranks known."""
        model = cls.__new__(cls)
        model.unknown, model.layer_rank, model.origin = [], layer_rank, origin
        model._adopt(network, form)
        model.terms = single_terms(model.exog)
        return model

    def _adopt(self, network: Network, form: Form) -> None:
        source, self.network, self.form = network.source, network, form
        self.likelihood, self.family = network.likelihood, network.likelihood.family
        self.endog, self.exog, self.layers = source.y, network.exog, network.layers
        self.bipartite, self.pair_effects = source.bipartite, source.pair_effects
        self.nodes = network.nodes if source.bipartite else network.nodes[0]
        self.directed, self.ordered = not source.symmetric, network.sequence is not None
        options.check_ranks(form, len(self.layers), source.shape[1:], source.symmetric)

    def with_rank(self, rank: int | tuple[int, int]) -> Self:
        """The model of the same data at another rank."""
        model = copy(self)
        model.unknown = [field for field in self.unknown if field != "rank"]
        model._adopt(self.network, self.form._replace(rank=options.rank_pair(rank, "rank")))
        options.check_structure(model.form, model.unknown, self.network.source)
        return model

    @property
    def formula(self) -> str | None:
        """The formula, if the model has one."""
        return None if self.origin is None else self.origin.formula

    @property
    def endog_names(self) -> str:
        """The name of the response."""
        return "y" if self.origin is None else self.origin.response

    @property
    def rank(self) -> Any:
        """``(k1, k2)``, or ``"auto"``. The model of the results has the ranks that were chosen."""
        return "auto" if "rank" in self.unknown else self.form.rank

    @property
    def degree_rank(self) -> Any:
        """``(sender, receiver)``, ``None`` or ``"auto"``."""
        return "auto" if "degree_rank" in self.unknown else self.form.degree_rank

    @property
    def layout(self) -> Layout:
        """Which entries are parameters, and what they are called."""
        return Layout(
            list(self.exog), self.layers, self.form.rank, not self.directed, self.form.common
        )

    @property
    def exog_names(self) -> list[str]:
        """The names of ``params``, where statsmodels' tools look for them."""
        return list(self.layout.names)

    @classmethod
    def from_formula(
        cls,
        formula: str,
        data: pd.DataFrame,
        *,
        sender: str,
        receiver: str,
        layer: str | None = None,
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
            The columns that hold the labels. Without ``layer`` the table is a cross-section.
        absent : {"zero", "missing"}, optional
            What a cell without a row is. By default it is zero for counts and binary data if the
            table lists no zero, and otherwise missing. A few listed zeros beside many cells
            without a row are an error.
        duplicates : {"raise", "sum"}
            What to do with several rows for one cell. With ``directed=False``, ``"sum"`` also adds
            the rows of a pair's two directions.
        **kwargs
            The keywords of the constructor. ``offset``, ``exposure`` and ``trials`` are column
            names or have one value per row; ``nodes`` and ``layers`` are the full sets of labels.
        """
        check_keywords(kwargs, MultilayerLSM.__init__, cls.__init__, cls.from_formula)
        if kwargs.keys() & {"endog", "exog"}:
            raise TypeError("the formula gives endog and exog; put the covariates in the table")
        one_of(absent, (None, "zero", "missing"), "absent")
        one_of(duplicates, ("raise", "sum"), "duplicates")
        keys, scope = (
            {"sender": sender, "receiver": receiver, "layer": layer},
            patsy.EvalEnvironment.capture(1),
        )
        data = as_frame(data).copy(deep=False)
        arguments, origin, formula_data, terms = model_arguments(
            formula, data, keys, absent, duplicates, kwargs, scope
        )
        model = cls(**arguments)
        model.origin, model.row_cells, model.terms = origin, formula_data.cells, terms
        model.table, model.formula_data = data, formula_data
        axes = tuple(None if key is None else str(key) for key in (layer, sender, receiver))
        model.network = replace(model.network, axes=axes)
        return model

    @suggesting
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
        method : {"joint", "fusion", "published"}, optional
            Fusion if the model has a ``degree_rank``, and the joint likelihood if not.
            ``"published"`` is the paper's Algorithm 1 with (22) and (23), for replication.
        cov_type : {"pair", "cluster", "HC0", "nonrobust"}, optional
            The default, ``"pair"``, clusters by unordered pair across all layers. The published
            method's is ``"HC0"``.
        cov_kwds : dict, optional
            ``{"use_correction": False}`` turns off the small-sample correction of ``"pair"`` and
            ``"cluster"``. The second needs ``"groups"``: ``"sender"``, ``"receiver"``, ``"layer"``,
            ``"pair"``, a column of the table, an array of labels that broadcasts to the cells, one
            label for each row of the table, or a tuple of two of those for two-way clustering.
        bias_correction : bool
            Subtract the second-order bias from all estimates.
        start_params : LSMResults, optional
            An earlier fit of the same shape to start from. With ``n_starts=1`` no other is tried.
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
            For the starting values, the sign flips and the pairs that are held out to choose ranks.
        n_jobs : int, optional
            Threads; one for each core by default. The results do not depend on it.
        disp : bool
            Show a progress bar.
        """
        from tqdm import tqdm

        if "degree_rank" not in self.unknown or self._mode3:
            options.choose_method(method, self.form, self.likelihood)
        grouping, groups = options.choose_covariance(cov_type, cov_kwds, method)
        if groups is not None:
            codes = cluster_codes(groups, self.network, self.origin, self.table, self.row_cells)
            grouping = grouping._replace(groups=codes)
        tol = not_negative(tol, "tol")
        with serial_blas(), tqdm(desc="Newton steps", disable=not disp) as progress:
            stopping = Stopping(
                whole_number(maxiter, "maxiter", 0),
                options.default_tolerance(self.network.source, method) if tol is None else tol,
                progress.update,
                polished=bool(bias_correction) and method != "published",
            )
            settings = Settings(
                stopping,
                not_negative(penalty, "penalty"),
                None if n_starts is None else whole_number(n_starts, "n_starts", 1),
                flag(bias_correction, "bias_correction"),
                seed_from(rng),
            )
            sample = self.usable_sample(n_jobs)
            form = self.form
            if self.unknown:
                with self.naming_covariates():
                    form = choose_ranks(
                        sample, self.likelihood, form, self.unknown, settings.seed
                    ).form
            forms = options.forms_to_try(form, self.unknown, method)
            for form in forms:
                try:
                    results = self._fit_form(form, sample, method, settings, grouping, start_params)
                    break
                except Refusal:
                    if form == forms[-1]:
                        raise
        if note := notes.convergence(results.fitted):
            warnings.warn(note, ConvergenceWarning, stacklevel=3)
        if note := notes.unestimated(results.fitted):
            warnings.warn(note, ValueWarning, stacklevel=3)
        return results

    def usable_sample(self, n_jobs: int | None = None) -> Sample:
        """The cells that enter the likelihood, in the precision in which they are worked on."""
        source = replace(self.network.source, n_jobs=options.choose_threads(n_jobs))
        sample = usable_sample(source, self.likelihood, by_layer=not self._mode3)
        if not sample.layers.any():
            raise Refusal(
                "nothing is left to fit: every sender or receiver has the same extreme response "
                "(all 0, or all 1) throughout each layer"
            )
        source = replace(sample.source, dtype=options.working_precision(sample))
        return sample._replace(source=narrowed(source) if source.dtype is np.float32 else source)

    @contextmanager
    def naming_covariates(self) -> Iterator[None]:
        """Put the names of the covariates into an estimator's complaint about them."""
        try:
            yield
        except CovariateError as error:
            names = ", ".join(list(self.exog)[index] for index in error.indices)
            raise Refusal(error.template.format(names)) from None

    def choose_ranks(
        self, rng: Any = 0, n_jobs: int | None = None, complete: bool = False
    ) -> Choice:
        """What ``fit`` takes for the ranks that are not given. `select_rank` tells more."""
        with serial_blas(), self.naming_covariates():
            sample, seed = self.usable_sample(n_jobs), seed_from(rng)
            return choose_ranks(
                sample, self.likelihood, self.form, self.unknown, seed, complete=complete
            )

    def _fit_form(
        self,
        form: Form,
        sample: Sample,
        method: str | None,
        settings: Settings,
        grouping: Grouping,
        earlier: LSMResults | None,
    ) -> LSMResults:
        model = self
        if self.unknown:
            model = copy(self)
            model.form, model.unknown = form, []
        method = options.choose_method(method, form, self.likelihood)
        model._check_sample(sample)
        with self.naming_covariates():
            estimate = options.ESTIMATORS[method](
                sample, self.likelihood, form, settings, model._start(earlier)
            )
        options.check_covariance_holds(estimate.plan, grouping.corrected)
        results = LSMResults(model, sample, estimate, method, grouping, bool(self.unknown))
        # This also computes the covariance, so that whatever it refuses is refused by `fit`.
        options.check_enough_layers(
            (results.bias / results.bse).to_numpy(), sample, self.likelihood
        )
        return results

    def _check_sample(self, sample: Sample) -> None:
        n_nodes = [int(live.sum()) for live in sample.nodes]
        options.check_ranks(self.form, sample.layers.sum(), n_nodes, not self.directed)
        n_params = self.form.count_parameters(sample)
        if n_params >= sample.nobs:
            raise Refusal(
                f"rank={self.rank} is more than the data allow: the model has {n_params:,} "
                f"parameters and only {sample.nobs:,} usable cells"
            )

    def _start(self, earlier: LSMResults | Structure | None) -> Structure | None:
        if earlier is None or isinstance(earlier, Structure):
            return earlier
        if not isinstance(earlier, LSMResults):
            raise TypeError("start_params must be the results of an earlier fit")
        other = earlier.model
        if not (
            all(map(pd.Index.equals, other.network.nodes, self.network.nodes))
            and other.layers.equals(self.layers)
            and (other.rank, list(other.exog)) == (self.rank, list(self.exog))
        ):
            raise ValueError("start_params must have the same nodes, layers, covariates and rank")
        if other.pair_effects != self.pair_effects:
            raise ValueError("start_params must have pair effects if, and only if, the model has")
        start, pairs = earlier.estimate.uncorrected, earlier.estimate.pair_effects
        return start if pairs is None else start._replace(coef=np.append(start.coef, pairs))

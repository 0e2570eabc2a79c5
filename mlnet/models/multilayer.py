"""The generalised multilayer latent space model."""

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Self

import pandas as pd
import patsy
from statsmodels.tools.sm_exceptions import ConvergenceWarning, ValueWarning

from mlnet._typing import Array
from mlnet.arguments import (
    check_keywords,
    flag,
    is_auto,
    names,
    not_negative,
    one_of,
    suggesting,
    whole_number,
)
from mlnet.data.columns import as_frame
from mlnet.data.formula import Term, single_terms
from mlnet.data.frame import FormulaData, Origin, model_arguments
from mlnet.data.network import Network, build_network
from mlnet.design.covariates import Design
from mlnet.design.shape import ModelShape
from mlnet.engine.sweep import serial_blas
from mlnet.errors import Refusal
from mlnet.estimators.rank import Field, choose_ranks
from mlnet.families import Family
from mlnet.inference.covariance.groups import Grouping
from mlnet.models import fitting, options, terms
from mlnet.models.fitting import build_design
from mlnet.optimize.newton import Stopping
from mlnet.optimize.settings import Settings
from mlnet.policy import Policy
from mlnet.predictor.pair_effects import SymmetricPairEffects
from mlnet.results import notes
from mlnet.results.covariance_types import choose_grouping
from mlnet.results.lsm import LSMResults
from mlnet.results.names import Layout
from mlnet.seeds import seed_from


class MultilayerLSM:
    """A generalised linear model for a multilayer network, with latent positions of the nodes.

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
    varying : list of str, optional
        The covariates, or terms of the formula, that get one coefficient in each layer, named like
        ``x[1992]``; see `LSMResults.coef_path`. Where pair effects absorb a term's level, the first
        layer is the reference.
    degree_rank : int, (int, int) or "auto", optional
        The number of factors in the sender and in the receiver effects, equation (5) of the
        paper; ``0`` for no effects at all. By default they are free in every layer.
    pair_effects : bool or "symmetric"
        One effect for each ordered pair, or for each unordered one. The matrices are then reported
        less their mean.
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
    weights : array, optional
        As statsmodels' ``var_weights``: each cell's log-likelihood is multiplied by its weight, as
        if its variance were divided by it. A cell of weight zero is missing.
    nodes, layers : sequence, optional
        Labels; ``0, 1, ...`` by default. Bipartite nodes are a pair of sequences.
    ordered : bool, optional
        Whether the layers are a sequence. By default numbers, dates in any usual spelling,
        periods and ordered categoricals are.

    Notes
    -----
    With ``g`` the link of the family, the edge from sender ``i`` to receiver ``j`` in layer ``t``
    has the mean given by::

        g(E y[t, i, j]) = theta_i' L_t phi_j + beta_it + alpha_jt + x[t, i, j]' gamma

    The positions ``theta_i`` and ``phi_j`` are shared by all layers, and each layer has its own
    connection matrix ``L_t``. The degree effects ``beta_it`` and ``alpha_jt`` are the
    exporter-year and importer-year fixed effects of a gravity model. For identification, the
    positions have mean zero and identity covariance, and ``sum_t L_t L_t'`` and ``sum_t L_t' L_t``
    are diagonal with decreasing entries.

    References
    ----------
    *Unfolding and Fusion: Debiased Inference for Generalized Multilayer Latent Space Models*.
    arXiv:2602.19129.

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
    #: In the model of a fit, the redundant coefficients that it left out.
    omitted: Sequence[str] = ()
    #: Likewise, the position of the reference layer of each varying covariate that has one.
    references: Mapping[str, int] = MappingProxyType({})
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
        varying: Sequence[str] | None = None,
        degree_rank: int | tuple[int, int] | str | None = None,
        pair_effects: bool | str = False,
        directed: bool | None = None,
        bipartite: bool = False,
        self_loops: bool = False,
        common_connection: bool = False,
        offset: Any = None,
        exposure: Any = None,
        trials: Any = None,
        weights: Any = None,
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
        form = ModelShape(
            options.rank_pair(rank, "rank"),
            None if degree_rank is None else options.rank_pair(degree_rank, "degree_rank"),
            flag(common_connection, "common_connection"),
            self._mode3,
        )
        network = build_network(
            endog,
            exog,
            family,
            varying=names(varying, "varying"),
            directed=flag(directed, "directed", optional=True),
            pair_effects=options.pair_effects(pair_effects),
            bipartite=flag(bipartite, "bipartite"),
            self_loops=flag(self_loops, "self_loops"),
            offset=offset,
            exposure=exposure,
            trials=trials,
            weights=weights,
            nodes=nodes,
            layers=layers,
            ordered=flag(ordered, "ordered", optional=True),
        )
        options.check_structure(form, self.unknown, network.source)
        terms.check_names(network)
        self._adopt(network, form)
        #: The terms by name, in the order of the covariates. An array is a term of its own.
        self.terms: dict[str, Term] = single_terms(self.exog)

    @classmethod
    def from_network(
        cls, network: Network, form: ModelShape, layer_rank: int | None, origin: Origin | None
    ) -> Self:
        """The model of data that have been checked before, with all its ranks known."""
        model = cls.__new__(cls)
        model.unknown, model.layer_rank, model.origin = [], layer_rank, origin
        model._adopt(network, form)
        model.terms = single_terms(model.exog)
        return model

    def _adopt(self, network: Network, form: ModelShape) -> None:
        source, self.network, self.form = network.source, network, form
        self.likelihood, self.family = network.likelihood, network.likelihood.family
        self.endog, self.exog, self.layers = source.y, network.exog, network.layers
        self.bipartite, unordered = (
            source.bipartite,
            isinstance(source.absorbed, SymmetricPairEffects),
        )
        self.pair_effects: bool | str = "symmetric" if unordered else bool(source.absorbed)
        self.nodes = network.nodes if source.bipartite else network.nodes[0]
        self.directed, self.ordered = not source.symmetric, network.sequence is not None
        options.check_ranks(form, len(self.layers), source.shape[1:], source.symmetric)

    def with_rank(self, rank: int | tuple[int, int]) -> Self:
        """The model of the same data at another rank.

        Parameters
        ----------
        rank : int or (int, int)
            The dimension of the sender and of the receiver positions.

        Returns
        -------
        MultilayerLSM
            A new model of the same class, which shares the data with this one.
        """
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
        omitted, form = set(self.omitted), self.form
        by_covariate = self.network.coef_names
        return Layout(
            [name for own in by_covariate.values() for name in own if name not in omitted],
            self.layers,
            form.rank,
            not self.directed,
            form.common,
            self.omitted,
            {name: by_covariate[name] for name in self.network.varying},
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
            code, and sees the caller's names. ``lag(x, 4)`` and ``lead(x, 4)`` are the same pair's
            ``x`` in the layer whose label is 4 lower, or higher. A row that has none is missing.
        data : DataFrame
            A pandas, Polars or Arrow table.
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
            The keywords of the constructor. ``offset``, ``exposure``, ``trials`` and ``weights``
            are column names or have one value per row; ``nodes`` and ``layers`` are the full sets
            of labels.

        Returns
        -------
        MultilayerLSM
            A model of the class on which this is called, ready for `fit`.

        Examples
        --------
        >>> import mlnet
        >>> table = mlnet.simulate(30, 4, rank=1, coef=[0.5], rng=0).to_frame()
        >>> model = mlnet.MultilayerLSM.from_formula(
        ...     "y ~ x1", table, sender="sender", receiver="receiver", layer="layer", rank=1
        ... )
        >>> print(f"{model.fit().params['x1']:.1f}")
        0.5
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
        arguments, origin, formula_data, own_terms = model_arguments(
            formula, data, keys, absent, duplicates, kwargs, scope
        )
        model = cls(**arguments)
        model.origin, model.row_cells, model.terms = origin, formula_data.cells, own_terms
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
        policy: Policy | None = None,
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
        cov_type : {"dyadic", "pair", "cluster", "HC0", "nonrobust"}, optional
            ``"pair"`` clusters by unordered pair across all layers. The default, ``"dyadic"``, also
            allows for dependence between pairs that share a node. The published method's default
            is ``"HC0"``.
        cov_kwds : dict, optional
            ``{"use_correction": False}`` turns off the small-sample correction, and makes
            ``"pair"`` the default. ``"cluster"`` needs ``"groups"``: ``"sender"``, ``"receiver"``,
            ``"layer"``, ``"pair"``, a column of the table, an array of labels that broadcasts to
            the cells, one label for each row of the table, or a tuple of two or three of those for
            multiway clustering.
        bias_correction : bool
            Subtract the second-order bias from all estimates.
        start_params : LSMResults, optional
            An earlier fit of the same shape to start from. With ``n_starts=1`` no other is tried.
        n_starts : int, optional
            How many starting values to try. By default several, if there may be several maxima.
        penalty : float, optional
            ``c`` in the penalty ``c / (2 n) * sum_t |Theta L_t Phi'|^2``, in units of the
            dispersion. By default there is none unless the estimates diverge.
        maxiter : int
            The most Newton steps in one maximisation.
        tol : float, optional
            The Newton decrement over the dispersion at which to stop: 1e-9 by default, and 1e-3
            from a million cells on.
        policy : Policy, optional
            The thresholds behind every automatic choice, and a switch for each correction.
        rng : seed or Generator
            For the starting values, the sign flips and the pairs that are held out to choose ranks.
        n_jobs : int, optional
            Threads; one for each core by default. The results do not depend on it.
        disp : bool
            Show a progress bar.

        Returns
        -------
        LSMResults
            The estimates, with their standard errors, tests and predictions.

        Raises
        ------
        Refusal
            If the data cannot support this model, estimator or covariance.

        Warns
        -----
        ConvergenceWarning
            If the maximisation did not converge.
        ValueWarning
            If some parameters could not be estimated and are NaN.

        Notes
        -----
        The joint estimator maximises the (quasi-)likelihood over all parameters by Newton's method.
        Fusion instead fits a low-rank matrix to each of the two node-mode unfoldings, and combines
        them. As the number of parameters grows with the network, both have an incidental parameter
        bias, which a second-order expansion estimates. The covariance is a sandwich that includes
        the estimation error of the positions.

        Examples
        --------
        >>> import mlnet
        >>> poisson = mlnet.families.Poisson()
        >>> data = mlnet.simulate(40, 4, rank=1, family=poisson, level=1.0, rng=0)
        >>> results = mlnet.MultilayerLSM(data.endog, rank=1, family=poisson).fit()
        >>> results.connection.shape
        (4, 1, 1)
        """
        from tqdm import tqdm

        if "degree_rank" not in self.unknown or self._mode3:
            options.choose_method(method, self.form, self.network)
        grouping, tol = choose_grouping(self, cov_type, cov_kwds, method), not_negative(tol, "tol")
        if not isinstance(policy := Policy() if policy is None else policy, Policy):
            raise TypeError(f"policy must be an mlnet.Policy; got {policy!r}")
        with serial_blas(), tqdm(desc="Newton steps", disable=not disp) as progress:
            stopping = Stopping(
                whole_number(maxiter, "maxiter", 0),
                options.default_tolerance(self.network.source, method) if tol is None else tol,
                progress.update,
                caller_takes_last_step=bool(bias_correction) and method != "published",
            )
            settings = Settings(
                stopping,
                not_negative(penalty, "penalty"),
                None if n_starts is None else whole_number(n_starts, "n_starts", 1),
                flag(bias_correction, "bias_correction"),
                seed_from(rng),
                policy,
            )
            results = self._fit(
                build_design(self, n_jobs), method, settings, grouping, start_params
            )
            # This also computes the covariance, so that whatever it refuses is refused by `fit`.
            options.check_enough_layers(results)
        if note := notes.convergence(results.fitted):
            warnings.warn(note, ConvergenceWarning, stacklevel=3)
        if note := notes.unestimated(results.fitted):
            warnings.warn(note, ValueWarning, stacklevel=3)
        return results

    def _fit(
        self,
        design: Design,
        method: str | None,
        settings: Settings,
        grouping: Grouping,
        start: LSMResults | None,
    ) -> LSMResults:
        """Choose any unknown ranks. A chosen degree rank gives way where fusion does not hold."""
        form = self.form
        if self.unknown:
            arguments = design.sample, self.likelihood, form, self.unknown
            form = choose_ranks(*arguments, settings.seed, settings.policy).form
        *optional, last = options.forms_to_try(form, self.unknown, method)

        def fit_form(form: ModelShape) -> LSMResults:
            model, chosen = copy(self), options.choose_method(method, form, self.network)
            model.form, model.unknown = form, []
            model.omitted, model.references = terms.left_out(self.network, design)
            sample, estimate = fitting.estimate(model, design, chosen, settings, start)
            return LSMResults(model, sample, estimate, chosen, grouping, bool(self.unknown))

        for form in optional:
            with suppress(Refusal):
                if not (results := fit_form(form)).plan.dominated:
                    return results
        return fit_form(last)

    def choose_layer_rank(self, policy: Policy) -> int:
        """The rank of the matrices across the layers, as `select_rank` finds it."""
        with serial_blas():
            arguments = build_design(self, None).sample, self.likelihood, self.form, self.unknown
            return choose_ranks(*arguments, seed_from(0), policy, complete=True).layer_rank

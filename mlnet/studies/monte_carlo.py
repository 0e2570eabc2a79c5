"""Measure coverage, size and power by simulation."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from statsmodels.tools.sm_exceptions import ModelWarning

from mlnet._typing import Array
from mlnet.arguments import flag, whole_number
from mlnet.datasets.truth import Noise, Simulation, Truth
from mlnet.engine.source import Cells
from mlnet.engine.sweep import gathered
from mlnet.errors import Refusal
from mlnet.models import options
from mlnet.models.multilayer import MultilayerLSM
from mlnet.predictor.normalize import normalize, with_signs_of
from mlnet.predictor.structure import Structure
from mlnet.results.constraints import equal_matrices
from mlnet.results.lsm import LSMResults
from mlnet.results.regions import SIDES

Design = Callable[[np.random.Generator], Simulation]
#: Power is measured against a difference of this many standard deviations in one entry.
POWER_DISTANCE = 5.0
#: In each draw, at most this many pairs of layers are tested.
MAX_TESTS = 50
#: And at most this many nodes on each side get a confidence region.
MAX_REGIONS = 15


class _Draw(NamedTuple):
    """One draw's rates, and its estimates of the difference in ``L1_1`` in each pair of layers."""

    rates: dict[str, float]
    differences: Array | None = None


def monte_carlo(
    design: Design | Simulation | LSMResults,
    draws: int = 100,
    *,
    noise: Noise | None = None,
    model: type[MultilayerLSM] | None = None,
    model_kwds: Mapping[str, Any] | None = None,
    fit_kwds: Mapping[str, Any] | None = None,
    alpha: float = 0.05,
    power_draws: int | None = None,
    warm_start: bool = False,
    rng: Any = 0,
    n_jobs: int | None = None,
    disp: bool = True,
) -> pd.DataFrame:
    """Draw networks from a known truth, fit each, and count how often the inference is right.

    So that the layer test has true nulls, every second connection matrix is set equal to the one
    before it. Further draws strengthen ``L1_1`` in those layers by five standard deviations of the
    estimated difference, to measure power.

    Parameters
    ----------
    design : function, Simulation or LSMResults
        A function that takes a generator and returns a new `simulate` record, or one fixed truth:
        a record, or a fitted model with its covariates and missing cells.
    draws : int
        The number of simulated networks behind coverage and size.
    noise : function, optional
        ``noise(mean, rng)`` returns a response with the given ``(T, n, n)`` means. By default the
        response follows the family.
    model : class, optional
        `MultilayerLSM` or `Mode3LSM`; by default that of the fit, or else the first.
    model_kwds, fit_kwds : dict, optional
        For that class and its ``fit``. The model is the true one unless they say otherwise.
    alpha : float
        The level of the tests, and one minus that of the intervals.
    power_draws : int, optional
        A fifth of ``draws`` by default.
    warm_start : bool
        Start each fit from the truth, and from nowhere else. That is faster, but hides how often
        the default fit misses the best maximum. The model must have the true rank.
    rng : seed or Generator
    n_jobs : int, optional
        Processes; one for each core by default. The results do not depend on it.
    disp : bool
        Show a progress bar.

    Returns
    -------
    DataFrame
        The ``rate`` of each quantity, its Monte Carlo error ``mc_error`` across draws, and the
        number of ``draws`` behind it. Coverage is pooled over the ``connection`` entries,
        ``L1_1`` alone, the coordinates of the ``positions``, their ``regions`` and the
        ``covariates``, and is left out if the rank is not the true one.
        ``unanswered`` is the share of draws that were refused, did not converge, or
        had no p-value for a true dimension or for the layer test. A test that cannot be made is
        left out of ``size``, and counts against ``power``.

    Examples
    --------
    >>> import mlnet
    >>> truth = mlnet.simulate(30, 4, rank=1, rng=0)
    >>> table = mlnet.monte_carlo(truth, draws=4, n_jobs=1, disp=False)
    >>> list(table)
    ['rate', 'mc_error', 'draws']
    """
    from joblib import Parallel, delayed
    from tqdm import tqdm

    draws = whole_number(draws, "draws", 2)
    power_draws = whole_number(draws // 5 if power_draws is None else power_draws, "power_draws", 0)
    if model is None:
        model = type(design.model) if isinstance(design, LSMResults) else MultilayerLSM
    if isinstance(design, LSMResults):
        # What the fit estimated of its family, each draw estimates again.
        model_kwds = {"family": design.model.family, **(model_kwds or {})}
    study = _Study(
        truths_of(design, noise),
        model,
        model_kwds or {},
        fit_kwds or {},
        alpha,
        flag(warm_start, "warm_start"),
    )
    seeds = np.random.default_rng(rng).spawn(draws + power_draws)
    parallel = Parallel(options.choose_threads(n_jobs), return_as="generator")
    with tqdm(total=len(seeds), desc="Draws", disable=not disp) as progress:

        def run(generators: Sequence[np.random.Generator], shift: Array | None) -> list[_Draw]:
            outcomes = []
            for outcome in parallel(delayed(study.run)(seed, shift) for seed in generators):
                outcomes.append(outcome)
                progress.update()
            return outcomes

        outcomes = run(seeds[:draws], None)
        differences = [draw.differences for draw in outcomes if draw.differences is not None]
        if differences and power_draws:
            spread = np.sqrt(pd.DataFrame(differences).pow(2).mean().fillna(0).to_numpy())
            outcomes += run(seeds[draws:], POWER_DISTANCE * spread)
    rates = pd.DataFrame([draw.rates for draw in outcomes])
    table = pd.DataFrame({"rate": rates.mean(), "mc_error": rates.sem(), "draws": rates.count()})
    return table.loc[[*table.index.drop("unanswered"), "unanswered"]]


def truths_of(design: Any, noise: Noise | None) -> Callable[[np.random.Generator], Truth]:
    """Any design of `monte_carlo` as a function from a generator to a truth."""
    if isinstance(design, LSMResults):
        fixed = _fit_as_truth(design)
    elif isinstance(design, Simulation):
        fixed = design.truth
    elif callable(design):
        return lambda rng: replace(truth := design(rng).truth, noise=noise or truth.noise)
    else:
        raise TypeError("design must be fitted results, a simulation, or a function that gives one")
    return lambda rng: replace(fixed, noise=noise or fixed.noise)


def _fit_as_truth(results: LSMResults) -> Truth:
    """The cells that the fit did not use are missing."""
    model, source = results.model, results.sample.source
    if results.layout.varying:
        raise Refusal("a fit with varying terms cannot be a design; write them with C(layer)")
    if source.is_weighted or model.pair_effects == "symmetric":
        raise Refusal("a fit with weights or symmetric pair effects cannot be a design")
    unused = ~gathered(source, Cells.observed, bool)
    return Truth(
        results.fitted.structure,
        results.family,
        model.degree_rank,
        model.directed,
        source.self_loops,
        {name: model.exog[name] for name in results.layout.covariates},
        model.network.offset,
        unused,
        results.fitted.layer_scales,
        bipartite=model.bipartite,
        trials=source.trials,
        common_connection=model.form.common,
        pair_effects=results.fitted.pair_effects,
    )


class _Study(NamedTuple):
    truths: Callable[[np.random.Generator], Truth]
    model: type[MultilayerLSM]
    model_kwds: Mapping[str, Any]
    fit_kwds: Mapping[str, Any]
    alpha: float
    warm_start: bool

    def run(self, rng: np.random.Generator, shift: Array | None) -> _Draw:
        truth = _with_paired_layers(self.truths(rng), shift)
        model = self.model(
            truth.draw(rng).endog, truth.exog, **truth.model_kwds | dict(self.model_kwds)
        )
        start = _start_at(truth, model) if self.warm_start else {}
        try:
            with warnings.catch_warnings(action="ignore", category=ModelWarning):
                results = model.fit(**{"n_jobs": 1, **start, **self.fit_kwds})
        except Refusal:
            results = None
        if results is None or not results.converged:
            return _Draw({"unanswered": 1.0} if shift is None else {"power": 0.0})

        active = results.sample.layers & (any(results.rank) and not model.form.common)
        firsts = [t for t in range(0, len(active) - 1, 2) if active[t : t + 2].all()]
        firsts = firsts[:: 1 + (len(firsts) - 1) // MAX_TESTS or 1]
        clear, right_rank = results.clear_entries, results.rank == truth.model_kwds["rank"]
        nulls = [equal_matrices(results.layout, [t, t + 1], clear) for t in firsts]
        pvalues = np.array([results.wald_test(null).pvalue for null in nulls])
        rejected, made = pvalues < self.alpha, ~np.isnan(pvalues)
        # A test that cannot be made finds no difference, but says nothing about size.
        if shift is not None:
            return _Draw({"power": float(rejected.mean())} if nulls else {})
        rates = {"size": float(rejected[made].mean())} if made.any() else {}
        rates["unanswered"] = float((right_rank and not clear.all()) or not made.all())
        if right_rank:
            rates = self._coverage(results, truth) | rates
        if not nulls:
            return _Draw(rates)
        leading = results.connection[:, 0, 0]
        return _Draw(rates, leading[1::2] - leading[: len(leading) - 1 : 2])

    def _coverage(self, results: LSMResults, truth: Truth) -> dict[str, float]:
        true = truth.structure
        if truth.pair_effects is not None:
            true = true._replace(connection=true.connection - true.connection.mean(axis=0))
        true = normalize(
            true, results.estimate.node_weights or results.sample.nodes, results.model.form.centred
        )
        true = with_signs_of(true, results.estimate.structure)
        values, interval = (
            results.layout.series(true.coef, true.connection),
            results.conf_int(self.alpha),
        )
        covered = ((interval[0] <= values) & (values <= interval[1]))[results.params.notna()]
        n_coef = len(true.coef)
        entries = covered.iloc[n_coef:]
        positions, regions = [], []
        for side, active, target in zip(SIDES, results.sample.nodes, true.positions, strict=True):
            lower, upper = (
                limit.to_numpy().T for limit in results.position_conf_int(self.alpha, side)
            )
            positions.append(((lower <= target) & (target <= upper))[:, active].ravel())
            for node in np.flatnonzero(active)[: MAX_REGIONS * bool(len(target))]:
                regions.append(
                    results.position_region(node, self.alpha, side).contains(target[:, node])
                )
        hits = {
            "connection": entries,
            "L1_1": entries[entries.index.str.match(r"L1_1\b")],
            "positions": np.concatenate(positions),
            "regions": regions,
            "covariates": covered.iloc[:n_coef],
        }
        return {name: float(np.mean(hit)) for name, hit in hits.items() if len(hit)}


def _start_at(truth: Truth, model: MultilayerLSM) -> dict[str, Any]:
    """The options of ``fit`` for a warm start."""
    start, has_pairs = truth.structure, truth.pair_effects is not None
    if (model.rank, model.pair_effects) != (start.connection.shape[1:], has_pairs):
        raise ValueError("warm_start needs a model with the truth's rank and pair effects")
    if truth.pair_effects is not None:
        start = start._replace(coef=np.append(start.coef, truth.pair_effects))
    return {"start_params": Structure(*map(np.nan_to_num, start)), "n_starts": 1}


def _with_paired_layers(truth: Truth, shift: Array | None) -> Truth:
    structure = truth.structure
    connection = structure.connection[np.arange(len(structure.connection)) // 2 * 2]
    if shift is not None:
        connection[1::2, 0, 0] += np.copysign(shift, connection[:, 0, 0].sum())
    return replace(truth, structure=structure._replace(connection=connection))

"""How the changes that were found hold up under other specifications."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod import families as statsmodels_families

from mlnet._typing import Array
from mlnet.arguments import checked_alpha, one_of
from mlnet.data.labels import as_text
from mlnet.engine.source import Cells
from mlnet.engine.sweep import gathered
from mlnet.errors import WITHOUT_DATA, Refusal
from mlnet.families import Family, Poisson, Tweedie
from mlnet.models.multilayer import MultilayerLSM
from mlnet.models.options import rank_pair
from mlnet.report.tables import TableReport
from mlnet.results import notes
from mlnet.results.etable import PAIR_EFFECTS, family_name
from mlnet.results.hypothesis import with_reasons
from mlnet.results.lsm import LSMResults


def changes_by_specification(
    model: MultilayerLSM | LSMResults,
    ranks: Iterable[Any] | None = None,
    families: Iterable[Family] | None = None,
    pair_effects: Iterable[bool | str] | None = None,
    fit_kwds: Mapping[str, Any] | None = None,
    alpha: float = 0.05,
    **change_kwds: Any,
) -> TableReport:
    """Refit a model in every combination of ranks, families and pair effects, and find its changes.

    Parameters
    ----------
    model : MultilayerLSM or LSMResults
        The model to refit, or a fit of it. Its layers must be ordered.
    ranks : iterable of int or (int, int), optional
        By default the model's own, one less and one more.
    families : iterable of Family, optional
        By default Poisson and ``Tweedie()`` if the model has one of these, and else its own.
    pair_effects : iterable of bool or "symmetric", optional
        By default both without them and with them, if the model can have them. The covariates that
        they absorb are left out of those fits.
    fit_kwds : dict, optional
        Keywords for `MultilayerLSM.fit`.
    alpha : float
    **change_kwds
        As in `LSMResults.find_changes`.

    Returns
    -------
    TableReport
        Its ``table`` is by ``family``, ``pair_effects`` and ``rank``. A column for each part of the
        model lists the dates of its changes, or says "none", and ``pvalue`` is that for a change
        in any part. Where a model is refused or a part cannot be tested, the cells are missing and
        a further column gives the ``reason``.

    Examples
    --------
    >>> import mlnet
    >>> path = [[[1.0]]] * 6 + [[[1.5]]] * 6
    >>> model = mlnet.MultilayerLSM(mlnet.simulate(30, 12, connection=path, rng=0).endog, rank=1)
    >>> mlnet.changes_by_specification(model, ranks=[1]).table["connection"].tolist()
    ['6', '6']
    """
    model, alpha = model.model if isinstance(model, LSMResults) else model, checked_alpha(alpha)
    if model.network.source.dropped:
        raise Refusal(WITHOUT_DATA)
    grid = list(
        product(
            _usual_families(model) if families is None else families,
            _usual_pair_effects(model) if pair_effects is None else pair_effects,
            _usual_ranks(model) if ranks is None else ranks,
        )
    )
    labels = [_labels(*each) for each in grid]
    if not grid:
        raise ValueError("ranks, families and pair_effects each need at least one entry")

    rows: list[dict[str, str]] = []
    pvalues: list[float] = []
    reasons: list[str | None] = []
    for family, pairs, rank in grid:
        try:
            results = _respecified(model, rank, family, pairs).fit(**fit_kwds or {})
            changes = results.find_changes(alpha, **change_kwds)
        except Refusal as refusal:
            rows.append({})
            pvalues.append(np.nan)
            reasons.append(f"Refused: {refusal}.")
            continue
        tests, table = changes.tests, changes.table
        rows.append(
            {
                part: ", ".join(as_text(pd.Index(table.date[table.part == part]))) or "none"
                for part in tests.index[tests.pvalue.notna()]
            }
        )
        pvalues.append(changes.pvalue)
        remarks = dict.fromkeys([notes.convergence(results.fitted), *tests.get("reason", ())])
        reasons.append(" ".join(filter(None, remarks)))
    index = pd.MultiIndex.from_tuples(labels, names=["family", "pair_effects", "rank"])
    table = with_reasons(pd.DataFrame(rows, index).assign(pvalue=pvalues), reasons)
    note = (
        "Each date is the first layer of a lasting change. In each row the chance of any false "
        f"alarm is {alpha:g}, and the p-value is that for a change in any part."
    )
    return TableReport(table, "Lasting changes under each specification", [note])


def _labels(family: Any, pair_effects: Any, rank: Any) -> tuple[str, str, Any]:
    """The names of a specification, once it is known to be well formed."""
    rank_pair(rank, "rank")
    one_of(pair_effects, PAIR_EFFECTS, "pair_effects")
    if not isinstance(family, Family | list):
        raise TypeError(f"families must hold families, such as Poisson(); got {family!r}")
    name = "by layer" if isinstance(family, list) else family_name(family)
    return name, PAIR_EFFECTS[pair_effects], tuple(rank) if isinstance(rank, list) else rank


def _usual_ranks(model: MultilayerLSM) -> list[Any]:
    if model.rank == "auto":
        raise ValueError("the rank of this model is still to be chosen; pass its fit, or ranks")
    nearby = (tuple(k + step for k in model.rank) for step in (-1, 0, 1))
    return [pair[0] if pair[0] == pair[1] else pair for pair in nearby if min(pair) >= 0]


def _usual_families(model: MultilayerLSM) -> list[Any]:
    own = model.family
    if not (isinstance(own, Poisson | statsmodels_families.Tweedie) and model.likelihood.log_link):
        return [own]
    return [own, Tweedie()] if isinstance(own, Poisson) else [Poisson(), own]


def _usual_pair_effects(model: MultilayerLSM) -> list[Any]:
    can_have = model.degree_rank is None and not model.form.common
    return [False, model.pair_effects or True][: 1 + can_have]


def _respecified(model: MultilayerLSM, rank: Any, family: Any, pair_effects: Any) -> MultilayerLSM:
    """The model of the same data. One that these data cannot have is a `Refusal`."""
    network, source = model.network, model.network.source
    terms = model.terms
    if pair_effects:
        observed = gathered(source, Cells.observed, bool)
        lasting = {
            name
            for name, values in network.exog.items()
            if name not in network.varying and _is_absorbed(values, observed, pair_effects)
        }
        terms = {name: term for name, term in terms.items() if set(term.columns) - lasting}
    try:
        other = type(model)(
            source.y if source.mask is None else np.ma.array(source.y, mask=source.mask),
            {name: network.exog[name] for term in terms.values() for name in term.columns},
            rank=rank,
            family=family,
            varying=network.varying,
            degree_rank=model.degree_rank,
            pair_effects=pair_effects,
            directed=model.directed,
            bipartite=source.bipartite,
            self_loops=source.self_loops,
            common_connection=model.form.common,
            offset=network.offset,
            trials=source.trials,
            weights=source.weights,
            nodes=model.nodes,
            layers=model.layers,
        )
    except ValueError as error:
        raise Refusal(str(error)) from error
    other.network = replace(other.network, sequence=network.sequence)
    other.ordered, other.terms = model.ordered, terms
    # Clusters may be named by the table's columns.
    other.origin, other.table, other.row_cells = model.origin, model.table, model.row_cells
    return other


def _is_absorbed(values: Array, observed: Array, pair_effects: Any) -> bool:
    """Whether a covariate has one value in each pair."""
    cells = np.where(observed, values, np.nan)
    if pair_effects == "symmetric" and cells.shape[1] == cells.shape[2]:
        cells = np.concatenate([cells, cells.mT])
    return not np.any(np.fmax.reduce(cells) > np.fmin.reduce(cells))


def break_test_by_rank(
    model: MultilayerLSM | LSMResults,
    ranks: Iterable[Any] = (1, 2, 3),
    fit_kwds: Mapping[str, Any] | None = None,
    **test_kwds: Any,
) -> pd.DataFrame:
    """Test for a break at each of several ranks, to see whether the finding depends on the rank.

    Parameters
    ----------
    model : MultilayerLSM or LSMResults
        The model to refit, or a fit of it. Its layers must be ordered.
    ranks : iterable of int or (int, int)
        The ranks at which to fit it.
    fit_kwds : dict, optional
        Keywords for `MultilayerLSM.fit`.
    **test_kwds
        Keywords for `LSMResults.break_test`.

    Returns
    -------
    DataFrame
        By rank: the number of ``entries`` that can be told from noise, and the test's
        ``statistic``, ``pvalue``, ``date`` and ``effect_size``. If a fit is refused or a test
        cannot be made, a further column gives the ``reason``.

    Examples
    --------
    >>> import mlnet
    >>> model = mlnet.MultilayerLSM(mlnet.simulate(40, 12, rank=2, rng=0).endog, rank=2)
    >>> mlnet.break_test_by_rank(model, ranks=(1, 2))["entries"].tolist()
    [1, 4]
    """
    model, rows = model.model if isinstance(model, LSMResults) else model, {}
    reasons: dict[Any, str | None] = {}
    for rank in ranks:
        try:
            results = model.with_rank(rank).fit(**fit_kwds or {})
        except Refusal as refusal:
            rows[rank], reasons[rank] = (0, np.nan, np.nan, None, np.nan), f"Refused: {refusal}."
            continue
        test = results.break_test(**test_kwds)
        rows[rank] = test.df, test.statistic, test.pvalue, test.date, test.effect_size
        reasons[rank] = test.reason
    columns = ["entries", "statistic", "pvalue", "date", "effect_size"]
    table = pd.DataFrame(
        rows.values(), pd.Index(list(rows), name="rank", tupleize_cols=False), columns
    )
    return with_reasons(table, list(reasons.values()))

"""The tables behind the figures of `LSMResults`. `mlnet.report.plots` draws them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mlnet._typing import Array
from mlnet.arguments import checked_alpha, near_matches
from mlnet.data.labels import as_text
from mlnet.errors import Refusal
from mlnet.results.base import Results, critical_value
from mlnet.results.layers.breaks import Breaks
from mlnet.results.layers.coefficient import Coefficient
from mlnet.results.layers.comparisons import Differences
from mlnet.results.layers.part import Part
from mlnet.results.layers.view import LayerView

#: A mean of layers that serves as a reference takes so few that it has at most this many terms over
#: all the layers that are compared with it.
MAX_REFERENCE_TERMS = 160_000


def connection(
    results: Results,
    view: LayerView,
    entry: str | None,
    alpha: float,
    reference: Any,
    breaks: Breaks | list[Any],
    ax: Any,
) -> Any:
    """See `LSMResults.plot_connection`."""
    layout, order = results.layout, view.order
    rows = np.array([layout.of_layer(layer) for layer in order.tolist()])
    values, errors, df = (
        each.to_numpy()[rows] for each in (results.params, results.bse, results.df_inference)
    )
    # Results that were saved without their data lack the covariance between layers.
    if view.fitted.sample.source.dropped and isinstance(reference, str) and reference == "mean":
        reference = None
    levels = None
    if reference is not None:
        weights = _reference_weights(view, reference)
        spread = view.covariance.of_combinations(_less(view, weights), layout.entries, True)[0]
        errors, levels = np.sqrt(spread.variance), weights[order] @ values
        df = spread.df if results.use_t else df
    tables = _paths(view, layout.stems, values, errors, df, levels, alpha)
    return _draw(view, _chosen(tables, entry), breaks, alpha, ax)


def coefficient(
    part: Coefficient, alpha: float, reference: Any, breaks: Breaks | list[Any], ax: Any
) -> Any:
    """See `LSMResults.plot_coef_path`."""
    if part.untestable:
        raise Refusal(part.untestable)
    weights, order = np.zeros(len(part.labels)), part.order
    values, levels = part.values[order], None
    if reference is not None:
        weights = _reference_weights(part, reference)
        levels = weights[order] @ values
    errors, df = (
        each[order, None] for each in (np.sqrt(part.variances_against(weights)), part.path.df)
    )
    return _draw(
        part, _paths(part, part.stems, values, errors, df, levels, alpha), breaks, alpha, ax
    )


def changes(searches: Sequence[Breaks], ax: Any) -> Any:
    """See `Changes.plot`."""
    from mlnet.report import plots

    panels = []
    for search in searches:
        part = search.line.part
        shown = part.shown([each.shift for each in search.dated])
        names, labels = [part.stems[each] for each in shown], as_text(part.labels[part.order])
        fit, adjusted = (each[:, shown] for each in search.line.fitted(search.dated))
        panels.append(
            plots.Panel(
                part.name + ", seasonally adjusted" * bool(search.seasons),
                part.axis_label,
                pd.DataFrame(adjusted, labels, names),
                part.series().times,
                fit if search.dated else None,
                _spans(part, search),
            )
        )
    return plots.changes(panels, ax)


def _reference_weights(part: Part, reference: Any) -> Array:
    """``(T,)``: the weight of each layer in the reference."""
    is_mean = isinstance(reference, str) and reference == "mean"
    layers = part.order
    if not is_mean:
        layers = layers[list(map(part.position, part.labels[part.numbers(reference)]))]
    if len(layers) > (most := max(MAX_REFERENCE_TERMS // len(part.order), 1)):
        layers = np.random.default_rng(0).choice(layers, most, replace=False)
    return np.bincount(layers, minlength=len(part.labels)) / len(layers)


def _less(part: Part, weights: Array) -> sparse.csr_array:
    """``(layers, T)``: each layer of the order less the reference."""
    each = sparse.eye_array(len(weights), format="csr")[part.order]
    return each - sparse.csr_array(np.ones((len(part.order), 1))) @ sparse.csr_array(weights[None])


def _paths(
    part: Part,
    names: Sequence[str],
    values: Array,
    errors: Array,
    df: Array,
    levels: Array | None,
    alpha: float,
) -> dict[str, pd.DataFrame]:
    """A table for `plots.paths` from each column of ``(layers, q)`` arrays."""
    sidak = 1 - (1 - checked_alpha(alpha)) ** (1 / len(part.order))
    tables = {}
    for k, name in enumerate(names):
        table = _bands(part.labels[part.order], values[:, k], errors[:, k], df[:, k], alpha, sidak)
        tables[name] = table if levels is None else table.assign(reference=levels[k])
    return tables


def _draw(
    part: Part, tables: dict[str, pd.DataFrame], breaks: Breaks | list[Any], alpha: float, ax: Any
) -> Any:
    from mlnet.report import plots

    if isinstance(breaks, Breaks) and breaks.dated:
        for name, path in zip(part.stems, breaks.line.fitted(breaks.dated).fit.T, strict=True):
            if name in tables:
                tables[name]["fit"] = path
    times = part.series().times if part.model.ordered else None
    return plots.paths(tables, times, _spans(part, breaks), alpha, ax)


def _spans(part: Part, breaks: Breaks | list[Any]) -> list[tuple[int, int]]:
    """The positions in the order of each break's first and last layer."""
    dates = breaks.breaks if isinstance(breaks, Breaks) else breaks
    widths = breaks.widths if isinstance(breaks, Breaks) else [1] * len(dates)
    starts = list(map(part.position, dates))
    return [
        (at, min(at + width, len(part.order)) - 1) for at, width in zip(starts, widths, strict=True)
    ]


def differences(
    view: LayerView, changes: Differences, entry: str | None, alpha: float, ax: Any
) -> Any:
    """See `LSMResults.plot_differences`."""
    from mlnet.report import plots

    if view.untestable:
        raise Refusal(view.untestable)
    labels, errors = view.labels[view.order[1:]], np.sqrt(changes.spread.variance)
    tables = {
        stem: _bands(labels, values, error, df, alpha, checked_alpha(alpha) / len(view.stems))
        for stem, values, error, df in zip(
            view.stems, changes.values.T, errors.T, changes.entry_df.T, strict=True
        )
    }
    return plots.differences(_chosen(tables, entry), view.series().times[1:], alpha, ax)


def _bands(
    labels: pd.Index, values: Array, errors: Array, df: Array, alpha: float, joint: float
) -> pd.DataFrame:
    margins = {
        "narrow": critical_value(alpha, df) * errors,
        "wide": critical_value(joint, df) * errors,
    }
    return pd.DataFrame({"value": values} | margins, as_text(labels))


def _chosen(tables: dict[str, pd.DataFrame], entry: str | None) -> dict[str, pd.DataFrame]:
    if entry is not None and entry not in tables:
        raise ValueError(f"unknown entry {entry!r}; {near_matches(entry, tables)}")
    return tables if entry is None else {entry: tables[entry]}

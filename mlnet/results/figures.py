"""The tables behind the figures of `LSMResults`. `mlnet.report.plots` draws them."""

from typing import Any

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.arguments import checked_alpha, near_matches
from mlnet.data.labels import as_text, by_label
from mlnet.errors import Refusal
from mlnet.results.base import Results, critical_value
from mlnet.results.layers.comparisons import Differences
from mlnet.results.layers.view import LayerView
from mlnet.results.positions import Positions
from mlnet.results.regions import chosen_dimensions


def connection(
    results: Results, view: LayerView, entry: str | None, alpha: float, dates: Any, ax: Any
) -> Any:
    """See `LSMResults.plot_connection`; ``dates`` are the labels of the breaks."""
    from mlnet.report import plots

    layout, tables = results.layout, {}
    columns = np.array([layout.of_layer(layer) for layer in view.order.tolist()]).T
    sidak = 1 - (1 - checked_alpha(alpha)) ** (1 / len(view.order))
    for stem, rows in zip(layout.stems, columns, strict=True):
        values, errors, df = (
            each.to_numpy()[rows] for each in (results.params, results.bse, results.df_inference)
        )
        tables[stem] = _bands(view.labels[view.order], values, errors, df, alpha, sidak)
    marked = [np.flatnonzero(view.order == view.number(date))[0] for date in dates]
    times = view.series().times if view.model.ordered else None
    return plots.paths(_chosen(tables, entry), times, marked, alpha, ax)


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


def positions(
    nodes: Positions,
    directed: bool,
    dimensions: Any,
    groups: Any,
    labels: bool,
    alpha: float | None,
    ax: Any,
) -> Any:
    """See `LSMResults.plot_positions`."""
    from mlnet.report import plots

    chosen = chosen_dimensions(dimensions, nodes.table.columns, plane=True)
    if groups is not None:
        groups = by_label(groups, nodes.table.index, "groups", "node")[nodes.estimated]
    shapes = None if alpha is None else nodes.ellipses(np.subtract(chosen, 1), alpha)
    table = nodes.table.loc[nodes.estimated, chosen]
    names = as_text(table.index) if labels else None
    return plots.positions(table, shapes, names, groups, nodes.side if directed else "", ax)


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

"""The tables behind the figures of the nodes. `mlnet.report.node_plots` draws them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.data.labels import as_text, by_label, label_number
from mlnet.data.times import label_times
from mlnet.results.positions import Positions
from mlnet.results.regions import chosen_dimensions

#: A figure shows no more moves than this, the strongest first.
MAX_ARROWS = 8
#: An arrow joins the mean positions in this many layers before a move and after it.
ARROW_LAYERS = 4


def positions(
    nodes: Positions,
    directed: bool,
    dimensions: Any,
    groups: Any,
    labels: bool,
    alpha: float | None,
    ax: Any,
    movers: pd.DataFrame | None,
    path_of: Callable[[Any], pd.DataFrame] | None,
) -> Any:
    """See `LSMResults.plot_positions`. Without ``path_of`` the movers are only marked."""
    from mlnet.report import node_plots

    chosen = chosen_dimensions(dimensions, nodes.table.columns, plane=True)
    if groups is not None:
        groups = by_label(groups, nodes.table.index, "groups", "node")[nodes.estimated]
    shapes = None if alpha is None else nodes.ellipses(np.subtract(chosen, 1), alpha)
    table = nodes.table.loc[nodes.estimated, chosen]
    names = as_text(table.index) if labels else None
    arrows, remark = [], ""
    if movers is not None and len(found := movers[movers.reject].head(MAX_ARROWS)):
        for node, date, width, text in zip(
            found.index, found.date, found.width, as_text(pd.Index(found.date)), strict=True
        ):
            ends = _ends(path_of(node), date, width, chosen) if path_of else None
            arrows.append(node_plots.Arrow(table.index.get_loc(node), text, ends))
        count = int(movers.reject.sum())
        which = "the nodes that moved" if count == len(found) else f"{len(found)} of {count} movers"
        remark = f"{'Arrows' if path_of else 'Rings'}: {which}."
    side = nodes.side if directed else ""
    return node_plots.positions(table, shapes, names, groups, side, ax, arrows, remark)


def _ends(path: pd.DataFrame, date: Any, width: int, dimensions: list[int]) -> Array:
    """``(2, 2)``: the precision-weighted mean position just before a move, and just after."""
    start, path = label_number(path.index, date, "layer"), path.reset_index(drop=True)
    before = path.iloc[:start].dropna().tail(ARROW_LAYERS)
    after = path.iloc[start + width - 1 :].dropna().head(ARROW_LAYERS)
    return np.array(
        [
            np.average(part["position"][dimensions], axis=0, weights=part["bse"][dimensions] ** -2)
            for part in (before, after)
        ]
    )


def node_path(
    path: pd.DataFrame, movers: pd.DataFrame | None, node: Any, role: str, ylabel: str, ax: Any
) -> Any:
    """See `LSMResults.plot_node_path`. ``movers`` is ``None`` if the layers have no order."""
    from mlnet.report import node_plots

    span = times = None
    if movers is not None:
        times, move = label_times(path.index), movers.iloc[label_number(movers.index, node, "node")]
        if move.reject:
            start = label_number(path.index, move.date, "layer")
            span = start, min(start + int(move.width), len(path)) - 1
    title = f"{node} as {role}" if role else str(node)
    return node_plots.path(path.set_axis(as_text(path.index)), times, span, title, ylabel, ax)

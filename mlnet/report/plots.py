"""Figures. They take tables, accept axes and return them. Users' labels are never read as math."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.ticker import MaxNLocator, PercentFormatter

from mlnet._typing import Array

MANY_LAYERS = 100


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _plain(text: object) -> str:
    return str(text).replace("$", r"\$")


def _name_ticks(axis: Axis, places: Array, names: Sequence[str], room: int) -> None:
    """Evenly chosen layers, as many as ``room`` characters hold."""
    longest, across = max(map(len, names)), isinstance(axis, XAxis)
    slanted = across and longest > 5
    step = -(-len(names) // max(room // (7 if slanted else 2 + longest if across else 3), 2))
    slant: dict[str, Any] = (
        {"rotation": 30, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
    )
    axis.set_ticks(places[::step], list(map(_plain, names[::step])), **slant)


def _name_layers(ax: Axes, places: Array, names: Sequence[str]) -> None:
    _name_ticks(ax.xaxis, places, names, round(ax.bbox.width / ax.figure.dpi * 12))


def _mark_breaks(ax: Axes, places: Array, spans: Sequence[tuple[int, int]]) -> None:
    """A line just before each break's first layer, and shading up to its last."""
    for first, last in spans:
        start = (places[first] + places[max(first - 1, 0)]) / 2
        ax.axvline(start, color="0.2", linestyle="--", linewidth=1)
        if last > first:
            ax.axvspan(start, places[last], color="0.5", alpha=0.15, linewidth=0)


def _panels(
    tables: Mapping[str, pd.DataFrame],
    places: Array,
    ax: Any,
    draw: Callable[[Axes, pd.DataFrame, str], None],
    ylabel: str,
) -> Any:
    """One panel for each entry, laid out like the matrix, unless a single ``ax`` takes them all."""
    cells = np.array([name[1:].split("_") if len(tables) > 1 else (1, 1) for name in tables], int)
    rows, columns = (np.unique(side, return_inverse=True)[1] for side in cells.T)
    if own_figure := ax is None and len(tables) > 1:
        shape = rows.max() + 1, columns.max() + 1
        ax = plt.subplots(
            *shape,
            figsize=(4.2 * shape[1], 2.4 * shape[0] + 0.5),
            layout="constrained",
            squeeze=False,
        )[1]
        for unused in set(np.ndindex(shape)) - set(zip(rows, columns, strict=True)):
            ax[unused].set_axis_off()
    ax = _axes(ax)
    if not isinstance(ax, Axes) and np.size(ax) < len(tables):
        raise ValueError(f"ax must be one Axes, or one for each of the {len(tables)} entries")
    shared = isinstance(ax, Axes) and len(tables) > 1
    as_matrix = np.shape(ax) == (rows.max() + 1, columns.max() + 1)
    for number, (name, table) in enumerate(tables.items()):
        own = (
            ax
            if isinstance(ax, Axes)
            else ax[rows[number]][columns[number]]
            if as_matrix
            else np.ravel(ax)[number]
        )
        draw(own, table, f"C{number}" if shared else "C0")
        _name_layers(own, places, list(table.index))
        own.set_ylabel(ylabel.format("entries" if shared else _plain(name)))
        if len(table) > MANY_LAYERS and not shared:
            # The widest few of many bands would leave no room for the estimates.
            margin = table.wide.median()
            own.set_ylim(table.value.min() - margin, table.value.max() + margin)
        if shared:
            own.plot([], color=f"C{number}", label=name)
        if number == (len(tables) - 1 if shared else 0):
            handles = dict(zip(*own.get_legend_handles_labels()[::-1], strict=True))
            style: dict[str, Any] = {"fontsize": "small", "frameon": False, "columnspacing": 1}
            if own_figure:
                own.figure.legend(
                    handles.values(), handles, loc="outside upper left", ncols=4, **style
                )
            else:
                place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1)}
                own.legend(handles.values(), handles, ncols=4, handlelength=1.2, **place, **style)
    return ax


def paths(
    tables: Mapping[str, pd.DataFrame],
    times: Array | None,
    breaks: Sequence[tuple[int, int]],
    alpha: float,
    ax: Any,
) -> Any:
    """Draw each entry over the layers, with two bands.

    Parameters
    ----------
    tables : dict of str to DataFrame
        By entry: each layer's ``value``, and its ``narrow`` and ``wide`` margin of error.
        Further columns may give the ``fit`` of the breaks, and the ``reference`` of the margins.
    times : array or None
        The layers' places on the axis; ``None`` if they are unordered.
    breaks : sequence of (int, int)
        The positions of each break's first and last layer.
    alpha : float
        The level of the narrow band, for the legend.
    ax : Axes, array of Axes or None

    Returns
    -------
    Axes or array of Axes
    """
    places = np.arange(len(next(iter(tables.values())))) if times is None else times

    def draw(own: Axes, table: pd.DataFrame, color: str) -> None:
        for margin, shade, label in (
            ("narrow", 0.35, f"{1 - alpha:.0%} pointwise"),
            ("wide", 0.15, "simultaneous"),
        ):
            ends = places, table.value - table[margin], table.value + table[margin]
            if times is None:
                own.vlines(*ends, color=color, alpha=1.5 * shade, linewidth=4, label=label)
            else:
                own.fill_between(*ends, color=color, alpha=shade, linewidth=0, label=label)
        own.plot(
            places,
            table.value,
            "." if times is None else "-",
            color=color,
            linewidth=1.2 if len(places) <= MANY_LAYERS else 0.6,
        )
        _mark_breaks(own, places, breaks)
        if "reference" in table:
            own.axhline(table.reference.iloc[0], color="0.5", linewidth=0.8, label="reference")
        if "fit" in table:
            own.plot(places, table.fit, color="C3", linewidth=1.2, label="breaks and drift")

    return _panels(tables, places, ax, draw, "{}")


class Panel(NamedTuple):
    """One part of a model over the layers.

    Attributes
    ----------
    title, ylabel : str
    values : DataFrame
        Layers by series.
    times : array
        The layers' places on the axis.
    fit : array or None
        The paths that the breaks give to those series.
    breaks : sequence of (int, int)
        As in `paths`.
    """

    title: str
    ylabel: str
    values: pd.DataFrame
    times: Array
    fit: Array | None
    breaks: Sequence[tuple[int, int]]


def changes(panels: Sequence[Panel], ax: Any) -> Any:
    """Draw the parts of a model one above the other, each with its breaks.

    Parameters
    ----------
    panels : sequence of Panel
    ax : array of Axes or None

    Returns
    -------
    array of Axes
    """
    if ax is None:
        size = 8.5, 2.1 * len(panels) + 0.6
        ax = plt.subplots(len(panels), figsize=size, sharex=True, layout="constrained")[1]
    axes = np.ravel(ax)
    if len(axes) < len(panels):
        raise ValueError(f"ax must have one Axes for each of the {len(panels)} parts")
    for own, panel in zip(axes, panels, strict=False):
        places, many = panel.times, len(panel.values) > MANY_LAYERS
        lines = own.plot(places, panel.values, linewidth=0.7 if many else 1, alpha=0.65)
        if panel.fit is not None:
            for line, fit in zip(lines, panel.fit.T, strict=True):
                own.plot(places, fit, color=line.get_color(), linewidth=1.8)
        _mark_breaks(own, places, panel.breaks)
        verdict = "" if panel.breaks else ": no break"
        own.set_title(_plain(panel.title) + verdict, loc="left", fontsize="medium")
        own.set_ylabel(panel.ylabel)
        _name_layers(own, places, list(panel.values.index))
        if len(lines) > 1:
            place: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
            own.legend(
                lines, list(map(_plain, panel.values)), fontsize="small", frameon=False, **place
            )
    return axes


def differences(tables: Mapping[str, pd.DataFrame], times: Array, alpha: float, ax: Any) -> Any:
    """Draw the differences between adjacent layers, with two intervals each.

    Parameters
    ----------
    tables, times, alpha
        As in `paths`.
    ax : Axes, array of Axes or None

    Returns
    -------
    Axes or array of Axes
    """
    thin = min(1.0, 50 / len(times))

    def draw(own: Axes, table: pd.DataFrame, color: str) -> None:
        own.axhline(0, color="0.5", linewidth=0.8)
        for margin, width, shade, label in (
            ("narrow", 2.5, 0.8, f"{1 - alpha:.0%}"),
            ("wide", 1, 0.5, "Bonferroni"),
        ):
            ends = table.value - table[margin], table.value + table[margin]
            own.vlines(times, *ends, color=color, alpha=shade, linewidth=width * thin, label=label)
        clear = (table.value.abs() > table.wide).to_numpy()
        own.scatter(
            times[~clear],
            table.value[~clear],
            12 * thin,
            "white",
            edgecolors=color,
            linewidths=thin,
            zorder=3,
        )
        own.scatter(times[clear], table.value[clear], 20, "C3", zorder=3, label="changed")

    return _panels(tables, times, ax, draw, "Change in {}")


def distances(table: pd.DataFrame, relative: bool, ax: Axes | None) -> Axes:
    """Draw a heat map, whose colours stop at the 99th percentile.

    Parameters
    ----------
    table : DataFrame
        Layers by layers.
    relative : bool
        Show the values as percentages.
    ax : Axes or None

    Returns
    -------
    Axes
    """
    ax, names = _axes(ax), list(table.index.astype(str))
    image = ax.imshow(
        table, cmap="viridis", vmin=0, vmax=np.quantile(table, 0.99), interpolation="nearest"
    )
    for axis in (ax.xaxis, ax.yaxis):
        _name_ticks(axis, np.arange(len(names)), names, 50)
    ax.figure.colorbar(
        image,
        ax=ax,
        label="Effect size",
        format=PercentFormatter(1) if relative else None,
        extend="max",
    )
    return ax


def scree(values: pd.DataFrame, chosen: Sequence[int], ax: Axes | None) -> Axes:
    """Draw singular values over the first of their kind.

    Parameters
    ----------
    values : DataFrame
        One line for each column.
    chosen : sequence of int
        How many markers to fill in on each line.
    ax : Axes or None

    Returns
    -------
    Axes
    """
    ax = _axes(ax)
    for (name, column), count, marker in zip(values.items(), chosen, "osD^v", strict=True):
        shares = column.dropna() / (column.iloc[0] or 1)
        (line,) = ax.plot(
            shares, marker=marker, markerfacecolor="white", label=name.replace("_", " ")
        )
        ax.plot(shares.iloc[:count], marker=marker, linestyle="", color=line.get_color())
    ax.set(
        xlabel="Dimension (filled if chosen)",
        ylabel="Singular value over the first",
        ylim=(0, None),
    )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.legend(frameon=False)
    return ax

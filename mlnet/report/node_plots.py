"""Figures of the nodes: their positions in a plane, and one node's path through the layers."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.patches import FancyArrowPatch

from mlnet._typing import Array
from mlnet.report.plots import _axes, _name_ticks, _plain

LABEL_POINTS = 7
MAX_LABELS = 80
#: Ellipses are drawn until together they would cover this share of the nodes' bounding box.
MAX_INK = 0.6
#: The largest such share for any one of them.
MAX_ELLIPSE = 0.1
MOVER_COLOR = "firebrick"


class Arrow(NamedTuple):
    """A node's row in the table, when it moved, and its ``(2, 2)`` start and end if known."""

    node: int
    label: str
    ends: Array | None


def positions(
    table: pd.DataFrame,
    shapes: Array | None,
    names: Sequence[str] | None,
    groups: pd.Series | None,
    side: str,
    ax: Axes | None,
    arrows: Sequence[Arrow] = (),
    remark: str = "",
) -> Axes:
    """Draw nodes in a plane.

    Parameters
    ----------
    table : DataFrame
        Nodes by two dimensions.
    shapes : (n, 2, 2) array or None
        Each ellipse's covariance matrix times its squared radius.
    names : sequence of str or None
    groups : Series or None
        Colours the nodes.
    side : str
        Goes before the names of the axes.
    ax : Axes or None
    arrows : sequence of Arrow
    remark : str
        Goes above the figure.

    Returns
    -------
    Axes
    """
    ax, points, remarks = _axes(ax), table.to_numpy(), [remark]
    codes, levels = (
        (np.zeros(len(points), int), [None]) if groups is None else pd.factorize(groups, sort=True)
    )
    palette = plt.get_cmap("tab10" if len(levels) <= 10 else "tab20")
    colors, filled = palette(codes % palette.N), np.ones(len(points), dtype=bool)
    if shapes is not None:
        filled, reach = _draw_ellipses(ax, points, shapes, colors)
        if not filled.all():
            remarks.append(
                f"Hollow: {np.sum(~filled)} nodes whose region is too large to draw, "
                f"typically \N{PLUS-MINUS SIGN}{np.median(reach[~filled]):.2g}."
            )
    faces = np.where(filled[:, None], colors, 1.0)
    for code in range(len(levels)):
        own = codes == code
        ax.scatter(
            points[own, 0],
            points[own, 1],
            s=14,
            c=faces[own],
            edgecolors=colors[own],
            lw=0.8,
            zorder=3,
        )
    if groups is not None:
        ax.legend(
            [
                plt.Line2D([], [], marker="o", ls="", ms=4, color=palette(code % palette.N))
                for code in range(len(levels))
            ],
            list(map(_plain, levels)),
            fontsize="small",
            frameon=False,
            loc="upper left",
            bbox_to_anchor=(1, 1),
        )
    for arrow in arrows:
        _draw_arrow(ax, points[arrow.node], arrow.ends)
    ax.margins(0.12)
    ax.autoscale_view()
    for axis, dimension in zip((ax.xaxis, ax.yaxis), table.columns, strict=True):
        axis.set_label_text(f"{side} dimension {dimension}".strip().capitalize())
    ax.set_title("\n".join(filter(None, remarks)), fontsize="small", loc="left", color="0.3")
    if names is not None:
        _label_points(ax, points, names, arrows)
    return ax


def _draw_ellipses(ax: Axes, points: Array, shapes: Array, colors: Array) -> tuple[Array, Array]:
    """Draw those that leave the figure legible. Returns which, and each one's longer half-axis.

    An ellipse that holds few other nodes comes first, since it tells its node from the rest.
    """
    sizes, axes = np.linalg.eigh(shapes)
    widths, heights = 2 * np.sqrt(sizes.clip(0)).T
    angles = np.degrees(np.arctan2(axes[:, 1, 0], axes[:, 0, 0]))
    spans = np.ptp(points, axis=0).clip(1e-100)
    reach = 2 * np.sqrt(np.einsum("naa->na", shapes))
    # One or two points span no box to measure against.
    areas = np.prod(reach / spans, axis=1) * (len(points) > 2)
    areas[(areas > MAX_ELLIPSE) | (len(points) > 2) & np.any(reach > spans, axis=1)] = np.inf
    crowds = [
        np.count_nonzero(np.sum(((points - point) @ own) ** 2 / size.clip(1e-300), axis=1) <= 1)
        for point, own, size in zip(points, axes, sizes, strict=True)
    ]
    order, drawn = np.argsort(areas * crowds, kind="stable"), np.zeros(len(points), dtype=bool)
    drawn[order] = np.cumsum(areas[order]) <= MAX_INK
    ellipses = EllipseCollection(
        widths, heights, angles, units="xy", offsets=points, offset_transform=ax.transData
    )
    face, edge = (np.column_stack([colors[:, :3], shade * drawn]) for shade in (0.1, 0.3))
    ellipses.set(facecolor=face, edgecolor=edge, linewidth=0.5)
    ax.add_collection(ellipses, autolim=False)
    return drawn, heights / 2


def _draw_arrow(ax: Axes, point: Array, ends: Array | None) -> None:
    if ends is None:
        ax.scatter(
            point[0], point[1], s=50, facecolors="none", edgecolors=MOVER_COLOR, lw=1, zorder=4
        )
    else:
        style: dict[str, Any] = {"arrowstyle": "-|>", "mutation_scale": 10, "alpha": 0.7}
        ax.add_patch(FancyArrowPatch(*map(tuple, ends), color=MOVER_COLOR, zorder=4, **style))
        ax.update_datalim(ends)


def _label_points(ax: Axes, points: Array, names: Sequence[str], arrows: Sequence[Arrow]) -> None:
    """Each name takes the first corner of its point at which it is clear.

    The movers come first, at the heads of their arrows. The others follow from the outside in.
    """
    ax.figure.figure.draw_without_rendering()
    pixels, size = ax.transData.transform(points), LABEL_POINTS * ax.figure.dpi / 72
    taken = np.hstack([pixels - 2, pixels + 2])
    waiting = [
        (f"{names[node]} {label}", points[node] if ends is None else ends[1], MOVER_COLOR)
        for node, label, ends in arrows
    ]
    ringed = {node for node, _, ends in arrows if ends is None}
    outermost = np.argsort(-np.sum(points**2, axis=1))[: 4 * MAX_LABELS]
    waiting += [(names[node], points[node], "black") for node in outermost if node not in ringed]
    for text, point, color in waiting:
        extent, pixel = (
            np.array([0.65 * size * len(text), 1.1 * size]),
            ax.transData.transform(point),
        )
        corners = np.array([[1, 1], [-1, 1], [1, -1], [-1, -1]])
        lows = pixel + 3 * corners - extent * (corners < 0)
        clashes = [
            np.all((taken[:, :2] < low + extent) & (taken[:, 2:] > low), axis=1).sum()
            + len(taken) * (not (ax.bbox.contains(*low) and ax.bbox.contains(*low + extent)))
            for low in lows
        ]
        best = int(np.argmin(clashes))
        if clashes[best] and color != MOVER_COLOR:
            continue
        ax.annotate(
            _plain(text),
            point,
            2 * corners[best],
            textcoords="offset points",
            fontsize=LABEL_POINTS,
            color=color,
            ha="left" if corners[best, 0] > 0 else "right",
            va="bottom" if corners[best, 1] > 0 else "top",
            zorder=5,
        )
        taken = np.vstack([taken, [*lows[best], *lows[best] + extent]])
        if len(taken) - len(points) == MAX_LABELS:
            break


def path(
    table: pd.DataFrame,
    times: Array | None,
    move: tuple[int, int] | None,
    title: str,
    ylabel: str,
    ax: Axes | None,
) -> Axes:
    """Draw a node's coordinates over the layers, with their intervals.

    Parameters
    ----------
    table : DataFrame
        As ``node_path`` returns it, with the layers' labels as text.
    times : array or None
        The layers' places on the axis; ``None`` if they are unordered.
    move : (int, int) or None
        The positions of the first and the last layer of a move.
    title, ylabel : str
    ax : Axes or None

    Returns
    -------
    Axes
    """
    ax, places = _axes(ax), np.arange(len(table)) if times is None else times
    values = table["position"]
    for number, dimension in enumerate(values.columns):
        color, ends = f"C{number}", (table["lower", dimension], table["upper", dimension])
        if times is None:
            ax.vlines(places + 0.08 * number, *ends, color=color, alpha=0.4, linewidth=3)
        else:
            ax.fill_between(places, *ends, color=color, alpha=0.2, linewidth=0)
        ax.plot(
            places + 0.08 * number * (times is None),
            values[dimension],
            "o" if times is None else ".-",
            color=color,
            linewidth=1,
            markersize=min(4, 300 / len(places)),
            label=f"Dimension {dimension}",
        )
    if move is not None:
        span = places[move[0] - 1], places[move[1]]
        ax.axvspan(
            *span,
            color="0.5",
            alpha=0.2,
            linewidth=0,
            label=f"Moved in {_plain(table.index[move[0]])}",
        )
    if values.notna().any(axis=None):
        # The widest few intervals would leave no room for the estimates.
        margins = (table["upper"] - values).to_numpy()
        typical = np.nanmedian(margins)
        departures = (values - values.median()).abs().to_numpy()
        precise = values.to_numpy()[margins <= np.maximum(4 * typical, departures)]
        room = 1.5 * typical + 0.05 * np.ptp(precise)
        ax.set_ylim(precise.min() - room, precise.max() + room)
    _name_ticks(ax.xaxis, places, list(table.index), round(ax.bbox.width / ax.figure.dpi * 12))
    ax.set(title=_plain(title), ylabel=ylabel)
    ax.legend(fontsize="small", frameon=False)
    return ax

"""Figures. They take tables, accept axes and return them."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def scree(values: pd.DataFrame, chosen: Sequence[int], ax: Axes | None) -> Axes:
    """One line for each column, filled in as far as its chosen rank."""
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

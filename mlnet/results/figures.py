"""The methods of the results that draw. Each takes Matplotlib axes, and returns them."""

from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.arguments import checked_alpha
from mlnet.data.labels import as_text, by_label, near_matches
from mlnet.engine.sweep import serial_blas
from mlnet.errors import Refusal
from mlnet.estimators.scree import Scree, scree
from mlnet.results import notes
from mlnet.results.layers.results import LayerResults
from mlnet.results.names import scree_table
from mlnet.results.parameters import critical_value
from mlnet.results.positions import PositionResults
from mlnet.results.regions import chosen_dimensions, side_number

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class FigureResults(LayerResults, PositionResults):
    """The part of `LSMResults` that draws."""

    def plot_connection(
        self, entry: str | None = None, alpha: float = 0.05, breaks: Any = "auto", ax: Any = None
    ) -> Any:
        """Each entry over the layers, with pointwise and simultaneous bands.

        Parameters
        ----------
        entry : str, optional
            Such as ``"L1_2"``. By default every entry gets a panel, or all share one given ``ax``.
        alpha : float
            The simultaneous band covers an entry in all layers at once, by Sidak's bound.
        breaks : "auto", list of labels, result of `find_breaks`, or None
            Marked with lines. By default those of ``find_breaks()``, where that can run.
        """
        from mlnet.report import plots

        view, tables = self._view, {}
        columns = np.array([self.layout.of_layer(layer) for layer in view.order.tolist()]).T
        for stem, rows in zip(self.layout.stems, columns, strict=True):
            values, errors, df = (
                each.to_numpy()[rows] for each in (self.params, self.bse, self.df_inference)
            )
            joint = 1 - (1 - checked_alpha(alpha)) ** (1 / len(rows))
            tables[stem] = _bands(view.labels[view.order], values, errors, df, alpha, joint)
        if isinstance(breaks, str) and breaks == "auto":
            breaks = None
            with suppress(Refusal):
                breaks = self.find_breaks() if self.model.ordered and len(view.order) >= 6 else None
        dates = getattr(breaks, "breaks", breaks)
        marked = [
            np.flatnonzero(view.order == view.number(date))[0]
            for date in ([] if dates is None else dates)
        ]
        return plots.paths(_chosen(tables, entry), self._layer_times, marked, alpha, ax)

    def plot_differences(
        self, entry: str | None = None, alpha: float = 0.05, ax: Any = None
    ) -> Any:
        """Each layer's entries less those of the layer before, as in the paper's Figure 5.

        The wider intervals are Bonferroni's for the entries of one matrix, and the differences
        that they exclude zero from are filled in.
        """
        from mlnet.report import plots

        view, differences = self._view, self.adjacent_differences(entrywise=True)
        if not view.stems:
            raise Refusal(notes.unclear(self))
        labels, errors = view.labels[view.order[1:]], np.sqrt(differences.spread.variance)
        tables = {
            stem: _bands(labels, values, error, df, alpha, checked_alpha(alpha) / len(view.stems))
            for stem, values, error, df in zip(
                view.stems, differences.values.T, errors.T, differences.entry_df.T, strict=True
            )
        }
        return plots.differences(_chosen(tables, entry), view.series().times[1:], alpha, ax)

    def plot_positions(
        self,
        side: str = "sender",
        dimensions: tuple[int, int] = (1, 2),
        groups: Any = None,
        labels: bool = True,
        alpha: float | None = 0.05,
        ax: "Axes | None" = None,
    ) -> "Axes":
        """The nodes in two dimensions, with confidence ellipses.

        Parameters
        ----------
        groups : Series, dict or sequence, optional
            Colours the nodes; by label, or in the model's order.
        labels : bool
            Name the nodes, from the outside in, wherever a name covers no other.
        alpha : float or None
            ``None`` leaves out the ellipses.
        """
        from mlnet.report import plots

        number = side_number(side)
        positions = getattr(self, f"{side}_positions")
        chosen_dimensions(dimensions, positions.columns, plane=True)
        groups = None if groups is None else by_label(groups, positions.index, "groups", "node")
        active, chosen = self.sample.nodes[number], np.subtract(dimensions, 1)
        shapes = None
        if alpha is not None:
            blocks = getattr(self.covariance, side).blocks[:, chosen][..., chosen]
            radii = np.array(
                [
                    self._region_radius(number, node, chosen, alpha)
                    for node in np.flatnonzero(active).tolist()
                ]
            )
            shapes = blocks[active] * radii[:, None, None] ** 2
        table = positions.loc[active, list(dimensions)]
        names = as_text(table.index) if labels else None
        return plots.positions(
            table,
            shapes,
            names,
            None if groups is None else groups[active],
            side if self.model.directed else "",
            ax,
        )

    def plot_distances(self, ax: "Axes | None" = None) -> "Axes":
        """A heat map of `layer_distances`."""
        from mlnet.report import plots

        return plots.distances(self.layer_distances(), not self.model.pair_effects, ax)

    @cached_property
    def scree_values(self) -> Scree:
        """The singular values behind each rank; see `RankSelection.scree`."""
        with serial_blas():
            return scree(self.sample, self.model.likelihood)

    def plot_scree(self, ax: "Axes | None" = None) -> "Axes":
        """Each of `scree_values` over its first one, with the ranks of this fit filled in."""
        from mlnet.report import plots

        return plots.scree(
            scree_table(self.scree_values),
            [*self.rank, self.model.layer_rank or 0, *(self.degree_rank or (0, 0))],
            ax,
        )

    @property
    def _layer_times(self) -> Array | None:
        return self._view.series().times if self.model.ordered else None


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

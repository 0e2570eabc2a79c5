"""What every result about layers shares."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.inference.contributions import pair_shares
from mlnet.report.summary import Summary, Table
from mlnet.results import notes
from mlnet.results.layers.view import EffectSize, LayerView


class Report(ABC):
    """A result that prints itself, with its null in words.

    Attributes
    ----------
    null : str
    """

    null: str

    def __init__(self, view: LayerView) -> None:
        self._view = view

    @abstractmethod
    def summary(self) -> Summary:
        """The report, which also gives HTML, LaTeX and CSV."""

    def _summary(
        self,
        title: str,
        figures: Mapping[str, object],
        tables: Sequence[Table] = (),
        remarks: Sequence[str] = (),
    ) -> Summary:
        head = Table([[f"{name}:", str(value)] for name, value in figures.items()], title=title)
        remarks = [f"H0: {self.null}.", *remarks, notes.unclear(self._view.results)]
        return Summary(
            [head, *(table for table in tables if table.rows)],
            [remark for remark in remarks if remark],
        )

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


class Difference(Report):
    """A test of the difference between two sets of layers.

    Attributes
    ----------
    statistic, pvalue : float
    df : int
        The number of entries that are compared.
    effect_size : float
        The norm of the difference over that of the mean matrix; with pair effects, the norm alone.
    effect_size_interval : (float, float)
        At 95%. It allows for the error in the difference, and not for that in the mean.
    """

    def _conclude(
        self, statistic: float, pvalue: float, size: EffectSize, first: Array, second: Array
    ) -> None:
        self.statistic, self.pvalue, self.df = (
            float(statistic),
            float(pvalue),
            len(self._view.entries),
        )
        self._size, self.effect_size, self.effect_size_interval = size, size.value, size.interval
        self._sides = first, second

    @property
    def _figures(self) -> dict[str, object]:
        return {
            "Statistic": f"{self.statistic:.2f}",
            "Entries": self.df,
            "P-value": format_number(self.pvalue),
            "Effect size (95% interval)": self._size,
        }

    def pair_contributions(self) -> pd.DataFrame:
        """Each pair's ``share`` of the squared difference, largest first. The shares sum to one."""
        shares, model = self._shares(), self._view.results.model
        shares = shares if model.directed else np.triu(shares) + np.triu(shares.T, 1)
        order = np.argsort(-shares, axis=None)
        i, j = np.unravel_index(order[shares.ravel()[order] != 0], shares.shape)
        senders, receivers = model.network.nodes
        return pd.DataFrame({"sender": senders[i], "receiver": receivers[j], "share": shares[i, j]})

    def node_contributions(self) -> pd.DataFrame:
        """Each node's share of it as a ``sender`` and as a ``receiver``, largest first."""
        shares, nodes = self._shares(), self._view.results.model.network.nodes
        sides = {
            side: pd.Series(shares.sum(axis=1 - axis), nodes[axis])
            for axis, side in enumerate(("sender", "receiver"))
        }
        table = pd.DataFrame(sides)
        return table.iloc[np.argsort(-table.sum(axis=1).to_numpy())]

    def _shares(self) -> Array:
        view, (first, second) = self._view, self._sides
        if not len(view.entries):
            raise ValueError(notes.unclear(view.results))
        contrast, estimate = np.zeros(len(view.labels)), view.results.estimate
        contrast[first], contrast[second] = -1 / len(first), 1 / len(second)
        clear = np.outer(*view.results.clear_dimensions).ravel()
        return pair_shares(estimate.influence, estimate.structure, contrast, clear)


def format_number(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.4g}"

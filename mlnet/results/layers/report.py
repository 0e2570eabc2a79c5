"""What every result about layers shares."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.report.summary import Summary, Table
from mlnet.results.hypothesis import not_tested
from mlnet.results.layers.part import EffectSize, Part
from mlnet.results.layers.view import LayerView


class Printed(ABC):
    """A result that prints itself."""

    @abstractmethod
    def summary(self) -> Summary:
        """The report.

        Returns
        -------
        Summary
            It prints as text, and has ``as_html()``, ``as_latex()`` and ``as_csv()``.
        """

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


class Report(Printed):
    """A test on one part of the model, with its null in words.

    Attributes
    ----------
    null : str
        The null hypothesis in words.
    reason : str or None
        Why the test cannot be made, if its p-value is NaN.
    """

    null: str

    def __init__(self, view: Part) -> None:
        self._view, self.reason = view, view.untestable

    def _summary(
        self,
        title: str,
        figures: Mapping[str, object],
        tables: Sequence[Table] = (),
        remarks: Sequence[str] = (),
    ) -> Summary:
        head = Table([[f"{name}:", str(value)] for name, value in figures.items()], title=title)
        closing = [not_tested(self.reason)] if self.reason else [*remarks, self._view.caveat]
        remarks = [f"H0: {self.null}.", *closing]
        return Summary(
            [head, *(table for table in tables if table.rows)],
            [remark for remark in remarks if remark],
        )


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
            len(self._view.stems),
        )
        self._size, self.effect_size, self.effect_size_interval = size, size.value, size.interval
        self._sides = first, second

    @property
    def _figures(self) -> dict[str, object]:
        return {
            "Statistic": "" if self.reason else f"{self.statistic:.2f}",
            "Entries": self.df,
            "P-value": format_number(self.pvalue),
            "Effect size (95% interval)": self._size,
        }

    def pair_contributions(self) -> pd.DataFrame:
        """Each pair's share of the squared difference between the matrices.

        Returns
        -------
        DataFrame
            ``sender``, ``receiver`` and ``share``, largest first. The shares sum to one.
        """
        shares, model = self._shares(), self._view.model
        shares = shares if model.directed else np.triu(shares) + np.triu(shares.T, 1)
        order = np.argsort(-shares, axis=None)
        i, j = np.unravel_index(order[shares.ravel()[order] != 0], shares.shape)
        senders, receivers = model.network.nodes
        return pd.DataFrame({"sender": senders[i], "receiver": receivers[j], "share": shares[i, j]})

    def node_contributions(self) -> pd.DataFrame:
        """Each node's share of the squared difference between the matrices.

        Returns
        -------
        DataFrame
            By node, largest first: its share as a ``sender`` and as a ``receiver``.
        """
        shares, nodes = self._shares(), self._view.model.network.nodes
        sides = {
            side: pd.Series(shares.sum(axis=1 - axis), nodes[axis])
            for axis, side in enumerate(("sender", "receiver"))
        }
        table = pd.DataFrame(sides)
        return table.iloc[np.argsort(-table.sum(axis=1).to_numpy())]

    def _shares(self) -> Array:
        view, (first, second) = self._view, self._sides
        if not isinstance(view, LayerView):
            raise ValueError(f"contributions are those to the connection matrix, not {view.noun}")
        if view.untestable:
            raise ValueError(view.untestable)
        contrast = np.zeros(len(view.labels))
        contrast[first], contrast[second] = -1 / len(first), 1 / len(second)
        return view.fitted.pair_shares(contrast)


def format_number(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.4g}"


def format_pvalue(pvalue: float) -> str:
    """One that comes from simulation, whose far tail is an extrapolation."""
    return "" if np.isnan(pvalue) else "<0.001" if pvalue <= 0.001 else f"{pvalue:.3f}"

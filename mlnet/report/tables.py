"""The tables that every summary has, and a report of one table."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from mlnet._typing import Array
from mlnet.report.summary import Summary, Table

#: A summary shows no more parameters of one kind than this.
MAX_ROWS = 20


def header_table(left: Mapping[str, str], right: Mapping[str, str], title: str) -> Table:
    """The block of facts at the top of a summary.

    Parameters
    ----------
    left, right : dict of str to str
        The two columns, of equal length.
    title : str

    Returns
    -------
    Table
    """
    rows = [[f"{a}:", left[a], f"{b}:", right[b]] for a, b in zip(left, right, strict=True)]
    return Table(rows, title=title, align="lrlr")


def estimates_table(results: Any, shown: Array, alpha: float) -> Table:
    """The table of coefficients, standard errors, tests and intervals.

    Parameters
    ----------
    results
        With statsmodels' ``params``, ``bse``, ``tvalues``, ``pvalues``, ``conf_int`` and ``use_t``.
    shown : array of int
        The positions of the parameters to show.
    alpha : float

    Returns
    -------
    Table
    """
    interval = results.conf_int(alpha)
    rows = [
        [
            results.params.index[row],
            number(results.params.iloc[row], 4),
            number(results.bse.iloc[row], 4),
            number(results.tvalues.iloc[row], 3),
            f"{results.pvalues.iloc[row]:.3f}".replace("nan", ""),
            *(number(limit, 3) for limit in interval.iloc[row]),
        ]
        for row in shown
    ]
    letter = "t" if results.use_t else "z"
    limits = [f"[{alpha / 2:g}", f"{1 - alpha / 2:g}]"]
    return Table(rows, ["", "coef", "std err", letter, f"P>|{letter}|", *limits])


def number(value: float, digits: int) -> str:
    """Fixed-point, unless that would hide it or be too long."""
    return f"{value:.{digits}f}" if value == 0 or 1e-3 <= abs(value) < 1e6 else f"{value:.2e}"


class TableReport:
    """A table of estimates that prints with its title and with what its reader has to know.

    Attributes
    ----------
    table : DataFrame
    """

    def __init__(self, table: pd.DataFrame, title: str, notes: Sequence[str]) -> None:
        self.table, self._title, self._notes = table, title, notes

    def summary(self) -> Summary:
        """The report.

        Returns
        -------
        Summary
            It prints as text, and has ``as_html()``, ``as_latex()`` and ``as_csv()``.
        """
        shown, notes = self.table.drop(columns="reason", errors="ignore"), list(self._notes)
        if "reason" in self.table:
            notes += dict.fromkeys(filter(None, self.table.reason))
            shown["note"] = [text and f"[{notes.index(text) + 1}]" for text in self.table.reason]
        keys = shown.index.to_frame(index=False).astype(str)
        columns = [keys[name] for name in keys] + [_as_text(shown[name]) for name in shown]
        table = Table(
            list(zip(*columns, strict=True)),
            [str(name) for name in (*keys, *shown)],
            self._title,
            "l" * keys.shape[1] + "r" * shown.shape[1],
        )
        return Summary([table], notes)

    def __repr__(self) -> str:
        return self.summary().as_text()

    def _repr_html_(self) -> str:
        return self.summary().as_html()


def _as_text(column: pd.Series) -> list[str]:
    if column.dtype.kind != "f":
        return ["" if pd.isna(cell) else str(cell) for cell in column]
    pattern = "{:.3f}" if str(column.name).startswith("pvalue") else "{:.4g}"
    return ["" if pd.isna(cell) else pattern.format(cell) for cell in column]

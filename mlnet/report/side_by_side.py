"""A regression table as a paper has it, in text, LaTeX and HTML."""

import html
import re
import textwrap
from collections.abc import Sequence

import pandas as pd

from mlnet.report.summary import WIDTH, escape_latex

Rows = Sequence[Sequence[str]]
_ESTIMATE = re.compile(r"(?P<minus>-?)(?P<number>\d[\d.e+-]*)(?P<stars>\**)")


class RegressionTable:
    """Fits side by side, as `mlnet.etable` returns them. It prints as text.

    Attributes
    ----------
    table : DataFrame
        The cells as text, with a column for each fit.
    notes : list of str
    """

    def __init__(self, header: Rows, estimates: Rows, facts: Rows, notes: Sequence[str]) -> None:
        self._sections = [section for section in (header, estimates, facts) if section]
        self._estimates, self.notes = estimates, list(notes)
        (_, *names), *rows = (row for section in self._sections for row in section)
        self.table = pd.DataFrame([row[1:] for row in rows], [row[0] for row in rows], names)

    def as_text(self) -> str:
        """The table as it is printed.

        Returns
        -------
        str
        """
        sections = [
            [_hanging(row) for row in section] if section is self._estimates else section
            for section in self._sections
        ]
        columns = zip(*(row for section in sections for row in section), strict=True)
        first, *others = (max(map(len, column)) for column in columns)
        width = first + sum(others) + 2 * len(others)
        blocks = [
            "\n".join(
                "  ".join([label.ljust(first), *map(str.rjust, cells, others)]).rstrip()
                for label, *cells in section
            )
            for section in sections
        ]
        body = f"\n{'-' * width}\n".join(blocks)
        notes = textwrap.wrap(" ".join(self.notes), max(width, WIDTH))
        return "\n".join(["=" * width, body, "=" * width, *notes])

    def as_latex(self, caption: str | None = None, label: str | None = None) -> str:
        """The table in LaTeX, which needs the ``booktabs`` package.

        Parameters
        ----------
        caption, label : str, optional
            With either, the table is set in a ``table`` environment. The caption is plain text.

        Returns
        -------
        str
        """
        if label is not None and not re.fullmatch(r"[\w:./-]+", label):
            raise ValueError(f"label may hold letters, digits and _:./- only; got {label!r}")
        blocks = []
        for section in self._sections:
            typeset = _latex_estimate if section is self._estimates else escape_latex
            rows = ([escape_latex(first), *map(typeset, cells)] for first, *cells in section)
            blocks.append("\n".join(" & ".join(row) + r" \\" for row in rows))
        lines = [
            rf"\begin{{tabular}}{{l{'c' * self.table.shape[1]}}}",
            r"\toprule",
            "\n\\midrule\n".join(blocks),
            r"\bottomrule",
            r"\end{tabular}",
            rf"\par\smallskip{{\footnotesize {escape_latex(' '.join(self.notes))}\par}}",
        ]
        if caption is not None or label is not None:
            # A label refers to the number that the caption gives the table.
            title = rf"\caption{{{escape_latex(caption or '')}}}"
            title += "" if label is None else rf"\label{{{label}}}"
            lines = [r"\begin{table}[htbp]", r"\centering", title, *lines, r"\end{table}"]
        return "\n".join(lines) + "\n"

    def as_html(self) -> str:
        """The table in HTML.

        Returns
        -------
        str
        """
        lines = ['<table class="simpletable">']
        for number, section in enumerate(self._sections):
            part, tag = ("tbody", "td") if number else ("thead", "th")
            lines.append(f'<{part} style="border-bottom: 1px solid; text-align: center">')
            for first, *cells in section:
                row = "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)
                lines.append(
                    f'<tr><th style="text-align: left">{html.escape(first)}</th>{row}</tr>'
                )
            lines.append(f"</{part}>")
        return "\n".join([*lines, "</table>", f"<p>{html.escape(' '.join(self.notes))}</p>"])

    def __repr__(self) -> str:
        return self.as_text()

    def _repr_html_(self) -> str:
        return self.as_html()


def _hanging(row: Sequence[str]) -> list[str]:
    """Pad the cells so that digits line up, with stars and closing brackets to their right."""
    label, *cells = row
    return [label, *(cell.ljust(len(cell.rstrip("*)")) + 3) for cell in cells)]


def _latex_estimate(cell: str) -> str:
    if not (match := _ESTIMATE.fullmatch(cell)):
        return escape_latex(cell)
    stars = match["stars"] and f"$^{{{match['stars']}}}$"
    return (match["minus"] and "$-$") + match["number"] + stars

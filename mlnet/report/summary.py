"""A report made of tables and notes, in which a user's labels stay text in every format."""

import csv
import html
import io
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from statsmodels.iolib import summary
from statsmodels.iolib.table import SimpleTable

WIDTH = 78
_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
    | {"*": "{*}"}
)
_NUMBER = re.compile(r"[-+]?[\d.]+(e[-+]?\d+)?%?")


@dataclass(frozen=True)
class Table:
    """A table of text.

    Attributes
    ----------
    rows : sequence of sequences of str
    header : sequence of str, optional
    title : str, optional
    align : str
        ``"l"`` or ``"r"`` for each column. By default only the first is aligned to the left.
    """

    rows: Sequence[Sequence[str]]
    header: Sequence[str] | None = None
    title: str | None = None
    align: str = ""

    @property
    def lines(self) -> list[Sequence[str]]:
        return [self.header, *self.rows] if self.header else list(self.rows)

    @property
    def alignment(self) -> str:
        return self.align or "l".ljust(len(self.rows[0]), "r")

    @property
    def widths(self) -> list[int]:
        return [max(map(len, column)) for column in zip(*self.lines, strict=True)]

    def simple(self, width: int) -> SimpleTable:
        """The table in statsmodels' form, stretched to a width."""
        widths = self.widths
        spare = width - sum(widths) - 2 * (len(widths) - 1)
        right = [column for column, side in enumerate(self.alignment) if side == "r"]
        for turn in range(spare):
            widths[right[turn % len(right)]] += 1
        layout = {
            "colwidths": widths,
            "colsep": "  ",
            "data_aligns": list(self.alignment),
            "header_align": "r",
            "table_dec_below": "=",
        }
        columns = zip(self.header or (), widths, self.alignment, strict=False)
        header = [text.ljust(width * (side == "l")) for text, width, side in columns] or None
        return SimpleTable(self.rows, header, title=self.title, txt_fmt=layout)


class Summary(summary.Summary):
    """statsmodels' summary, with notes, and with labels escaped in every format.

    Parameters
    ----------
    tables : sequence of Table
    notes : sequence of str
        Printed below the tables.
    lead : sequence of str
        Paragraphs that are printed above them.
    """

    def __init__(
        self, tables: Sequence[Table], notes: Sequence[str], lead: Sequence[str] = ()
    ) -> None:
        super().__init__()
        self._parts, self.notes, self.lead = tables, notes, lead
        self._width = max([WIDTH, *(sum(t.widths) + 2 * (len(t.widths) - 1) for t in tables)])
        self.tables = [table.simple(self._width) for table in tables]

    def as_text(self) -> str:
        """The report as it is printed.

        Returns
        -------
        str
        """
        lines = [line for text in self.lead for line in [*textwrap.wrap(text, self._width), ""]]
        if self.tables:
            first, *others = (table.as_text() for table in self.tables)
            lines += [first, *(text.split("\n", 1)[1] for text in others), ""]
        lines += ["Notes:"] * bool(self.notes)
        for number, note in enumerate(self.notes, 1):
            lines += textwrap.wrap(f"[{number}] {note}", self._width, subsequent_indent="    ")
        return "\n".join(lines)

    def as_html(self) -> str:
        """The report as HTML tables.

        Returns
        -------
        str
        """
        lines = [f"<p>{html.escape(text)}</p>" for text in self.lead]
        for table in self._parts:
            lines.append('<table class="simpletable">')
            if table.title:
                lines.append(f"<caption>{html.escape(table.title)}</caption>")
            for row in table.lines:
                tag = "th" if row is table.header else "td"
                cells = "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row)
                lines.append(f"<tr>{cells}</tr>")
            lines.append("</table>")
        return "\n".join(lines + [f"<p>{html.escape(note)}</p>" for note in self.notes])

    def as_latex(self) -> str:
        """The report as LaTeX tables, which need the ``booktabs`` package.

        Returns
        -------
        str
        """
        lines = [escape_latex(text) + "\n" for text in self.lead]
        for table in self._parts:
            if table.title:
                lines += [rf"\textbf{{{escape_latex(table.title)}}}", ""]
            lines += [rf"\begin{{tabular}}{{{table.alignment}}}", r"\toprule"]
            for row in table.lines:
                lines.append(" & ".join(map(escape_latex, row)) + r" \\")
                lines += [r"\midrule"] * (row is table.header)
            lines += [r"\bottomrule", r"\end{tabular}", ""]
        return "\n".join(lines + [escape_latex(note) + "\n" for note in self.notes])

    def as_csv(self) -> str:
        """The report as comma-separated rows, with nothing that a spreadsheet would run.

        Returns
        -------
        str
        """
        rows: list[Sequence[str]] = [[text] for text in self.lead]
        rows += [row for table in self._parts for row in [[table.title or ""], *table.lines]]
        output = io.StringIO()
        csv.writer(output, lineterminator="\n").writerows(
            map(escape_formula, row) for row in [*rows, [""], *([note] for note in self.notes)]
        )
        return output.getvalue()


def escape_latex(text: str) -> str:
    """Text that LaTeX prints as it is."""
    return text.translate(_LATEX)


def escape_formula(cell: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would take for a formula."""
    formula = cell.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(cell)
    return "'" * formula + cell

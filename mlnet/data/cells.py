"""What the text in a file's columns stands for: codes, numbers or truth values."""

import re
import warnings
from collections.abc import Callable, Collection
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
from pandas.api import types

from mlnet.data.columns import column, in_any_case

MISSING = ["", ".", "..", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>"]
TRUTH = {"true": 1.0, "false": 0.0}
#: What a spreadsheet shows where its formula failed.
ERRORS = {"#DIV/0!", "#N/A", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!"}
#: The usual names of the two ends of an edge.
_END_NAMES = [
    re.compile(rf"(?i)(?:{ends})[ _]?(?:id|code|iso\w*|[12])?")
    for ends in (
        "sender|receiver",
        "source|target",
        "from|to",
        "src|dst",
        "origin|destination",
        "exporter|importer",
        "reporter|partner",
        "lender|borrower",
        "ego|alter",
        "i|j",
        "node",
        "ccode",
        "country",
        r"(?:iso\w*|country)_[odij]",
    )
]
_TYPOGRAPHY = str.maketrans(
    "\u00a0\u202f\u2018\u2019\u201c\u201d\u2013\u2014", "  ''\"\"--", "\u200b\ufeff"
)
_CURRENCY = "[$\u20ac\u00a3\u00a5]"


def _number(decimal: str) -> str:
    point, grouping = (
        re.escape(decimal),
        "[" + {".": ",", ",": "."}[decimal] + " '\u2019\u00a0\u202f]",
    )
    whole = rf"(?:[1-9][0-9]{{0,2}}(?:{grouping}[0-9]{{3}})+|[0-9]+)"
    return rf"[-+]?(?:(?:{whole}(?:{point}[0-9]*)?|{point}[0-9]+)(?:[eE][-+]?[0-9]+)?|[iI]nf)"


def stripped(cells: pd.Series) -> pd.Series:
    """Without the space around each cell."""
    return cells.fillna("").str.strip()


def is_number(cells: pd.Series) -> pd.Series:
    """Which cells are numbers, with either decimal mark."""
    plain = cells.str.replace(_CURRENCY, "", regex=True).str.replace("\u2212", "-").str.strip()
    return plain.str.fullmatch(_number(".")) | plain.str.fullmatch(_number(","))


def is_node_name(name: object) -> bool:
    """Whether a column of this name usually holds nodes."""
    return any(ends.fullmatch(str(name)) for ends in _END_NAMES)


def code_columns(table: pd.DataFrame, ends: dict[str, str]) -> list[str]:
    """The columns that ``ends`` names, or else those whose names say that they hold nodes."""
    named = [
        column(table, in_any_case(name, table) or name, role).name for role, name in ends.items()
    ]
    if len(named) == 2:
        return named
    # Beside an exporter and an importer, a lone "target" or "i" is some other variable.
    kinds = ([name for name in table if usual.fullmatch(str(name))] for usual in _END_NAMES)
    paired = [name for names in kinds if len(names) > 1 for name in names]
    return list(dict.fromkeys(named + (paired or [*filter(is_node_name, table)])))


def as_codes(cells: pd.Series) -> pd.Series:
    """Labels as text: a whole number without a point, and accents in one form."""

    def spelt(distinct: pd.Series) -> pd.Series:
        if types.is_float_dtype(distinct):
            # In its own precision, so that Stata's single-precision 710.1 is not 710.09997.
            numbers = distinct.to_numpy()
            distinct = pd.Series([np.format_float_positional(code, trim="-") for code in numbers])
        text = distinct.astype(str).str.strip().str.normalize("NFC")
        return text.where(text != "")

    return _each_distinct(cells, spelt)


def with_one_spelling(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """Give codes that differ only in their spaces, quotes or dashes their commonest spelling."""
    if not names:
        return table
    counts = pd.concat([table[name].value_counts() for name in names]).groupby(level=0).sum()
    spellings = counts.sort_values(ascending=False, kind="stable").index.to_series()
    plain = spellings.str.translate(_TYPOGRAPHY).str.replace(r"\s+", " ", regex=True)
    usual = spellings.groupby(plain).transform("first")
    distinct = usual.drop_duplicates()
    if (alike := distinct.str.lower().duplicated(keep=False)).any():
        example = sorted(distinct[alike], key=str.lower)[:2]
        warnings.warn("{!r} and {!r} are read as different nodes".format(*example), stacklevel=3)
    if len(distinct) == len(usual):
        return table
    return table.assign(**{name: table[name].map(usual) for name in names})


def _each_distinct(cells: pd.Series, convert: Callable[[pd.Series], pd.Series]) -> pd.Series:
    codes, distinct = cells.factorize()
    return pd.Series(convert(pd.Series(distinct)).array.take(codes, allow_fill=True), cells.index)


def typed(
    text: pd.DataFrame, codes: Collection[str], decimal: str | None, usual: str | None
) -> pd.DataFrame:
    """Convert each column that is all numbers or all truth values.

    A column that reads differently with the two decimal marks follows the file's other columns.
    Failing that it takes the ``usual`` mark, unless that would make its commas thousands.
    """
    readings = {name: _Readings(text[name], decimal) for name in text if name not in codes}
    padded = _padded_codes(text, readings) if len(codes) < 2 else set()
    shown = {each.marks[0] for each in readings.values() if len(each.marks) == 1}
    columns = {}
    for name, cells in text.items():
        own = readings.get(name)
        if own is None or own.padded or name in padded:
            columns[name] = as_codes(cells)
        elif own.marks:
            columns[name] = own.numbers(own.mark(shown, usual))
        elif own.distinct.str.lower().isin(TRUTH).all():
            columns[name] = _whole(cells.str.lower().map(TRUTH))
        else:
            columns[name] = as_codes(cells)
    return pd.DataFrame(columns)


def _padded_codes(text: pd.DataFrame, readings: dict[str, "_Readings"]) -> set[str]:
    """The two ends of the edges, where only one of them happens to have a code like ``004``."""
    labels = {name: each.distinct for name, each in readings.items()}
    words = [name for name, each in readings.items() if each.padded or not each.marks]
    if any(labels[a].isin(labels[b]).mean() > 0.5 for a, b in combinations(words, 2)):
        return set()  # These two are the ends.
    found = set()
    for pair in pairwise(text):
        for padded, other in (pair, pair[::-1]):
            if padded in readings and other in readings and readings[padded].padded:
                as_wide = labels[other].str.len().isin(labels[padded].str.len()).all()
                if as_wide and labels[other].isin(labels[padded]).mean() > 0.5:
                    found.add(other)
    return found


class _Readings:
    """``marks`` are the decimal marks with which all of a column is numbers."""

    def __init__(self, cells: pd.Series, decimal: str | None) -> None:
        self._cells, (self._codes, distinct) = cells, cells.where(~cells.isin(MISSING)).factorize()
        self.distinct = self._plain = pd.Series(distinct, dtype=str)
        if len(distinct) and (symbol := re.search(_CURRENCY, distinct[0])):
            self._plain = self._plain.str.replace(symbol[0], "", n=1).str.strip()
        self._plain = self._plain.str.replace("\u2212", "-")
        # Accounts put a negative number in brackets. A column of nothing else may be labels.
        if not self._plain.str.startswith("(").all():
            self._plain = self._plain.str.replace(r"^\((.*)\)$", r"-\1", regex=True)
        self.marks = [m for m in decimal or ".," if self._plain.str.fullmatch(_number(m)).all()]
        self.padded = bool(self.marks) and self._plain.str.fullmatch("0[0-9]+").any()

    def mark(self, shown: set[str], usual: str | None) -> str:
        marked = self._plain[self._plain.str.contains("[.,]")]
        if len(self.marks) == 1 or marked.empty:
            return self.marks[0]
        if len(shown) == 1:
            return min(shown)
        if usual and not shown and not marked.str.contains(",").any():
            return usual
        line = self._cells.index[np.argmax(self._codes == marked.index[0])]
        raise ValueError(
            f"{self._cells[line]!r} in line {line}, column {self._cells.name}, may have decimals "
            "or thousands; say whether the decimal mark is '.' or ',' as decimal"
        )

    def numbers(self, mark: str) -> pd.Series:
        digits = self._plain.str.replace(f"[^-+0-9eEiInf{mark}]", "", regex=True).str.replace(
            ",", "."
        )
        values = np.append(digits.astype(float), np.nan)[self._codes]
        return _whole(pd.Series(values, self._cells.index))


def _whole(values: pd.Series) -> pd.Series:
    """As integers, if that loses nothing."""
    return (
        values.astype("int64")
        if ((values.abs() < 2**53) & (values.round() == values)).all()
        else values
    )

"""The columns that a command line names, in whatever letter case the file has them."""

import keyword
import re
from collections.abc import Iterable

import pandas as pd

from mlnet.data.cells import ERRORS
from mlnet.data.columns import in_any_case

_TOKENS = re.compile(
    r"""
    \bQ\(\s*(?P<quote>["'])(?P<quoted>.*?)(?P=quote)
    | "[^"]*" | '[^']*'
    | \bC\(\s*(?P<categories>[^\W\d]\w*)\s*,\s*(?:Treatment|Sum|Poly|Helmert|Diff)\b
    | (?<![\w.])(?P<name>[^\W\d]\w*)\b(?!\s*(?:\(|=(?!=)))(?<!\bnp)
    """,
    re.VERBOSE,
)


def formula_variables(formula: str) -> list[str]:
    """The names in a formula, but for its functions, keywords, contrasts and quoted text."""
    names = (m["quoted"] or m["categories"] or m["name"] for m in _TOKENS.finditer(formula))
    return [name for name in names if name and not keyword.iskeyword(name)]


def with_columns(table: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """The table with a column of each name that its header has in any letter case."""
    headers = {name: in_any_case(name, table) for name in names}
    columns = {name: table[header] for name, header in headers.items() if header is not None}
    for name, cells in columns.items():
        # As a layer, a category or a cluster, an error would pass for one more label.
        if cells.dtype.kind == "O" and (failed := cells.isin(ERRORS)).any():
            raise ValueError(
                f"column {name} has the spreadsheet error {cells[failed.idxmax()]} in row "
                f"{failed.idxmax()} below the header; correct or clear the cell"
            )
    respelt = [headers[name] for name in columns if headers[name] not in columns]
    return table.drop(columns=respelt).assign(**columns)

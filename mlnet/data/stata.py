"""Stata's ``.dta`` files, with years and labelled numbers as Stata's users know them."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from pandas.api import types


def read_stata(path: Path) -> pd.DataFrame:
    """The table without its value labels. A year is a number, and other dates are dates."""
    table = pd.read_stata(path, convert_categoricals=False)
    # pandas turns a year into its 1 January, and does not say which columns were years.
    if dates := list(table.select_dtypes("datetime")):
        stored = pd.read_stata(path, columns=dates, convert_dates=False, convert_categoricals=False)
        for name in dates:
            if (table[name].dt.year == stored[name])[stored[name].notna()].all():
                table[name] = stored[name]
    for name, cells in table.items():
        if types.is_string_dtype(cells):
            table[name] = cells.where(cells != "")
    return table


def with_value_labels(table: pd.DataFrame, path: Path, nodes: Sequence[str]) -> pd.DataFrame:
    """Replace the numbers by their labels in each column where every number has its own.

    Indicators of 0 and 1 stay numbers. So do the columns of ``nodes`` unless all have labels,
    since a node must be spelt alike at both ends of an edge.
    """
    with pd.read_stata(path, iterator=True) as reader:
        label_sets = reader.value_labels().values()
    numeric = [name for name in table if types.is_numeric_dtype(table[name])]
    labelled = {}
    for name in numeric if label_sets else ():
        values = set(table[name].dropna().unique())
        if values <= {0, 1} and name not in nodes:
            continue
        if any(values <= set(labels) for labels in label_sets):
            labelled[name] = _labels(path, name)
    labelled = {name: cells for name, cells in labelled.items() if cells is not None}
    if any(name in numeric and name not in labelled for name in nodes):
        labelled = {name: cells for name, cells in labelled.items() if name not in nodes}
    return table.assign(**labelled)


def _labels(path: Path, name: str) -> pd.Series | None:
    """The column as categories, if each of its numbers has a label of its own."""
    try:
        cells = pd.read_stata(path, columns=[name], convert_dates=False)[name]
    except ValueError:  # Two numbers have the same label.
        return None
    is_text = cells.dtype == "category" and cells.cat.categories.inferred_type == "string"
    return cells if is_text else None

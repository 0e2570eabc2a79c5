"""Tables of any library as pandas sees them, and their columns by name."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from pandas.api import types

from mlnet.arguments import near_matches


def is_table(data: Any) -> bool:
    """Whether this is a pandas, Polars or Arrow table."""
    return isinstance(data, pd.DataFrame) or (
        hasattr(data, "to_pandas") and hasattr(data, "schema")
    )


def as_frame(data: Any) -> pd.DataFrame:
    """The table in pandas."""
    if not is_table(data):
        raise TypeError(f"data must be a pandas, Polars or Arrow table; got {type(data).__name__}")
    data = data if isinstance(data, pd.DataFrame) else data.to_pandas()
    if data.columns.has_duplicates:
        raise ValueError(
            f"the table has more than one column {data.columns[data.columns.duplicated()][0]!r}"
        )
    if data.empty:
        raise ValueError("the table has no rows")
    return data


def column(data: pd.DataFrame, name: Any, argument: str) -> pd.Series:
    """The column that an argument names."""
    if isinstance(name, str) and name in data.index.names and name not in data.columns:
        raise ValueError(f"{argument}={name!r} is in the table's index; pass data.reset_index()")
    if not types.is_hashable(name) or name not in data.columns:
        raise ValueError(
            f"{argument}={name!r} is not a column of the table; {near_matches(name, data.columns)}"
        )
    return data[name]


def in_any_case(name: Any, headers: Iterable[Any]) -> Any:
    """The header that is ``name``, or else the only one that differs from it in letter case."""
    alike = [header for header in headers if str(header).casefold() == str(name).casefold()]
    return name if name in alike else alike[0] if len(alike) == 1 else None

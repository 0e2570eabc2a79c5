"""Tables of any library as pandas sees them, and their columns by name."""

from typing import Any

import pandas as pd
from pandas.api import types

from mlnet.data.labels import near_matches


def as_frame(data: Any) -> pd.DataFrame:
    """A pandas table from a pandas, Polars or Arrow one."""
    if not isinstance(data, pd.DataFrame):
        raise TypeError(f"data must be a pandas DataFrame; got {type(data).__name__}")
    if data.empty:
        raise ValueError("the table has no rows")
    return data


def column(data: pd.DataFrame, name: Any, argument: str) -> pd.Series:
    """The column that an argument names."""
    if not types.is_hashable(name) or name not in data.columns:
        raise ValueError(
            f"{argument}={name!r} is not a column of the table; {near_matches(name, data.columns)}"
        )
    return data[name]

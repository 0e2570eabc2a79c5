"""Tables as CSV files that a spreadsheet opens without running any of their text."""

from pathlib import Path

import pandas as pd

from mlnet.report.summary import inert


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write the columns, without the index. The byte-order mark tells Excel that it is UTF-8."""
    text = table.select_dtypes(exclude=["number", "bool", "datetime"]).astype(object)
    safe = text.map(lambda cell: inert(str(cell)), na_action="ignore")
    table.assign(**safe).to_csv(path, index=False, encoding="utf-8-sig")

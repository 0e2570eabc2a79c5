"""Tables as CSV files that a spreadsheet opens without running any of their text."""

from pathlib import Path

import pandas as pd

from mlnet.report.summary import escape_formula


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write a table as UTF-8, with the byte-order mark that Excel needs.

    Parameters
    ----------
    table : DataFrame
        Its index is not written.
    path : Path
    """
    text = table.select_dtypes(exclude=["number", "bool", "datetime"]).astype(object)
    safe = text.map(lambda cell: escape_formula(str(cell)), na_action="ignore")
    table.assign(**safe).to_csv(path, index=False, encoding="utf-8-sig")

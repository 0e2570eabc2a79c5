"""The dyadic trade file of the Correlates of War project."""

import csv
from os import PathLike
from typing import Any

import pandas as pd

CODES, NAMES, FLOWS = ("ccode1", "ccode2"), ("importer1", "importer2"), ("flow1", "flow2")
COLUMNS = (*CODES, "year", *NAMES, *FLOWS)
MISSING = -9
WAY_OUT = "for lines above the header, pass skiprows"


def read_cow(path: str | PathLike[str], **read_csv_kwds: Any) -> pd.DataFrame:
    """Read your own copy of ``Dyadic_COW_4.0.csv`` as one row for each direction of trade.

    Parameters
    ----------
    path : str or path
        The file has one row for each unordered pair of states and year. ``flow1`` is what
        ``ccode1`` imports from ``ccode2``, and ``flow2`` the reverse.
    **read_csv_kwds
        For `pandas.read_csv`, such as ``skiprows`` or ``encoding``.

    Returns
    -------
    DataFrame
        ``exporter`` and ``importer`` are the codes, as text, since one is fractional;
        ``exporter_name``, ``importer_name`` and ``year`` are as in the file. ``flow`` is NaN where
        the file has -9 or nothing, and 0 where it records no trade. A pair has no row in the years
        in which one of its states did not exist.
    """
    options = {"sep": None, "engine": "python", "encoding": "utf-8-sig", "skipinitialspace": True}
    options |= read_csv_kwds
    try:
        text = pd.read_csv(path, dtype=str, keep_default_na=False, **options).fillna("")
    except (csv.Error, pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise ValueError(
            f"{path} is not a table with its header first ({error}); {WAY_OUT}"
        ) from error
    text = text.rename(columns=lambda name: name.strip().lower())
    if lacking := [name for name in COLUMNS if name not in text]:
        raise ValueError(
            f"{path} is not a dyadic Correlates of War trade file: it lacks the columns "
            f"{', '.join(lacking)}, and its first line reads {','.join(text.columns)[:80]!r}; "
            f"{WAY_OUT}"
        )
    text = text[list(COLUMNS)].apply(lambda column: column.str.strip())
    text = text[text.ne("").any(axis=1)]
    if text.empty:
        raise ValueError(f"{path} has no rows")

    def refuse(bad: pd.Series, name: str, rule: str) -> None:
        if bad.any():
            raise ValueError(
                f"{name} must be {rule}, and is not in {bad.sum():,} of the rows of {path}, "
                f"such as {text[name][bad.idxmax()]!r} in row {bad.idxmax() + 1} below the header"
            )

    numbers = text[[*CODES, "year", *FLOWS]].apply(pd.to_numeric, errors="coerce")
    refuse(numbers["year"] % 1 != 0, "year", "a whole number")
    for name in CODES:
        refuse(~(numbers[name] > 0), name, "a positive number")
    for name in FLOWS:
        flow = numbers[name]
        known = flow.between(0, float("inf"), inclusive="left") | (flow == MISSING)
        refuse(~known & (text[name] != ""), name, f"{MISSING} or a number that is not negative")
    codes = [numbers[name].map("{:g}".format) for name in CODES]
    halves = [
        pd.DataFrame(
            {
                "exporter": codes[1 - side],
                "importer": codes[side],
                "year": numbers["year"].astype(int),
                "flow": numbers[FLOWS[side]].where(numbers[FLOWS[side]] != MISSING).astype(float),
                "exporter_name": text[NAMES[1 - side]],
                "importer_name": text[NAMES[side]],
            }
        )
        for side in (0, 1)
    ]
    table = pd.concat(halves).sort_index(kind="stable")
    repeated = table.duplicated(["exporter", "importer", "year"]).groupby(level=0).any()
    refuse(repeated, "year", "listed once for each pair")
    return table.reset_index(drop=True)

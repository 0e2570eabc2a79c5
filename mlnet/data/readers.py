"""Read a table of edges from a file, as people and their programs save it."""

import bz2
import csv
import gzip
import io
import lzma
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from mlnet.arguments import one_of
from mlnet.data.cells import as_codes, code_columns, stripped, typed, with_one_spelling
from mlnet.data.labels import near_matches
from mlnet.data.limits import MAX_FILE_BYTES

#: In the order in which they win a tie. Runs of spaces count only where none of these does.
SEPARATORS = "\t;|,"
#: The header and the separator are found in this many lines.
FIRST_LINES = 200
MULTIPLEX = ("layer", "sender", "receiver", "weight")
TYPED = {".parquet": pd.read_parquet, ".pq": pd.read_parquet, ".dta": pd.read_stata}
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")


def read_edges(
    path: str | PathLike[str],
    *,
    sender: str | None = None,
    receiver: str | None = None,
    names: Sequence[str] | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a table with one row for each edge. Node codes stay text.

    Parameters
    ----------
    path
        Delimited text, plain or as ``.gz``, ``.bz2``, ``.xz`` or ``.zip``; ``.parquet``; Stata's
        ``.dta``; or a workbook such as ``.xlsx``. Text of four columns with spaces between them
        and no header is read as ``layer sender receiver weight``.
    sender, receiver : str, optional
        The columns of node codes. By default they are known by their names, such as ``exporter``,
        ``source`` or ``iso_o``, or by leading zeros.
    names : sequence of str, optional
        The columns of a file that has no header.
    sep, decimal, encoding : str, optional
        By default the first two follow from the file, which is UTF-8, UTF-16 or Windows-1252.
    sheet : str, optional
        For a workbook that has several.

    Returns
    -------
    DataFrame
        A column is numeric if all its cells are numbers or missing, and text otherwise.
    """
    path, decimal = Path(path), one_of(decimal, (None, ".", ","), "decimal")
    suffix = path.suffix.lower()
    if path.stat().st_size > MAX_FILE_BYTES:
        raise _too_large(path)
    if suffix in TYPED:
        table = _parsed(TYPED[suffix], path)
        table = table.reset_index(drop=None in table.index.names)
        codes = code_columns(table, sender, receiver)
        table = table.assign(**{name: as_codes(table[name]) for name in codes})
    else:
        if suffix in WORKBOOKS:
            grid, sep = _sheet(path, sheet), None
        else:
            grid, sep = _delimited(path, _text(path, encoding), sep)
        text = _below_header(grid, names, sep in (" ", "\t"), path)
        usual = None if sep == ";" else "."
        codes = code_columns(text, sender, receiver)
        table = typed(text, codes, decimal, usual)
    if table.empty:
        raise ValueError(f"{path} has no rows")
    return with_one_spelling(table.reset_index(drop=True), codes)


def _parsed(reader: Callable[..., Any], path: Path, **options: Any) -> Any:
    try:
        return reader(path, **options)
    except ImportError as error:
        extra = "excel" if path.suffix.lower() in WORKBOOKS else "parquet"
        raise ImportError(f"reading {path} needs mlnet's extra [{extra}]") from error
    except (MemoryError, FileNotFoundError, IsADirectoryError, PermissionError):
        raise
    except Exception as error:
        # Each format's library has errors of its own for a damaged file.
        raise ValueError(f"{path} is damaged or is no {path.suffix} file ({error})") from error


def _sheet(path: Path, sheet: str | None) -> pd.DataFrame:
    options = {"header": None, "dtype": str, "na_filter": False, "engine": "calamine"}
    sheets = _parsed(pd.read_excel, path, sheet_name=None, **options)
    # A sheet of notes has a column or two.
    widths = {name: min(grid.shape[1], 3) for name, grid in sheets.items()}
    filled = [name for name in sheets if widths[name] == max(widths.values())]
    if sheet is None and len(filled) > 1:
        raise ValueError(f"{path} has the sheets {', '.join(filled)}; name one as sheet")
    if sheet is not None and sheet not in sheets:
        raise ValueError(f"{path} has no sheet {sheet!r}; {near_matches(sheet, sheets)}")
    return sheets[sheet or filled[0]]


def _only_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        members = [n for n in archive.namelist() if not (n.endswith("/") or "__MACOSX" in n)]
        if len(members) != 1:
            raise ValueError(f"it must hold one file, and holds {len(members)}")
        return archive.open(members[0])


def _decompressed(path: Path) -> bytes:
    """The content, or enough of it to show that it is too large."""
    openers: dict[str, Any] = {
        ".gz": gzip.open,
        ".bz2": bz2.open,
        ".xz": lzma.open,
        ".zip": _only_member,
    }
    content = io.BytesIO()
    with openers.get(path.suffix.lower(), io.FileIO)(path) as file:
        while content.tell() <= MAX_FILE_BYTES and content.write(file.read(2**24)):
            pass
    return content.getvalue()


def _text(path: Path, encoding: str | None) -> str:
    from charset_normalizer import from_bytes

    if len(content := _parsed(_decompressed, path)) > MAX_FILE_BYTES:
        raise _too_large(path)
    choices = [encoding] if encoding else ["utf_8", "utf_16", "cp1252"]
    match = from_bytes(content, cp_isolation=choices, threshold=10, enable_fallback=False).best()
    if match is None or "\0" in (text := str(match)):
        raise ValueError(
            f"{path} is not text in {' or '.join(choices)}; name its encoding, or give it the "
            "suffix of its format"
        )
    return text


def _too_large(path: Path) -> ValueError:
    return ValueError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**30} GiB")


def _delimited(path: Path, text: str, sep: str | None) -> tuple[pd.DataFrame, str]:
    """Every line as a row of text, and the separator."""
    lines = list(islice(io.StringIO(text[: 2**20], newline=None), FIRST_LINES))

    def widths(mark: str) -> list[int]:
        spaced = (" ".join(line.split()) for line in lines) if mark == " " else lines
        return [len(row) for row in csv.reader(spaced, delimiter=mark, skipinitialspace=True)]

    def support(mark: str) -> int:
        """How many lines have the commonest number of fields."""
        return max(Counter(width for width in widths(mark) if width > 1).values(), default=0)

    if sep is not None and len(sep) != 1:
        raise ValueError(f"sep must be one character; got {sep!r}")
    try:
        if sep is None:
            sep = max(SEPARATORS, key=support)
            sep = " " if 2 * support(sep) < support(" ") else sep
        grid = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=r"\s+" if sep == " " else sep,
            names=range(max([1, *widths(sep)])),
            index_col=False,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except (csv.Error, pd.errors.ParserError) as error:
        raise ValueError(f"{path} is not a regular table: {str(error).strip()}") from error
    return grid, sep


def _below_header(
    grid: pd.DataFrame, names: Sequence[str] | None, spaced: bool, path: Path
) -> pd.DataFrame:
    """The rows of the table under their names, indexed by line."""
    grid = grid.apply(stripped).set_axis(grid.index + 1) if grid.size else grid
    filled = grid.ne("")
    grid = grid.loc[filled.any(axis=1), filled.any(axis=0)]
    filled = grid.ne("")
    if not grid.size or not (counts := filled.sum(axis=1)).gt(1).any():
        raise ValueError(f"{path} holds no table of two columns or more")
    while counts.iloc[-1] == 1:
        note = "".join(grid.iloc[-1])[:60]
        warnings.warn(
            f"line {grid.index[-1]} of {path} was taken for a note: {note!r}", stacklevel=3
        )
        grid, counts = grid.iloc[:-1], counts.iloc[:-1]

    # A header names the columns that most rows fill, but for an index. A title does not.
    first = grid.iloc[:FIRST_LINES]
    comments = first.iloc[:, 0].str.match("[#%]( |$)")
    rows = first.ne("")[(counts.iloc[:FIRST_LINES] > 1) & ~comments]
    usual = rows.iloc[len(rows) // 2 :].mean() > 0.5
    heads = rows.loc[:, usual].iloc[:, 1:].all(axis=1)
    line = heads.idxmax() if len(heads) else grid.index[0]
    top = grid.loc[line]
    if names is None and pd.to_numeric(top, errors="coerce").isna().all():
        columns, body = list(top), grid.loc[line + 1 :]
    else:
        body = grid.loc[line:]
        body = body.loc[:, body.ne("").any(axis=0)]
        multiplex = spaced and comments.loc[: line - 1].all()
        columns = list(names or (MULTIPLEX if multiplex else ()))
        if len(columns) != body.shape[1]:
            raise ValueError(
                f"{path} has {body.shape[1]} columns from line {line} on, and no header with as "
                "many names; give them as names, or quote the values that hold the separator"
            )
    return _named(body, columns, path)


def _named(body: pd.DataFrame, columns: list[str], path: Path) -> pd.DataFrame:
    for name, (place, cells) in zip(columns, body.items(), strict=True):
        if not name and place != body.columns[0] and (stray := cells.ne("")).any():
            raise ValueError(
                f"line {stray.idxmax()} of {path} has {cells[stray.idxmax()]!r} in a column "
                "without a name; name it, or quote the values that hold the separator"
            )
        if name and columns.count(name) > 1:
            raise ValueError(f"{path} has more than one column {name!r}")
    body = body.set_axis([columns[0] or "row", *columns[1:]], axis=1)
    return body.loc[:, body.columns != ""]

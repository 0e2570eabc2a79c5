"""Read a table of edges from a file, as people and their programs save it."""

import bz2
import csv
import gzip
import io
import lzma
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from mlnet.arguments import near_matches, one_of
from mlnet.data.cells import ERRORS, as_codes, code_columns, is_number, typed, with_one_spelling
from mlnet.data.columns import in_any_case
from mlnet.data.header import COMMENT, FIRST_LINES, below_header
from mlnet.data.limits import MAX_FILE_BYTES
from mlnet.data.stata import read_stata, with_value_labels

#: In the order in which they win a tie. Runs of spaces count only where none of these does.
SEPARATORS = "\t;|,"
TYPED = {".parquet": pd.read_parquet, ".pq": pd.read_parquet, ".dta": read_stata}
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
    path : str or path
        Delimited text, plain or as ``.gz``, ``.bz2``, ``.xz`` or ``.zip``; ``.parquet``; Stata's
        ``.dta``; or a workbook such as ``.xlsx``. Text of four columns with spaces between them
        and no header is read as ``layer sender receiver weight`` if its middle columns hold the
        nodes.
    sender, receiver : str, optional
        The columns of node codes, which the header may have in another letter case; the table
        spells them as they are given here. By default they are known by their names, such as
        ``exporter``, ``source`` or ``iso_o``, or by leading zeros.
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

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "flows.csv")
    ...     _ = path.write_text("exporter,importer,flow\\n004,NA,1.5\\nNA,004,2.5\\n")
    ...     read_edges(path)["exporter"].tolist()
    ['004', 'NA']
    """
    path, decimal = Path(path), one_of(decimal, (None, ".", ","), "decimal")
    suffix = path.suffix.lower()
    if path.stat().st_size > MAX_FILE_BYTES:
        raise _too_large(path)
    given = {"sender": sender, "receiver": receiver}
    ends = {role: name for role, name in given.items() if name is not None}
    if suffix in TYPED:
        table = _parsed(TYPED[suffix], path)
        table = table.reset_index(drop=None in table.index.names)
        codes = code_columns(table, ends)
        if suffix == ".dta":
            table = with_value_labels(table, path, codes)
        table = table.assign(**{name: as_codes(table[name]) for name in codes})
    else:
        if suffix in WORKBOOKS:
            grid, sep = _sheet(path, sheet), None
        else:
            grid, sep = _delimited(path, _text(path, encoding), sep, names is None)
        text = below_header(grid, names, list(ends.values()), sep in (" ", "\t"), path)
        codes = code_columns(text, ends)
        table = typed(text, codes, decimal, usual=None if sep == ";" else ".")
        table = table.assign(**_columns_with_errors(text, codes, path))
    if table.empty:
        raise ValueError(f"{path} has no rows")
    table = with_one_spelling(table.reset_index(drop=True), codes)
    return table.rename(columns={in_any_case(name, table): name for name in ends.values()})


def _columns_with_errors(text: pd.DataFrame, codes: list[str], path: Path) -> dict[str, pd.Series]:
    """The columns in which a spreadsheet's formula failed. They stay text, so no fit takes them."""
    # In a text file, #N/A is one of the usual ways to write a missing number.
    errors = ERRORS if path.suffix.lower() in WORKBOOKS else ERRORS - {"#N/A"}
    columns = {}
    for name, cells in text.items():
        if (failed := cells.isin(ERRORS if name in codes else errors)).any():
            line = failed.idxmax()
            fault = f"line {line} of {path} has the error {cells[line]} in column {name}"
            if name in codes:
                raise ValueError(f"{fault}; correct the cell")
            warnings.warn(f"{fault}, which stays text; correct or clear the cell", stacklevel=3)
            columns[name] = as_codes(cells)
    return columns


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


def _workbook(path: Path) -> dict[str, list[list[Any]]]:
    """The cells of each sheet. pandas would make its error cells empty."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum

    with CalamineWorkbook.from_path(path) as book:
        return {
            sheet.name: book.get_sheet_by_name(sheet.name).to_python(
                skip_empty_area=False, preserve_errors=True
            )
            for sheet in book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet
        }


def _cell_text(cell: Any) -> str:
    """A workbook's cell, as it would stand in a text file."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return str(getattr(cell, "value", cell))


def _sheet(path: Path, sheet: str | None) -> pd.DataFrame:
    sheets = _parsed(_workbook, path)
    # A sheet of notes has a column or two.
    widths = {name: min(len(rows[0]), 3) if rows else 0 for name, rows in sheets.items()}
    filled = [name for name in sheets if widths[name] == max(widths.values())]
    if sheet is None and len(filled) > 1:
        raise ValueError(f"{path} has the sheets {', '.join(filled)}; name one as sheet")
    if (chosen := filled[0] if sheet is None else in_any_case(sheet, sheets)) is None:
        raise ValueError(f"{path} has no sheet {sheet!r}; {near_matches(sheet, sheets)}")
    return pd.DataFrame([list(map(_cell_text, row)) for row in sheets[chosen]], dtype=str)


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
    # With no sample to judge the language by, the first encoding that fits every byte is taken.
    usual: dict[str, Any] = {"steps": 1, "chunk_size": 0, "preemptive_behaviour": False}
    usual["cp_isolation"] = ["utf_8", "utf_16", "cp1252"]
    try:
        text = content.decode(encoding) if encoding else from_bytes(content, **usual).best()
    except (LookupError, UnicodeError) as error:
        raise ValueError(f"{path} cannot be read with encoding={encoding!r} ({error})") from error
    if text is None or "\0" in str(text):
        raise ValueError(
            f"{path} is not text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}; name its "
            "character set as encoding, or give it the suffix of its format"
        )
    return str(text).removeprefix("\ufeff")


def _too_large(path: Path) -> ValueError:
    return ValueError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**30} GiB")


def _delimited(
    path: Path, text: str, sep: str | None, may_have_header: bool
) -> tuple[pd.DataFrame, str]:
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
    if may_have_header and grid.size and _has_row_names(grid, lines, widths(sep)):
        grid.iloc[0] = ["", *grid.iloc[0, :-1]]
    return grid, sep


def _has_row_names(grid: pd.DataFrame, lines: list[str], widths: list[int]) -> bool:
    """Whether R's ``write.table`` began each row with a name, and left that column unnamed."""
    if re.match(COMMENT, lines[0]) or set(widths[1:]) - {0} != {widths[0] + 1}:
        return False
    if grid.iloc[1:, -1].eq("").all():  # The rows only end in a separator.
        return False
    # Nodes repeat, and a title stands above a header, which holds no number.
    first = grid.iloc[1:, 0][lambda cells: cells != ""]
    is_quoted_row = lines[1].startswith('"') and is_number(grid.iloc[1]).any()
    return bool(first.is_unique and (is_quoted_row or is_number(first[:FIRST_LINES]).all()))

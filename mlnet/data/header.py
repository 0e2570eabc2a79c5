"""Where the table starts in a file's grid of text, and what its columns are called."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from mlnet.data.cells import MISSING, is_node_name, is_number, stripped

#: The header and the separator are found in this many lines.
FIRST_LINES = 200
COMMENT = r"[#%](\s|$)"
MULTIPLEX = ("layer", "sender", "receiver", "weight")


def below_header(
    grid: pd.DataFrame, names: Sequence[str] | None, ends: Sequence[str], spaced: bool, path: Path
) -> pd.DataFrame:
    """The rows of the table under their names, indexed by line.

    ``ends`` are the names that the user gave for the columns of the senders and the receivers.
    """
    grid = _without_margins(grid, path)
    first = grid.iloc[:FIRST_LINES]
    is_comment = first.iloc[:, 0].str.match(COMMENT)
    rows = first[(first.ne("").sum(axis=1) > 1) & ~is_comment]
    # A header names the columns that most rows fill, but for an index. A title does not.
    usual = rows.iloc[len(rows) // 2 :].ne("").mean() > 0.5
    full = rows.ne("").loc[:, usual].iloc[:, 1:].all(axis=1)
    line = full.idxmax() if len(full) else grid.index[0]
    top, rest = grid.loc[line], grid.loc[line + 1 :]
    if names is None and _is_header(top, rest, ends):
        return _named(rest, list(top), path)
    if names is not None and [*top[top != ""].str.casefold()] == [n.casefold() for n in names]:
        body = rest
    elif names is not None and not is_number(top).any() and _has_word_above_numbers(top, rest):
        raise ValueError(
            f"line {line} of {path} has words above numbers, as a header does: "
            f"{' '.join(top)[:60]!r}; delete or correct it, or give no columns as names"
        )
    else:
        # An edge with an empty cell is no title.
        above = rows.loc[: line - 1]
        labels = {label for _, cells in grid.loc[line:].items() for label in cells.unique()}
        is_edge = above.isin(labels - {""}).any(axis=1)
        body = grid.loc[is_edge.idxmax() if is_edge.any() else line :]
    body = body.loc[:, body.ne("").any(axis=0)]
    if names is None and spaced and _is_multiplex(body, first.loc[: line - 1]):
        names = MULTIPLEX
    if names is None:
        example = " ".join(body.iloc[0])[:60]
        raise ValueError(
            f"{path} has no header that can be told from an edge: line {body.index[0]} reads "
            f"{example!r}. Give its {body.shape[1]} columns as names, or, if that line is the "
            "header, name two of them as sender and receiver"
        )
    if len(names) != body.shape[1]:
        raise ValueError(
            f"{path} has {body.shape[1]} columns from line {line} on, and {len(names)} are given "
            "as names; name them all, or quote the values that hold the separator"
        )
    return _named(body, list(names), path)


def _without_margins(grid: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Drop the empty rows and columns, and the notes below the table."""
    grid = grid.apply(stripped).set_axis(grid.index + 1) if grid.size else grid
    filled = grid.ne("")
    grid = grid.loc[filled.any(axis=1), filled.any(axis=0)]
    if not grid.size or not (counts := grid.ne("").sum(axis=1)).gt(1).any():
        raise ValueError(f"{path} holds no table of two columns or more")
    while counts.iloc[-1] == 1:
        note = "".join(grid.iloc[-1])[:60]
        warnings.warn(
            f"line {grid.index[-1]} of {path} was taken for a note: {note!r}", stacklevel=4
        )
        grid, counts = grid.iloc[:-1], counts.iloc[:-1]
    return grid


def _is_header(top: pd.Series, rest: pd.DataFrame, ends: Sequence[str]) -> bool:
    """Whether something shows that the ``top`` line names the columns, and is no edge."""
    if len(ends) == 2 and {name.casefold() for name in ends} <= set(top.str.casefold()):
        return True
    if is_number(top).any():
        return False
    if rest.empty or sum(map(is_node_name, top)) >= 2:
        return True
    if _has_word_above_numbers(top, rest):
        return True
    # Among text, an edge shares a label with some other line, and a header shares none.
    if rest.isin(set(top) - {""}).any(axis=None):
        return False
    labels = pd.concat([cells for _, cells in rest.items()])
    shared = labels.duplicated(keep=False) & labels.ne("")
    return bool(shared.groupby(level=0).any().all())


def _has_word_above_numbers(top: pd.Series, rest: pd.DataFrame) -> bool:
    return any(
        top[place] not in MISSING and is_number(cells[~cells.isin(MISSING)]).mean() > 0.5
        for place, cells in rest.iloc[:FIRST_LINES].items()
    )


def _is_multiplex(body: pd.DataFrame, above: pd.DataFrame) -> bool:
    """Whether the columns are ``layer node node weight``, and not, say, ``from to weight time``.

    Either a comment says so, or the middle columns are the two that share most of their labels.
    """
    comments = [" ".join(cells) for cells in above.to_numpy()]
    if body.shape[1] != len(MULTIPLEX):
        return False
    if any(text.lstrip("#% ").casefold().startswith("layer") for text in comments):
        return True
    # Other text is a title or a header, and "%" opens the files that put the nodes first.
    if not all(text.startswith("#") for text in comments):
        return False
    labels = [set(cells.unique()) for _, cells in body.items()]
    overlap = {
        (a, b): len(labels[a] & labels[b]) / len(labels[a] | labels[b])
        for a, b in ((1, 2), (0, 1), (0, 2), (1, 3), (2, 3))
    }
    return overlap.pop((1, 2)) > max(0.5, *overlap.values())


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

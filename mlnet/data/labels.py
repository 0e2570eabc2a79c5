"""Node and layer labels: their order, their text, and near matches for a mistyped one."""

import difflib
from collections.abc import Iterable
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from mlnet._typing import Array

_ISO_DATE = r"\d{4}-\d{2}(-\d{2}([T ]\d{2}(:\d{2}(:\d{2}(\.\d+)?)?)?)?)?|\d{4}-?(Q[1-4]|W\d{2})"


def checked_labels(labels: Any, count: int | None, argument: str, data: str = "endog") -> pd.Index:
    """An index of distinct labels; ``0..count-1`` if there are none."""
    if labels is None:
        return pd.RangeIndex(count)
    if not types.is_list_like(labels, allow_sets=False):
        raise TypeError(f"{argument} must be a sequence of labels; got {labels!r}")
    index = pd.Index(labels if hasattr(labels, "dtype") else list(labels), tupleize_cols=False)
    if count is not None and len(index) != count:
        raise ValueError(f"{argument} has {len(index)} labels, but {data} has {count} {argument}")
    if index.hasnans:
        raise ValueError(f"{argument} has a missing label")
    text = pd.Index(as_text(index))
    if text.has_duplicates:
        raise ValueError(f"{argument} has the label {text[text.duplicated()][0]!r} more than once")
    return index.rename(None)


def side_labels(nodes: Any, bipartite: bool) -> tuple[Any, Any]:
    """The labels that were given for the senders and for the receivers."""
    if nodes is None or not bipartite:
        return nodes, nodes
    if len(nodes) != 2 or not all(side is None or types.is_list_like(side) for side in nodes):
        raise ValueError("a bipartite network needs nodes=(sender labels, receiver labels)")
    return nodes[0], nodes[1]


def as_text(labels: pd.Index) -> list[str]:
    """Labels as they are written in parameter names."""
    return list(labels.astype(str))


def sequence_key(labels: pd.Index) -> pd.Index | None:
    """Values that put the labels in their natural sequence, if they have one."""
    if isinstance(labels, pd.CategoricalIndex):
        return pd.Index(labels.codes) if labels.ordered else sequence_key(pd.Index(list(labels)))
    labels = labels.infer_objects()
    if types.is_bool_dtype(labels):
        return None
    if labels.dtype.kind in "iufMm" or labels.inferred_type in ("period", "date", "datetime"):
        return labels
    text = labels.astype(str)
    numbers = pd.to_numeric(text, errors="coerce")
    if not numbers.hasnans:
        return numbers
    return text if text.str.fullmatch(_ISO_DATE).all() else None


def label_times(labels: pd.Index) -> Array:
    """When ordered layers lie, in their usual spacing; evenly unless the labels say otherwise."""
    key, even = sequence_key(labels), np.arange(len(labels), dtype=float)
    if key is None or len(key) < 2:
        return even
    if isinstance(key, pd.PeriodIndex | pd.DatetimeIndex | pd.TimedeltaIndex):
        key = key.asi8
    elif not types.is_numeric_dtype(key):
        key = pd.to_datetime(key, errors="coerce", format="ISO8601", utc=True).asi8
    gaps = np.diff(np.asarray(key, dtype=float))
    return np.cumsum([0, *gaps / np.median(gaps)]) if np.all(gaps > 0) else even


def in_natural_order(labels: pd.Index) -> pd.Index:
    """Sort by the natural sequence, or else as text."""
    labels = labels[labels.astype(str).argsort()]
    key = sequence_key(labels)
    return labels if key is None else labels[key.argsort(kind="stable")]


def near_matches(word: object, known: Iterable[object]) -> str:
    """The end of an error message that lists what may have been meant."""
    names = [str(name) for name in islice(known, 20_000)]
    matches = [name for name in names if name.lower() == str(word).lower()]
    matches = matches or difflib.get_close_matches(str(word), names, n=4, cutoff=0.5)
    if matches:
        return f"did you mean {', '.join(matches)}?"
    return f"the choices are {', '.join(names[:6])}{', ...' * (len(names) > 6)}"


def label_number(labels: pd.Index, label: Any, kind: str) -> int:
    """The position of a node or a layer, from its label or the label's text."""
    found = labels.get_loc(label) if types.is_hashable(label) and label in labels else None
    if isinstance(found, int | np.integer):
        return int(found)
    names = as_text(labels)
    if str(label) not in names:
        raise ValueError(f"unknown {kind} {label!r}; {near_matches(label, names)}")
    return names.index(str(label))


def listed(labels: pd.Index, marked: Array, most: int = 10) -> str:
    """The marked labels, for a message."""
    names = as_text(labels[marked])
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)


def by_label(values: Any, labels: pd.Index, argument: str, kind: str) -> pd.Series:
    """One entry for each node or layer, from a Series or a dict, or from a sequence in order."""
    if isinstance(values, pd.Series | dict):
        values = pd.Series(values).reindex(labels)
    elif not types.is_list_like(values) or len(values := list(values)) != len(labels):
        raise ValueError(f"{argument} needs one entry for each of the {len(labels)} {kind}s")
    values = pd.Series(values, labels)
    if values.isna().any():
        raise ValueError(f"{argument} has no entry for {kind} {labels[values.isna()][0]!r}")
    return values

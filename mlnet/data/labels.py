"""Node and layer labels: their order, their text and their positions."""

from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from mlnet._typing import Array
from mlnet.arguments import near_matches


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


def in_natural_order(labels: pd.Index) -> pd.Index:
    """Sort nodes or groups: ordered categories and numbers by value, and the rest as text."""
    if isinstance(labels, pd.CategoricalIndex) and labels.ordered:
        return labels.sort_values()
    labels = labels[labels.astype(str).argsort()]
    numbers = pd.to_numeric(labels.astype(str), errors="coerce")
    return labels if numbers.hasnans else labels[numbers.argsort(kind="stable")]


def label_number(labels: pd.Index, label: Any, kind: str) -> int:
    """The position of a node or a layer, from its label or the label's text."""
    found = labels.get_loc(label) if types.is_hashable(label) and label in labels else None
    if isinstance(found, int | np.integer):
        return int(found)
    names = as_text(labels)
    if str(label) not in names:
        raise ValueError(f"unknown {kind} {label!r}; {near_matches(label, names)}")
    return names.index(str(label))


def listed(labels: pd.Index, marked: Array, limit: int = 10) -> str:
    """The marked labels, for a message."""
    names = as_text(labels[marked])
    return ", ".join(names[:limit]) + f" and {len(names) - limit:,} more" * (len(names) > limit)


def by_label(values: Any, labels: pd.Index, argument: str, kind: str) -> pd.Series:
    """One entry for each node or layer, from a Series or a dict, or from a sequence in order."""
    if hasattr(values, "dims") and values.indexes:
        values = values.to_pandas()
    if isinstance(values, pd.Series | dict):
        values = pd.Series(values).reindex(labels)
    elif not types.is_list_like(values) or len(values := list(values)) != len(labels):
        raise ValueError(f"{argument} needs one entry for each of the {len(labels)} {kind}s")
    values = pd.Series(values, labels)
    if values.isna().any():
        lacking = labels[values.isna()].tolist()[0]
        raise ValueError(f"{argument} has no entry for {kind} {lacking!r}")
    return values

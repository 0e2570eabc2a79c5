"""Which named axis of an xarray or a DataFrame holds the layers, the senders and the receivers."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

#: The names of the axes of the layers, the senders and the receivers; ``None`` for no name.
AxisNames = tuple[str | None, ...]

ROLES = ("layer", "sender", "receiver")
UNNAMED: AxisNames = (None, None, None)


def is_xarray(data: Any) -> bool:
    """Whether this is a ``DataArray``. xarray is optional, so it is not imported."""
    return hasattr(data, "dims") and hasattr(data, "indexes")


def response_axes(endog: Any) -> AxisNames:
    """The names that the response gives to its axes, or its first layer to the last two."""
    if isinstance(endog, Mapping | list | tuple):
        endog = next(iter(endog.values() if isinstance(endog, Mapping) else endog), None)
    names = _names(endog)
    if len(names) not in (2, 3):
        return UNNAMED
    by_role = dict(zip(roles(endog, UNNAMED, "endog"), names, strict=True))
    return tuple(by_role.get(role) for role in range(3))


def roles(data: Any, known: AxisNames, name: str) -> list[int]:
    """For each axis, 0 for the layers, 1 for the senders or 2 for the receivers.

    An axis is recognised by the response's name for it, or as "layer", "sender" or "receiver".
    Any others take the remaining roles in that order.
    """
    names = _names(data)
    lookup = {word: role for words in (ROLES, known) for role, word in enumerate(words) if word}
    if len(names) < 3:
        # xarray's default names count an array's own axes, so they say nothing about another's.
        lookup = {word: role for word, role in lookup.items() if not re.match(r"dim_\d", word)}
    found = [lookup.get(word or "") for word in names]
    if isinstance(data, pd.DataFrame):
        # Its axes often have one name, such as "country", or none. Only a clear swap counts.
        return [2, 1] if found == [2, 1] else [1, 2]
    free = [role for role in range(len(names) < 3, 3) if role not in found]
    matched = [role for role in found if role is not None]
    if len(set(matched)) < len(matched) or (None in found and found.count(None) != len(free)):
        expected = ", ".join(own or role for own, role in zip(known, ROLES, strict=True))
        raise ValueError(
            f"the dimensions of {name} ({', '.join(map(str, names))}) do not tell layers, senders "
            f"and receivers apart; rename them to those of the model ({expected})"
        )
    return [free.pop(0) if role is None else role for role in found]


def oriented(data: Any, known: AxisNames, name: str) -> Any:
    """The data with their axes in the order of layers, senders and receivers."""
    if len(_names(data)) not in (2, 3):
        return data
    found = roles(data, known, name)
    if found == sorted(found):
        return data
    if isinstance(data, pd.DataFrame):
        return data.T
    return data.transpose(*(data.dims[found.index(role)] for role in sorted(found)))


def _names(data: Any) -> list[str | None]:
    if isinstance(data, pd.DataFrame):
        return [None if axis.name is None else str(axis.name) for axis in data.axes]
    return [str(dimension) for dimension in data.dims] if is_xarray(data) else []

"""Checks of plain arguments, with errors that name them."""

import difflib
import inspect
from collections.abc import Callable, Collection, Iterable
from functools import wraps
from itertools import islice
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])


def near_matches(word: object, known: Iterable[object]) -> str:
    """The end of an error message that lists what may have been meant."""
    names = [str(name) for name in islice(known, 20_000)]
    matches = [name for name in names if name.lower() == str(word).lower()]
    matches = matches or difflib.get_close_matches(str(word), names, n=4, cutoff=0.5)
    if matches:
        return f"did you mean {', '.join(matches)}?"
    return f"the choices are {', '.join(names[:6])}{', ...' * (len(names) > 6)}"


def one_of(value: Any, choices: Collection[Any], argument: str) -> Any:
    """The value, if it is among the choices."""
    if not any(
        value is choice or (isinstance(value, str) and value == choice) for choice in choices
    ):
        raise ValueError(f"unknown {argument} {value!r}; {near_matches(value, choices)}")
    return value


def flag(value: Any, argument: str, optional: bool = False) -> Any:
    """A truth value, or ``None`` if that is allowed."""
    if value is None and optional:
        return None
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{argument} must be True or False{' or None' * optional}; got {value!r}")
    return bool(value)


def names(value: Any, argument: str) -> list[str]:
    """The distinct names in a list, of which a single name or ``None`` is short for one."""
    listed = [value] if isinstance(value, str) else [] if value is None else value
    if not isinstance(listed, Collection) or not all(isinstance(name, str) for name in listed):
        raise TypeError(f"{argument} must be a list of names; got {value!r}")
    return list(dict.fromkeys(listed))


def whole_number(value: Any, argument: str, least: int) -> int:
    """An integer of at least the given size."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{argument} must be an integer; got {value!r}")
    if int(value) < least:
        raise ValueError(f"{argument} must be at least {least}; got {value}")
    return int(value)


def not_negative(value: Any, argument: str) -> float | None:
    """A finite number that is zero or more, or ``None``."""
    if value is not None and not (isinstance(value, Real) and 0 <= float(value) < np.inf):
        raise ValueError(f"{argument} must be a number that is not negative; got {value!r}")
    return None if value is None else float(value)


def is_auto(value: Any, argument: str) -> bool:
    """Whether a rank is left to the data."""
    return isinstance(value, str) and bool(one_of(value, ["auto"], argument))


def checked_alpha(alpha: float) -> float:
    """A level of significance."""
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1; got {alpha}")
    return alpha


def check_keywords(given: Iterable[str], *functions: Callable[..., Any]) -> None:
    """Refuse a keyword that none of the functions names, with those that may have been meant."""
    known = [
        name
        for function in functions
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is not parameter.VAR_KEYWORD and name != "self"
    ]
    for key in (key for key in given if key not in known):
        raise TypeError(f"unknown keyword {key!r}; {near_matches(key, dict.fromkeys(known))}")


def suggesting(function: Function) -> Function:
    """Make a function answer a misspelt keyword with near matches."""

    @wraps(function)
    def checked(*arguments: Any, **keywords: Any) -> Any:
        check_keywords(keywords, function)
        return function(*arguments, **keywords)

    return cast(Function, checked)

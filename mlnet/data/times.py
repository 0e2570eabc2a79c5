"""The order and the spacing of layers, from their labels."""

import re
from itertools import takewhile

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.data.dates import Readings, calendar_times, read_dates

#: Numbered labels are a sequence by default if they count one of these. Sectors and subjects,
#: which are numbered too, are not.
_TIME_WORDS = re.compile(
    r"(t|time|period|wave|round|session|y|yr|fy|year|quarter|month|wk|week|day|hour)s?"
)


def natural_order(labels: pd.Index, ordered: bool | None = None) -> Array | None:
    """The positions that put the layers in sequence, if the labels have exactly one reading.

    If the layers are known to be ``ordered``, any numbering counts.
    """
    if _is_ranked(labels):
        return np.argsort(labels.codes)
    readings = _readings(labels, bool(ordered))
    return np.argsort(next(iter(readings.values()))) if len(readings) == 1 else None


def sorted_layers(labels: pd.Index, ordered: bool | None) -> pd.Index:
    """The distinct labels of a table's layers in their sequence, or else sorted as text."""
    labels = labels[labels.astype(str).argsort()]
    if (order := natural_order(labels, ordered)) is not None:
        return labels[order]
    if ordered:
        require_unambiguous(labels)
        lettered = len({label[:-1] for label in labels.astype(str)}) == 1
        if not lettered and labels.inferred_type != "boolean":
            raise ValueError(
                f"ordered=True, but labels such as {_examples(labels)} do not give their order; "
                "list them in order as layers=[...]"
            )
    return labels


def layer_sequence(labels: pd.Index, ordered: bool | None) -> Array | None:
    """The positions of a model's layers in their sequence; ``None`` if they are unordered.

    ``ordered=True`` means the order given, unless that is only the order of the spelling.
    """
    if not ordered:
        return None if ordered is False else natural_order(labels)
    by_spelling = labels.inferred_type == "string" and labels.is_monotonic_increasing
    order = natural_order(labels, True) if by_spelling else None
    return np.arange(len(labels)) if order is None else order


def require_unambiguous(labels: pd.Index) -> None:
    """Refuse labels whose order or spacing depends on how they are read."""
    if len(readings := _readings(labels, True)) > 1:
        raise ValueError(
            f"the labels of the layers ({_examples(labels)}) can be read as "
            f"{' or as '.join(readings)}, which changes their order or spacing; convert them with "
            "pd.to_datetime, or list them in order as layers=[...] with ordered=True"
        )


def label_times(labels: pd.Index, order: Array | None = None) -> Array:
    """The times of the layers in ``order``, from zero and in units of their median gap.

    They are evenly spaced unless exactly one reading of the labels increases in that order.
    """
    order = np.arange(len(labels)) if order is None else order
    candidates = [times[order] for times in _readings(labels, True).values()]
    if not candidates and _is_ranked(labels):
        candidates = [labels.codes[order].astype(float)]
    increasing = [times for times in candidates if np.all(np.diff(times) > 0)]
    return _standardised(increasing[0] if len(increasing) == 1 else np.arange(len(order)))


def layer_clock(labels: pd.Index, order: Array | None) -> Array:
    """The time of each layer, in the unit in which leads and lags are counted.

    That is the labels' own unit if they are plain numbers, and otherwise the shortest gap.
    ``order`` is the `layer_sequence`.
    """
    if order is None:
        require_unambiguous(labels)
        raise ValueError(
            f"a lead or a lag needs layers in sequence, and labels such as {_examples(labels)} "
            "give none; list them in order as layers=[...] with ordered=True"
        )
    numbers = pd.to_numeric(labels.astype(str), errors="coerce").to_numpy(float)
    times = np.zeros(len(labels))
    times[order] = label_times(labels, order)
    if len(labels) < 2:
        return times
    # Codes such as 202012 are numbers too, but are not spaced as their times are.
    if np.all(np.diff(numbers[order]) > 0) and np.allclose(_standardised(numbers), times):
        return numbers
    steps = times / np.diff(times[order]).min()
    return np.where(np.isclose(steps, steps.round()), steps.round(), steps)


def _is_ranked(labels: pd.Index) -> bool:
    return isinstance(labels, pd.CategoricalIndex) and bool(labels.ordered)


def _examples(labels: pd.Index) -> str:
    return ", ".join(labels[:3].astype(str)) + ", ..." * (len(labels) > 3)


def _standardised(times: Array) -> Array:
    """Rounded, so that two spellings of the same times give the same numbers."""
    gap = np.median(np.diff(np.sort(times))) if len(times) > 1 else 1
    return np.round((times - times.min()) / gap, 6)


def _readings(labels: pd.Index, any_numbering: bool) -> Readings:
    """The readings that keep the labels distinct, and differ in order or spacing."""
    if not len(labels):
        return {}
    distinct: Readings = {}
    for name, times in _all_readings(labels, any_numbering).items():
        if pd.Index(times).is_unique and np.isfinite(times).all():
            times = _standardised(times)
            if not any(np.array_equal(times, other) for other in distinct.values()):
                distinct[name] = times
    # A wrong reading scatters the dates, so a complete series is the right one. The exception is
    # January to April of each year, which are just as common as quarters written 01 to 04.
    even = {name: t for name, t in distinct.items() if np.allclose(np.diff(np.sort(t)), 1)}
    return even if even and list(distinct) != ["months", "quarters"] else distinct


def _all_readings(labels: pd.Index, any_numbering: bool) -> Readings:
    if isinstance(labels, pd.CategoricalIndex):
        labels = pd.Index(list(labels), tupleize_cols=False)
    labels = labels.infer_objects()
    if isinstance(labels, pd.IntervalIndex):
        labels = labels.left
    if isinstance(labels, pd.PeriodIndex | pd.TimedeltaIndex):
        return {"periods": (labels.asi8 - labels.asi8.min()).astype(float)}
    if labels.dtype.kind == "M" or labels.inferred_type in ("date", "datetime"):
        return {"dates": _datetimes(labels)}
    if labels.dtype.kind in "iuf":
        return _numbers(labels.to_numpy())
    text = [label.strip().lower() for label in labels.astype(str)]
    if found := _text(text):
        return found
    # What is left between the words that all labels share, as in wave2 and wave10.
    start = _shared_start([re.split(r"\d", label)[0] for label in text])
    end = _shared_start([re.split(r"\d", label)[-1][::-1] for label in text])[::-1]
    is_time = _TIME_WORDS.fullmatch(re.sub(r"[\W_]", "", start + end))
    if (start or end) and (any_numbering or is_time):
        return _text([label.removeprefix(start).removesuffix(end) for label in text])
    return {}


def _datetimes(labels: pd.Index) -> Array:
    dates = pd.DatetimeIndex(
        pd.to_datetime(list(labels), utc=True) if labels.dtype == object else labels
    )
    local = dates.tz_localize(None)
    if (local - local.normalize()).nunique() == 1:
        return calendar_times(local.to_numpy().astype("M8[D]"))
    return (dates.asi8 - dates.asi8.min()).astype(float)


def _numbers(values: Array) -> Readings:
    """Codes such as 202001 and 2020.01, or else the numbers as they stand."""
    plain = {"numbers": (values.astype(object) - values.min().item()).astype(float)}
    if not np.isfinite(plain["numbers"]).all() or values.min() < 1000:
        return plain
    if np.all(values % 1 == 0):
        return read_dates([str(int(value)) for value in values]) or plain
    # By way of text, so that single precision adds no digits.
    exact = np.round(values.astype(str).astype(float), 8)
    for digits in (1, 2):
        if np.array_equal(np.round(exact, digits), exact) and np.any(exact % 0.25):
            return read_dates([f"{value:.{digits}f}" for value in exact]) or plain
    return plain


def _text(text: list[str]) -> Readings:
    numbers = pd.to_numeric(pd.Index(text), errors="coerce")
    if numbers.hasnans:
        return read_dates(text)
    # Text can tell October, 2020.10, from January, 2020.1; a number cannot.
    if any(re.fullmatch(r"\d{4}\.10", label) for label in text) and (found := read_dates(text)):
        return found
    if all(re.fullmatch(r"\d\d?\.\d{4}", label) for label in text) and (found := read_dates(text)):
        return found
    return _numbers(numbers.to_numpy())


def _shared_start(words: list[str]) -> str:
    alike = takewhile(lambda letters: len(set(letters)) == 1, zip(*words, strict=False))
    return "".join(letters[0] for letters in alike)

"""The seasonal patterns that a series may have, if its layers are labelled with dates."""

import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd

from mlnet._typing import Array
from mlnet.data.dates import read_dates
from mlnet.data.labels import as_text

YEAR = 365.25
MAX_HARMONIC = 4
#: A cycle must be seen about twice to be told from a break.
MIN_CYCLES = 1.9
#: The length in days of the periods that labels may count.
PERIODS = {"half-years": YEAR / 2, "quarters": YEAR / 4, "months": YEAR / 12, "weeks": 7}


def seasonal_patterns(labels: pd.Index, times: Array) -> list[tuple[str, Array]]:
    """The name of a cycle and ``(layers, c)`` regressors, for each pattern that the dates allow.

    ``times`` are those that the model gave to the labels, which are in order.
    """
    dates = next((each for each in _readings(labels, times) if _agrees(each, times)), None)
    if dates is None:
        return []
    days = _days(dates)
    gap, weekend = np.median(np.diff(days)), dates.day_of_week >= 5

    def seen(cycle: float) -> bool:
        return 2 * gap <= 1.02 * cycle and days[-1] + gap >= MIN_CYCLES * cycle

    def waves(cycle: float) -> list[Array]:
        harmonics = [k for k in range(1, MAX_HARMONIC + 1) if seen(cycle / k)]
        angles = [2 * np.pi * k * days / cycle for k in harmonics]
        return [np.column_stack([np.sin(each), np.cos(each)]) for each in angles]

    patterns: dict[str, list[Array]] = {}
    if seen(1):
        patterns["the time of day"] = [*waves(1), _dummies(dates.hour)]
    if seen(7):
        patterns["the day of the week"] = [_dummies(weekend), _dummies(dates.day_of_week)]
    if seen(7) and seen(1):
        patterns["the day of the week"].append(_dummies(dates.hour) * weekend[:, None])
    if seen(YEAR):
        patterns["the time of year"] = [*waves(YEAR), _dummies(dates.month)]
    if seen(YEAR) and gap == 7:
        patterns["the time of year"].append(_dummies(days // 7 % 52))
    return [(name, each) for name, own in patterns.items() for each in own if each.any()]


def _dummies(codes: Array) -> Array:
    return pd.get_dummies(np.asarray(codes), drop_first=True).to_numpy(dtype=float)


def _days(dates: pd.DatetimeIndex) -> Array:
    return np.asarray((dates - dates[0]) / pd.Timedelta(days=1))


def _agrees(dates: pd.DatetimeIndex, times: Array) -> bool:
    """Whether the dates are spaced like the times, but for uneven months and changes of clock."""
    if dates.hasnans or not (days := _days(dates))[-1] > 0:
        return False
    return bool(np.allclose(days * times[-1] / days[-1], times, rtol=0, atol=1.01))


def _readings(labels: pd.Index, times: Array) -> Iterator[pd.DatetimeIndex]:
    """The labels as local dates, in each way that they can be read."""
    labels = pd.Index(list(labels), tupleize_cols=False)
    if isinstance(labels, pd.IntervalIndex):
        labels = labels.left
    if isinstance(labels, pd.PeriodIndex):
        labels = labels.to_timestamp()
    if isinstance(labels, pd.DatetimeIndex):
        yield labels.tz_localize(None)
        return
    text = as_text(labels)
    readings = read_dates([label.strip().lower() for label in text])
    for name, counted in readings.items():
        if name in PERIODS:
            # Only the spacing matters here, so any start will do.
            unit = 1 if name == "weeks" and np.all(np.diff(counted) % 7 == 0) else PERIODS[name]
            yield pd.Timestamp("2001-01-15") + pd.to_timedelta((counted - counted[0]) * unit, "D")
    if readings:
        for day_first in (False, True):
            with warnings.catch_warnings(action="ignore"):
                local = pd.Index(text).str.replace(
                    r"(:\d\d) ?(Z|[-+]\d\d:?\d\d)$", r"\1", regex=True
                )
                dates = pd.to_datetime(local, "coerce", dayfirst=day_first)
            yield dates

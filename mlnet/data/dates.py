"""Every way in which a set of labels can be read as dates or periods."""

import re
from collections.abc import Iterator

import numpy as np
import pandas as pd

from mlnet._typing import Array

#: The times of the labels under each reading, by a description of it. Units and origins differ.
Readings = dict[str, Array]

#: Four digits are taken for a year only in this range.
MIN_YEAR, MAX_YEAR = 1500, 2199
_MONTH_NAMES = pd.date_range("2001", periods=12, freq="MS").month_name().str.lower()
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES, 1)
    for spelling in (name, name[:3], name[:4])
}
_PERIODS_IN_YEAR = {"half-years": 2, "quarters": 4, "months": 12, "weeks": 53, "days": 366}
_UNITS = {
    word: unit
    for unit, words in {
        "half-years": "h s half semester",
        "quarters": "q qtr quarter",
        "months": "m month",
        "weeks": "w wk week",
    }.items()
    for word in words.split()
}
_FILLERS = re.compile(
    r"(?<=\d)(st|nd|rd|th)\b|\b(of|(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?)\b"
)
#: A time of day at the end of a label, with its UTC offset. An hour alone needs am, pm or ISO form.
_CLOCK = re.compile(
    r"(?:^|[t ,_]+)(\d\d?)"
    r"(?::(\d\d)(?::(\d\d(?:\.\d+)?))?|(?= ?[ap]m)|(?<=-\d\d[t ]\d\d))"
    r" ?([ap]m)? ?(?:z|utc|([-+]\d\d):?(\d\d))?$"
)
#: Where to cut a run of digits, by its length, with the most usual code first.
_CODES = {
    5: [r"(....)(.)", r"(.)(....)"],
    6: [r"(....)(..)", r"(..)(..)(..)", r"(..)(....)"],
    7: [r"(....)(...)", r"(.)(..)(....)"],
    8: [r"(....)(..)(..)", r"(..)(..)(....)"],
}


def read_dates(text: list[str]) -> Readings:
    """The readings that fit all the labels, which are in lower case."""
    if all(label.isdecimal() for label in text):
        return _read_codes(text)
    clocks = [_CLOCK.search(label) for label in text]
    if not any(clocks):
        return _read_fields(text, None)
    dates = [label[: c.start()] if c else label for label, c in zip(text, clocks, strict=True)]
    local, utc_offset = np.transpose([_time_of_day(clock) for clock in clocks])
    if not any(dates):
        return {"times of day": local - utc_offset}
    # Daily data stay evenly spaced when the clocks change.
    return _read_fields(dates, local - utc_offset if np.ptp(local) else None)


def calendar_times(days: Array) -> Array:
    """Count ``datetime64[D]`` in months if all are at one point of a month, and else in days."""
    months = days.astype("M8[M]")
    day, length = (days - months).astype(int) + 1, _month_lengths(months)
    return (months if np.all(day == np.minimum(day.max(), length)) else days).astype(float)


def _month_lengths(months: Array) -> Array:
    return ((months + 1).astype("M8[D]") - months.astype("M8[D]")).astype(int)


def _time_of_day(clock: re.Match[str] | None) -> tuple[float, float]:
    """The local time and its offset from UTC, in days."""
    if clock is None:
        return 0.0, 0.0
    hour, minute, second, half, zone, zone_minutes = clock.groups("0")
    hours = int(hour) if half == "0" else int(hour) % 12 + 12 * (half == "pm")
    offset = int(zone) + int(zone[0] + zone_minutes) / 60
    return (hours + int(minute) / 60 + float(second) / 3600) / 24, offset / 24


def _read_codes(text: list[str]) -> Readings:
    """Digits without separators, such as 202001. A number has lost its leading zero."""
    width = max(map(len, text))
    if width in (10, 12, 14) and min(map(len, text)) == width:
        full = [label.ljust(14, "0") for label in text]
        hours = max(label[8:10] for label in full) <= "24"
        spelt = [f"{t[:4]}-{t[4:6]}-{t[6:8]} {t[8:10]}:{t[10:12]}:{t[12:]}" for t in full]
        return read_dates(spelt) if hours else {}
    found: Readings = {}
    for pattern in _CODES.get(width, []):
        cuts = [re.fullmatch(pattern, label.zfill(width)) for label in text]
        if min(map(len, text)) >= width - 1:
            found |= _read_fields(["-".join(cut.groups()) for cut in cuts if cut], None, True)
        # Six digits that are no month may be a week or a day.
        if found and not (pattern == _CODES[6][0] and "weeks" in found):
            break
    return found


def _read_fields(text: list[str], clock: Array | None, coded: bool = False) -> Readings:
    """Labels made of numbers, a month's name and a word for the period, in one layout."""
    rows = [re.findall(r"\d+|[^\W\d_]+", _FILLERS.sub(" ", label)) for label in text]
    if len({len(row) for row in rows}) > 1:
        return {}
    fields, layout, unit = [], "", None
    for tokens in zip(*rows, strict=True):
        if all(token in _MONTHS for token in tokens):
            fields.append(np.array([_MONTHS[token] for token in tokens]))
            layout += "M"
        elif all(token.isdecimal() and len(token) <= 4 for token in tokens):
            fields.append(np.array([int(token) for token in tokens]))
            layout += "Y" if min(map(len, tokens)) == 4 else "n"
        elif unit is None and len(set(tokens)) == 1 and tokens[0] in _UNITS:
            unit = _UNITS[tokens[0]]
        else:
            return {}
    years = [field for field, kind in zip(fields, layout, strict=True) if kind == "Y"]
    if any(year.min() < MIN_YEAR or year.max() > MAX_YEAR for year in years):
        return {}
    if unit is not None and layout == "nn":
        # As in Q1-20, 1Q20 and 20Q1. The year has two digits.
        return {
            f"{unit} with the year {place}": times
            for place, year in (("first", 0), ("last", 1))
            if all(len(re.findall(r"\d+", label)[year]) == 2 for label in text)
            and (times := _periods(_full_years(fields[year]), fields[1 - year], unit)) is not None
        }
    if layout in ("Yn", "nY") and clock is None:
        year, period = fields if layout == "Yn" else fields[::-1]
        digits = max(len(n) for label in text for n in re.findall(r"\d+", label) if len(n) < 4)
        if unit == "weeks" and all(re.fullmatch(r"\d{4}-?w\d\d", label) for label in text):
            return _iso_weeks(year, period)
        return _year_and_period(year, period, unit, digits, not coded and "." not in text[0])
    if layout == "YY" and np.all(fields[0] <= fields[1]):
        return {"spans of years": fields[0].astype(float)}
    if unit is not None:
        return {}
    year_first = coded or all("-" in label for label in text)
    return dict(_calendar_dates(fields, layout, clock, year_first, coded))


def _year_and_period(
    year: Array, period: Array, unit: str | None, digits: int, spelt: bool
) -> Readings:
    """Without a ``unit``, the ``digits`` and the range of the period show what it counts."""
    if unit is None and (not np.ptp(period) or np.all((year + 1) % 100 == period)):
        return {"years": year.astype(float)}
    units = [unit]
    if unit is None and digits == 3:
        units = ["days"]
    elif unit is None and period.max() > 12:
        units = ["weeks"]
    elif unit is None and digits == 2:
        units = ["months", *["quarters"] * (not spelt and set(period) == {1, 2, 3, 4})]
    elif unit is None:
        units = ["quarters", "half-years"] if period.max() <= 4 else ["months"] * spelt
    found = {str(unit): _periods(year, period, str(unit)) for unit in units}
    return {unit: times for unit, times in found.items() if times is not None}


def _periods(year: Array, period: Array, unit: str) -> Array | None:
    """Count periods from the year and the number within it, unless a number is out of range."""
    if period.min() < (unit != "weeks") or period.max() > _PERIODS_IN_YEAR[unit]:
        return None
    if unit == "days":
        return calendar_times((year - 1970).astype("M8[Y]").astype("M8[D]") + (period - 1))
    if unit != "weeks":
        return (year * _PERIODS_IN_YEAR[unit] + period).astype(float)
    # Calendars differ on which years have a week 0 or 53, so only those that are listed count.
    extra = np.sort(np.concatenate([year[period == 53] + 1, year[period == 0]]))
    return (52 * year + period + np.searchsorted(extra, year, side="right")).astype(float)


def _iso_weeks(year: Array, week: Array) -> Readings:
    fourth = (year - 1970).astype("M8[Y]").astype("M8[D]") + 3
    mondays = np.busday_offset(fourth, week - 1, roll="backward", weekmask="Mon").astype(float)
    counted = _periods(year, week, "weeks")
    if counted is None:
        return {}
    # Other calendars borrow this spelling, and their week 0 or 53 then falls on an ISO week.
    return {"weeks": mondays if pd.Index(mondays).is_unique else counted}


def _calendar_dates(
    fields: list[Array], layout: str, clock: Array | None, year_first: bool, coded: bool
) -> Iterator[tuple[str, Array]]:
    """``layout`` has Y for a field of four digits, M for a month's name and n for other numbers."""
    orders = {
        **{"Ynn": ["ymd"], "YMn": ["ymd"], "nnY": ["dmy", "mdy"], "nMY": ["dmy"], "MnY": ["mdy"]},
        **{"nMn": ["dmy"], "Mnn": ["mdy"], "nnn": ["dmy", "mdy", *["ymd"] * year_first]},
        **{"YM": ["ym"], "MY": ["my"], "Mn": ["my", "md"], "nM": ["ym", "dm"], "M": ["m"]},
    }
    names = {"y": "year", "m": "month", "d": "day"}
    for order in ["ymd"] if coded and layout == "nnn" else orders.get(layout, []):
        parts, name = dict(zip(order, fields, strict=True)), "-".join(map(names.__getitem__, order))
        month, day = parts["m"], parts.get("d", np.ones_like(parts["m"]))
        if "y" in parts:
            years = {name: _full_years(parts["y"])}
        else:
            # Without a year, November to February may run across a new year.
            leap = np.any((month == 2) & (day == 29))
            wrapped = month < _start_of_cycle(month, 12)
            years = {name: np.full_like(month, 2001 - leap)}
            if wrapped.any():
                years[f"{name} across a new year"] = 2000 - leap + wrapped
        for description, year in years.items():
            months = (12 * (year - 1970) + month - 1).astype("M8[M]")
            if np.all((month >= 1) & (month <= 12) & (day >= 1) & (day <= _month_lengths(months))):
                days = months.astype("M8[D]") + (day - 1)
                yield (
                    description,
                    calendar_times(days) if clock is None else days.astype(float) + clock,
                )


def _full_years(years: Array) -> Array:
    """Years of two digits go in the shortest span that holds them, so 99 comes before 00."""
    if years.max() >= 100:
        return years
    first = _start_of_cycle(years, 100)
    return years + np.where((years >= first) & ((years < first).any() | (first > 68)), 1900, 2000)


def _start_of_cycle(values: Array, length: int) -> int:
    """The value that follows the widest gap, on a circle; the smallest one if gaps are tied."""
    distinct = np.unique(values)
    return int(distinct[np.diff(distinct, prepend=distinct[-1] - length).argmax()])

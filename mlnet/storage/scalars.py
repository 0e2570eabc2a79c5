"""Single labels and time zones as JSON values, and back."""

import datetime
import decimal
import uuid
import zoneinfo
from typing import Any

import numpy as np
import pandas as pd
from dateutil import tz


def scalar_to_json(label: Any) -> Any:
    """The label itself if JSON has its type, and otherwise a dict that names the type."""
    if label is None or type(label) in (bool, int, float, str):
        return label
    if label is pd.NaT or label is pd.NA:
        return {"missing": "NaT" if label is pd.NaT else "NA"}
    match label:
        case np.datetime64() | np.timedelta64():
            return {"numpy": label.dtype.str, "value": int(label.astype(np.int64))}
        case np.bool_() | np.integer() | np.floating() | np.str_():
            return {"numpy": label.dtype.str, "value": label.item()}
        case tuple():
            return {"tuple": list(map(scalar_to_json, label))}
        case pd.Timestamp():
            return {"timestamp": scalar_to_json(label.asm8), "zone": zone_to_json(label.tz)}
        case pd.Timedelta():
            return {"pandas_timedelta": scalar_to_json(label.asm8)}
        case pd.Period():
            return {"period": label.ordinal, "freq": label.freqstr}
        case pd.Interval():
            return {"interval": scalar_to_json((label.left, label.right)), "closed": label.closed}
        case datetime.datetime() | datetime.time():
            key = "time" if isinstance(label, datetime.time) else "datetime"
            wall_clock = label.replace(tzinfo=None).isoformat()
            return {key: wall_clock, "zone": zone_to_json(label.tzinfo), "fold": label.fold}
        case datetime.date():
            return {"date": label.isoformat()}
        case datetime.timedelta():
            return {"timedelta": [label.days, label.seconds, label.microseconds]}
        case decimal.Decimal():
            return {"decimal": str(label)}
        case uuid.UUID():
            return {"uuid": label.hex}
        case bytes():
            return {"bytes": label.hex()}
    raise TypeError(
        f"a label of type {type(label).__name__}, such as {label!r}, cannot be saved; use text"
    )


def scalar_from_json(saved: Any) -> Any:
    """The inverse of `scalar_to_json`."""
    match saved:
        case {"missing": name}:
            return {"NaT": pd.NaT, "NA": pd.NA}[name]
        case {"numpy": dtype, "value": value}:
            return np.array(value, dtype)[()]
        case {"tuple": items}:
            return tuple(map(scalar_from_json, items))
        case {"timestamp": instant, "zone": zone}:
            stamp = pd.Timestamp(scalar_from_json(instant))
            return stamp.tz_localize("UTC").tz_convert(zone_from_json(zone))
        case {"pandas_timedelta": length}:
            return pd.Timedelta(scalar_from_json(length))
        case {"period": ordinal, "freq": freq}:
            return pd.Period(ordinal=ordinal, freq=freq)
        case {"interval": ends, "closed": closed}:
            return pd.Interval(*scalar_from_json(ends), closed)
        case {"datetime": text, "zone": zone, "fold": fold}:
            moment = datetime.datetime.fromisoformat(text)
            return moment.replace(tzinfo=zone_from_json(zone), fold=fold)
        case {"time": text, "zone": zone, "fold": fold}:
            return datetime.time.fromisoformat(text).replace(tzinfo=zone_from_json(zone), fold=fold)
        case {"date": text}:
            return datetime.date.fromisoformat(text)
        case {"timedelta": parts}:
            return datetime.timedelta(*parts)
        case {"decimal": text}:
            return decimal.Decimal(text)
        case {"uuid": text}:
            return uuid.UUID(text)
        case {"bytes": text}:
            return bytes.fromhex(text)
        case dict():
            raise ValueError(f"unknown kind of label {saved}")
    return saved


def zone_to_json(zone: Any) -> dict[str, Any] | None:
    """A time zone by its name in the IANA database, or by its fixed offset from UTC."""
    if zone is None:
        return None
    if isinstance(zone, tz.tzfile):
        return {"dateutil_name": vars(zone)["_filename"].rpartition("zoneinfo/")[2]}
    # zoneinfo calls the name a key, and pytz a zone.
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return {"name": name}
    if isinstance(zone, tz.tzlocal):
        return {"local": True}
    if isinstance(zone, tz.tzutc | tz.tzoffset):
        return {"dateutil_offset": zone.utcoffset(None).total_seconds(), "label": zone.tzname(None)}
    if (offset := zone.utcoffset(None)) is not None:
        return {"offset": offset.total_seconds()}
    raise TypeError(f"the time zone {zone!r} has no name and cannot be saved; use tz_convert")


def zone_from_json(saved: dict[str, Any] | None) -> datetime.tzinfo | None:
    """The inverse of `zone_to_json`. A zone of pytz comes back as the standard library's."""
    match saved:
        case None:
            return None
        case {"name": name}:
            return zoneinfo.ZoneInfo(name)
        case {"dateutil_name": name} if zone := tz.gettz(name):
            return zone
        case {"local": True}:
            return tz.tzlocal()
        case {"dateutil_offset": 0, "label": "UTC"}:
            return tz.UTC
        case {"dateutil_offset": seconds, "label": label}:
            return tz.tzoffset(label, seconds)
        case {"offset": seconds}:
            return datetime.timezone(datetime.timedelta(seconds=seconds))
    raise ValueError(f"unknown time zone {saved}")

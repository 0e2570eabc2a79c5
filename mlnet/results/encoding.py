"""Records, labels and likelihoods as JSON beside plain arrays, and back. Nothing is evaluated."""

import dataclasses
import datetime
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from dateutil import tz
from statsmodels.genmod import families

from mlnet._typing import Array
from mlnet.families import Likelihood, NegativeBinomial, Tweedie, likelihood_for, links

#: These extend statsmodels' families of the same name.
_OWN_FAMILIES = {"NegativeBinomial": NegativeBinomial, "Tweedie": Tweedie}
_FAMILY_OPTIONS = ("alpha", "var_power", "eql")
_LINK_OPTIONS = {links.Power: "power", links.NegativeBinomial: "alpha"}
_PRECISIONS = {"float32": np.float32, "float64": np.float64}


class Encoder:
    """Gives each array a name, once, and describes all else in JSON."""

    def __init__(self) -> None:
        self.arrays: dict[str, Array] = {}
        self._names: dict[int, str] = {}
        self._alive: list[Array] = []

    def encode(self, value: Any) -> Any:
        if value is None or type(value) in (bool, int, float, str):
            return value
        if isinstance(value, np.generic):
            return self.encode(value.item())
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, type):
            return {"precision": value.__name__}
        if isinstance(value, pd.Index):
            return {"index": self._index(value)}
        if isinstance(value, Likelihood):
            return {"likelihood": self._likelihood(value)}
        if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
            names = getattr(value, "_fields", None) or [
                f.name for f in dataclasses.fields(value) if f.metadata.get("saved", True)
            ]
            return {
                "record": type(value).__name__,
                "fields": {name: self.encode(getattr(value, name)) for name in names},
            }
        if isinstance(value, dict):
            return {"dict": {key: self.encode(each) for key, each in value.items()}}
        if isinstance(value, list | tuple):
            return {"list" if isinstance(value, list) else "tuple": list(map(self.encode, value))}
        if isinstance(value, datetime.date):
            return {"time" if isinstance(value, datetime.datetime) else "date": value.isoformat()}
        raise TypeError(
            f"a label of type {type(value).__name__}, such as {value!r}, cannot be saved; use text"
        )

    def _array(self, values: Array) -> dict[str, Any]:
        if id(values) not in self._names:
            self._names[id(values)] = name = f"array{len(self.arrays)}"
            self._alive.append(values)
            # An axis along which an array is only broadcast is stored once.
            self.arrays[name] = values[tuple(slice(None if step else 1) for step in values.strides)]
        return {"array": self._names[id(values)], "shape": values.shape}

    def _index(self, labels: pd.Index) -> dict[str, Any]:
        if isinstance(labels, pd.CategoricalIndex):
            return {
                "categories": self._index(labels.categories),
                "codes": labels.codes.tolist(),
                "ordered": bool(labels.ordered),
            }
        if isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
            return {"dtype": str(labels.dtype), "ticks": labels.asi8.tolist()}
        return {"dtype": str(labels.dtype), "values": list(map(self.encode, labels))}

    def _likelihood(self, likelihood: Likelihood) -> dict[str, Any]:
        described = {
            id(m.family): _described(m.family, m.nuisance.size > 0) for m, _ in likelihood.members
        }
        family = likelihood.family
        return {
            "family": [described[id(f)] for f in family]
            if isinstance(family, list)
            else described[id(family)],
            "trials": any(m.limits[1] == 1 and not m.known_variance for m, _ in likelihood.members),
            "state": self.encode(likelihood.state),
        }


def _described(family: families.Family, estimated: bool) -> dict[str, Any]:
    kind, link = type(family), type(family.link)
    known = kind in _OWN_FAMILIES.values() or getattr(families, kind.__name__, None) is kind
    if not known or getattr(links, link.__name__, None) is not link or link is links.CDFLink:
        raise TypeError(
            f"only statsmodels' own families and links can be saved, not {kind.__name__} with "
            f"{link.__name__}"
        )
    return {
        "name": kind.__name__,
        "options": {
            name: np.asarray(getattr(family, name)).item()
            for name in _FAMILY_OPTIONS
            if hasattr(family, name)
        },
        "estimated": estimated,
        "link": link.__name__,
        "link_options": [float(getattr(family.link, _LINK_OPTIONS[link]))]
        if link in _LINK_OPTIONS
        else [],
    }


class Decoder:
    """Builds only the given kinds of record."""

    def __init__(self, arrays: Mapping[str, Array], records: Iterable[type]) -> None:
        self._arrays, self._records = arrays, {record.__name__: record for record in records}

    def decode(self, value: Any) -> Any:
        match value:
            case {"array": name, "shape": shape}:
                array = self._arrays[name]
                return array if list(array.shape) == shape else np.broadcast_to(array, shape)
            case {"record": name, "fields": fields}:
                return self._records[name](**self.decode({"dict": fields}))
            case {"dict": items}:
                return {key: self.decode(each) for key, each in items.items()}
            case {"list": items}:
                return list(map(self.decode, items))
            case {"tuple": items}:
                return tuple(map(self.decode, items))
            case {"precision": name}:
                return _PRECISIONS[name]
            case {"index": index}:
                return self._index(index)
            case {"likelihood": {"family": family, "trials": trials, "state": state}}:
                built = list(map(_family, family)) if isinstance(family, list) else _family(family)
                return likelihood_for(built, trials).with_state(self.decode(state))
            case {"time": text}:
                return pd.Timestamp(text)
            case {"date": text}:
                return datetime.date.fromisoformat(text)
        return value

    def _index(self, index: dict[str, Any]) -> pd.Index:
        if "codes" in index:
            return pd.CategoricalIndex(
                pd.Categorical.from_codes(
                    index["codes"], self._index(index["categories"]), index["ordered"]
                )
            )
        # pandas writes dateutil's zones in a form that it cannot read.
        if zoned := re.fullmatch(r"(datetime64\[\w+), (tz[a-z]+\(.*\))\]", index["dtype"]):
            instants = pd.DatetimeIndex(np.array(index["ticks"], f"{zoned[1]}]"), tz="UTC")
            return instants.tz_convert(_dateutil_zone(zoned[2]))
        dtype = pd.api.types.pandas_dtype(index["dtype"])
        if isinstance(dtype, pd.PeriodDtype):
            return pd.PeriodIndex.from_ordinals(index["ticks"], freq=dtype.freq)
        if isinstance(dtype, pd.DatetimeTZDtype):
            return pd.DatetimeIndex(np.array(index["ticks"], dtype.base), tz="UTC").tz_convert(
                dtype.tz
            )
        if "ticks" in index:
            return pd.Index(np.array(index["ticks"], dtype))
        return pd.Index(list(map(self.decode, index["values"])), dtype, tupleize_cols=False)


def _dateutil_zone(text: str) -> datetime.tzinfo:
    """From its ``repr``. A zone that this machine does not know gives the same instants in UTC."""
    if offset := re.fullmatch(r"tzoffset\(.*, (-?\d+)\)", text):
        return tz.tzoffset(None, int(offset[1]))
    name = re.fullmatch(r"tzfile\('(?:.*zoneinfo/)?(.*)'\)", text)
    return tz.tzlocal() if text == "tzlocal()" else (tz.gettz(name[1]) if name else None) or tz.UTC


def _family(described: dict[str, Any]) -> families.Family:
    name = described["name"]
    kind, link = (
        _OWN_FAMILIES.get(name) or getattr(families, name),
        getattr(links, described["link"]),
    )
    if not (
        isinstance(kind, type)
        and issubclass(kind, families.Family)
        and isinstance(link, type)
        and issubclass(link, links.Link)
    ):
        raise KeyError(name)
    family = kind(link(*described["link_options"]), **described["options"], check_link=False)
    if described["estimated"]:
        family.estimated = True
    return family

"""A pandas Index or DataFrame as a dict that `archive.write` takes, and back."""

import datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd

from mlnet.storage.scalars import scalar_from_json, scalar_to_json, zone_from_json, zone_to_json

#: Before saving, up to this many evenly spaced values are read back and compared.
MAX_CHECKED = 1_000
#: Equal values of one of these types are the same label, which need not hold of floats or tuples.
_EXACT_TYPES = (str, int, bool, datetime.date, type(None))


def index_to_dict(index: pd.Index) -> dict[str, Any]:
    """Describe any index. One that would not come back as it is raises ``TypeError``."""
    names = {"names": list(map(scalar_to_json, index.names))}
    if isinstance(index, pd.RangeIndex):
        return names | {"range": [index.start, index.stop, index.step]}
    if isinstance(index, pd.MultiIndex):
        return names | {"levels": list(map(index_to_dict, index.levels)), "codes": [*index.codes]}
    return names | {"values": _checked(pd.Series(index, dtype=index.dtype))}


def index_from_dict(saved: dict[str, Any]) -> pd.Index:
    """The inverse of `index_to_dict`."""
    names = list(map(scalar_from_json, saved["names"]))
    if "levels" in saved:
        return pd.MultiIndex(
            list(map(index_from_dict, saved["levels"])), saved["codes"], names=names
        )
    if "range" in saved:
        return pd.RangeIndex(*saved["range"], name=names[0])
    values = _column_from_dict(saved["values"])
    return pd.Index(values.array, values.dtype, name=names[0], tupleize_cols=False)


def frame_to_dict(frame: pd.DataFrame) -> dict[str, Any]:
    """Describe a table. A column that would not come back as it is raises ``TypeError``."""
    values = []
    for name, column in frame.items():
        try:
            values.append(_checked(column))
        except TypeError as error:
            raise TypeError(f"in the column {name!r}, {error}") from None
    return {
        "index": index_to_dict(frame.index),
        "columns": index_to_dict(frame.columns),
        "values": values,
    }


def frame_from_dict(saved: dict[str, Any]) -> pd.DataFrame:
    """The inverse of `frame_to_dict`."""
    index, columns = index_from_dict(saved["index"]), map(_column_from_dict, saved["values"])
    frame = pd.DataFrame(dict(enumerate(columns)), pd.RangeIndex(len(index)), copy=False)
    frame.index, frame.columns = index, index_from_dict(saved["columns"])
    return frame


def _checked(column: pd.Series) -> dict[str, Any]:
    sample = column.iloc[:: 1 + len(column) // MAX_CHECKED]
    saved = _column_to_dict(sample)
    try:
        same = list(map(str, _column_from_dict(saved))) == list(map(str, sample))
    except (TypeError, ValueError, LookupError, NotImplementedError):
        same = False
    if not same:
        raise TypeError(f"values of type {column.dtype} could not be loaded again; use text")
    return saved if len(sample) == len(column) else _column_to_dict(column)


def _column_to_dict(column: pd.Series) -> dict[str, Any]:
    dtype, values = column.dtype, column.array
    if isinstance(dtype, np.dtype) and not dtype.hasobject:
        return {"array": column.to_numpy()}
    if isinstance(dtype, pd.DatetimeTZDtype):
        return {"utc": values.tz_convert(None).to_numpy(), "zone": zone_to_json(dtype.tz)}
    if isinstance(dtype, pd.PeriodDtype):
        return {"ordinals": values.asi8, "dtype": dtype.name}
    if isinstance(dtype, pd.IntervalDtype):
        left, right = index_to_dict(values.left), index_to_dict(values.right)
        return {"left": left, "right": right, "closed": dtype.closed}
    if isinstance(dtype, pd.CategoricalDtype):
        categories = index_to_dict(dtype.categories)
        return {"categories": categories, "codes": values.codes, "ordered": bool(dtype.ordered)}
    if dtype.kind in "biuf" and hasattr(dtype, "numpy_dtype"):
        filled = column.to_numpy(dtype.numpy_dtype, na_value=dtype.numpy_dtype.type(0))
        return {"filled": filled, "missing": column.isna().to_numpy(), "dtype": dtype.name}
    # Text and other objects: a long column has few distinct values, so each is described once.
    if isinstance(dtype, np.dtype):
        keys = [(type(v), v) if type(v) in _EXACT_TYPES else id(v) for v in column.to_numpy()]
        codes = pd.factorize(np.fromiter(keys, object, len(keys)))[0]
        distinct = column.to_numpy()[np.unique(codes, return_index=True)[1]]
    else:
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
    return {"distinct": list(map(scalar_to_json, distinct)), "codes": codes, "dtype": dtype.name}


def _column_from_dict(saved: dict[str, Any]) -> pd.Series:
    match saved:
        case {"array": values}:
            return pd.Series(values)
        case {"utc": instants, "zone": zone}:
            # By name where it has one, so that pandas uses the same library as for its own.
            zone = zone_from_json(zone)
            zone = zone.key if type(zone) is ZoneInfo else zone
            return pd.Series(instants).dt.tz_localize("UTC").dt.tz_convert(zone)
        case {"ordinals": ordinals, "dtype": dtype}:
            return pd.Series(pd.arrays.PeriodArray(ordinals, pd.PeriodDtype(dtype)))
        case {"left": left, "right": right, "closed": closed}:
            ends = map(index_from_dict, (left, right))
            return pd.Series(pd.arrays.IntervalArray.from_arrays(*ends, closed))
        case {"categories": categories, "codes": codes, "ordered": ordered}:
            return pd.Series(pd.Categorical.from_codes(codes, index_from_dict(categories), ordered))
        case {"filled": values, "missing": missing, "dtype": dtype}:
            return pd.Series(values).astype(dtype).mask(missing)
    distinct = np.fromiter(map(scalar_from_json, saved["distinct"]), object)
    return pd.Series(distinct, dtype=saved["dtype"]).take(saved["codes"]).reset_index(drop=True)

"""A nested dict of JSON values and arrays, as a NumPy archive without any pickle.

The member ``json`` holds the format ``version``, the ``kind`` of results and their ``contents``.
There each array is a reference to another member, ``{"$array": name, "shape": [...]}``. The keys of
the contents are strings that their writer spells out, so renaming a class or a field changes no
file.
"""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from mlnet._typing import Array
from mlnet.storage.atomic import replacing

FORMAT = "mlnet results"
#: Raise this, and migrate the older contents on reading, if a key goes or changes its meaning.
FORMAT_VERSION = 2


class Archive(NamedTuple):
    """A file that has been read.

    Attributes
    ----------
    version : int
    kind : str
        Which results it holds; ``"lsm"`` in version 1, which had no others.
    contents : dict
        As they were written, with lists for tuples. Those of version 1 are its plain JSON.
    arrays : dict of name to array
        The members that the JSON refers to.
    """

    version: int
    kind: str
    contents: dict[str, Any]
    arrays: dict[str, Array]


def write(path: str | os.PathLike[str], kind: str, contents: Mapping[str, Any]) -> None:
    """Save dicts, lists, numbers, strings, ``None`` and arrays, nested to any depth.

    An array that occurs twice is stored once, and so is an axis along which it is only broadcast.
    Anything else is a ``TypeError``, raised before the file is touched.
    """
    arrays: dict[int, tuple[str, Array]] = {}
    header = {"version": FORMAT_VERSION, "kind": kind, "contents": _packed(contents, arrays)}
    text = json.dumps({"format": FORMAT, **header})
    members: dict[str, Any] = {name: _without_repeats(array) for name, array in arrays.values()}
    with replacing(path) as file:
        np.savez_compressed(file, json=np.frombuffer(text.encode(), np.uint8), **members)


def read(path: str | os.PathLike[str]) -> Archive:
    """Read a file of this format version or an earlier one."""
    with (
        reporting_damage(path),
        open(path, "rb") as file,
        np.lib.npyio.NpzFile(file, allow_pickle=False) as members,
    ):
        header = json.loads(members["json"].tobytes())
        if (version := header["version"]) <= FORMAT_VERSION:
            arrays = {name: members[name] for name in members if name != "json"}
            if version == 1:
                return Archive(version, "lsm", header["contents"], arrays)
            return Archive(version, header["kind"], _unpacked(header["contents"], arrays), arrays)
    raise ValueError(
        f"{path} has format version {version}, and this mlnet reads up to {FORMAT_VERSION}; "
        "upgrade mlnet"
    )


@contextmanager
def reporting_damage(path: str | os.PathLike[str]) -> Iterator[None]:
    """Turn an error in reading or interpreting a file into one that names the file."""
    broken_archive = zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError
    try:
        yield
    except (*broken_archive, LookupError, ValueError, TypeError, AttributeError) as error:
        raise ValueError(
            f"{path} is cut short, damaged or not a file of mlnet results ({error})"
        ) from error


def _packed(value: Any, arrays: dict[int, tuple[str, Array]]) -> Any:
    if isinstance(value, np.bool_ | np.integer | np.floating | np.str_):
        value = value.item()
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray) and not (value.dtype.hasobject or np.ma.isMaskedArray(value)):
        name, _ = arrays.setdefault(id(value), (f"array{len(arrays)}", value))
        return {"$array": name, "shape": value.shape}
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        # A key such as a column's name could itself be "$array", so a leading "$" is doubled.
        return {"$" * key.startswith("$") + key: _packed(v, arrays) for key, v in value.items()}
    # A named tuple is refused, since its file would depend on the order of its fields.
    if type(value) in (list, tuple):
        return [_packed(each, arrays) for each in value]
    raise TypeError(f"this {type(value).__name__} cannot be saved: {value!r:.80}")


def _unpacked(value: Any, arrays: Mapping[str, Array]) -> Any:
    match value:
        case {"$array": name, "shape": shape}:
            array = arrays[name]
            return array if list(array.shape) == shape else np.broadcast_to(array, shape)
        case dict():
            return {key.removeprefix("$"): _unpacked(each, arrays) for key, each in value.items()}
        case list():
            return [_unpacked(each, arrays) for each in value]
    return value


def _without_repeats(array: Array) -> Array:
    return array[(*(slice(None if step else 1) for step in array.strides), ...)]

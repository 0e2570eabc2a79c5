"""Building blocks of a schema: pairs of functions from an object to plain contents, and back."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Codec(NamedTuple):
    """How one kind of value is written and read. ``None`` is always stored as it is.

    Attributes
    ----------
    kind
        The class of the values, by which `one_of` tells its alternatives apart.
    fields
        For a `record`, the attribute that each key stores.
    """

    to_plain: Callable[[Any], Any]
    from_plain: Callable[[Any], Any]
    kind: type | None = None
    fields: dict[str, str] | None = None

    def write(self, value: Any) -> Any:
        return None if value is None else self.to_plain(value)

    def read(self, saved: Any) -> Any:
        return None if saved is None else self.from_plain(saved)


#: Numbers, text and arrays, which the archive takes as they are.
PLAIN = Codec(lambda value: value, lambda saved: saved)


def record(kind: type, /, **keys: str | tuple[str, Codec]) -> Codec:
    """Objects of a class, as ``key_in_the_file="attribute"`` or ``key=("attribute", codec)``.

    An attribute whose key a file lacks takes the class's default. Unknown keys are passed over.
    """
    fields = [(key, *((own, PLAIN) if isinstance(own, str) else own)) for key, own in keys.items()]

    def write(value: Any) -> dict[str, Any]:
        return {key: codec.write(getattr(value, name)) for key, name, codec in fields}

    def read(saved: dict[str, Any]) -> Any:
        return kind(**{name: codec.read(saved[key]) for key, name, codec in fields if key in saved})

    return Codec(write, read, kind, {key: name for key, name, _ in fields})


def sequence(codec: Codec = PLAIN, kind: Callable[[Any], Any] = tuple) -> Codec:
    """Any number of values of one kind."""
    return Codec(
        lambda values: list(map(codec.write, values)), lambda saved: kind(map(codec.read, saved))
    )


def by_name(codec: Codec) -> Codec:
    """A dict whose keys are data, such as the names of the covariates."""
    return Codec(
        lambda values: {name: codec.write(each) for name, each in values.items()},
        lambda saved: {name: codec.read(each) for name, each in saved.items()},
    )


def parts(**keys: Codec) -> Codec:
    """A tuple of fixed length, with a key for each of its places."""
    return Codec(
        lambda values: {k: c.write(v) for (k, c), v in zip(keys.items(), values, strict=True)},
        lambda saved: tuple(codec.read(saved[key]) for key, codec in keys.items()),
    )


def one_of(**keys: Codec) -> Codec:
    """A value of one of several classes, under that class's key; or else a plain value."""

    def write(value: Any) -> Any:
        found = {
            key: codec.write(value) for key, codec in keys.items() if type(value) is codec.kind
        }
        return found or value

    def read(saved: Any) -> Any:
        if not isinstance(saved, dict):
            return saved
        ((key, value),) = saved.items()
        return keys[key].read(value)

    return Codec(write, read)

"""Stored JSON, and flat records to and from its objects. A field's default gives its type."""

import json
from collections.abc import Mapping
from dataclasses import fields
from functools import cache
from typing import Any, TypeVar

from hosttune.cpuset import CpuSet
from hosttune.errors import quoted

# Wide enough for any time, clock or count, and safe to do arithmetic on.
LARGEST_NUMBER = 10**15
# A parsed value takes many times the bytes of its text, so a limit on size alone is not enough.
MOST_VALUES = 4_000_000
MOST_COLLECTIONS = 1_000_000

Record = TypeVar("Record")  # a dataclass whose fields all have defaults
Value = TypeVar("Value")


def parse_json(data: bytes, largest_bytes: int) -> object:
    """Raises ValueError for anything but JSON of a size that hosttune could have written."""
    if len(data) > largest_bytes:
        raise ValueError(f"it is over {largest_bytes >> 20} MiB")
    if data.count(b",") > MOST_VALUES:
        raise ValueError(f"it has over {MOST_VALUES:,} values")
    if data.count(b"[") + data.count(b"{") > MOST_COLLECTIONS:
        raise ValueError(f"it has over {MOST_COLLECTIONS:,} arrays and objects")
    try:
        return json.loads(data, parse_int=_integer)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _integer(digits: str) -> float:
    """A huge one becomes a float, which `expect` then refuses by the name of its field."""
    return int(digits) if len(digits) < 20 else float(digits)


def dump_document(version: int, parts: Mapping[str, object]) -> bytes:
    """Every file that hosttune stores is one object with a version."""
    return json.dumps({"version": version, **parts}, sort_keys=True).encode() + b"\n"


def parse_document(data: bytes, version: int, largest_bytes: int) -> dict[str, Any]:
    """Raises ValueError for anything but such a file of this version."""
    document = expect(parse_json(data, largest_bytes), dict, "it")
    if document.get("version") != version:
        raise ValueError(f"its version is not {version}")
    return document


@cache
def defaults(kind: Any) -> dict[str, Any]:
    empty = kind()
    return {field.name: getattr(empty, field.name) for field in fields(kind)}


def to_json(record: Any) -> dict[str, Any]:
    """Fields that hold their default are left out."""
    return {
        name: str(value) if isinstance(value, CpuSet) else value
        for name, default in defaults(record.__class__).items()
        if (value := getattr(record, name)) != default
    }


def from_json(kind: type[Record], data: object, typed_by_hand: bool = False) -> Record:
    """Raises ValueError for anything that is not such a record.

    An unknown field is a typo in a file that people edit. In any other, a later release wrote it.
    """
    values, known = {}, defaults(kind)  # type: ignore[arg-type]  # a class can be hashed
    given = expect(data, dict, f"each {kind.__name__.lower()}")
    owner = f" of {quoted(name)}" if isinstance(name := given.get("name"), str) else ""
    for name, value in given.items():
        if name in known:
            values[name] = _like(known[name], value, name + owner)
        elif typed_by_hand:
            raise ValueError(f"a {kind.__name__.lower()} has no field {quoted(name)}")
    return kind(**values)


def expect(value: object, kind: type[Value], name: str) -> Value:
    # NaN fails every comparison, so it is refused here too.
    if kind in (int, float) and isinstance(value, int | float) and not abs(value) <= LARGEST_NUMBER:
        raise ValueError(f"{name} must be a number of at most 15 digits")
    if type(value) is not kind:
        shape = {dict: "an object", list: "an array", str: "a string", bool: "true or false"}
        raise ValueError(f"{name} must be {shape.get(kind, 'a number')}")
    return value


def _like(default: object, value: object, name: str) -> object:
    if isinstance(default, CpuSet):
        return CpuSet.parse_or_empty(expect(value, str, name))
    if isinstance(default, tuple):
        return tuple(expect(item, str, name) for item in expect(value, list, name))
    if isinstance(default, Mapping):
        return {key: expect(item, str, name) for key, item in expect(value, dict, name).items()}
    if default is None:  # a number that may be unknown, where 0 would be a reading
        return None if value is None else expect(value, int, name)
    if isinstance(default, float) and type(value) is int:
        value = float(value)
    return expect(value, type(default), name)

"""A model's files and the settings in them, with a message for each way in which they go wrong."""

import json
import re
import stat
from collections import ChainMap
from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from hosttune.advice.fit.model import LONGEST_CONTEXT, MOST_LAYERS
from hosttune.errors import Place, Problem, Refused, quoted
from hosttune.records import expect, parse_json

NAME_A_MODEL = "name a model's folder, its config.json or a GGUF file"

_LFS_POINTER = b"version https://git-lfs"
FETCH_AGAIN = "download it again"


@contextmanager
def open_file(path: Path) -> Iterator[BinaryIO]:
    if not stat.S_ISREG(path.stat().st_mode):  # a pipe would wait for ever
        raise Refused(f"{path} is not a regular file", NAME_A_MODEL)
    with open(path, "rb") as file:
        if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
            fix = "run `git lfs pull`, or name the config.json and give --weights"
            raise Refused(f"{path} is only a Git LFS pointer", fix)
        file.seek(0)
        yield file


def read_object(path: Path, largest_bytes: int) -> dict[str, object]:
    with open_file(path) as file:
        if path.stat().st_size > largest_bytes:
            raise Refused(
                f"{path} is too large: it is over {largest_bytes >> 20} MiB", NAME_A_MODEL
            )
        data = file.read(largest_bytes)
    try:
        return expect(parse_json(data, largest_bytes), dict, "it")
    except json.JSONDecodeError as error:
        what = f"the file is truncated or is not JSON ({error.msg})"
        place = Place(str(path), error.lineno, error.colno)
        raise Refused([Problem(what, f"correct it, or {FETCH_AGAIN}", place)]) from None
    except ValueError as error:
        raise Refused(f"{path} is not a model's JSON file: {error}", NAME_A_MODEL) from None


@dataclass(frozen=True)
class Fields:
    path: str
    values: MutableMapping[str, object]

    def number(self, *names: str, default: int | None = None) -> int:
        """Of the first name that is set. Without a default, one must be set, and above 0."""
        for name in names:
            if (value := self.values.get(name)) is not None:
                return self._whole(name, value, lowest=int(default is None))
        if default is None:
            raise Refused(
                f"{self.path} does not give {names[0]}, so its kind of cache is unknown",
                "name a language model that has attention layers",
            )
        return default

    def layer_count(self, *names: str) -> int:
        if (count := self.number(*names)) > MOST_LAYERS:
            raise self.wrong(names[0], f"at most {MOST_LAYERS}")
        return count

    def numbers(self, name: str, count: int, default: int) -> list[int]:
        """One for each layer, from a list or from a single number for all."""
        if not self.is_list(name):
            return [self.number(name, default=default)] * count
        items = (int(item) if isinstance(item, bool) else item for item in self.each(name, count))
        return [self._whole(name, item, lowest=0) for item in items]

    def each(self, name: str, count: int) -> list[object]:
        """Entries past the last layer are for a draft model, which is not counted."""
        items = self.values[name]
        if not isinstance(items, list | str) or len(items) < count:
            raise self.wrong(name, f"a list with an entry for each of the {count} layers")
        return [*items[:count]]

    def is_list(self, name: str) -> bool:
        return isinstance(self.values.get(name), list)

    def first_set(self, *names: str) -> str:
        return next((name for name in names if self.values.get(name)), "")

    def first_like(self, pattern: str) -> str:
        return self.first_set(*filter(re.compile(pattern).search, self.values))

    def with_values(self, values: dict[str, object]) -> "Fields":
        return replace(self, values=ChainMap(values, self.values))

    def wrong(self, name: str, expected: str) -> Refused:
        return Refused(f"{self.path}: {name} must be {expected}", f"correct it, or {FETCH_AGAIN}")

    def unknown(self, sign: str) -> Refused:
        return Refused(
            f"{self.path} has an unknown kind of cache, as {quoted(sign)} shows",
            "hosttune does not guess, so read the cache's size from the server's log",
        )

    def _whole(self, name: str, value: object, lowest: int) -> int:
        if not isinstance(value, bool) and isinstance(value, int | float):
            is_in_range = lowest <= value <= LONGEST_CONTEXT
            if is_in_range and value == int(value):
                return int(value)
        raise self.wrong(name, f"a whole number from {lowest} to {LONGEST_CONTEXT:,}")

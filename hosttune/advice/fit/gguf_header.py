"""The header of a GGUF file, versions 2 and 3. The tensors behind it are never read."""

import math
import os
import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from hosttune.advice.fit.files import FETCH_AGAIN, open_file
from hosttune.advice.fit.model import MOST_LAYERS
from hosttune.errors import Refused

MAGIC = b"GGUF"
# A vocabulary of 262,000 tokens makes a header of 16 MB, with 780,000 strings.
LARGEST_BYTES = 64 << 20
MOST_STRINGS = 3_000_000
MOST_SETTINGS, MOST_TENSORS = 4096, 100_000

NOT_KEPT = "..."  # stands for a long string or array, such as the vocabulary
_LONGEST_KEPT_STRING = 1024
_MOST_DIMENSIONS = 8
# Of a number in F32, F16 and BF16. No quantized type takes less than one bit.
_BITS = {0: 32, 1: 16, 30: 16}
_STRING, _ARRAY = 8, 9
_NUMBERS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}


@dataclass(frozen=True)
class Header:
    values: dict[str, object]
    tensors: int
    least_size: int  # the file cannot be whole if it is shorter


def read_header(path: Path) -> Header:
    with open_file(path) as file:
        try:
            return _Reader(file).header()
        except ValueError as error:
            raise Refused(f"{path}: the GGUF header {error}", FETCH_AGAIN) from None


def _require_at_most(limit: int, count: int, things: str) -> None:
    if count > limit:
        raise ValueError(f"is too large: it has over {limit:,} {things}")


class _Reader:
    def __init__(self, file: BinaryIO) -> None:
        self.file, self.size = file, os.fstat(file.fileno()).st_size
        self.position = self.strings = 0

    def header(self) -> Header:
        if self.take(len(MAGIC)) != MAGIC:
            raise ValueError("is missing")
        if (version := self.number("I")) not in (2, 3):
            raise ValueError(f"is of version {version}, and only 2 and 3 (little-endian) are read")
        tensors, settings = self.number("Q"), self.number("Q")
        _require_at_most(MOST_SETTINGS, settings, "settings")
        _require_at_most(MOST_TENSORS, tensors, "tensors")
        values = {self.string(): self.value(self.number("I")) for _ in range(settings)}
        data = max((self.tensor_end() for _ in range(tensors)), default=0)
        return Header(values, tensors, self.position + data)

    def tensor_end(self) -> int:
        """The earliest that it can end."""
        self.string()
        _require_at_most(_MOST_DIMENSIONS, dimensions := self.number("I"), "dimensions in a tensor")
        *shape, kind, offset = struct.unpack(f"<{dimensions}QIQ", self.take(8 * dimensions + 12))
        return int(offset + math.prod(shape) * _BITS.get(kind, 1) // 8)

    def value(self, kind: int) -> object:
        if kind == _STRING:
            return self.string()
        if kind != _ARRAY:
            return self.number(self.code(kind))
        kind, count = self.number("I"), self.number("Q")
        if kind == _STRING:
            self.skip_strings(count)
            return NOT_KEPT
        size = count * struct.calcsize("<" + self.code(kind))
        if count > MOST_LAYERS:
            self.skip(size)
            return NOT_KEPT
        return [*struct.unpack(f"<{count}{self.code(kind)}", self.take(size))]

    def code(self, kind: int) -> str:
        if kind not in _NUMBERS:
            raise ValueError(f"has a value of the unknown type {kind}")
        return _NUMBERS[kind]

    def number(self, code: str) -> Any:
        return struct.unpack("<" + code, self.take(struct.calcsize("<" + code)))[0]

    def string(self) -> str:
        length = self.number("Q")
        if length <= _LONGEST_KEPT_STRING:
            return self.take(length).decode(errors="replace")
        self.skip(length)
        return NOT_KEPT

    def skip_strings(self, count: int) -> None:
        self.strings += count
        _require_at_most(MOST_STRINGS, self.strings, "strings")
        for _ in range(count):
            self.take(int.from_bytes(self.take(8), "little"))

    def take(self, size: int) -> bytes:
        self.advance(size)
        return self.file.read(size)

    def skip(self, size: int) -> None:
        self.advance(size)
        self.file.seek(self.position)

    def advance(self, size: int) -> None:
        self.position += size
        if self.position > LARGEST_BYTES:
            raise ValueError(f"is too large: it is over {LARGEST_BYTES >> 20} MiB")
        if self.position > self.size:
            raise ValueError("is truncated")

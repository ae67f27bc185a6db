"""One file: its text, its lines, and which of them `# hosttune: allow` covers."""

import os
import re
from bisect import bisect_right
from functools import cached_property

from hosttune.advice.lint.kinds import SNIFFED_CHARS, Kind, kind_of
from hosttune.advice.lint.limits import LARGEST_FILE, Skip, require_small
from hosttune.errors import Place

_ALLOW = re.compile(r"(?:#|<!--)[ \t]*hosttune:[ \t]*allow(?!\w|-(?!->))", re.IGNORECASE)
# A job that runs in every hour of every day only holds a value, and switches nothing.
_TIMED_JOB = re.compile(r"[ \t]*[\d*][\d*/,-]*(?!(?:[ \t]+\*){4})(?:[ \t]+[\d*][\d*/,-]*){2}[ \t]")
_YAML_BLOCK = re.compile(r"([ -]*)(?:\S+: +)?[|>][-+\d]*")


class Source:
    def __init__(self, path: str, kind: Kind, content: str) -> None:
        self.path, self.kind, self.content = path, kind, content

    def place(self, offset: int) -> Place:
        line = bisect_right(self._line_starts, offset)
        return Place(self.path, line, offset - self._line_starts[line - 1] + 1)

    def is_timed_job(self, offset: int) -> bool:
        start = self._line_starts[self.place(offset).line - 1]
        return _TIMED_JOB.match(self.content, start, start + 200) is not None

    def allows(self, offset: int) -> bool:
        return self.place(offset).line - 1 in self._allowed_lines

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.content))]

    @cached_property
    def _allowed_lines(self) -> set[int]:
        """The lines that a marker covers, counted from 0.

        A marker covers a whole continued line, and one on its own line covers the next. A comment
        cannot stand inside a continued line, or after a value in a unit file.
        """
        allowed: set[int] = set()
        lines = self.content.split("\n") if _ALLOW.search(self.content) else []
        for index, line in enumerate(lines):
            if index in allowed or not (marker := _ALLOW.search(line)):
                continue
            code = line[: marker.start()].rstrip()
            first = last = index if code else min(index + 1, len(lines) - 1)
            while first and lines[first - 1].rstrip().endswith("\\"):
                first -= 1
            while last + 1 < len(lines) and lines[last].rstrip().endswith("\\"):
                last += 1
            if self.kind is Kind.YAML and (block := _YAML_BLOCK.fullmatch(code[:200])):
                while last + 1 < len(lines) and not lines[last + 1][: block.end(1) + 1].strip():
                    last += 1
            allowed.update(range(first, last + 1))
        return allowed


def read_source(path: str) -> Source | Skip:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        head = file.read(SNIFFED_CHARS)
        text, binary, _ = head.partition("\0")
        kind = kind_of(path, text)
        if kind and kind is not Kind.OTHER:
            require_small(os.fstat(file.fileno()).st_size)
            if not binary:
                return Source(path, kind, head + file.read(LARGEST_FILE))
    return Skip(path, _why_not_read(kind, binary=bool(binary)), incomplete=False)


def _why_not_read(kind: Kind | None, *, binary: bool) -> str:
    if binary:
        return "it is binary, or text in UTF-16"
    if kind is Kind.OTHER:
        return "it is prose, data or a program in a language that lint does not read"
    return "neither its name nor its first lines show a kind of file that lint reads"

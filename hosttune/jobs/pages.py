"""The rows of a JSON listing, one at a time. A listing can be larger than the memory it gets."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO, cast

from hosttune.errors import Place, Problem, Refused, quoted

Row = dict[str, Any]

# So many characters are always at hand: enough for a job, and few enough for the CPU's cache.
WINDOW = 10_000
LONGEST_FIELD = 1_000_000
DEEPEST = 8
AFTER_STEPS = 1_000  # enough for the fields that follow a job's steps

_LISTS = ("jobs", "workflow_jobs", "workflow_runs")
# Files that were joined with `cat` keep their byte order marks.
_SPACES = " \t\r\n\ufeff"
_SPACE = re.compile(f"[{_SPACES}]+")
_STEPS = re.compile(r'"steps": ?\[(?=\s*\{)')
_START = re.compile(r'\s*($|\{\s*("|\}|$)|\[\s*([\[\]{]|$))')
_PAGE = re.compile(r'\{\s*"(total_count|jobs|workflow_runs)"')
_EXPORT_AGAIN = "export the jobs again"


def is_json(head: str) -> bool:
    return bool(_START.match(head))


class Pages:
    """JSON values one after another. Each is a job, a page of jobs, or an array of either."""

    def __init__(self, stream: TextIO, file: str) -> None:
        self._text, self._at = "", 0
        self._stream, self._file = stream, file
        self._is_last_piece = False
        self._skips_steps = False
        self._lines_before = self._columns_before = 0
        self._decode = json.JSONDecoder().raw_decode

    def __iter__(self) -> Iterator[Row]:
        while self._peek():
            yield from self._rows(depth=0)

    def _rows(self, depth: int) -> Iterator[Row]:
        """The rows of the value that comes next."""
        opener = self._peek()
        if depth > DEEPEST or opener not in ("[", "{"):
            raise self._refusal("expected a job or a page of jobs")
        if opener == "[":
            for _ in self._members("]"):
                yield from self._rows(depth + 1)
            return
        fields = self._job()
        if fields is None:
            fields = {}
            for _ in self._members("}"):
                key = self._key()
                if key in _LISTS and self._peek() == "[":
                    fields[key] = []
                    yield from self._rows(depth + 1)
                else:
                    fields[key] = self._value()
        yield from self._rows_of(fields)

    def _job(self) -> Row | None:
        """An object in one call. A page, or one that is long or broken, is left unread."""
        if _PAGE.match(self._text, self._at):
            return None
        fields = self._job_without_steps() if self._skips_steps else None
        if fields is None:
            try:
                fields, self._at = self._decode(self._text, self._at)
            except (ValueError, RecursionError):
                return None
            self._skips_steps = "steps" in fields
        return fields

    def _job_without_steps(self) -> Row | None:
        """Steps are most of a GitHub job, and all that matters is whether it has any."""
        text, at = self._text, self._at
        opening = _STEPS.search(text, at, at + WINDOW)
        if not opening or (end := text.find("]", start := opening.end(), at + WINDOW)) < 0:
            return None
        # The bracket may belong to an inner list, or stand in a step's name.
        steps = text[start:end]
        if "[" in steps or "\\" in steps or steps.count('"') % 2:
            return None
        head = text[at:start] + "{}"
        try:
            fields, length = self._decode(head + text[end : end + AFTER_STEPS])
        except (ValueError, RecursionError):
            return None
        # A job with no steps ends before those that were found.
        self._at = at + length if length < len(head) else end + length - len(head)
        return cast(Row, fields)

    def _key(self) -> str:
        if self._peek() != '"':
            raise self._refusal("expected a field's name")
        key: str = self._value()
        self._take(":")
        return key

    def _rows_of(self, fields: Row) -> list[Row]:
        for key in _LISTS:
            if key in fields:
                rows = fields[key] or []
                if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
                    raise Refused(f"{self._file}: `{key}` is not a list of jobs", _EXPORT_AGAIN)
                return rows
        answer = fields.get("message") or fields.get("error")
        if answer and "name" not in fields:
            what = f"{self._file} holds an error from the forge: {quoted(str(answer))}"
            raise Refused(what, f"check the address and the token, and {_EXPORT_AGAIN}")
        return [fields]

    def _members(self, closer: str) -> Iterator[None]:
        """Stops before each member of an array or object, for the caller to read it."""
        self._at += 1
        if self._peek() != closer:
            yield
            while self._peek() == ",":
                self._at += 1
                yield
        self._take(closer)

    def _take(self, char: str) -> None:
        if self._peek() != char:
            raise self._refusal(f"expected `{char}`")
        self._at += 1

    def _value(self) -> Any:
        self._peek()
        while True:
            try:
                value, self._at = self._decode(self._text, self._at)
            except json.JSONDecodeError as error:
                if not self._is_last_piece and len(self._text) - self._at < LONGEST_FIELD:
                    self._read(len(self._text))
                    continue
                is_cut = error.msg.startswith("Unterminated") or error.pos > len(self._text) - 6
                self._at = len(self._text) if is_cut else error.pos
                raise self._refusal(error.msg.lower().removesuffix(" at")) from None
            except (ValueError, RecursionError):
                raise self._refusal("a value is too long or too deeply nested") from None
            return value

    def _peek(self) -> str:
        """The next character that is not a space, or nothing at the end of the file."""
        if len(self._text) - self._at >= WINDOW and self._text[self._at] not in _SPACES:
            return self._text[self._at]
        while True:
            if space := _SPACE.match(self._text, self._at):
                self._at = space.end()
            if self._is_last_piece or len(self._text) - self._at >= WINDOW:
                return self._text[self._at : self._at + 1]
            self._read(2 * WINDOW)

    def _read(self, count: int) -> None:
        place = self._place()
        self._lines_before, self._columns_before = place.line - 1, place.column - 1
        piece = self._stream.read(count)
        self._text, self._at = self._text[self._at :] + piece, 0
        self._is_last_piece = len(piece) < count

    def _place(self) -> Place:
        newline = self._text.rfind("\n", 0, self._at)
        if newline < 0:
            return Place(self._file, self._lines_before + 1, self._columns_before + self._at + 1)
        lines = self._text.count("\n", 0, self._at)
        return Place(self._file, self._lines_before + lines + 1, self._at - newline)

    def _refusal(self, what: str) -> Refused:
        if self._at < len(self._text):
            what = f"not a JSON listing: {what}"
        elif self._is_last_piece:
            what = "the file ends in the middle of a page"
        else:
            what = f"one field is over {LONGEST_FIELD:,} characters long"
        return Refused([Problem(what, _EXPORT_AGAIN, self._place())])

"""A string that keeps each character's offset in its file, so that findings point to the source."""

import re
from array import array
from collections.abc import Iterator, Sequence


class Text:
    __slots__ = ("chars", "offsets")

    def __init__(self, chars: str, offsets: Sequence[int]) -> None:
        self.chars, self.offsets = chars, offsets

    @classmethod
    def at(cls, chars: str, start: int = 0) -> "Text":
        return cls(chars, range(start, start + len(chars)))

    @classmethod
    def join(cls, parts: Sequence["Text"], separator: str = "") -> "Text":
        if len(parts) == 1:
            return parts[0]
        offsets = array("q")
        for index, part in enumerate(parts):
            if index and separator:
                offsets.extend([part.start] * len(separator))
            offsets.extend(part.offsets)
        return cls(separator.join(part.chars for part in parts), offsets)

    @property
    def start(self) -> int:
        return self.offsets[0] if self.chars else 0

    @property
    def end(self) -> int:
        return self.offsets[-1] + 1 if self.chars else 0

    def cut(self, start: int, end: int | None = None) -> "Text":
        return Text(self.chars[start:end], self.offsets[start:end])

    def group(self, match: re.Match[str], group: int | str = 0) -> "Text":
        return self.cut(*match.span(group))

    def strip(self) -> "Text":
        return self.cut(len(self.chars) - len(self.chars.lstrip()), len(self.chars.rstrip()))

    def unquote(self) -> "Text":
        text = self.strip()
        quoted = len(text.chars) > 1 and text.chars[0] == text.chars[-1] and text.chars[0] in "'\""
        return text.cut(1, -1) if quoted else text

    def split(self, separator: str) -> list["Text"]:
        """The pieces between the matches of a pattern."""
        pieces, start = [], 0
        for match in re.finditer(separator, self.chars):
            pieces.append(self.cut(start, match.start()))
            start = match.end()
        return [*pieces, self.cut(start)]

    def replace(self, pattern: str, replacement: str = "") -> "Text":
        return Text.join(self.split(pattern), replacement)

    def lines(self) -> Iterator["Text"]:
        for match in re.finditer(".+", self.chars):
            yield self.group(match)


def nested(opener: str, closer: str) -> str:
    """A pattern for nested brackets on one line.

    It stops at four levels to keep the search fast.
    """
    plain = rf"[^\{opener}\{closer}\n]*"
    pattern = rf"\{opener}{plain}\{closer}"
    for _ in range(3):
        pattern = rf"\{opener}{plain}(?:{pattern}{plain})*\{closer}"
    return pattern


BRACES = nested("{", "}")
PARENTHESES = nested("(", ")")
BRACKETS = nested("[", "]")

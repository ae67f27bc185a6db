"""Names of jobs and workflows, and the patterns that stand for several of them."""

import re
import unicodedata
from functools import lru_cache

# The fixed pieces of a name. Anything may stand between one and the next.
Pattern = tuple[str, ...]


@lru_cache(maxsize=4096)
def plain_name(name: str) -> str:
    """Names that look alike are one name, however their spaces and accents were saved."""
    return _plain(name).strip()


def plain_pattern(pattern: Pattern) -> Pattern:
    return tuple(map(_plain, pattern))


def _plain(text: str) -> str:
    return re.sub(r"\s+", " ", unicodedata.normalize("NFC", text))


def fits(name: str, pattern: Pattern) -> bool:
    if len(pattern) == 1:
        return name == pattern[0]
    if not name.startswith(pattern[0]):
        return False
    at = len(pattern[0])
    for piece in pattern[1:-1]:
        if (at := name.find(piece, at)) < 0:
            return False
        at += len(piece)
    return name.endswith(pattern[-1], at)

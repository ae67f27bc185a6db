"""Git's globs for one name. pathspec matches them, and this makes up for where it differs.

Git compares bytes, so all text here is Latin-1, which has one character for each byte.
"""

import re
import string
from collections.abc import Callable, Sequence
from functools import lru_cache

Matcher = Callable[[str], object]

_ESCAPED = r"\\."
_CLASS = r"\[:(?P<name>[^\]]*):\]"
_MEMBER = rf"{_CLASS}|(?P<low>{_ESCAPED}|[^\\])(?:-(?P<high>{_ESCAPED}|[^\]\\]))?"
_MEMBERS = re.compile(_MEMBER, re.DOTALL)
_GRAPHIC = string.ascii_letters + string.digits + string.punctuation
_CLASSES = {
    "alnum": string.ascii_letters + string.digits,
    "alpha": string.ascii_letters,
    "blank": " \t",
    "cntrl": "".join(map(chr, [*range(32), 127])),
    "digit": string.digits,
    "graph": _GRAPHIC,
    "lower": string.ascii_lowercase,
    "print": _GRAPHIC + " ",
    "punct": string.punctuation,
    "space": " \t\n\r",
    "upper": string.ascii_uppercase,
    "xdigit": string.hexdigits,
}
_IN_NAMES = set(map(chr, range(1, 256))) - {"/"}


class Malformed(ValueError):
    """Git lets such a pattern match nothing."""


def split(pattern: str) -> list[list[str]]:
    """Splits a pattern at its slashes.

    Each part is a list of tokens, and each token is a star or matches one character.
    """
    globs: list[list[str]] = [[]]
    at = 0
    while at < len(pattern):
        token = pattern[at : at + (2 if pattern[at] == "\\" else 1)]
        at += len(token)
        if token == "\\":
            raise Malformed(pattern)
        if token == "[":
            token, at = _bracket(pattern, at)
        if token == "\\/" and is_any_depth(globs[-1]):
            globs.append(["*"])  # Before an escaped slash, git's `**` needs at least one folder.
        if token in ("/", "\\/"):
            globs.append([])
        else:
            globs[-1].append(token)
    return globs


def is_any_depth(glob: Sequence[str]) -> bool:
    return len(glob) > 1 and set(glob) == {"*"}


def _bracket(pattern: str, at: int) -> tuple[str, int]:
    """The bracket with each character spelled out, and where it ends.

    pathspec hands a bracket to `re`, which knows no `[:digit:]` and refuses `z-a`. It also takes a
    backslash there for a plain character, and a slash for the end of the name.
    """
    negated = pattern.startswith(("!", "^"), at)
    at = first = at + negated
    members: set[str] = set()
    while at == first or not pattern.startswith("]", at):
        member = _MEMBERS.match(pattern, at)
        if not member or member["name"] not in (None, *_CLASSES):
            raise Malformed(pattern)
        if member["name"]:
            members.update(_CLASSES[member["name"]])
        else:
            low, high = member["low"][-1], (member["high"] or member["low"])[-1]
            members.update(low, map(chr, range(ord(low), ord(high) + 1)))
        at = member.end()
    members = _IN_NAMES - members if negated else _IN_NAMES & members
    # No name holds a NUL. It keeps the bracket from being empty, or starting with `!` or `^`.
    plain = "\0" + "".join(sorted(members - {"]", "-"}))
    return f"[{']' * (']' in members)}{plain}{'-' * ('-' in members)}]", at + 1


def matcher(glob: Sequence[str]) -> Matcher:
    if glob.count("*") <= 2:
        return _by_pathspec("".join(glob))
    # pathspec's expression tries every way to share a name among the stars, which can take years.
    # The first place where each piece between them fits is always as good as any other.
    pieces: list[list[str]] = [[]]
    for token in glob:
        if token == "*":
            pieces.append([])
        else:
            pieces[-1].append(token)
    outline = _by_pathspec("".join([*pieces[0], "*", *pieces[-1]]))
    inner = [(_by_pathspec("".join(piece)), len(piece)) for piece in pieces[1:-1] if piece]

    def matches(name: str) -> bool:
        if not outline(name):
            return False
        at, end = len(pieces[0]), len(name) - len(pieces[-1])
        for fits, width in inner:
            while at + width <= end and not fits(name[at : at + width]):
                at += 1
            at += width
            if at > end:
                return False
        return True

    return matches


@lru_cache(maxsize=1024)
def _by_pathspec(glob: str) -> Matcher:
    from pathspec import GitIgnoreSpec

    # The added "x" keeps pathspec from trimming a final tab, or from ignoring a final newline.
    (pattern,) = GitIgnoreSpec.from_lines([f"/{glob}x"]).patterns
    return lambda name: pattern.match_file(name + "x")

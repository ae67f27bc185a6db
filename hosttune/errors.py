"""What can go wrong, and the exit code that each kind stands for."""

import difflib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum


class Exit(IntEnum):
    OK = 0
    FINDINGS = 1
    REFUSED = 2
    INCOMPLETE = 3


class Level(IntEnum):
    """syslog priorities, as the journal reads them from a line's prefix."""

    ERROR = 3
    WARNING = 4
    NOTICE = 5
    INFO = 6


Log = Callable[[Level, str], None]


@dataclass(frozen=True, order=True)
class Place:
    """A spot in a file, and the key that stands there. Lines and columns count from 1."""

    file: str
    line: int = 1
    column: int = 1
    key: str = ""

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


@dataclass(frozen=True)
class Problem:
    what: str
    fix: str = ""
    place: Place | None = None

    @property
    def message(self) -> str:
        key = f"{self.place.key}: " if self.place and self.place.key else ""
        return f"{key}{self.what}; {self.fix}" if self.fix else f"{key}{self.what}"

    def __str__(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message


class HosttuneError(Exception):
    """An expected failure: it is shown as its problems, never as a traceback."""

    exit_code: Exit

    def __init__(self, what: str | Iterable[Problem], fix: str = "") -> None:
        self.problems = (Problem(what, fix),) if isinstance(what, str) else tuple(what)
        super().__init__("\n".join(map(str, self.problems)))


class Refused(HosttuneError):
    """The input is wrong, and nothing was changed."""

    exit_code = Exit.REFUSED


class Incomplete(HosttuneError):
    """Something on the machine could not be read or set."""

    exit_code = Exit.INCOMPLETE


class NoAnswer(Incomplete):
    """An outside call missed its deadline."""


class KernelRefusal(Incomplete):
    """The kernel turned a write down. `errno` says why."""

    def __init__(self, what: str, errno: int | None) -> None:
        super().__init__(what)
        self.errno = errno


class NeedsRoot(Incomplete):
    """This user may not change the host."""


class BadValue(ValueError):
    """Text that does not parse. The caller knows where it stood."""

    def __init__(self, what: str, fix: str) -> None:
        self.what, self.fix = what, fix
        super().__init__(f"{what}; {fix}")


def quoted(text: str) -> str:
    """Users' text inside a message, cut short so that a huge value cannot bury the fix."""
    return f"'{text}'" if len(text) <= 60 else f"'{text[:57]}...'"


def printable(text: str) -> str:
    """Spell out control characters, so that a name cannot forge a line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def listed(names: Iterable[str], most: int = 6) -> str:
    names = [*names]
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def plural(noun: str, count: int) -> str:
    return noun if count == 1 else f"{noun}s"


def did_you_mean(typed: str, choices: Iterable[str], otherwise: str) -> str:
    """Proposes a choice only where the typed text is a misspelling of it.

    Looking alike is not enough: min_frequency is close to max_frequency, and cpus to gpus.
    """
    typed = typed[:60].lower()
    alike = [choice for choice in choices if _misspells(_words(typed), _words(choice))]
    close = difflib.get_close_matches(typed, alike, n=1, cutoff=0)
    return f"did you mean {close[0]}?" if close else otherwise


def _words(text: str) -> list[str]:
    return "".join(char if char.isalnum() else " " for char in text).split()


def _misspells(typed: Sequence[str], meant: Sequence[str]) -> bool:
    if "".join(typed) == "".join(meant):
        return True
    return len(typed) == len(meant) and all(map(_is_slip, typed, meant))


def _is_slip(typed: str, meant: str) -> bool:
    """Cut short, or with letters swapped, or a long enough word with a letter or two wrong."""
    if sorted(typed) == sorted(meant) or (len(typed) >= 3 and meant.startswith(typed)):
        return True
    is_close = difflib.SequenceMatcher(None, typed, meant).ratio() >= 0.75
    return is_close and typed[0] == meant[0]

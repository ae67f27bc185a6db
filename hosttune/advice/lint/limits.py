"""The limits on what lint reads, and the list of what it left out."""

import re
import signal
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import NoReturn, TypeVar

from hosttune.errors import Problem

LARGEST_FILE = 8 << 20
# Parsing takes memory for each word, sign and line. Indentation costs next to none.
MOST_TOKENS = 500_000
LARGEST_UNIT = 1 << 20  # The pattern for a unit's lines takes memory for each blank.
MOST_FINDINGS = 20_000
# A short pattern can backtrack for years, so a limit on size is not enough. This is CPU time, so
# that a busy machine finds what an idle one does.
MOST_SECONDS = 5.0

_TOKEN = re.compile(r"[\w#]+|[^ \t]")
_Result = TypeVar("_Result")


@dataclass(frozen=True, order=True)
class Skip:
    """A file that lint did not read whole."""

    path: str
    reason: str
    incomplete: bool = True  # False if it is not a kind of file that lint reads.

    @property
    def message(self) -> str:
        if self.incomplete:
            fix = "split it, or add it to .gitignore"
            return f"skipped all or part of {self.path}: {self.reason}; {fix}"
        return f"skipped {self.path}: {self.reason}"


class OverLimit(Exception):
    """Its message is the reason to skip a file."""


class LeftOut:
    def __init__(self) -> None:
        self.unread: list[Problem] = []
        self.skipped: set[Skip] = set()
        self._given_up: set[str] = set()

    def attempt(self, path: str, step: Callable[[], _Result]) -> _Result | None:
        """Runs one step of the work on a file. After one that failed, the file gets no more.

        There is one timer, so a step must not attempt another.
        """
        if path in self._given_up:
            return None
        try:
            return _with_timer(step)
        except OSError as error:
            fix = "make it readable, or add it to .gitignore"
            self.unread.append(Problem(f"cannot read {path}: {error.strerror}", fix))
        except OverLimit as limit:
            self.skipped.add(Skip(path, str(limit)))
        self._given_up.add(path)
        return None


def require_small(size: int) -> None:
    if size > LARGEST_FILE:
        raise OverLimit(f"it is larger than {LARGEST_FILE >> 20} MiB")


def require_few_tokens(text: str) -> None:
    if len(text) > MOST_TOKENS and any(islice(_TOKEN.finditer(text), MOST_TOKENS, None)):
        raise OverLimit(f"it has over {MOST_TOKENS:,} words, signs and lines")


def _with_timer(step: Callable[[], _Result]) -> _Result:
    handler = signal.signal(signal.SIGPROF, _out_of_time)
    try:
        # The timer repeats, because Python drops an exception that a finalizer raises.
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS, 1)
        return step()
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, handler)


def _out_of_time(*_: object) -> NoReturn:
    raise OverLimit("it takes too long to read")

"""The limits on lint's time and memory, which hold whatever it is given to read.

A limit on file size is not enough: a megabyte of one-letter commands takes longer to read than a
whole ordinary repository.
"""

import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import NamedTuple, TypeVar

MIB = 1 << 20
LARGEST_FILE = 8 * MIB
SMALLEST_INSTALLER = MIB
LARGEST_IGNORE_FILE = MIB
# A file that is too large to parse is still searched this far for the name of a setting.
SEARCHED_CHARS = 32 * MIB
MOST_MEMORY = 768 * MIB
MOST_FINDINGS = 20_000

# These are seconds of CPU time, so that a busy machine finds what an idle one does.
READING_SECONDS = 10.0
SECONDS_PER_FILE = 0.02
IGNORING_SECONDS = 3.0
SECONDS_PER_NAME = 0.0003
_RETRY_SECONDS = 0.05

_Result = TypeVar("_Result")


class Skip(NamedTuple):
    """A file that lint did not read whole."""

    path: str
    reason: str
    incomplete: bool = False  # True if the part that was left out is likely to hold a finding.
    whole: bool = False  # True if none of it was read, because of what it is.

    @property
    def message(self) -> str:
        if self.whole:
            return f"skipped {self.path}: {self.reason}"
        fix = "; split it, or add it to .gitignore" if self.incomplete else ""
        return f"skipped all or part of {self.path}: {self.reason}{fix}"


class OverLimit(Exception):
    def __init__(self, reason: str, *, incomplete: bool = True) -> None:
        super().__init__(reason)
        self.reason, self.incomplete = reason, incomplete


class Budget:
    """CPU time that many steps share. A step may use half of what is left, so later ones get some.

    Only a signal can stop a regular expression, so use this inside `enforced`, which handles it.
    """

    def __init__(self, seconds: float) -> None:
        self._most = self._left = seconds

    def earn(self, seconds: float) -> None:
        """Gives time back for each file, so that a large tree of ordinary files never runs out."""
        self._left = min(self._left + seconds, self._most)

    def run(self, step: Callable[[], _Result]) -> _Result:
        start = time.process_time()
        try:
            # The signal repeats, because Python drops an exception that is raised inside a
            # finalizer or a callback of the garbage collector.
            signal.setitimer(signal.ITIMER_PROF, max(self._left / 2, 0.001), _RETRY_SECONDS)
            return _interruptible(step)
        except _OutOfTime:
            reason = "it takes too long to read"
        except MemoryError:
            reason = "it takes too much memory to read"
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
            self._left = max(self._left - (time.process_time() - start), 0)
        # Raising outside the `except` drops the first traceback, and frees all that the step built.
        raise OverLimit(reason)


class _OutOfTime(BaseException):
    """Like KeyboardInterrupt, it must pass through any library's `except Exception`."""


def _interruptible(step: Callable[[], _Result]) -> _Result:
    return step()


def _interrupt(number: int, frame: FrameType | None) -> None:
    """Raises only inside a step, because a late signal must not break the code that follows it."""
    while frame:
        if frame.f_code is _interruptible.__code__:
            raise _OutOfTime
        frame = frame.f_back


@contextmanager
def enforced() -> Iterator[None]:
    """Lets a `Budget` stop a step that takes too much time or memory."""
    with _memory_ceiling(), _timer_signal():
        yield


@contextmanager
def _memory_ceiling() -> Iterator[None]:
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    ceiling = _data_bytes() + MOST_MEMORY
    if soft == resource.RLIM_INFINITY or ceiling < soft:
        with suppress(ValueError, OSError):  # Some sandboxes let no limit be set.
            resource.setrlimit(resource.RLIMIT_DATA, (ceiling, hard))
    try:
        yield
    finally:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


@contextmanager
def _timer_signal() -> Iterator[None]:
    report = sys.unraisablehook

    def report_others(dropped: "sys.UnraisableHookArgs") -> None:
        # A dropped interruption is sent again, so the user need not see its traceback.
        if dropped.exc_type is not _OutOfTime:
            report(dropped)

    sys.unraisablehook = report_others
    handler = signal.signal(signal.SIGPROF, _interrupt)
    # A process inherits its parent's blocked signals, and a blocked timer would stop nothing.
    blocked = signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGPROF})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, blocked)
        signal.signal(signal.SIGPROF, handler)
        sys.unraisablehook = report


def _data_bytes() -> int:
    """What this process holds already, as RLIMIT_DATA counts it."""
    try:
        return int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    except OSError:
        return 0

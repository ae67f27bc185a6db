"""What surrounds every command: the collector's start, and the exit code for each way to end."""

import gc
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn

from hosttune.cli.output import log_problems
from hosttune.errors import Exit, HosttuneError

INTERRUPTED = 130


def imports_are_done() -> None:
    if not gc.isenabled():  # __main__ has it wait for them
        gc.freeze()
        gc.enable()


@contextmanager
def without_collector() -> Iterator[None]:
    """For work that keeps many objects and makes no cycles, so that each search is in vain."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


def exit_code_of(
    command: Callable[[], int | None], passing: tuple[type[Exception], ...] = ()
) -> int:
    """A command returns its exit code, or None for 0. `passing` are for the caller to handle."""
    try:
        return int(command() or Exit.OK)
    except HosttuneError as error:
        log_problems(error.problems)
        return int(error.exit_code)
    except KeyboardInterrupt:
        return INTERRUPTED
    except passing:
        raise
    except BrokenPipeError:
        sys.stdout = None  # or the interpreter fails again as it flushes
    except Exception:
        # Python's own status for a crash is 1, which would read as "drift".
        sys.excepthook(*sys.exc_info())
    return int(Exit.INCOMPLETE)


def exit_at_once(code: int) -> NoReturn:
    """Skips the interpreter's work of freeing every module, which the kernel does faster."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    os._exit(code)

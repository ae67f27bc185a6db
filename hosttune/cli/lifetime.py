"""How a command ends: its exit code, and the word to a boot that waits for it."""

import sys
from collections.abc import Callable

from sdnotify import SystemdNotifier

from hosttune.cli.output import log_problems
from hosttune.errors import Exit, HosttuneError

INTERRUPTED = 130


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


def let_the_boot_go_on(exit_code: object) -> None:
    """With a thread that is stuck in a GPU's driver, this process would never finish exiting."""
    if exit_code != Exit.REFUSED:  # a refusal must fail the unit's start
        SystemdNotifier().notify("READY=1")

"""Where this process's log lines end up."""

import os
import sys


def stderr_is_journal() -> bool:
    # Children inherit the variable, so it counts only while it names our own stderr.
    if "JOURNAL_STREAM" not in os.environ or sys.stderr is None:
        return False
    stream = os.fstat(sys.stderr.fileno())
    return os.environ["JOURNAL_STREAM"] == f"{stream.st_dev}:{stream.st_ino}"

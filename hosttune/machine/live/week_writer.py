"""Hands samples to the child that stores them."""

import marshal
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from hosttune.errors import Incomplete
from hosttune.machine.ports import WEEK_PATH

COMMAND = (sys.executable, "-I", "-S", os.path.join(os.path.dirname(__file__), "week_child.py"))
WRITE_SECONDS = 300  # A disk that is worth remembering may be very slow.


class WeekWriter:
    def __init__(self, path: str = WEEK_PATH) -> None:
        self.path = path

    def write(self, samples: Sequence[Any]) -> str:
        """All of them or none. Returns a warning, if there is one. It may block for long."""
        try:
            child = subprocess.run(
                [*COMMAND, self.path],
                input=marshal.dumps([*samples]),
                capture_output=True,
                timeout=WRITE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            why = f"the write took over {WRITE_SECONDS} s"
        except OSError as error:
            why = str(error.strerror)
        else:
            if not child.returncode:
                return child.stdout.decode(errors="replace")
            *_, why = (
                f"exit {child.returncode}",
                *child.stderr.decode(errors="replace").splitlines(),
            )
        raise Incomplete(f"{self.path} cannot be written: {why}")

"""The daemon's signature on a file that counts only while the daemon keeps it up."""

import os
from dataclasses import dataclass, replace

from hosttune.machine.ports import Machine
from hosttune.machine.processes import process_start

FRESH_SECONDS = 120  # a pass that waits for Docker or a card holds up the daemon's readings


@dataclass(frozen=True)
class Author:
    """The daemon leaves these empty when it stops."""

    pid: int = 0
    process_start: str = ""
    monotonic: float = 0.0

    @classmethod
    def this_process(cls, machine: Machine) -> "Author":
        return cls(os.getpid(), process_start(machine.files, os.getpid()))

    def now(self, machine: Machine) -> "Author":
        return replace(self, monotonic=machine.clock.monotonic())

    def is_there(self, machine: Machine) -> bool:
        """Even if it hangs."""
        return process_start(machine.files, self.pid) == self.process_start != ""

    def is_current(self, machine: Machine) -> bool:
        age = machine.clock.monotonic() - self.monotonic
        is_hidden = not process_start(machine.files, 1)  # /proc may hide other users' processes
        return 0 <= age < FRESH_SECONDS and (self.is_there(machine) or (is_hidden and self.pid > 0))

"""Keeps the daemon's samples, and has them written once a minute without waiting for the disk."""

import threading
from collections import deque
from collections.abc import Callable

from hosttune.errors import Incomplete, Level, Log
from hosttune.machine.live.week_writer import WeekWriter
from hosttune.machine.ports import Clock

WRITE_EVERY_SECONDS = 60
EARLY_SECONDS = 15  # A sample comes after a pass, which may be quicker than the one before.
MOST_WAITING = 120  # samples, while the file cannot be written
STOP_SECONDS = 15


def in_background(task: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=task, daemon=True)
    thread.start()
    return thread


class Week:
    def __init__(self, writer: WeekWriter, clock: Clock, log: Log) -> None:
        self.writer, self.clock, self.log = writer, clock, log
        self._waiting: deque[object] = deque(maxlen=MOST_WAITING)
        self._unwritten: list[object] = []  # only the writing thread touches it
        self._writing: threading.Thread | None = None
        self._due = clock.monotonic() + WRITE_EVERY_SECONDS
        self._failure = ""  # what the log has already

    def add(self, sample: object) -> None:
        self._waiting.append(sample)
        now = self.clock.monotonic()
        if now >= self._due - EARLY_SECONDS and not self._is_writing():
            self._due = max(self._due, now - EARLY_SECONDS) + WRITE_EVERY_SECONDS
            self._writing = in_background(self._write)

    def close(self) -> None:
        """Writes what is left, if the disk takes it soon."""
        earlier = self._writing

        def finish() -> None:
            if earlier:
                earlier.join()
            self._write()

        in_background(finish).join(STOP_SECONDS)

    def _is_writing(self) -> bool:
        return bool(self._writing and self._writing.is_alive())

    def _write(self) -> None:
        while self._waiting:
            self._unwritten.append(self._waiting.popleft())
        del self._unwritten[:-MOST_WAITING]
        if not self._unwritten:
            return
        try:
            if warning := self.writer.write(self._unwritten):
                self.log(Level.WARNING, f"warning: {warning}")
            self._unwritten, self._failure = [], ""
        except Incomplete as error:
            if str(error) != self._failure:
                self.log(Level.WARNING, f"warning: the usage is not remembered: {error}")
            self._failure = str(error)

"""Stands in for fanotify: a test writes to a recorded file as some other process."""

import threading

from hosttune.errors import Incomplete
from hosttune.machine.ports import Write


class RunningWatcher:
    def __init__(self, files):
        self.files, self.fault = files, ""
        self.paths, self.writes, self.is_interrupted = set(), [], False
        self.changed = threading.Condition()

    def write(self, path, text, by):
        """Returns whether it was heard. A text of None is a write that shows nothing yet."""
        with self.changed:
            if text is not None:
                self.files.put(path, f"{text}\n")
            if path in self.paths:
                self.writes.append(Write(path, by))
                self.changed.notify_all()
            return path in self.paths

    def watch(self, paths):
        if self.fault:
            raise Incomplete(self.fault)
        with self.changed:
            self.paths |= {path for path in paths if self.files.read(path) is not None}

    def unwatch(self, paths):
        with self.changed:
            self.paths -= {*paths}

    def wait(self, seconds):
        with self.changed:
            self.changed.wait_for(lambda: self.writes or self.is_interrupted, seconds)
            self.is_interrupted = False

    def interrupt(self):
        with self.changed:
            self.is_interrupted = True
            self.changed.notify_all()

    def take(self):
        with self.changed:
            writes, self.writes = self.writes, []
            return writes

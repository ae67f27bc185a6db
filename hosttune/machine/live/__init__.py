"""The machine that hosttune runs on. A port is imported when it is first used."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from hosttune.machine.live.files import LiveFiles, LiveState
from hosttune.machine.ports import Containers, Resctrl, Tasks, Watcher

if TYPE_CHECKING:
    from hosttune.machine.live.nvml import Nvml
    from hosttune.machine.live.systemd import Systemd


class LiveClock:
    def now(self) -> float:
        return time.time()

    def booted_at(self) -> float:
        return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME)

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class LiveMachine:
    def __init__(self) -> None:
        self.files = LiveFiles()
        self.state = LiveState()
        self.clock = LiveClock()

    @contextmanager
    def lock_with_head_start(self, expects_gpus: bool) -> Iterator[None]:
        """Takes the lock, and starts a pass's slow children while the pass is still being imported.

        It may fork, so it is only for a process that has no threads.
        """
        with ExitStack() as stack:
            if expects_gpus:
                self.gpus.fork_ahead()
                stack.callback(self.gpus.drop_unused_child)
            stack.enter_context(self.state.lock())
            # Only now, or another pass could change a pin after systemd has answered.
            self.units.ask_ahead()
            stack.callback(self.units.drop_unused_answer)
            yield

    @cached_property
    def units(self) -> "Systemd":
        from hosttune.machine.live.systemd import Systemd

        return Systemd()

    @cached_property
    def containers(self) -> Containers:
        from hosttune.machine.live.docker import Engine

        return Engine(self.files, self.units)

    @cached_property
    def tasks(self) -> Tasks:
        from hosttune.machine.live.tasks import LiveTasks

        return LiveTasks()

    @cached_property
    def resctrl(self) -> Resctrl:
        from hosttune.machine.live.resctrl import LiveResctrl

        return LiveResctrl()

    @cached_property
    def watcher(self) -> Watcher:
        from hosttune.machine.live.fanotify import Fanotify

        return Fanotify(self.files)

    @cached_property
    def gpus(self) -> "Nvml":
        from hosttune.machine.live.nvml import Nvml

        return Nvml(is_writer=lambda: self.state.locked)

"""The machine that hosttune runs on."""

import threading
import time
from functools import cached_property

from hosttune.machine.live.configs import LiveConfigs
from hosttune.machine.live.docker import Docker
from hosttune.machine.live.fanotify import Fanotify
from hosttune.machine.live.files import LiveFiles, LiveState
from hosttune.machine.live.journal import LiveJournal
from hosttune.machine.live.nvml import Nvml
from hosttune.machine.live.resctrl import LiveResctrl
from hosttune.machine.live.systemd import Systemd
from hosttune.machine.live.tasks import LiveTasks
from hosttune.machine.ports import Containers, Watcher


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
        self.units = Systemd()
        self.tasks = LiveTasks()
        self.resctrl = LiveResctrl()
        self.journal = LiveJournal(self.files)
        self.configs = LiveConfigs()
        self.gpus = Nvml(self._is_writer)

    # These two open files as they are made, so a command that needs neither makes neither.
    @cached_property
    def containers(self) -> Containers:
        return Docker(self.files, self.units)

    @cached_property
    def watcher(self) -> Watcher:
        return Fanotify(self.files)

    def _is_writer(self) -> bool:
        # A thread that reads temperatures beside a pass must not take the pass's locks on cards.
        return self.state.locked and threading.current_thread() is threading.main_thread()

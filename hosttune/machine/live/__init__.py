"""The machine that hosttune runs on. A port is imported when it is first used."""

import time
from functools import cached_property

from hosttune.machine.live.files import LiveFiles, LiveState
from hosttune.machine.ports import Containers, Gpus, Units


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

    @cached_property
    def units(self) -> Units:
        from hosttune.machine.live.systemd import Systemd

        return Systemd()

    @cached_property
    def containers(self) -> Containers:
        from hosttune.machine.live.docker import Engine

        return Engine(self.files, self.units)

    @cached_property
    def gpus(self) -> Gpus:
        from hosttune.machine.live.nvml import Nvml

        return Nvml(is_writer=lambda: self.state.locked)

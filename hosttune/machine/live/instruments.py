"""Sensors, processes through psutil, GPUs through NVML and hwmon, and commands to time."""

import os
import shutil
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress

import psutil

from hosttune.machine.gpu_watch import AllGpus
from hosttune.machine.instruments import GpuWatch, Temperature, ThreadTime, Workload
from hosttune.machine.live import LiveClock
from hosttune.machine.live.files import LiveFiles
from hosttune.machine.live.nvml_watch import UsageWatch
from hosttune.machine.live.workload import supervised
from hosttune.machine.thermometers import named_cpu_temperatures


class LiveInstruments:
    files = LiveFiles()

    def temperatures(self) -> Sequence[Temperature]:
        return named_cpu_temperatures(self.files)

    def threads(self, pids: Collection[int]) -> Sequence[ThreadTime]:
        found: list[ThreadTime] = []
        for pid in pids:
            with suppress(psutil.Error, ValueError):  # it has ended, or is out of sight
                process = psutil.Process(pid)
                command = " ".join(process.cmdline()).strip() or process.name()
                threads, now = process.threads(), time.monotonic()
                found += (
                    ThreadTime(pid, thread.id, command, thread.user_time + thread.system_time, now)
                    for thread in threads
                )
        return found

    @contextmanager
    def watch_gpus(self) -> Iterator[GpuWatch]:
        with closing(UsageWatch()) as nvidia:
            yield AllGpus(nvidia, self.files, LiveClock())

    def can_run(self, program: str) -> bool:
        return shutil.which(program) is not None

    def workload(
        self, words: Sequence[str], prepare: Callable[[], None], echo: Callable[[bytes], None]
    ) -> AbstractContextManager[Workload]:
        return supervised(words, prepare, echo)

    @contextmanager
    def keeping_off(self, cpus: Collection[int]) -> Iterator[None]:
        before = os.sched_getaffinity(0)
        os.sched_setaffinity(0, before - {*cpus} or before)
        try:
            yield
        finally:
            with suppress(OSError):  # its cpuset may have moved meanwhile
                os.sched_setaffinity(0, before)

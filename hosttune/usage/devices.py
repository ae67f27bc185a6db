"""The readings that cannot wait for a sample, or that a sample must not wait for."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress

from hosttune.machine import pci
from hosttune.machine.gpu_watch import AllGpus
from hosttune.machine.instruments import GpuUsage, GpuWatch, Temperature
from hosttune.machine.live.nvml_watch import UsageWatch
from hosttune.machine.ports import Machine, read_text
from hosttune.machine.sensors import EnergyMeter
from hosttune.machine.thermometers import named_cpu_temperatures

ENERGY_SECONDS = 10  # An energy counter must be read before it can wrap twice.
GPU_SECONDS = 60  # Each poll starts a process, so it is taken less often than a sample.
NO_GPU_SECONDS = 600  # A host without cards may still load their driver later.
GPU_FRESH_SECONDS = 2.5 * GPU_SECONDS


def repeat(task: Callable[[], float], stopped: threading.Event) -> None:
    """Runs the task on a thread of its own. It returns the seconds until its next turn."""

    def loop() -> None:
        while not stopped.wait(task()):
            pass

    threading.Thread(target=loop, daemon=True).start()


class Sensors:
    """`LiveInstruments` has these too, but it would load psutil into every daemon."""

    def __init__(self, machine: Machine) -> None:
        self.files, self.clock = machine.files, machine.clock

    def temperatures(self) -> Sequence[Temperature]:
        return named_cpu_temperatures(self.files)

    @contextmanager
    def watch_gpus(self) -> Iterator[GpuWatch]:
        with closing(UsageWatch()) as nvidia:
            yield AllGpus(nvidia, self.files, self.clock)


class Power:
    """What the processors draw."""

    def __init__(self, machine: Machine) -> None:
        self.files, self.clock = machine.files, machine.clock
        self._lock = threading.Lock()
        self._meter: EnergyMeter | None = None
        self._started = 0.0

    def poll(self) -> float:
        with self._lock:
            if self._meter:
                self._meter.read()
        return ENERGY_SECONDS

    def take_watts(self) -> float | None:
        """The mean since this was last asked."""
        self.poll()
        with self._lock:
            joules, now = self._meter.joules if self._meter else None, self.clock.monotonic()
            seconds = now - self._started
            self._meter, self._started = EnergyMeter(self.files), now
        return joules / seconds if joules and seconds else None


class Cards:
    """The GPUs' last readings. The driver is closed between polls, so that a card can sleep."""

    def __init__(self, machine: Machine, sensors: Sensors) -> None:
        self.files, self.clock, self.sensors = machine.files, machine.clock, sensors
        self._last: tuple[float, Sequence[GpuUsage]] = (0.0, ())

    def poll(self) -> float:
        if self._has_sleeper():
            self._last = (0.0, ())
            return GPU_SECONDS
        cards: Sequence[GpuUsage] = ()
        has_failed = True
        with suppress(OSError), self.sensors.watch_gpus() as watch:  # It may fail to start.
            cards, has_failed = watch.sample(with_pids=True), bool(watch.error)
        self._last = (self.clock.monotonic(), cards)
        return GPU_SECONDS if cards or has_failed else NO_GPU_SECONDS

    def readings(self) -> Sequence[GpuUsage]:
        read_at, cards = self._last
        return cards if self.clock.monotonic() - read_at < GPU_FRESH_SECONDS else ()

    def _has_sleeper(self) -> bool:
        """Opening NVIDIA's library can wake all its cards, and not only the one that is asked."""
        return any(
            read_text(self.files, f"{pci.PCI}/{address}/power/runtime_status").startswith("suspend")
            for address in pci.nvidia_cards(self.files)
        )

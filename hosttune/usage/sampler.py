"""Takes a sample of the usage after each of the daemon's periods, and publishes it."""

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from hosttune.change import Tenant
from hosttune.context import Context
from hosttune.engine.store import Store
from hosttune.errors import Incomplete, Level, Log
from hosttune.machine.ports import Machine
from hosttune.passes.exposition import exposition, family
from hosttune.passes.metrics import SAMPLE_PATH, Sample, publish, store_sample
from hosttune.passes.pause import active_pauses
from hosttune.usage.devices import Cards, Power, Sensors, repeat
from hosttune.usage.lanes import LaneMeter
from hosttune.usage.members import LaneMembers

SHORTEST_SECONDS = 1  # Over less, the kernel's counters are too coarse for a clock or a power.

# Each has the field that holds it, its name and its help. Only lanes and GPUs are labels, so
# tenants add no series.
_OF_LANES = (
    ("cpu_seconds", "lane_cpu_seconds_total", "CPU time that the lane's tenants used."),
    ("busy_seconds", "lane_busy_seconds_total", "Time that its CPUs were busy, for anybody."),
    ("stranger_seconds", "lane_stranger_seconds_total", "Time that its CPUs gave to others."),
    ("waiting_seconds", "lane_waiting_seconds_total", "Time that its worst tenant had no CPU."),
    ("memory_bytes", "lane_memory_bytes", "Memory that its tenants hold, with page cache."),
    ("clock_hertz", "lane_frequency_hertz", "Its mean clock, weighted by each CPU's work."),
    ("out_of_place", "lane_tenants_out_of_place", "Tenants that are free to run outside it."),
)
_OF_GPUS = (
    ("limit_watts", "gpu_power_limit_watts", "The GPU's power limit."),
    ("watts", "gpu_power_watts", "What the GPU draws."),
    ("celsius", "gpu_temperature_celsius", "The GPU's temperature."),
)

# A metric's name, its help, the names of its labels, and a reading for each value of the labels.
Readings = tuple[str, str, list[str], Mapping[tuple[str, ...], float | None]]


class Sampler:
    def __init__(self, machine: Machine, log: Log, context: Context) -> None:
        self.machine, self.log, self.topology = machine, log, context.topology
        self.sensors = Sensors(machine)
        self.members = LaneMembers(context.layout)
        self.lanes = LaneMeter(machine, self.members)
        self.power, self.cards = Power(machine), Cards(machine, self.sensors)
        self._last: Sample | None = None
        self._failure = ""  # what the log has already
        self._stopped = threading.Event()
        for device in (self.power, self.cards):
            repeat(device.poll, self._stopped)

    def follow(self, context: Context, kinds: Collection[str], tenants: Iterable[Tenant]) -> None:
        self.topology = context.topology
        self.members.follow(context, kinds, tenants)

    def sample(self) -> None:
        time, monotonic = self.machine.clock.now(), self.machine.clock.monotonic()
        if self._last and monotonic - self._last.monotonic < SHORTEST_SECONDS:
            return
        families = []
        for name, text, labels, readings in self._read():
            # A missing reading has no series, so that it cannot pass for zero.
            if known := {key: value for key, value in readings.items() if value is not None}:
                families.append(family(name, text, labels, known))
        self._last = Sample(time, monotonic, exposition(families).decode())
        self._publish(self._last)

    def _read(self) -> Iterator[Readings]:
        lanes = self.lanes.read(self.topology.policies)
        for field, name, text in _OF_LANES:
            yield name, text, ["lane"], {(n,): getattr(use, field) for n, use in lanes.items()}
        celsius = max((each.celsius for each in self.sensors.temperatures()), default=None)
        seconds, cards = self.lanes.seconds, self.cards.readings()
        yield "usage_seconds_total", "The time that the counters cover.", [], {(): seconds}
        yield "cpu_temperature_celsius", "The hottest CPU sensor.", [], {(): celsius}
        yield "package_power_watts", "What all processors draw.", [], {(): self.power.take_watts()}
        for field, name, text in _OF_GPUS:
            yield name, text, ["gpu"], {(str(c.number),): getattr(c, field) for c in cards}

    def stop(self, leaves_stamp: bool) -> None:
        """Withdraws the figures. The time of the last sample tells an alert that they are gone."""
        self._stopped.set()
        self._publish(replace(self._last, text="") if self._last and leaves_stamp else None)

    def _publish(self, sample: Sample | None) -> None:
        machine = self.machine
        try:
            with machine.state.lock():
                if sample:
                    store_sample(machine, sample)
                else:
                    machine.state.remove(SAMPLE_PATH)
                publish(machine, Store(machine).ledger, active_pauses(machine))
            self._failure = ""
        except Incomplete as error:
            if str(error) != self._failure:
                self.log(Level.ERROR, f"the usage metrics are not current: {error}")
            self._failure = str(error)

"""Samples clocks, energy, temperature and GPUs over one window. `sweep` uses it too."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from hosttune.advice.measure.mean_clock import MeanClock
from hosttune.advice.measure.model import GpuUse, Spread
from hosttune.cpuset import CpuSet
from hosttune.machine.counters import BusyMeter
from hosttune.machine.instruments import GpuUsage, Temperature
from hosttune.machine.ports import Machine
from hosttune.machine.sensors import Clocks, EnergyMeter
from hosttune.topology import Policy


class HardwareMeter:
    """Measuring starts when this is created. Each of `groups` has totals of its own."""

    def __init__(
        self, machine: Machine, policies: Sequence[Policy], groups: Mapping[str, CpuSet]
    ) -> None:
        self.machine = machine
        self.groups = groups
        self.clocks = Clocks(machine.files, policies)
        self.spans: list[float] = []
        self.busy: dict[str, list[float]] = {name: [] for name in groups}
        self.celsius: float | None = None  # the hottest reading
        self._mean_clocks = {name: MeanClock() for name in groups}
        self._gpus: dict[int, list[GpuUsage]] = {}
        self._busy = BusyMeter(machine.files, machine.clock)
        self.energy = EnergyMeter(machine.files)
        self.started = self._sampled = machine.clock.monotonic()

    def sample(self, with_clocks: bool = True) -> None:
        self.energy.read()
        now, gained = self.machine.clock.monotonic(), self._busy.read()
        self.spans.append(now - self._sampled)
        self._sampled = now
        khz = self.clocks.read() if with_clocks else {}
        for name, cpus in self.groups.items():
            self.busy[name].append(sum(gained.get(cpu, 0.0) for cpu in cpus))
            self._mean_clocks[name].add(cpus, khz, gained)

    def add(self, temperatures: Sequence[Temperature], cards: Sequence[GpuUsage]) -> None:
        for reading in temperatures:
            self.celsius = max(reading.celsius, self.celsius or reading.celsius)
        for card in cards:
            self._gpus.setdefault(card.number, []).append(card)

    @property
    def seconds(self) -> float:
        return self._sampled - self.started

    @property
    def package_watts(self) -> float | None:
        joules = self.energy.joules
        return None if joules is None else joules / self.seconds

    def clock_khz(self, group: str) -> float | None:
        return self._mean_clocks[group].khz

    def gpus(self) -> list[GpuUse]:
        return [_summary(samples) for _, samples in sorted(self._gpus.items())]


def _summary(samples: Sequence[GpuUsage]) -> GpuUse:
    def values_of(reading: str) -> list[float]:
        return [value for sample in samples if (value := getattr(sample, reading)) is not None]

    percent, watts, mhz = values_of("percent"), values_of("watts"), values_of("mhz")
    return GpuUse(
        number=samples[0].number,
        name=max(sample.name for sample in samples),
        percent=Spread.of(percent, [1.0] * len(percent)) if percent else None,
        watts=fmean(watts) if watts else None,
        clock_khz=round(fmean(mhz) * 1000) if mhz else None,
        celsius=max(values_of("celsius"), default=None),
        error=max(sample.error for sample in samples),
    )

"""One run of the load, sampled while it lasts."""

import signal
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean

from hosttune.advice.measure.hardware import HardwareMeter
from hosttune.advice.sweep.heat import HeatGuard
from hosttune.advice.sweep.load import Load, read_metric
from hosttune.advice.sweep.model import Run
from hosttune.advice.sweep.targets import Target
from hosttune.errors import Incomplete
from hosttune.machine.instruments import (
    Ending,
    GpuUsage,
    GpuWatch,
    Instruments,
    Temperature,
    Workload,
)
from hosttune.machine.ports import Machine
from hosttune.topology import INTEL, NVIDIA, Topology

FIRST_TICK_SECONDS = 0.1  # so that even a short command is sampled while it runs
TICK_SECONDS = 0.5

_LOAD = "load"


@dataclass(frozen=True)
class Trial:
    machine: Machine
    instruments: Instruments
    gpus: GpuWatch
    topology: Topology
    target: Target
    load: Load
    heat: HeatGuard
    prepare: Callable[[], None]  # runs in the load's own process
    echo: Callable[[bytes], None]
    raise_if_stopped: Callable[[], None]

    def run(self) -> Run:
        load = self.load
        words = load.words(len(self.target.cpus))
        with self.instruments.workload(words, self.prepare, self.echo) as workload:
            self.raise_if_stopped()
            if any(card.vendor == INTEL for card in self.target.cards):
                self.gpus.sample()  # its watts are a mean since the last sample, which is long ago
            hardware = self._hardware()
            workload.start()
            if load.command:
                ending = self._follow(workload, hardware, float("inf"))
            elif not (ending := self._follow(workload, hardware, load.warm_up)):
                hardware = self._hardware()
                ending = self._follow(workload, hardware, load.window)
        if ending and (ending.status or not load.command):
            raise Incomplete(f"{words[0]} {_describe(ending.status)}")
        seconds = ending.at - hardware.started if ending else hardware.seconds
        metric = read_metric(load.metric, workload.output()) if load.metric else None
        return self._summary(hardware, seconds, metric)

    def check_heat(self) -> tuple[Sequence[Temperature], Sequence[GpuUsage]]:
        """Raises Incomplete where it is too hot."""
        temperatures, swept = self.instruments.temperatures(), self._swept
        self.heat.check(temperatures, "" if temperatures or swept else "the CPU")
        cards = [
            card
            for card in self.gpus.sample()
            if (card.label in swept if swept else not card.is_asleep)
        ]
        if swept:
            readings = {
                card.label: Temperature(f"GPU {card.label}", card.celsius, card.critical)
                for card in cards
                if card.celsius is not None
            }
            silent = ", ".join(f"GPU {label}" for label in swept if label not in readings)
            self.heat.check([*readings.values()], silent)
        return temperatures, cards

    @property
    def _swept(self) -> list[str]:
        return [card.label for card in self.target.cards]

    def _hardware(self) -> HardwareMeter:
        cpus = self.target.cpus or self.topology.online
        policies = [policy for policy in self.topology.policies if policy.cpus & cpus]
        return HardwareMeter(self.machine, policies, {_LOAD: cpus})

    def _follow(self, workload: Workload, hardware: HardwareMeter, seconds: float) -> Ending | None:
        tick, ending = FIRST_TICK_SECONDS, None
        while not ending and hardware.seconds < seconds:
            left = hardware.started + seconds - self.machine.clock.monotonic()
            ending = workload.wait(max(0.001, min(tick, left)))
            # Once the load has ended, clocks and GPU power are those of an idle machine.
            is_telling = not ending or not hardware.spans
            hardware.sample(with_clocks=is_telling)
            if is_telling:
                hardware.add(*self.check_heat())
            if not ending:
                self.raise_if_stopped()
            tick = TICK_SECONDS
        return ending

    def _summary(self, hardware: HardwareMeter, seconds: float, metric: float | None) -> Run:
        watts, cards = hardware.package_watts, hardware.gpus()
        # A sum that lacks a card, or some of a card's samples, would pass for a saving.
        powers = [card.watts for card in cards if card.watts is not None and not card.error]
        needs_nvml = not self._swept or any(card.vendor == NVIDIA for card in self.target.cards)
        is_whole = cards and len(powers) == len(cards) and not (needs_nvml and self.gpus.error)
        clocks = [card.clock_khz for card in cards if card.clock_khz]
        return Run(
            seconds=seconds,
            metric=metric,
            clock_khz=hardware.clock_khz(_LOAD),
            package_joules=watts and watts * seconds,
            package_watts=watts,
            celsius=hardware.celsius,
            gpu_clock_khz=fmean(clocks) if clocks else None,
            gpu_watts=sum(powers) if is_whole else None,
            gpu_celsius=max((card.celsius for card in cards if card.celsius), default=None),
        )


def _describe(status: int) -> str:
    if status < 0:
        return f"was killed by signal {-status} ({signal.strsignal(-status)})"
    return f"exited with status {status}" if status else "ended before its time"

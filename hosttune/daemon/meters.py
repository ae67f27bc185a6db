"""What the daemon reads for targets and for `busy`, every second or two."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass

from hosttune.config.model import ANY_CARD, CPU_POWER, CPU_TEMPERATURE, GPU_TEMPERATURE, POWER
from hosttune.daemon.card_meter import CardMeter, NvidiaWatch
from hosttune.machine.counters import TICKS_A_SECOND, BusyMeter
from hosttune.machine.instruments import GpuUsage
from hosttune.machine.ports import Machine
from hosttune.machine.processes import stat_fields
from hosttune.machine.sensors import EnergyMeter
from hosttune.machine.thermometers import cpu_temperatures
from hosttune.targets.choices import Reading

LONGEST_SPAN_SECONDS = 10  # over more, an energy counter could wrap unseen


@dataclass(frozen=True)
class Look:
    seconds: float  # since the last one
    busy: Mapping[int, float]  # by CPU, the share of those seconds
    cards: Sequence[GpuUsage]
    readings: Mapping[str, Reading]  # by target, and those that `power` is made of


class Meters:
    def __init__(self, machine: Machine, open_nvidia: Callable[[], NvidiaWatch]) -> None:
        self.machine, self.files, self.clock = machine, machine.files, machine.clock
        self.cards = CardMeter(machine, open_nvidia)
        self._busy, self._own_ticks = BusyMeter(self.files, self.clock), self._own_use()[1]
        self._looked_at, self._thermometers = self.clock.monotonic(), 1
        self.restart_energy()
        self._zones = len(self._energy.ranges)

    def restart_energy(self) -> None:
        """After a step, the watts from before it must not count."""
        self._energy = EnergyMeter(self.files)
        self._energy_since = self.clock.monotonic(), self.clock.now()

    def look(self, names: Collection[str], with_pids: bool = False) -> Look:
        """It reads only what these targets and conditions need."""
        readings: dict[str, Reading] = {}
        cards: Sequence[GpuUsage] = ()
        if CPU_TEMPERATURE in names:
            readings[CPU_TEMPERATURE] = self._cpu_temperature()
        if CPU_POWER in names or POWER in names:
            readings[CPU_POWER] = self._cpu_power()
        if with_pids or any(name in names for name in (GPU_TEMPERATURE, POWER, ANY_CARD)):
            cards = self.cards.sample(with_pids)
            readings[GPU_TEMPERATURE] = self.cards.hottest(cards)
        else:
            self.cards.close()
        if POWER in names:
            cpu, gpus = readings[CPU_POWER], self.cards.watts(cards)
            # With a part missing the sum is too low, which is still good enough to slow by.
            value = cpu.value + gpus.value if cpu.value or cpu.trouble else 0.0
            readings[POWER] = Reading(value, cpu.trouble or gpus.trouble)
        before, self._looked_at = self._looked_at, self.clock.monotonic()
        seconds = self._looked_at - before
        return Look(seconds, self._busy_shares(seconds), cards, readings)

    def _cpu_temperature(self) -> Reading:
        values = [value for value in cpu_temperatures(self.files) if value is not None]
        self._thermometers = max(self._thermometers, len(values))
        is_whole = len(values) == self._thermometers
        trouble = "" if is_whole else "a CPU temperature sensor has vanished, or gives no value"
        return Reading(max(values, default=0.0), trouble)

    def _cpu_power(self) -> Reading:
        energy, (began, began_by_clock) = self._energy, self._energy_since
        energy.read()
        self.restart_energy()
        seconds, by_clock = self._energy_since[0] - began, self._energy_since[1] - began_by_clock
        self._zones = max(self._zones, len(energy.ranges))
        # The monotonic clock stands still in a suspend, and a counter may start afresh after one.
        if energy.has_wrapped or seconds > LONGEST_SPAN_SECONDS or abs(by_clock - seconds) > 0.5:
            return Reading()
        if energy.joules is None or len(energy.ranges) < self._zones:
            return Reading(trouble="a CPU's energy counter has vanished, or does not count")
        return Reading(energy.joules / seconds)

    def _busy_shares(self, seconds: float) -> dict[int, float]:
        """The daemon's own work does not make a lane busy."""
        busy, (cpu, ticks) = self._busy.read(), self._own_use()
        if cpu in busy:
            busy[cpu] = max(0.0, busy[cpu] - (ticks - self._own_ticks) / TICKS_A_SECOND)
        self._own_ticks = ticks
        return {cpu: min(1.0, used / seconds) for cpu, used in busy.items()}

    def _own_use(self) -> tuple[int, int]:
        """The CPU on which it last ran, and its ticks with those of its children."""
        fields = stat_fields(self.files, "self")
        return (int(fields[36]), sum(map(int, fields[11:15]))) if len(fields) > 36 else (-1, 0)

"""Which profiles are on at one moment, by the clock, the sensors, the work and switches by hand."""

import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from hosttune.config.model import Config, Profile
from hosttune.config.when import CPU
from hosttune.errors import Incomplete, Problem, Refused
from hosttune.layout.model import Absence
from hosttune.ledger import Ledger
from hosttune.machine.ports import Machine
from hosttune.profiles import calendar
from hosttune.profiles.heat import Reading, hot_since, read_heat
from hosttune.profiles.memory import ON, Memory, read_memories, write_memories
from hosttune.targets.choices import read_choices

_CPU_SENSOR_FIX = "load its driver (on x86, coretemp or k10temp), or remove the condition"
_GPU_SENSOR_FIX = "load the card's driver, or remove the condition"
_FAILED_CARD_FIX = "see `hosttune measure` for the card, and `dmesg`"


@dataclass(frozen=True)
class ProfileState:
    """Where one profile stands."""

    profile: Profile
    memory: Memory
    reading: Reading
    is_busy: bool = False

    def is_on(self, moment: float) -> bool:
        if by_hand := self.memory.hand_at(moment):
            return by_hand == ON
        return calendar.holds(self._minutes, moment)

    def next_switch(self, moment: float) -> float | None:
        """As far as the clock decides it: temperatures and work are taken to stay as they are."""
        if not self.memory.hand_at(moment):
            return calendar.next_edge(self._minutes, moment)
        if not (until := self.memory.until):
            return None
        return until if self.is_on(until) != self.is_on(moment) else self.next_switch(until)

    @property
    def _minutes(self) -> int:
        when = self.profile.when
        if (
            not when
            or (when.heat and not self.memory.hot_since)
            or (when.busy and not self.is_busy)
        ):
            return 0
        return when.minutes


class Moment:
    """Reads only. Raises Refused where a profile watches a sensor that this machine never had."""

    def __init__(
        self,
        machine: Machine,
        config: Config,
        ledger: Ledger,
        at: float | None = None,
        unread: Collection[str] = (),
        memories: Mapping[str, Memory] | None = None,
    ) -> None:
        """The `unread` devices keep their heat as it was. `memories` stand in for the stored."""
        time.tzset()  # a daemon outlives a change of the time zone
        self.machine, self.time = machine, machine.clock.now() if at is None else at
        self.absent: list[Absence] = []
        self.is_reverted = False  # then `on` only says what a resume would bring back
        self._stored: Mapping[str, Memory] | None = None
        try:
            self._stored = read_memories(machine) if memories is None else memories
        except Incomplete as error:
            self.absent.append(Absence(config.profile_kinds, error.problems[0]))
        devices = {p.heat.device for p in config.profiles if p.heat}.difference(unread)
        readings = {device: read_heat(machine, device) for device in devices}
        self._busy = read_choices(machine).busy if any(p.busy for p in config.profiles) else ()
        self.states = [self._state(profile, readings) for profile in config.profiles]
        self.on = [each.profile.name for each in self.states if each.is_on(self.time)]
        if refusals := [*self._judge_sensors(ledger.has_applied(config.digest))]:
            raise Refused(refusals)
        self.config = config

    def _state(self, profile: Profile, readings: Mapping[str, Reading]) -> ProfileState:
        memory = (self._stored or {}).get(profile.name, Memory())
        if not memory.hand_at(self.time):
            memory = Memory(hot_since=memory.hot_since, sensor=memory.sensor)
        heat = profile.heat
        if not heat or memory.sensor != heat.device:
            memory = replace(memory, hot_since=0.0, sensor="")
        reading = readings.get(heat.device, Reading()) if heat else Reading()
        if heat and reading.celsius is not None:
            since = hot_since(heat, memory.hot_since, reading, self.time)
            memory = replace(memory, hot_since=since, sensor=heat.device)
        is_busy = bool(profile.busy and profile.busy.value in self._busy)
        return ProfileState(profile, memory, reading, is_busy)

    def _judge_sensors(self, was_applied: bool) -> Iterator[Problem]:
        """A config that once applied is not refused, or a lost sensor would cost it its pins."""
        for each in self.states:
            profile, memory, reading = each.profile, each.memory, each.reading
            if not profile.heat or not reading.trouble:
                continue
            fix = _CPU_SENSOR_FIX if profile.heat.device == CPU else _GPU_SENSOR_FIX
            if not (reading.has_sensor or memory.sensor or was_applied):
                yield Problem(reading.trouble, fix, profile.heat.place)
                continue
            if reading.has_sensor:
                fix = "see `dmesg`" if profile.heat.device == CPU else _FAILED_CARD_FIX
            state = "on" if profile.name in self.on else "off"
            trouble = reading.trouble if reading.has_sensor else "its sensor has vanished"
            what = f"the temperature cannot be read, so the profile stays {state}: {trouble}"
            self.absent.append(Absence(profile.kinds, Problem(what, fix, profile.heat.place)))

    def is_active(self, name: str) -> bool:
        return name in self.on and not self.is_reverted

    @property
    def memories(self) -> dict[str, Memory]:
        return {s.profile.name: s.memory for s in self.states if s.memory != Memory()}

    def remember(self) -> None:
        """For the holder of the lock. A damaged file is left, so that it stays loud."""
        if self._stored is not None and self.memories != self._stored:
            write_memories(self.machine, self.memories)

    @property
    def next_switch(self) -> float | None:
        times = () if self.is_reverted else (s.next_switch(self.time) for s in self.states)
        return min(filter(None, times), default=None)

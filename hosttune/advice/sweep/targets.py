"""What a sweep turns: a lane's cap, or the power limit or the clock of some cards."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from hosttune.advice.sweep.model import CPU, GPU, NO_CAP
from hosttune.config.model import CAP, CardConfig, GpuKey, Patch, Want
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.engine.store import Store
from hosttune.errors import BadValue, Incomplete, Level, Log, Place, Refused, quoted
from hosttune.kinds import FREQUENCY, GPUS, UNITS
from hosttune.layout.model import Lane
from hosttune.machine import hwmon_gpus
from hosttune.machine.cpufreq import UNCAPPED, read_cap, read_modes, read_platform
from hosttune.machine.ports import MAX_CLOCK, POWER_LIMIT, Machine, read_text
from hosttune.quantities import format_frequency, format_power, parse_frequency, parse_power
from hosttune.run.into_lane import enter_lane
from hosttune.settings.cpufreq import binding
from hosttune.settings.cpufreq.clocks import clocks
from hosttune.settings.gpus.cards import Cards
from hosttune.settings.gpus.max_clock import STEP, UNLOCKED, MaxClocks
from hosttune.settings.gpus.power_limit import settles_on
from hosttune.tenants.source import require_cpusets
from hosttune.topology import NVIDIA, Card, Policy, Topology

MOST_STEPS = 64
STEPS_PLACE = Place("--steps")  # marks the refusals that are about a step, and not the file


@dataclass(frozen=True)
class Setting:
    text: str
    value: int | str | None  # as a Config holds it
    key: str = POWER_LIMIT

    @property
    def want(self) -> Want:
        return Want(self.value, STEPS_PLACE, is_trial=True)


@dataclass(frozen=True)
class Reading:
    limit: int
    is_low: bool
    is_high: bool


def parse_caps(text: str) -> list[Setting]:
    def one(word: str) -> Setting:
        if word.lower() == NO_CAP:
            return Setting(NO_CAP, None, CAP)
        khz = parse_frequency(word)
        return Setting(format_frequency(khz), khz, CAP)

    return _parse_steps(text, one, "3.5GHz,4.5GHz,none")


def parse_limits(text: str) -> list[Setting]:
    def one(word: str) -> Setting:
        if word.lower() in ("min", "default"):
            return Setting(word.lower(), word.lower())
        milliwatts = parse_power(word)
        return Setting(format_power(milliwatts), milliwatts)

    def clock(word: str) -> Setting:
        khz = None if word.lower() == NO_CAP else parse_frequency(word)
        return Setting(MaxClocks.describe(khz or UNLOCKED), khz, MAX_CLOCK)

    if "hz" in text.lower():
        return _parse_steps(text, clock, "1500MHz,2100MHz,none")
    return _parse_steps(text, one, "400W,500W,600W")


def _parse_steps(text: str, one: Callable[[str], Setting], example: str) -> list[Setting]:
    words = [word.strip() for word in text.split(",") if word.strip()]
    if not 0 < len(words) <= MOST_STEPS:
        raise BadValue(f"there are {len(words)} steps", f"give 1 to {MOST_STEPS}, as in {example}")
    settings = [*map(one, words)]
    for setting in settings:
        if settings.count(setting) > 1:
            raise BadValue(f"{setting.text} is there twice", "use --repeat to run a step again")
    return settings


class Target(ABC):
    kind: str
    name: str
    paused_kind: str
    pass_kinds: frozenset[str]
    cpus: CpuSet = EMPTY  # where the load runs; empty for anywhere
    cards: Sequence[Card] = ()

    def warnings(self, settings: Sequence[Setting]) -> Sequence[str]:
        """What is known beforehand to bend the results."""
        return ()

    @contextmanager
    def kept_ready(self, log: Log) -> Iterator[None]:
        """Held from before the steps are validated until the host is given back."""
        yield

    @abstractmethod
    def rank(self, setting: Setting) -> int: ...

    @abstractmethod
    def patch(self, setting: Setting) -> Patch: ...

    @abstractmethod
    def read_back(self, setting: Setting) -> Reading: ...

    @abstractmethod
    def enter(self, log: Log) -> None:
        """Puts the calling process where the load belongs."""


class LaneCap(Target):
    kind, paused_kind = CPU, FREQUENCY

    def __init__(self, machine: Machine, topology: Topology, lane: Lane) -> None:
        self.machine, self.lane, self.name, self.cpus = machine, lane, lane.name, lane.cpus
        self.policies: list[Policy] = [p for p in topology.policies if p.cpus & lane.cpus]
        self.platform = read_platform(machine.files, topology)
        if not lane.cpus:
            raise Incomplete(f"every CPU of lane {lane.name} is offline", "bring one online")
        if lacking := lane.cpus - CpuSet.union(policy.cpus for policy in self.policies):
            what = f"CPUs {lacking} have no cpufreq driver, so there is no cap to sweep"
            raise Incomplete(what, "load one (most virtual machines have none)")
        if not machine.units.available:
            raise Incomplete("a lane's slice needs systemd, which this host does not run")
        require_cpusets(machine.files)
        # On a host that has seen no `apply`, the load has no lane to enter yet.
        is_set = machine.units.show([lane.slice])[lane.slice].cpus == lane.cpus
        self.pass_kinds = frozenset({FREQUENCY} if is_set else {FREQUENCY, UNITS})

    def warnings(self, settings: Sequence[Setting]) -> Sequence[str]:
        found = [*binding.outside_limits(self.policies, self.platform)]
        highest = max(int(setting.value or 0) for setting in settings)
        for policy in self.policies:
            modes = read_modes(self.machine.files, policy.name)
            governor = clocks(self.lane).governor or modes.governor
            if caveat := binding.holds_the_minimum(policy, modes, governor):
                found.append(str(caveat))
            if caveat := binding.may_not_bind(policy, highest, self.platform, governor):
                found.append(f"the caps may not bind: {caveat}")
        return [*dict.fromkeys(found)]

    def rank(self, setting: Setting) -> int:
        return int(setting.value or UNCAPPED)

    def patch(self, setting: Setting) -> Patch:
        return Patch({self.name: {CAP: setting.want}})

    def read_back(self, setting: Setting) -> Reading:
        request = self.rank(setting)
        caps = {policy: read_cap(self.machine.files, policy.name) or 0 for policy in self.policies}
        if not all(caps.values()):
            raise Incomplete(f"the caps of lane {self.name} cannot be read back")
        low = [cap for policy, cap in caps.items() if cap < policy.settles_on(request)]
        is_high = any(cap > max(request, p.settles_on(request)) for p, cap in caps.items())
        return Reading(min(low) if low and not is_high else max(caps.values()), bool(low), is_high)

    def enter(self, log: Log) -> None:
        enter_lane(self.machine, self.lane, log)


class CardLimit(Target):
    kind, paused_kind, pass_kinds = GPU, GPUS, frozenset({GPUS})

    def __init__(self, machine: Machine, key: GpuKey) -> None:
        self.machine, self.name = machine, key.value
        self.every = every = Cards(machine, Store(machine).ledger)
        self.cards = _readable(every.named(key))
        if not self.cards and every.is_for_nvidia(key) and every.nvidia_error:
            raise Incomplete(every.nvidia_error + every.other_keys(key))
        if not self.cards:
            raise Refused(f"there is no GPU {quoted(key.value)}", every.offer(key))
        for card in self.cards:
            if card.unsupported:
                what = f"GPU {card.label} does not support {' or '.join(card.unsupported)}"
                raise Refused(what, "name a card that does")

    @contextmanager
    def kept_ready(self, log: Log) -> Iterator[None]:
        """An idle card would fall asleep between two runs, and no pass sets a limit on it then."""
        files, addresses = self.machine.files, [c.pci for c in self.cards if c.vendor != NVIDIA]

        def let_sleep(path: str) -> None:
            try:
                files.write(path, "auto")
            except Incomplete as error:
                log(Level.WARNING, f"warning: {error}; the card stays awake until {path} is `auto`")

        with ExitStack() as stack:
            for path in map(hwmon_gpus.control_path, addresses):
                if read_text(files, path) == "auto":
                    try:
                        files.write(path, "on")
                    except Incomplete as error:
                        what = f"the card cannot be kept awake: {error}"
                        raise Incomplete(what, "a sweep needs root") from None
                    stack.callback(let_sleep, path)
            if addresses:
                self.cards = self._read()
            yield

    def rank(self, setting: Setting) -> int:
        if setting.key == MAX_CLOCK:
            return int(setting.value or self.cards[0].highest_clock or UNCAPPED)
        return settles_on(self.cards[0], setting.value or 0) or 0

    def patch(self, setting: Setting) -> Patch:
        keys = (GpuKey("uuid" if card.uuid else "pci", card.identity) for card in self.cards)
        wants = {setting.key: setting.want}
        return Patch(cards=tuple(CardConfig(key, STEPS_PLACE, wants) for key in keys))

    def read_back(self, setting: Setting) -> Reading:
        cards = self._read()
        if setting.key == MAX_CLOCK:  # only a clock above it shows anything
            ceiling, highest = self.rank(setting), max(card.clock for card in cards)
            is_high = highest >= ceiling + STEP
            return Reading(highest if is_high else ceiling, False, is_high)
        is_off = any(card.power_limit != settles_on(card, setting.value or 0) for card in cards)
        return Reading(max(card.power_limit for card in cards), False, is_off)

    def enter(self, log: Log) -> None:
        """The load stays where hosttune runs."""

    def _read(self) -> Sequence[Card]:
        return _readable([*self.every.read_again(self.cards).values()])


def _readable(cards: Sequence[Card]) -> Sequence[Card]:
    for card in cards:
        if card.error:
            raise Incomplete(f"GPU {card.label} cannot be read: {card.error}")
    return cards

"""The config as values. Each keeps its place in the file, for refusals that come later."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from hosttune.config.keys import KIND_OF
from hosttune.cpuset import CpuSet
from hosttune.errors import Place
from hosttune.kinds import FOLLOWING_KINDS, IMPLIED_KINDS, LOANS
from hosttune.topology import Card

CAP, FLOOR, BOOST = "max_frequency", "min_frequency", "boost"
EXCLUSIVE, INTERRUPTS, PERSISTENCE = "exclusive", "interrupts", "persistence"
POWER_LIMIT, MAX_CLOCK = "power_limit", "max_clock"
CPU_TEMPERATURE, GPU_TEMPERATURE = TEMPERATURES = ("cpu_temperature", "gpu_temperature")
CPU_POWER, POWER = "cpu_power", "power"
ANY_CARD = "gpus"  # as `busy` names it
LOCAL = "local"
SLICE_ROOT = "hosttune.slice"


def slice_name(lane: str) -> str:
    # systemd nests slices at dashes.
    return f"hosttune-{lane.replace('-', '_')}.slice"


def is_glob(name: str) -> bool:
    return any(char in name for char in "*?[")


@dataclass(frozen=True)
class Want:
    """The value for one key, and what asks for it."""

    value: Any  # None for `none`
    place: Place
    only_heat: bool = False  # without heat, nothing would be wanted
    is_trial: bool = False  # a sweep's step
    is_unknown: bool = False  # a card cannot take the value or say it, and keeps what it has


Wants = Mapping[str, Want]


class HasWants:
    settings: Wants

    def value(self, key: str) -> Any:
        return self.settings[key].value if key in self.settings else None


@dataclass(frozen=True)
class GpuKey:
    by: str  # all, vendor, index, uuid or pci
    value: str

    def __str__(self) -> str:
        return self.value

    def names(self, card: Card) -> bool:
        return self.value in ("all", card.vendor, card.label, card.uuid, card.pci)

    @property
    def breadth(self) -> int:
        """0 for a key that names one card."""
        return {"all": 2, "vendor": 1}.get(self.by, 0)


@dataclass(frozen=True)
class Selector:
    place: Place
    numa: CpuSet | None
    socket: CpuSet | None
    l3: CpuSet | None
    kind: str | None
    near_gpu: GpuKey | None
    take: int | None


@dataclass(frozen=True)
class ContainerRule:
    by: str  # name, label or image
    glob: str
    label: str = ""

    def __str__(self) -> str:
        if self.by == "label":
            return f"label: {self.label}" + (f"={self.glob}" if self.glob != "*" else "")
        return self.glob if self.by == "name" else f"image: {self.glob}"


@dataclass(frozen=True)
class Lend:
    to: str
    spare: int
    place: Place


@dataclass(frozen=True)
class LaneConfig(HasWants):
    name: str
    places: Mapping[str, Place]  # by key; "" is the lane's name
    cores: CpuSet
    selectors: tuple[Selector, ...]
    rest: bool
    cpus: CpuSet
    containers: Mapping[ContainerRule, Place]
    other_containers: bool
    units: Mapping[str, Place]
    memory_nodes: CpuSet | str | None
    settings: Wants
    former_names: Mapping[str, Place] = field(default_factory=dict)
    lend: Lend | None = None

    @property
    def extent_place(self) -> Place:
        return self.places.get("cores") or self.places.get("cpus") or self.places[""]


@dataclass(frozen=True)
class CardConfig(HasWants):
    key: GpuKey
    place: Place
    settings: Wants


@dataclass(frozen=True)
class Patch:
    """Keys for some lanes and cards."""

    lanes: Mapping[str, Wants] = field(default_factory=dict)
    cards: tuple[CardConfig, ...] = ()

    @property
    def lane_kinds(self) -> frozenset[str]:
        return _kinds(self.lanes.values())

    @property
    def kinds(self) -> frozenset[str]:
        return self.lane_kinds | _kinds(card.settings for card in self.cards)

    def by_card(self, named: Mapping[GpuKey, Sequence[Card]]) -> dict[Card, dict[str, Want]]:
        """The narrower key wins."""
        wants: dict[Card, dict[str, Want]] = {}
        for config in sorted(self.cards, key=lambda config: -config.key.breadth):
            for card in (card for card in named.get(config.key, ()) if not card.error):
                wants.setdefault(card, {}).update(config.settings)
        return wants


@dataclass(frozen=True)
class Slowing:
    """An entry of `by_slowing`."""

    key: str  # the setting that is lowered
    down_to: Want
    place: Place
    lane: str = ""
    cards: tuple[GpuKey, ...] = ()

    @property
    def name(self) -> str:
        if self.lane:
            return f"lane {self.lane}"
        cards = f"gpus {', '.join(map(str, self.cards))}"
        return f"{cards} (clock)" if self.key == MAX_CLOCK else cards

    @property
    def kind(self) -> str:
        return KIND_OF[self.key]

    def affects(self, target: str) -> bool:
        return target == POWER or (target == GPU_TEMPERATURE) == bool(self.cards)

    def patch(self, value: Any) -> Patch:
        wants = {self.key: Want(value, self.down_to.place)}
        cards = tuple(CardConfig(key, self.place, wants) for key in self.cards)
        return Patch({self.lane: wants} if self.lane else {}, cards)


@dataclass(frozen=True)
class Heat:
    device: str
    above: float
    below: float
    place: Place

    def __str__(self) -> str:
        return f"{self.device} above {self.above:g} °C, until below {self.below:g} °C"


@dataclass(frozen=True)
class When:
    minutes: int  # one bit for each minute of the week
    times: str  # the days and hours as they were typed
    heat: Heat | None
    busy: Want | None = None  # a lane's name, or ANY_CARD

    def __str__(self) -> str:
        busy = f"busy: {self.busy.value}" if self.busy else ""
        return "; ".join(filter(None, [self.times, str(self.heat or ""), busy]))


@dataclass(frozen=True)
class Profile:
    name: str
    when: When | None
    patch: Patch
    targets: Wants = field(default_factory=dict)
    slowed_kinds: frozenset[str] = frozenset()  # those that are lowered for its targets

    @property
    def heat(self) -> Heat | None:
        return self.when.heat if self.when else None

    @property
    def busy(self) -> Want | None:
        return self.when.busy if self.when else None

    @property
    def kinds(self) -> frozenset[str]:
        return self.patch.kinds | self.slowed_kinds


@dataclass(frozen=True)
class Config:
    digest: str
    lanes: tuple[LaneConfig, ...] = ()
    cards: tuple[CardConfig, ...] = ()
    profiles: tuple[Profile, ...] = ()
    metrics: bool = False
    source: bytes = b""  # the file as it was read
    targets: Wants = field(default_factory=dict)  # in degrees Celsius and watts
    slowing: tuple[Slowing, ...] = ()
    remember_usage: bool = True

    @property
    def patch(self) -> Patch:
        return Patch({lane.name: lane.settings for lane in self.lanes}, self.cards)

    @property
    def patches(self) -> list[Patch]:
        """Its own, then each profile's, then the lowest that each entry of `by_slowing` sets."""
        lowest = (entry.patch(entry.down_to.value) for entry in self.slowing)
        return [self.patch, *(profile.patch for profile in self.profiles), *lowest]

    @property
    def every_target(self) -> Iterator[tuple[str, Want]]:
        """Its own and its profiles', but for `none`."""
        for wants in (self.targets, *(profile.targets for profile in self.profiles)):
            yield from ((name, want) for name, want in wants.items() if want.value)

    @property
    def slowed_kinds(self) -> frozenset[str]:
        return frozenset(entry.kind for entry in self.slowing)

    @property
    def lends(self) -> bool:
        return any(lane.lend for lane in self.lanes)

    @property
    def needs_daemon(self) -> bool:
        return bool(self.slowing) or self.lends or any(profile.busy for profile in self.profiles)

    @property
    def kinds(self) -> frozenset[str]:
        """Those that it names."""
        kinds = self.patch.kinds | self.profile_kinds | self.slowed_kinds
        kinds |= {LOANS} if self.lends else set()
        # A named slice may hold another lane's tenants, and must then be pinned around them.
        if any(unit.endswith(".slice") for lane in self.lanes for unit in lane.units):
            kinds |= FOLLOWING_KINDS
        return kinds | IMPLIED_KINDS if self.lanes else kinds

    @property
    def profile_kinds(self) -> frozenset[str]:
        return frozenset(kind for profile in self.profiles for kind in profile.kinds)


def _kinds(each: Iterable[Wants]) -> frozenset[str]:
    return frozenset(KIND_OF[key] for wants in each for key in wants)

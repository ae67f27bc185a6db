"""The lanes on one machine, and the value that is wanted for each key of a lane or a card."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from hosttune.config.model import BOOST, CAP, EXCLUSIVE, ContainerRule, HasWants, Wants, slice_name
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Place, Problem, Refused, did_you_mean, quoted
from hosttune.kinds import ALL_KINDS, LOAN_KINDS
from hosttune.ledger import CONFIG, LOAN, PROFILE, TARGET


@dataclass(frozen=True)
class Lane(HasWants):
    name: str
    cpus: CpuSet = EMPTY  # online only
    offline: CpuSet = EMPTY
    cores: CpuSet = EMPTY  # the numbers of the cores that `cpus` touches
    nodes: CpuSet = EMPTY
    memory_nodes: CpuSet = EMPTY  # empty where the config does not set them
    has_local_memory: bool = False  # `memory_nodes` follow its CPUs
    settings: Wants = field(default_factory=dict)
    containers: tuple[ContainerRule, ...] = ()
    other_containers: bool = False
    units: tuple[str, ...] = ()
    unit_globs: tuple[str, ...] = ()
    former_names: tuple[str, ...] = ()
    borrowed: CpuSet = EMPTY  # other lanes' CPUs that are on loan to it just now

    @property
    def slice(self) -> str:
        return slice_name(self.name)

    @property
    def slices(self) -> tuple[str, ...]:
        """Its own, and those of its former names."""
        return tuple(dict.fromkeys(map(slice_name, (self.name, *self.former_names))))

    @property
    def is_exclusive(self) -> bool:
        return bool(self.value(EXCLUSIVE))


@dataclass(frozen=True)
class Portion:
    """What is lent in one step: a core, or several that share a clock."""

    cpus: CpuSet
    cores: int


@dataclass(frozen=True)
class Offer:
    lender: str
    borrower: str
    cores: int  # all that the lender has
    spare: int
    portions: tuple[Portion, ...]  # in the order in which they are lent
    place: Place

    @property
    def cpus(self) -> CpuSet:
        return self.cpus_of(len(self.portions))

    def cpus_of(self, portions: int) -> CpuSet:
        return CpuSet.union(portion.cpus for portion in self.portions[:portions])

    def cores_of(self, portions: int) -> int:
        return sum(portion.cores for portion in self.portions[:portions])


@dataclass(frozen=True)
class Absence:
    """Hardware that the config counts on and that is not there, perhaps only for the moment."""

    kinds: frozenset[str]
    problem: Problem


@dataclass(frozen=True)
class Layout:
    digest: str  # of the config
    lanes: tuple[Lane, ...] = ()
    cards: Mapping[str, Wants] = field(default_factory=dict)  # by label
    gpu_memory: CpuSet = EMPTY  # the nodes that are GPUs' memory, without which CUDA fails
    absent: tuple[Absence, ...] = ()
    is_placed: bool = True  # False where the lanes cannot be worked out, and there are none
    is_waiting: bool = False  # some lanes keep their old CPUs, since a tenant cannot leave them
    switches: Mapping[str, str] = field(default_factory=dict)  # by kind, the profiles that are on
    steps: Mapping[str, str] = field(default_factory=dict)  # by kind, the caps chosen for targets
    offers: tuple[Offer, ...] = ()
    lent: CpuSet = EMPTY
    released: frozenset[str] = frozenset()
    reverts: bool = False  # what is released goes back to what was found, and is not lifted
    unreleased_lanes: tuple[Lane, ...] = ()  # the lanes before a release

    def stamp(self, kind: str) -> str:
        """What the ledger remembers of the layout for this kind."""
        text = "-".join([self.digest, *self._variants])
        text += f"+{self.switches[kind]}" if kind in self.switches else ""
        text += f"@{self.steps[kind]}" if kind in self.steps else ""
        return f"{text}~{self.lent.to_hex()}" if self.lent and kind in LOAN_KINDS else text

    def cause_since(self, stamp: str, kind: str) -> str:
        """Why something else is wanted of this kind than under that stamp. Empty if it is not."""
        if stamp == self.stamp(kind):
            return ""
        if _without_loan(stamp) == _without_loan(self.stamp(kind)):
            return LOAN
        if _without_steps(stamp) == _without_steps(self.stamp(kind)):
            return TARGET
        digest, variants, switches = _parts(stamp)
        is_same = digest == self.digest and kind not in {*variants, *self.released}
        return PROFILE if is_same and switches != self.switches.get(kind, "") else CONFIG

    def is_edited_since(self, stamp: str) -> bool:
        """Whether that stamp differs by more than its profiles, its steps and its loans."""
        return _parts(stamp)[:2] != (self.digest, self._variants)

    @property
    def _variants(self) -> list[str]:
        return [*sorted(self.released), *(["waiting"] if self.is_waiting else [])]

    def lane(self, name: str) -> Lane | None:
        """A former name finds its lane too."""
        return next((ln for ln in self.lanes if name == ln.name or name in ln.former_names), None)

    def require_lane(self, name: str) -> Lane:
        if lane := self.lane(name):
            return lane
        names = [lane.name for lane in self.lanes]
        fix = did_you_mean(name, names, f"the lanes are {', '.join(names) or 'none'}")
        raise Refused(f"the config has no lane {quoted(name)}", fix)

    def borrowable(self, lane: str) -> CpuSet:
        return CpuSet.union(offer.cpus for offer in self.offers if offer.borrower == lane)

    def as_lent(self) -> "Layout":
        """With each lent core in its borrower's lane, as caps and cache ceilings have it."""
        lanes = (replace(ln, cpus=ln.cpus - self.lent | ln.borrowed) for ln in self.lanes)
        return replace(self, lanes=tuple(lanes)) if self.lent else self

    def lane_by_cpu(self) -> dict[int, Lane]:
        """Whose clocks each CPU has."""
        owners = {cpu: lane for lane in self.lanes for cpu in lane.cpus}
        lent = {cpu: _on_loan(lane, owners[cpu]) for lane in self.lanes for cpu in lane.borrowed}
        return owners | lent


NOTHING = Layout("nothing", released=ALL_KINDS)


def lent_under(stamp: str) -> CpuSet:
    return CpuSet.from_hex(stamp.partition("~")[2]) if "~" in stamp else EMPTY


def _on_loan(borrower: Lane, lender: Lane) -> Lane:
    """The lender may still run there, and so its lower cap, or its `boost: false`, stays."""
    caps = [lane.settings[CAP] for lane in (borrower, lender) if lane.value(CAP)]
    lowest = {CAP: min(caps, key=lambda cap: cap.value)} if caps else {}
    calm = {BOOST: lender.settings[BOOST]} if lender.value(BOOST) is False else {}
    return replace(borrower, settings={**borrower.settings, **lowest, **calm})


def _without_loan(stamp: str) -> str:
    return stamp.partition("~")[0]


def _without_steps(stamp: str) -> str:
    return _without_loan(stamp).partition("@")[0]


def _parts(stamp: str) -> tuple[str, list[str], str]:
    text, _, switches = _without_steps(stamp).partition("+")
    digest, *variants = text.split("-")
    return digest, variants, switches

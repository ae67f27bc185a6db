"""What every source of tenants has: containers, units, and whatever else a lane may name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from hosttune.change import Plan, Subject, Tenant, tenant_subject
from hosttune.context import Context
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete
from hosttune.layout.model import Lane
from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS, MEMORY_NODES, Container, Files, Unit
from hosttune.machine.side_by_side import Answer, Item, in_turn

PINS = (CPUS, MEMORY_NODES)


@dataclass(frozen=True)
class Pin:
    stored: CpuSet  # what Docker or systemd has stored, and applies at the next start
    requested: CpuSet  # what the tenant's own cgroup asks for
    effective: CpuSet  # empty unless the tenant is running
    own: CpuSet = EMPTY  # what a unit's own files give it
    is_overridden: bool = False  # a runtime drop-in outranks those files


@dataclass(frozen=True)
class ObservedTenant:
    kind: str
    name: str
    cgroup: str
    pins: Mapping[str, Pin]
    identity: str = ""
    direct: bool = False  # True if the pin goes straight into the cgroup, past the manager
    inherits: bool = False  # its lane's slice holds it, so it needs no pin of its own
    young: bool = False
    is_slice: bool = False
    parent: str = ""  # the slice in which it will start, where it has no cgroup now

    @property
    def running(self) -> bool:
        return bool(self.pins[CPUS].effective)

    @property
    def subject(self) -> Subject:
        return tenant_subject(self.kind, self.name)


# With None it is in no lane, and may have to be released.
Placement = tuple[ObservedTenant, Lane | None]


@dataclass(frozen=True)
class Claim:
    """A cgroup that a lane has a right to."""

    cgroup: str
    lane: str
    cpus: CpuSet
    subject: Subject | None = None  # the tenant; None for a slice in which one may be born


class Source(ABC):
    """The tenants of one kind, for the length of one pass."""

    kind: str
    manager: str  # what stores their pins, as a message names it
    is_in_use = False  # True if this pass had to ask the manager

    # What it can do.
    # A pin outlasts a reboot and a copy of its tenant. It can be widened, but never forgotten.
    stores_for_good = False
    is_slow = False  # its manager takes a while to put a pin in force
    starts_unpinned = False  # at every start of a tenant

    cgroups_to_watch: Collection[str] = ()  # a tenant may be born in these without its pin

    def __init__(self, context: Context) -> None:
        self.machine, self.context = context.machine, context
        self._outcome: Incomplete | bool = context.unreachable.get(self.kind, False)

    @property
    def has_failed(self) -> bool:
        return isinstance(self._outcome, Incomplete)

    def observe_once(self) -> None:
        if not self._outcome:
            try:
                self.observe()
                self._outcome = True
            except Incomplete as error:
                self._outcome = error
        if isinstance(self._outcome, Incomplete):
            raise self._outcome

    @abstractmethod
    def observe(self) -> None:
        """Raises Incomplete where it can read nothing at all."""

    @abstractmethod
    def claims(self) -> Iterator[Claim]:
        """Where the lanes' tenants are, and where the config says that more may appear."""

    @abstractmethod
    def placements(self) -> Sequence[Placement]:
        """The tenants that can be planned for, each with its lane."""

    @abstractmethod
    def complete(self, plan: Plan) -> None:
        """Adds what only this source knows to the plan of its placements. It reads nothing."""

    @abstractmethod
    def pin(self, tenant: ObservedTenant, setting: str, value: CpuSet, releases: bool) -> None:
        """Has the manager store the value, and put it in force."""

    @abstractmethod
    def read_again(self, names: Sequence[str]) -> Mapping[str, ObservedTenant | Incomplete | None]:
        """None is a tenant that is gone."""

    def remembered(self) -> list[Tenant]:
        """Where the ledger last saw the tenants, for when the manager cannot be asked."""
        return []

    def each(
        self, call: Callable[[Item], Answer], items: Sequence[Item]
    ) -> list[Answer | Incomplete]:
        """Makes a call to the manager for each item, as many at once as the manager can bear."""
        return in_turn(call, items)


def require_cpusets(files: Files) -> None:
    if not cgroups.can_pin(files):
        what = "pinning needs cgroup v2 with the cpuset controller, which this machine lacks"
        fix = "boot with systemd.unified_cgroup_hierarchy=1, or give a recording a `units` section"
        raise Incomplete(what, fix)


def read_pins(files: Files, tenant: Container | Unit) -> dict[str, Pin]:
    cgroup = tenant.cgroup
    return {
        setting: Pin(
            stored=getattr(tenant, setting),
            requested=cgroups.requested(files, cgroup, setting) if cgroup else EMPTY,
            effective=cgroups.effective(files, cgroup, setting) if cgroup else EMPTY,
        )
        for setting in PINS
    }

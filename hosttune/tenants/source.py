"""What every source of tenants has: containers, units, and whatever else a lane may name."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from hosttune.change import Plan, Tenant
from hosttune.control import Context
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete
from hosttune.layout.model import Lane
from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS, MEMORY_NODES, Container, Files, Machine, Unit
from hosttune.machine.side_by_side import Answer, Item, in_turn

SETTINGS = (CPUS, MEMORY_NODES)

Kind = TypeVar("Kind", bound="Source")


class Pin(NamedTuple):
    stored: CpuSet  # what Docker or systemd has stored, and applies at the next start
    requested: CpuSet  # what the tenant's own cgroup asks for
    effective: CpuSet  # empty unless the tenant is running


class ObservedTenant(NamedTuple):
    kind: str
    name: str
    cgroup: str
    pins: Mapping[str, Pin]
    identity: str = ""
    direct: bool = False  # True if the pin goes straight into the cgroup, past the manager
    inherits: bool = False  # its lane's slice holds it, so it needs no pin of its own
    young: bool = False
    parent: str = ""  # the slice in which it will start, where it has no cgroup now

    @property
    def running(self) -> bool:
        return bool(self.pins[CPUS].effective)

    @property
    def subject(self) -> str:
        return f"{self.kind.removesuffix('s')} {self.name}"


Placement = tuple[
    ObservedTenant, Lane | None
]  # None: it is in no lane, and may have to be released


class Claim(NamedTuple):
    """A cgroup that a lane has a right to."""

    cgroup: str
    lane: str
    cpus: CpuSet
    subject: str = ""  # the tenant; empty for a slice in which one may be born


class Source(ABC):
    """The tenants of one kind, for the length of one pass."""

    kind: str
    manager: str  # what stores their pins, as a message names it
    is_in_use = False  # True if this pass had to ask the manager

    nurseries: Collection[str] = ()  # the cgroups in which a tenant may be born without its pin

    def __init__(self, machine: Machine, context: Context) -> None:
        self.machine = machine
        self.context = context
        self._outcome: Incomplete | bool = False

    @classmethod
    def shared(cls: type[Kind], machine: Machine, context: Context) -> Kind:
        """The pass's one source of this kind, so that all its controls see the same tenants."""
        if cls not in context.shared:
            context.shared[cls] = cls(machine, context)
        source: Kind = context.shared[cls]
        return source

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
        for setting in SETTINGS
    }

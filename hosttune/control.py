"""What every control has: observe, plan, write, read back."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from hosttune.change import CONFIG, DRIFT, HARDWARE, PROFILE, Change, Outcome, Plan, Tenant
from hosttune.config.model import Config
from hosttune.errors import Problem
from hosttune.layout.model import Lane, Layout
from hosttune.ledger import Entry, Key, Ledger
from hosttune.machine.ports import Machine
from hosttune.topology import Topology

Errors = Mapping[Key, str]
Reasons = Mapping[Key, str]  # why each of these changes has to wait


class Forecast(NamedTuple):
    failures: Sequence[Outcome] = ()
    notes: Sequence[str] = ()


class Context(NamedTuple):
    layout: Layout
    topology: Topology
    ledger: Ledger
    now: float
    shared: dict[type, Any]  # what several controls read, so that a pass reads it only once
    container_ids: frozenset[str] | None = None  # narrows a pass to these containers
    engine_enforces: bool = False  # an earlier pass saw the engine put a pin into a cgroup

    def cause(self, key: Key, wanted: str, unseen: str = HARDWARE) -> str:
        """`unseen` is the cause for a target that the ledger lacks under an unchanged config."""
        entry = self.ledger.entries.get(key)
        if entry is not None and entry.wanted == wanted:
            return entry.pending or DRIFT
        before = self.ledger.applied.get(key.kind, "") if entry is None else entry.layout
        if before == self.layout.stamp(key.kind):
            return unseen if entry is None else HARDWARE
        return PROFILE if self.layout.is_switched_from(before, key.kind) else CONFIG

    def entry(self, key: Key, found: str, wanted: str, lane: str) -> Entry:
        """The key's entry under this layout. `found` counts only the first time."""
        before = self.ledger.entries.get(key) or Entry(found=found)
        return before._replace(
            wanted=wanted,
            lane=lane,
            layout=self.layout.stamp(key.kind),
            pending="",
            boot=self.ledger.header.boot,
            gone_since=0.0,
            noted=before.noted and before.wanted == wanted,
        )


class Control(ABC):
    """One setting, or several that are written together, for the length of one pass."""

    kind: str
    wants_events = False  # its targets come and go, so the daemon should listen for them
    saw_engine_enforce = False
    nurseries: Collection[str] = ()  # the cgroups in which a newborn would need this control

    def __init__(self, machine: Machine, context: Context) -> None:
        self.machine = machine
        self.context = context

    @abstractmethod
    def observe(self) -> None:
        """Reads the machine. Raises Incomplete where it can read nothing at all."""

    @abstractmethod
    def plan(self) -> Plan:
        """Uses only the context and what was observed, and changes neither."""

    @abstractmethod
    def write(self, changes: Sequence[Change]) -> Errors: ...

    @abstractmethod
    def read(self, changes: Sequence[Change], errors: Errors) -> list[Outcome]: ...

    def remembered_tenants(self) -> list[Tenant]:
        """Where the ledger last saw its tenants. This is asked when `observe` has failed."""
        return []

    def forecast(self, own: Sequence[Change], every: Sequence[Change]) -> Forecast:
        """For a pass that writes nothing: what would go wrong if `every` change were made."""
        return Forecast()


class Situation(Protocol):
    """A pass that has observed and planned."""

    machine: Machine
    context: Context
    placed: bool  # False where the lanes cannot be worked out

    @property
    def plans(self) -> Mapping[Control, Plan]: ...

    @property
    def tenants(self) -> Sequence[Tenant]:
        """Of every kind, even one that this pass leaves alone. The first use may be slow."""


class Inquiry(NamedTuple):
    """A config, and the machine that it is to be judged against."""

    machine: Machine
    config: Config
    lanes: Sequence[Lane]  # none where they cannot be worked out
    topology: Topology
    ledger: Ledger

    @property
    def is_applied(self) -> bool:
        return self.ledger.has_applied(self.config.digest)


class Verdict(NamedTuple):
    refusals: Sequence[Problem] = ()
    absent: Sequence[Problem] = ()  # perhaps only for the moment, so a pass skips it and goes on

    @classmethod
    def of(cls, verdicts: "Iterable[Verdict | None]") -> "Verdict":
        given = [verdict for verdict in verdicts if verdict]
        return cls(
            refusals=[problem for verdict in given for problem in verdict.refusals],
            absent=[problem for verdict in given for problem in verdict.absent],
        )

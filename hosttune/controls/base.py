"""What every control has: observe, plan, write, read back."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, NamedTuple

from hosttune.change import CONFIG, DRIFT, HARDWARE, Change, Outcome, Plan
from hosttune.layout.model import Layout
from hosttune.ledger import Entry, Key, Ledger
from hosttune.machine.ports import Machine
from hosttune.topology import Topology

Errors = Mapping[Key, str]


class Context(NamedTuple):
    layout: Layout
    topology: Topology
    ledger: Ledger
    now: float
    container_ids: frozenset[str] | None = None  # narrows a pass to these containers
    engine_enforces: bool = False  # an earlier pass saw the engine put a pin into a cgroup

    def cause(self, key: Key, wanted: str, unseen: str = HARDWARE) -> str:
        """`unseen` is the cause for a target that the ledger lacks under an unchanged config."""
        entry = self.ledger.entries.get(key)
        if entry is None:
            return unseen if self.ledger.applied.get(key.kind) == self.layout.digest else CONFIG
        if entry.wanted == wanted:
            return entry.pending or DRIFT
        return HARDWARE if entry.layout == self.layout.digest else CONFIG

    def entry(self, key: Key, found: str, wanted: str, lane: str) -> Entry:
        """The key's entry under this layout. `found` counts only the first time."""
        before = self.ledger.entries.get(key) or Entry(found=found)
        return before._replace(
            wanted=wanted,
            lane=lane,
            layout=self.layout.digest,
            pending="",
            boot=self.ledger.header.boot,
            gone_since=0.0,
            noted=before.noted and before.wanted == wanted,
        )

    def offline_entries(self, kind: str, settings: Sequence[str]) -> dict[Key, Entry]:
        """An offline policy returns with its old values, and what changes then is `hardware`."""
        online = {policy.name for policy in self.topology.policies}
        return {
            key: entry._replace(layout=self.layout.digest)
            for key, entry in self.ledger.of_kind(kind)
            if key.setting in settings and key.target not in online
        }


class Control(ABC):
    """One kind of setting, for the length of one pass."""

    kind: ClassVar[str]

    def __init__(self, machine: Machine, context: Context) -> None:
        self.machine = machine
        self.context = context

    @abstractmethod
    def observe(self) -> None:
        """Reads the machine. Raises Incomplete where it can read nothing at all."""

    @abstractmethod
    def plan(self) -> Plan:
        """Uses only the context and what was observed."""

    @abstractmethod
    def write(self, changes: Sequence[Change]) -> Errors: ...

    @abstractmethod
    def read(self, changes: Sequence[Change], errors: Errors) -> list[Outcome]: ...

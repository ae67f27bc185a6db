"""What every setting and every source of tenants is given for one pass."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from hosttune.change import DRIFT, HARDWARE, AnyChange
from hosttune.errors import Incomplete
from hosttune.layout.model import Layout
from hosttune.ledger import Entry, Key, Ledger
from hosttune.machine.ports import Machine
from hosttune.topology import Topology

Shared = TypeVar("Shared")


@dataclass(frozen=True)
class Context:
    machine: Machine
    layout: Layout
    topology: Topology
    ledger: Ledger
    now: float = 0.0
    container_ids: frozenset[str] | None = None  # narrows a pass to these containers
    docker_enforces: bool = False  # an earlier pass saw Docker put a pin into a cgroup
    # By kind, so that a pass waits in vain only once.
    unreachable: Mapping[str, Incomplete] = field(default_factory=dict)
    # During a pause, what hosttune had set before it. The ledger then holds only what heat sets.
    before_pause: Mapping[Key, Entry] = field(default_factory=dict)
    planned: dict[Key, AnyChange] = field(default_factory=dict)  # so far
    readings: dict[object, Any] = field(default_factory=dict)

    def shared(self, read: "Callable[[Context], Shared]") -> Shared:
        """What several settings need is read once, so that they all see the same."""
        if read not in self.readings:
            self.readings[read] = read(self)
        reading: Shared = self.readings[read]
        return reading

    @property
    def is_applied(self) -> bool:
        """Whether this config has been applied before, perhaps on other hardware."""
        return self.ledger.has_applied(self.layout.digest)

    def cause(self, key: Key, wanted: str, first_cause: str = HARDWARE) -> str:
        """`first_cause` is for a target that the ledger lacks, while the same is wanted."""
        entry = self.ledger.entries.get(key)
        if entry is None:
            applied = self.ledger.applied.get(key.kind, "")
            return self.layout.cause_since(applied, key.kind) or first_cause
        if entry.wanted == wanted and (wanted or entry.pending):
            return entry.pending or DRIFT
        return self.layout.cause_since(entry.layout, key.kind) or HARDWARE

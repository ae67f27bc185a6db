"""The config while it is being worked out."""

import itertools
import re
from dataclasses import dataclass, field

from hosttune.config.model import ContainerRule, slice_name
from hosttune.cpuset import EMPTY, CpuSet

PROTECTED, CI = "protected", "ci"


@dataclass(eq=False)
class DraftLane:
    name: str
    cpus: CpuSet  # Offline CPUs are left out.
    reason: str
    pinned: bool = False  # True if the lane copies a pin that the machine already has.
    cap: int | None = None
    memory_nodes: CpuSet = EMPTY
    # Each rule and each unit maps to the comment that is written beside it.
    rules: dict[ContainerRule, str] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    # These are written only as comments.
    proposed_units: list[str] = field(default_factory=list)


@dataclass
class Draft:
    lanes: list[DraftLane] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Warnings about single tenants are kept apart, because there can be thousands.
    tenant_warnings: list[str] = field(default_factory=list)
    # These running containers were not recognised, so they are in no lane.
    unplaced: list[str] = field(default_factory=list)

    @property
    def taken(self) -> CpuSet:
        return CpuSet.union(lane.cpus for lane in self.lanes)

    def named(self, name: str) -> DraftLane | None:
        return next((ln for ln in self.lanes if slice_name(ln.name) == slice_name(name)), None)

    def free_name(self, *candidates: str) -> str:
        """The first candidate that no lane has yet, as a valid name.

        If all are taken, a number is added to the last.
        """
        names = [re.sub("^[^a-z]+", "", re.sub("[^a-z0-9]+", "-", c.lower())) for c in candidates]
        names = [name[:40].rstrip("-") for name in names if name] or ["lane"]
        numbered = (f"{names[-1]}-{number}" for number in itertools.count(2))
        used = {slice_name(lane.name) for lane in self.lanes}
        return next(n for n in itertools.chain(names, numbered) if slice_name(n) not in used)

"""The config while it is being worked out."""

import itertools
import re
from dataclasses import dataclass, field

from hosttune.config.model import ContainerRule, slice_name
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.quantities import format_frequency

PROTECTED, CI = "protected", "ci"


@dataclass(eq=False)
class DraftLane:
    name: str
    cpus: CpuSet  # online only
    reason: str
    pinned: bool = False  # it copies a pin that was found
    cap: int | None = None
    memory_nodes: CpuSet = EMPTY
    rules: dict[ContainerRule, str] = field(default_factory=dict)  # with what each stands for
    units: dict[str, str] = field(default_factory=dict)  # likewise


@dataclass
class Draft:
    lanes: list[DraftLane] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    tenant_warnings: list[str] = field(default_factory=list)  # there can be thousands
    unplaced: list[str] = field(default_factory=list)  # running, and not recognised

    @property
    def taken(self) -> CpuSet:
        return CpuSet.union(lane.cpus for lane in self.lanes)

    def named(self, name: str) -> DraftLane | None:
        return next((ln for ln in self.lanes if slice_name(ln.name) == slice_name(name)), None)

    def free_name(self, *wishes: str) -> str:
        """The first wish that is free, made into a lane name. Else the last, with a number."""
        names = [re.sub("^[^a-z]+", "", re.sub("[^a-z0-9]+", "-", w.lower())) for w in wishes]
        names = [name[:40].rstrip("-") for name in names if name] or ["lane"]
        numbered = (f"{names[-1]}-{number}" for number in itertools.count(2))
        used = {slice_name(lane.name) for lane in self.lanes}
        return next(n for n in itertools.chain(names, numbered) if slice_name(n) not in used)


def rounded_clock(khz: int) -> str:
    """For comments. A value in the config is exact, so that it reads back the same."""
    return format_frequency(round(khz, -4 if khz >= 1_000_000 else -3))

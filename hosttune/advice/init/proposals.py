"""What the settings add to a first config."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hosttune.cpuset import CpuSet


class ConfigLine(NamedTuple):
    """A line of YAML with a remark beside it, or without any YAML a paragraph of comment."""

    yaml: str = ""
    remark: str = ""


@dataclass(frozen=True)
class ProposedLane:
    cpus: CpuSet
    cap: int | None  # the cap that `init` found on these CPUs
    is_for_builds: bool
    clocks_alone: bool  # it shares no core and no cpufreq policy with other CPUs
    is_protected: bool


@dataclass(frozen=True)
class Proposals:
    for_lane: Callable[[ProposedLane], Iterable[ConfigLine]] = lambda _: ()
    section: Sequence[ConfigLine] = ()
    warnings: Sequence[str] = ()

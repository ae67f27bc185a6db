"""What a kind of setting exchanges with `status`, `init`, metrics and the recovery of a ledger."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from hosttune.change import Remark
from hosttune.config.model import Config
from hosttune.cpuset import CpuSet
from hosttune.ledger import Entry, Key
from hosttune.machine.ports import Machine
from hosttune.topology import Topology

GOOD, ODD, BAD, QUIET = "green", "yellow", "red", "dim"
MOST_NAMES = 12  # in one row

Row = tuple[str, str, str]  # a label, its style, and the text beside it


class LaneStatus(NamedTuple):
    first_rows: Sequence[Row] = ()  # straight under the lane's heading
    rows: Sequence[Row] = ()
    fields: Mapping[str, object] = {}  # for JSON


class StatusPart(NamedTuple):
    lanes: Mapping[str, LaneStatus] = {}
    rows: Sequence[Row] = ()  # below the lanes
    fields: Mapping[str, object] = {}
    notes: Sequence[str] = ()
    limits: Mapping[int, int] = {}  # by CPU, the clocks that the kernel holds below their top
    caveat: str = ""  # why a host with nothing to apply still does not match the config


class ConfigLine(NamedTuple):
    """A line of YAML with a remark beside it, or without any YAML a paragraph of comment."""

    yaml: str = ""
    remark: str = ""


class ProposedLane(NamedTuple):
    cpus: CpuSet
    cap: int | None  # the cap that `init` found on these CPUs
    is_for_builds: bool
    clocks_alone: bool  # it shares no core and no cpufreq policy with other CPUs
    is_protected: bool


class Proposals(NamedTuple):
    for_lane: Callable[[ProposedLane], Iterable[ConfigLine]] = lambda _: ()
    section: Sequence[ConfigLine] = ()
    warnings: Sequence[str] = ()


class Gauge(NamedTuple):
    name: str
    help: str
    by_lane: Mapping[str, float]


class Loss(NamedTuple):
    """What is left to go by when the ledger is lost."""

    machine: Machine
    topology: Topology
    config: Config | None  # None where that cannot be read either
    named: Mapping[Key, Entry]  # an entry for each setting of this kind that the config names
    is_certain: bool  # False where hosttune may never have run on this host
    is_placed: bool  # False where the config's lanes do not fit the machine


class Recovered(NamedTuple):
    entries: Mapping[Key, Entry]
    failures: Sequence[Remark] = ()

"""The groups in resctrl: hosttune's, known by their names, and other tools'."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hosttune.cpuset import EMPTY, CpuSet
from hosttune.layout.model import Layout
from hosttune.machine import resctrl
from hosttune.machine.ports import Files
from hosttune.machine.resctrl import Mount, Schemata
from hosttune.settings.cache import shares
from hosttune.settings.cache.config import limits_of
from hosttune.topology import Topology

PREFIX = "hosttune-"


@dataclass(frozen=True)
class Group:
    cpus: CpuSet
    schemata: Schemata


@dataclass(frozen=True)
class Reading:
    mount: Mount
    own: Mapping[str, Group]
    others: Sequence[str]  # those that use up one of the processor's slots
    held: Mapping[str, CpuSet]  # by the other tools' groups
    with_tasks: Sequence[str]  # other tools' groups that hold tasks, wherever those run


def group_name(lane: str) -> str:
    return PREFIX + lane


def own_names(files: Files) -> list[str]:
    return [name for name in resctrl.group_names(files) if name.startswith(PREFIX)]


class Allotment:
    """Which lanes get a group, and what each is to hold."""

    def __init__(self, reading: Reading, layout: Layout, topology: Topology) -> None:
        self.reading, mount = reading, reading.mount
        lanes = [
            lane
            for lane in layout.as_lent().lanes
            if any(shares.offers(mount, key) for key in limits_of(lane).texts())
        ]
        self.schemata = shares.schemata_by_lane(lanes, mount, topology)
        # Where the processor's slots run short, a lane that has a group keeps it.
        lanes.sort(key=lambda lane: group_name(lane.name) not in reading.own)
        slots = max(0, mount.most_groups - 1 - len(reading.others))
        self.lanes, self.crowded_out = lanes[:slots], lanes[slots:]
        held = CpuSet.union(reading.held.values())
        self.cpus = {lane.name: lane.cpus - held for lane in self.lanes}
        wanted = {group_name(lane.name) for lane in self.lanes}
        self.unwanted = [name for name in reading.own if name not in wanted]
        self.has_room = len(wanted) + len(self.unwanted) <= slots  # for the old groups and the new

    def leaving(self, name: str) -> CpuSet:
        """The group's CPUs that no limited lane has now."""
        group = self.reading.own.get(name)
        return group.cpus - CpuSet.union(self.cpus.values()) if group else EMPTY


def read_groups(files: Files) -> Reading | None:
    """None where resctrl is not mounted."""
    if not (mount := resctrl.read_mount(files)):
        return None
    others = _other_names(files)
    return Reading(
        mount=mount,
        own={name: read_group(files, name) for name in own_names(files)},
        others=others,
        held=held_by_others(files),
        with_tasks=[name for name in others if resctrl.first_task(files, name)],
    )


def read_group(files: Files, name: str) -> Group:
    return Group(resctrl.read_cpus(files, name), resctrl.read_schemata(files, name))


def held_by_others(files: Files) -> dict[str, CpuSet]:
    """A monitor would lose a CPU too, when that leaves the default group."""
    names = (*_other_names(files), *resctrl.monitor_names(files))
    return {name: resctrl.read_cpus(files, name) for name in names}


def _other_names(files: Files) -> list[str]:
    return [name for name in resctrl.live_groups(files) if not name.startswith(PREFIX)]

"""The groups in resctrl: hosttune's, known by their names, and other tools'."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hosttune.cpuset import CpuSet
from hosttune.machine import resctrl
from hosttune.machine.ports import Files
from hosttune.machine.resctrl import Mount, Schemata

PREFIX = "hosttune-"


class Group(NamedTuple):
    cpus: CpuSet
    schemata: Schemata


class Reading(NamedTuple):
    mount: Mount
    own: Mapping[str, Group]
    others: Sequence[str]  # those that use up one of the processor's slots
    held: Mapping[str, CpuSet]  # by the other tools' groups
    with_tasks: Sequence[str]  # other tools' groups that hold tasks, wherever those run


def group_name(lane: str) -> str:
    return PREFIX + lane


def own_names(files: Files) -> list[str]:
    return [name for name in resctrl.group_names(files) if name.startswith(PREFIX)]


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

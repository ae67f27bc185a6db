"""How well each lane is shielded just now."""

from collections.abc import Iterator
from typing import NamedTuple

from hosttune.cpuset import CpuSet
from hosttune.layout.model import Lane
from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS
from hosttune.settings.shield.engine import DOCKER_CGROUPS
from hosttune.settings.shield.managers import Manager
from hosttune.settings.shield.strangers import Strangers, unit_of

SHARED, SEALED, GUARDED, LEAKING, UNKNOWN = "shared", "sealed", "guarded", "leaking", "unknown"


class ManagedGuest(NamedTuple):
    cgroup: str
    manager: Manager
    cpus: CpuSet


def mixed_slices(strangers: Strangers, lane: Lane) -> list[str]:
    """The cgroups in which a newborn may run on the lane until the daemon has caught it."""
    return [
        node.cgroup
        for node in strangers.nodes
        if node.is_mixed
        and (node.needs | node.allowed) & lane.cpus
        and node.cgroup not in DOCKER_CGROUPS
    ]


def managed_guests(strangers: Strangers, lane: Lane) -> Iterator[ManagedGuest]:
    """Those that another manager lets run on the lane."""
    for parent, manager in strangers.managed.items():
        for cgroup in manager.guests(strangers.files, parent):
            if cpus := cgroups.effective(strangers.files, cgroup, CPUS) & lane.cpus:
                yield ManagedGuest(cgroup, manager, cpus)


def intruders(strangers: Strangers, lane: Lane) -> list[str]:
    """The strangers, and other lanes' tenants, that the kernel lets run on the lane just now."""
    nodes = (n for n in strangers.nodes if n.lane != lane and not n.is_mixed)
    suspects = [*(node.cgroup for node in nodes), *strangers.undecided, *strangers.unprintable]
    mixed = {node.cgroup for node in strangers.nodes}
    others = {
        c.cgroup: c.subject for c in strangers.claims.all if c.subject and c.lane != lane.name
    }
    suspects += (cgroup for cgroup in others if cgroup not in mixed)
    on_lane = [
        cgroup
        for cgroup in suspects
        if cgroups.populated(strangers.files, cgroup)
        and cgroups.effective(strangers.files, cgroup, CPUS) & lane.cpus
    ]
    on_lane += (guest.cgroup for guest in managed_guests(strangers, lane))
    return [others.get(c) or strangers.subject(c, bool(unit_of(c))) for c in on_lane]

"""How well each lane is shielded just now."""

from collections.abc import Iterator
from typing import NamedTuple

from hosttune.cpuset import CpuSet
from hosttune.kinds import CONTAINERS, SHIELD, UNITS, VMS
from hosttune.layout.model import Lane
from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS, Files
from hosttune.settings.shield.managers import Manager
from hosttune.settings.shield.strangers import Strangers, unit_of
from hosttune.tenants import direct_pins
from hosttune.tenants.borrowers import without_loan
from hosttune.tenants.starts import Need, Starts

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
        if node.is_mixed and (node.needs | node.allowed) & lane.cpus
    ]


def lost_at_reload(strangers: Strangers, lane: Lane) -> list[str]:
    """Those that a reload of systemd lets onto the lane, or out of it, until the daemon heals."""
    files, names = strangers.files, []
    if not cgroups.lets_cpusets_empty(files):
        return []
    containers = strangers.scopes.source.found.values() if strangers.scopes else ()
    direct = {tenant.cgroup for _, tenant, _ in containers if tenant.direct}
    for key, entry in strangers.context.ledger.entries.items():
        is_direct = key.kind in (SHIELD, VMS) or (key.kind == CONTAINERS and entry.cgroup in direct)
        if is_direct and key.setting == CPUS and entry.wanted and entry.cgroup:
            now = _runs_on(files, entry.cgroup)
            gained = now and direct_pins.after_reload(files, entry.cgroup) - now
            if gained - lane.cpus if entry.lane == lane.name else gained & lane.cpus:
                names.append(str(strangers.subject(entry.cgroup, is_unit=False)))
    return names


def _runs_on(files: Files, cgroup: str) -> CpuSet:
    return cgroups.effective(files, direct_pins.holder(files, cgroup), CPUS)


def has_docker_on(strangers: Strangers, lane: Lane) -> bool:
    starts = strangers.starts
    return any(starts.found_cpus(cgroup) & lane.cpus for cgroup in starts.free_dockers)


def kept_starts(starts: Starts, open_cpus: CpuSet) -> list[Need]:
    """Those whose pin is wider than the config says, so that they can start."""
    return [*starts.of_strangers(open_cpus), *starts.of_tenants(UNITS), *starts.of_tenants(VMS)]


def strays(strangers: Strangers, lane: Lane) -> list[str]:
    """The lane's own tenants that may run outside it."""
    needs = kept_starts(strangers.starts, strangers.open)
    own = (need for need in needs if need.lane and need.lane.name == lane.name)
    return [*dict.fromkeys(str(need.subject) for need in own if need.setting == CPUS)]


def managed_guests(strangers: Strangers, lane: Lane) -> Iterator[ManagedGuest]:
    """Those that another manager lets run on the lane."""
    for parent, manager in strangers.managed.items():
        for cgroup in manager.guests(strangers.files, parent):
            if cpus := manager.reach(strangers.files, cgroup) & lane.cpus:
                yield ManagedGuest(cgroup, manager, cpus)


def intruders(strangers: Strangers, lane: Lane) -> list[str]:
    """The strangers, and other lanes' tenants, that the kernel lets run on the lane just now."""
    nodes = (
        n for n in strangers.nodes if not n.is_mixed and (not n.lane or n.lane.name != lane.name)
    )
    suspects = [*(node.cgroup for node in nodes), *strangers.undecided, *strangers.unprintable]
    mixed = {node.cgroup for node in strangers.nodes}
    others = {
        c.cgroup: c.subject for c in strangers.claims.all if c.subject and c.lane != lane.name
    }
    suspects += (cgroup for cgroup in others if cgroup not in mixed)
    context = strangers.context
    lanes = {c.cgroup: context.layout.lane(c.lane) for c in strangers.claims.all if c.subject}
    lanes |= {node.cgroup: node.lane for node in strangers.nodes}
    on_lane = [
        cgroup
        for cgroup in suspects
        if cgroup not in strangers.starts.free_dockers
        and cgroups.populated(strangers.files, cgroup)
        and without_loan(context, cgroup, lanes.get(cgroup), _runs_on(strangers.files, cgroup))
        & lane.cpus
    ]
    on_lane += (guest.cgroup for guest in managed_guests(strangers, lane))
    names = [others.get(c) or strangers.subject(c, bool(unit_of(c))) for c in on_lane]
    # These count even while they are stopped, since nothing will move them once they start.
    needs = kept_starts(strangers.starts, strangers.open)
    names += (need.subject for need in needs if need.setting == CPUS and need.wants & lane.cpus)
    return [*dict.fromkeys(map(str, names))]

"""Which cgroups the shield pins. A slice stands for everything in it that nothing else claims."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from hosttune.config.model import SLICE_ROOT
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.layout.model import Lane
from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS, Files
from hosttune.tenants.claims import Claims

LANES_CGROUP = f"/{SLICE_ROOT}"
# These are pinned even before they exist, so that a first login or VM is confined from its birth.
USUAL_SLICES = (f"/{cgroups.DEFAULT_SLICE}", "/user.slice", f"/{cgroups.MACHINE_SLICE}")


@dataclass(frozen=True)
class Node:
    cgroup: str
    allowed: CpuSet  # the CPUs of whatever is in it and has no claim
    needs: CpuSet = EMPTY  # the CPUs of the claims in it
    lane: Lane | None = None  # None for strangers
    is_named: bool = False  # the lane names this very slice
    bound: CpuSet = EMPTY  # `allowed`, less what the own pins of the slices above it leave out
    isolated: CpuSet = EMPTY  # the part of `allowed` that it has only since it asks for it

    @property
    def is_mixed(self) -> bool:
        return not self.needs <= self.allowed


def walk(
    children: Callable[[str], Iterable[str]],
    claims: Claims,
    open_cpus: CpuSet,
    mixed_slices: Mapping[str, Lane],
    isolated_pins: Mapping[str, CpuSet],
) -> Iterator[Node]:
    """Parents come before their children. Only a mixed node has any."""

    def below(parent: str, allowed: CpuSet, lane: Lane | None) -> Iterator[Node]:
        for cgroup in children(parent):
            if cgroup == LANES_CGROUP:
                yield from below(cgroup, allowed, lane)
            elif cgroup not in claims.tenants and cgroup not in claims.released:
                isolated = isolated_pins.get(cgroup, EMPTY)
                own = allowed | isolated
                node = Node(cgroup, own, claims.needs(cgroup), lane, isolated=isolated)
                if node.is_mixed and _is_one_workload(cgroup, claims):
                    node = replace(node, allowed=own | node.needs)
                yield node
                yield from below(cgroup, own, lane) if node.is_mixed else ()

    if open_cpus:
        yield from below("", open_cpus, None)
    for name, lane in mixed_slices.items():
        cgroup = cgroups.slice_cgroup(name)
        yield Node(cgroup, lane.cpus, claims.needs(cgroup), lane, is_named=True)
        yield from below(cgroup, lane.cpus, lane)


def _is_one_workload(cgroup: str, claims: Claims) -> bool:
    """A service or a VM that needs more CPUs to start needs them in all its own cgroups."""
    is_workload = cgroup.endswith((".service", ".scope", ".libvirt-qemu"))
    return is_workload and not claims.is_around_another(cgroup)


def own_pins_inside(files: Files, cgroup: str) -> Iterator[tuple[str, CpuSet]]:
    """The topmost cgroups below this one that ask for CPUs of their own."""
    for child in cgroups.children(files, cgroup):
        if own := cgroups.requested(files, child, CPUS):
            yield child, own
        elif child.endswith(".slice"):
            yield from own_pins_inside(files, child)

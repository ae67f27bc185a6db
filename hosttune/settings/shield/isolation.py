"""The strangers that were put on isolated CPUs on purpose.

`isolcpus` keeps a process away only through the affinity that it inherits. A cpuset replaces that,
so it may name an isolated CPU only for a stranger that asks for one.
"""

from collections.abc import Callable, Iterator

from hosttune.cpuset import EMPTY, CpuSet
from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS
from hosttune.machine.processes import affinity
from hosttune.tenants.starts import Starts


def isolated_pins(
    starts: Starts, isolated: CpuSet, is_stranger: Callable[[str], bool]
) -> dict[str, CpuSet]:
    """By cgroup, those of these CPUs that its own pin or an affinity in it names."""
    pins: dict[str, CpuSet] = {}
    asked = [*_asked_below(starts, "", is_stranger), *starts.strangers_wishes()] if isolated else []
    for cgroup, cpus in asked:
        if cpus & isolated and (kept := cpus & isolated & starts.found_cpus(cgroup)):
            owner = _workload(cgroup)
            pins[owner] = pins.get(owner, EMPTY) | kept
    return pins


def _asked_below(
    starts: Starts, parent: str, is_stranger: Callable[[str], bool]
) -> Iterator[tuple[str, CpuSet]]:
    files, topology = starts.files, starts.context.topology
    for cgroup in filter(is_stranger, cgroups.children(files, parent)):
        own = starts.own_cpus(cgroup) if cgroups.requested(files, cgroup, CPUS) else EMPTY
        if not topology.online <= own:  # a release leaves every CPU, which is no pin
            yield cgroup, own
        for thread in cgroups.own_threads(files, cgroup):
            # A wider affinity cannot be told from one that a cpuset has given.
            if (cpus := affinity(files, thread)) <= topology.isolated:
                yield cgroup, cpus
        yield from _asked_below(starts, cgroup, is_stranger)


def _workload(cgroup: str) -> str:
    """The shield pins a service or a scope whole."""
    groups = reversed([cgroup, *cgroups.ancestors(cgroup)])
    return next((group for group in groups if group.endswith((".service", ".scope"))), cgroup)

"""Everything that init reads from the machine."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hosttune.cpuset import EMPTY, CpuSet
from hosttune.engine.inputs import known_topology
from hosttune.engine.store import Store
from hosttune.init.ranking import Ranking, read_ranking
from hosttune.init.tenants import FoundContainer, FoundUnit, TenantReader
from hosttune.kinds import load_all
from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS, Files, Machine
from hosttune.settings.cpufreq.files import read_firmware_limit, read_limits, read_platform
from hosttune.settings.cpufreq.model import Platform
from hosttune.tenants.matching import lane_of_slice
from hosttune.topology import Policy, Topology
from hosttune.views import Proposals


class Host(NamedTuple):
    topology: Topology
    policy_of: Mapping[int, Policy]
    clock_groups: Sequence[CpuSet]  # online CPUs that cannot have different caps
    ranking: Ranking
    caps: Mapping[int, int]  # by CPU
    containers: Sequence[FoundContainer] | None  # None where none can be pinned
    units: Sequence[FoundUnit]
    slices: Mapping[str, CpuSet]  # by lane name, the lanes' slices that hold processes
    proposals: Sequence[Proposals]  # the lines that each kind of setting writes
    warnings: Sequence[str]
    tenant_warnings: Sequence[str]


def read_host(machine: Machine) -> Host:
    files = machine.files
    topology = known_topology(machine, Store(machine).ledger)
    platform = read_platform(files, topology)
    limits = read_limits(files, topology.policies)
    caps = {
        cpu: limit
        for policy in topology.policies
        if (limit := limits.get(policy.name)) and _is_a_cap(files, policy, platform, limit)
        for cpu in policy.cpus
    }
    tenants = TenantReader(machine, topology.online)
    containers, units = tenants.containers(), tenants.units()
    warnings = [*tenants.warnings]
    proposals = [each for kind in load_all() if (each := kind.propose(machine, topology))]
    warnings += (warning for each in proposals for warning in each.warnings)
    slices = {
        lane_of_slice(name): cgroups.requested(files, cgroup, CPUS) & topology.online
        for name in cgroups.lane_slices(files)
        if lane_of_slice(name) and cgroups.populated(files, cgroup := cgroups.slice_cgroup(name))
    }
    return Host(
        topology=topology,
        policy_of={cpu: policy for policy in topology.policies for cpu in policy.cpus},
        clock_groups=_clock_groups(topology),
        ranking=read_ranking(files, topology),
        caps=caps,
        containers=containers,
        units=units,
        slices=slices,
        proposals=proposals,
        warnings=warnings,
        tenant_warnings=tenants.tenant_warnings,
    )


def _is_a_cap(files: Files, policy: Policy, platform: Platform, limit: int) -> bool:
    """The firmware's limit shows in the same file, and so does passive intel_pstate's."""
    by_percent = policy.peak * platform.max_perf_pct // 100
    if policy.driver == "intel_cpufreq" and limit >= by_percent:
        return False
    return limit != read_firmware_limit(files, policy.name)


def _clock_groups(topology: Topology) -> list[CpuSet]:
    group_of: dict[int, CpuSet] = {}
    for cpus in [core.cpus for core in topology.cores] + [p.cpus for p in topology.policies]:
        online = cpus & topology.online
        joined = CpuSet.union([online, *(group_of.get(cpu, EMPTY) for cpu in online)])
        group_of.update(dict.fromkeys(joined, joined))
    return sorted(set(group_of.values()), key=lambda group: group.lowest)

"""Everything that init reads from the machine."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from hosttune.advice.init import gpus, lane_keys
from hosttune.advice.init.proposals import Proposals
from hosttune.advice.init.tenants import FoundContainer, FoundUnit, TenantReader
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.engine.store import Store
from hosttune.machine import cgroups
from hosttune.machine.cpufreq import Platform, read_firmware_limit, read_limits, read_platform
from hosttune.machine.ports import CPUS, Files, Machine, read_number
from hosttune.machine.sysfs import CPU, policy_path
from hosttune.machine.thermometers import cpu_temperatures
from hosttune.passes.inputs import known_topology
from hosttune.tenants.matching import lane_of_slice
from hosttune.topology import Policy, Topology

# Cores within this share of each other count as equal. Firmware calibrates identical cores one by
# one, so their figures differ a little: by about 2% on NVIDIA Grace.
ALIKE_WITHIN = 0.03


@dataclass(frozen=True)
class Ranking:
    source: str  # empty where all cores rank alike
    ranks: Mapping[int, int]  # by CPU; higher is better


def read_ranking(files: Files, topology: Topology) -> Ranking:
    """The ranking from the first source that shows a real difference between the online CPUs."""
    for ranking, tolerance in _sources(files, topology):
        ranks = ranking.ranks.values()
        if ranks and min(ranks) < (1 - tolerance) * max(ranks):
            return ranking
    return Ranking("", {})


def _sources(files: Files, topology: Topology) -> Iterator[tuple[Ranking, float]]:
    def read(paths: Mapping[int, str]) -> dict[int, int]:
        return {cpu: rank for cpu, path in paths.items() if (rank := read_number(files, path))}

    policy_of = {cpu: policy for policy in topology.policies for cpu in policy.cpus}
    preferred = {
        cpu: policy_path(policy.name, "amd_pstate_prefcore_ranking")
        for cpu, policy in policy_of.items()
    }
    # amd-pstate gives an order and not a speed, so even its smallest difference counts.
    yield Ranking("amd-pstate's ranking", read(preferred)), 0
    for source, file in (("CPPC", "acpi_cppc/highest_perf"), ("capacity", "cpu_capacity")):
        paths = {cpu: f"{CPU}/cpu{cpu}/{file}" for cpu in topology.online}
        yield Ranking(source, read(paths)), ALIKE_WITHIN
    yield Ranking("peak clock", {cpu: p.peak for cpu, p in policy_of.items()}), ALIKE_WITHIN


@dataclass(frozen=True)
class Host:
    topology: Topology
    policy_of: Mapping[int, Policy]
    clock_groups: Sequence[CpuSet]  # online CPUs that cannot have different caps
    ranking: Ranking
    caps: Mapping[int, int]  # by CPU
    containers: Sequence[FoundContainer] | None  # None where none can be pinned
    units: Sequence[FoundUnit]  # those that have a pin
    unpinned_services: Sequence[FoundUnit]
    slices: Mapping[str, CpuSet]  # by lane name, the lanes' slices that hold processes
    celsius: float  # of the CPU; 0 where it has no sensor
    proposals: Sequence[Proposals]  # the lines that each kind of setting writes
    warnings: Sequence[str]
    tenant_warnings: Sequence[str]

    def with_siblings(self, cpus: CpuSet) -> CpuSet:
        """Every thread of the cores that these CPUs are on."""
        return CpuSet.union(core.cpus for core in self.topology.cores if core.cpus & cpus)

    def with_shared_clocks(self, cpus: CpuSet) -> CpuSet:
        """These CPUs, and all that must have the same cap."""
        return CpuSet.union(group for group in self.clock_groups if group & cpus)

    def clocks_alone(self, cpus: CpuSet) -> bool:
        return self.with_shared_clocks(cpus) <= cpus

    def lowest_cap(self, cpus: CpuSet) -> int:
        """0 where none of them is capped."""
        return min((self.caps[cpu] for cpu in cpus if cpu in self.caps), default=0)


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
    proposals = [lane_keys.propose(machine, topology), gpus.propose(machine)]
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
        units=[unit for unit in units if unit.pin],
        unpinned_services=[unit for unit in units if not unit.pin],
        slices=slices,
        celsius=max(filter(None, cpu_temperatures(files)), default=0.0),
        proposals=proposals,
        warnings=[*tenants.warnings, *(line for each in proposals for line in each.warnings)],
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

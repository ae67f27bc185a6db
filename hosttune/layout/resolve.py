"""Config + Topology -> Layout."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from hosttune.config.load import in_file_order
from hosttune.config.model import LOCAL, Config, GpuKey, LaneConfig
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete, Problem, Refused
from hosttune.layout import cpufreq
from hosttune.layout.model import Absence, Lane, Layout
from hosttune.layout.placement import Placement
from hosttune.ledger import CONTAINERS, FREQUENCY, UNITS
from hosttune.topology import NOWHERE, Modes, Policy, Topology

LANE_KINDS = frozenset({FREQUENCY, CONTAINERS, UNITS})


class Facts(NamedTuple):
    """What is read from the machine only where the config asks about it."""

    gpu_nodes: Mapping[GpuKey, int]
    modes: Mapping[str, Modes]  # by policy
    owned_modes: Collection[str]
    was_applied: bool = False  # a pass has accepted this very config on this machine
    set_before: Collection[tuple[str, str, str]] = ()  # policy, setting, value
    gpu_memory: CpuSet = EMPTY  # the nodes that are GPUs' memory, without which CUDA fails


class Unplaceable(Incomplete):
    """The lanes cannot be worked out on this machine as it is now."""


def resolve(config: Config, topology: Topology, facts: Facts) -> Layout:
    placement = Placement(config.lanes, topology, facts.gpu_nodes)
    core_of = {cpu: number for number, core in enumerate(topology.cores) for cpu in core.cpus}
    policy_of = {cpu: policy for policy in topology.policies for cpu in policy.cpus}
    configs = {lane.name: lane for lane in config.lanes}
    lanes = [
        _lane(lane, placement.cpus[lane.name], topology, core_of, facts) for lane in config.lanes
    ]
    refusals = [*placement.refusals, *cpufreq.split_groups(lanes, configs, topology)]
    absent: list[Absence] = []
    for lane in lanes:
        own = configs[lane.name]
        policies = [
            *{policy_of[c].name: policy_of[c] for c in lane.cpus if c in policy_of}.values()
        ]
        refusals += _memory_problems(lane, own, topology)
        refusals += cpufreq.cap_out_of_range(lane, own, policies)
        for policy in policies if lane.governor or lane.energy_preference else ():
            ours = policy.name in facts.owned_modes
            modes = facts.modes[policy.name]
            for setting, problem in cpufreq.modes_not_offered(lane, own, modes, ours):
                was_set = (policy.name, setting, getattr(lane, setting)) in facts.set_before
                if (was_set or facts.was_applied) and cpufreq.some_driver_offers(lane, setting):
                    absent.append(_no_longer_offered(problem, policy))
                else:
                    refusals.append(problem)
        absent += _absences(lane, own, CpuSet(cpu for cpu in lane.cpus if cpu not in policy_of))
    if refusals:
        raise Refused(in_file_order(refusals))
    if placement.unknowns:
        raise Unplaceable(placement.unknowns)
    return Layout(config.digest, tuple(lanes), config.gpus, tuple(dict.fromkeys(absent)))


def _lane(
    config: LaneConfig, cpus: CpuSet, topology: Topology, core_of: Mapping[int, int], facts: Facts
) -> Lane:
    online = cpus & topology.online
    cores = CpuSet(core_of[cpu] for cpu in online)
    nodes = CpuSet({topology.cores[number].node for number in cores} - {NOWHERE})
    memory = config.memory_nodes
    local = nodes & topology.memory_nodes if memory == LOCAL else EMPTY
    return Lane(
        name=config.name,
        cpus=online,
        offline=cpus - online,
        cores=cores,
        nodes=nodes,
        memory_nodes=memory if isinstance(memory, CpuSet) else local and local | facts.gpu_memory,
        max_frequency=config.max_frequency,
        governor=config.governor,
        energy_preference=config.energy_preference,
        containers=tuple(config.containers),
        other_containers=config.other_containers,
        units=tuple(config.units),
    )


def _memory_problems(lane: Lane, config: LaneConfig, topology: Topology) -> Iterator[Problem]:
    offer = f"nodes with memory: {topology.memory_nodes}"
    if lacking := lane.memory_nodes - topology.memory_nodes:
        yield Problem(f"node {lacking} has no memory", offer, config.places["memory_nodes"])
    elif config.memory_nodes and lane.cpus and not lane.memory_nodes and not lane.offline:
        what = "the lane's CPUs are in no node with memory"
        yield Problem(what, f"write a list; {offer}", config.places["memory_nodes"])


def _no_longer_offered(problem: Problem, policy: Policy) -> Absence:
    """A change of the driver's mode must not cost the host its caps and pins."""
    what = f"{problem.what} now that it is {policy.driver}, so this key is skipped"
    return Absence(frozenset({FREQUENCY}), problem._replace(what=what))


def _absences(lane: Lane, config: LaneConfig, without_cpufreq: CpuSet) -> Iterator[Absence]:
    if lane.offline and not lane.cpus:
        what = f"every CPU of the lane ({lane.offline}) is offline, so its tenants are left alone"
        problem = Problem(what, "bring one online, or move the lane", config.extent_place)
        yield Absence(LANE_KINDS, problem)
    for setting in cpufreq.SETTINGS:
        if without_cpufreq and getattr(lane, setting):
            what = f"CPUs {without_cpufreq} have no cpufreq driver"
            fix = "load one, or remove the key (most virtual machines have none)"
            yield Absence(frozenset({FREQUENCY}), Problem(what, fix, config.places[setting]))

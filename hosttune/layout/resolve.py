"""Config + Topology -> Layout."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hosttune.config.model import LOCAL, Config, GpuKey, LaneConfig, is_glob
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete, Problem
from hosttune.kinds import LANE_KINDS
from hosttune.layout.model import Absence, Lane, Layout
from hosttune.layout.placement import Placement
from hosttune.topology import NOWHERE, Topology


class Facts(NamedTuple):
    """What is read from the machine only where the config asks about it."""

    gpu_nodes: Mapping[GpuKey, int]
    gpu_memory: CpuSet = EMPTY  # the nodes that are GPUs' memory, without which CUDA fails


class Resolution(NamedTuple):
    layout: Layout  # incomplete if there are refusals or unknowns
    refusals: Sequence[Problem]
    unknowns: Sequence[Problem]  # what this machine cannot settle right now


class Unplaceable(Incomplete):
    """The lanes cannot be worked out on this machine as it is now."""


def resolve(config: Config, topology: Topology, facts: Facts) -> Resolution:
    placement = Placement(config.lanes, topology, facts.gpu_nodes)
    core_of = {cpu: number for number, core in enumerate(topology.cores) for cpu in core.cpus}
    lanes, refusals, absent = [], [*placement.refusals], []
    for own in config.lanes:
        lanes.append(lane := _lane(own, placement.cpus[own.name], topology, core_of, facts))
        refusals += _memory_problems(lane, own, topology)
        if lane.offline and not lane.cpus:
            what = f"every CPU of the lane ({lane.offline}) is offline"
            what += ", so its tenants are left alone"
            problem = Problem(what, "bring one online, or move the lane", own.extent_place)
            absent.append(Absence(LANE_KINDS, problem))
    layout = Layout(
        config.digest, tuple(lanes), config.sections, tuple(absent), switches=config.switches
    )
    return Resolution(layout, refusals, placement.unknowns)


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
        settings=config.settings,
        containers=tuple(config.containers),
        other_containers=config.other_containers,
        units=tuple(name for name in config.units if not is_glob(name)),
        unit_globs=tuple(filter(is_glob, config.units)),
        former_names=tuple(config.former_names),
    )


def _memory_problems(lane: Lane, config: LaneConfig, topology: Topology) -> Iterator[Problem]:
    offer = f"nodes with memory: {topology.memory_nodes}"
    if lacking := lane.memory_nodes - topology.memory_nodes:
        yield Problem(f"node {lacking} has no memory", offer, config.places["memory_nodes"])
    elif config.memory_nodes and lane.cpus and not lane.memory_nodes and not lane.offline:
        what = "the lane's CPUs are in no node with memory"
        yield Problem(what, f"write a list; {offer}", config.places["memory_nodes"])

"""Config + Topology -> the lanes' CPUs and memory nodes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from hosttune.config.model import LOCAL, Config, GpuKey, LaneConfig, is_glob
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete, Problem
from hosttune.kinds import LANE_KINDS
from hosttune.layout.model import Absence, Lane, Layout
from hosttune.layout.offers import with_offers
from hosttune.layout.placement import Placement
from hosttune.topology import NOWHERE, Topology


@dataclass(frozen=True)
class Facts:
    """What is read from the machine only where the config asks about it."""

    gpu_nodes: Mapping[GpuKey, int]
    gpu_memory: CpuSet = EMPTY


@dataclass(frozen=True)
class Resolution:
    layout: Layout  # it wants nothing yet, and is incomplete if there are refusals or unknowns
    refusals: Sequence[Problem]
    unknowns: Sequence[Problem]  # what this machine cannot settle right now
    misfits: Sequence[Problem]  # the lanes' memory nodes that it lacks, and that are left out


class Unplaceable(Incomplete):
    """The lanes cannot be worked out on this machine as it is now."""


def resolve(config: Config, topology: Topology, facts: Facts) -> Resolution:
    placement = Placement(config.lanes, topology, facts.gpu_nodes)
    bare = Layout(config.digest, tuple(map(_lane, config.lanes)), gpu_memory=facts.gpu_memory)
    layout = with_cpus(bare, placement.cpus, topology)
    lanes, misfits, absent = [], list[Problem](), []
    for lane, own in zip(layout.lanes, config.lanes, strict=True):
        misfits += _memory_problems(lane, own, topology)
        lanes.append(replace(lane, memory_nodes=lane.memory_nodes & topology.memory_nodes))
        if lane.offline and not lane.cpus:
            what = f"every CPU of the lane ({lane.offline}) is offline"
            what += ", so its tenants are left alone"
            problem = Problem(what, "bring one online, or move the lane", own.extent_place)
            absent.append(Absence(LANE_KINDS, problem))
    layout = with_offers(
        replace(layout, lanes=tuple(lanes), absent=tuple(absent)), config, topology
    )
    return Resolution(layout, placement.refusals, placement.unknowns, misfits)


def with_cpus(layout: Layout, cpus: Mapping[str, CpuSet], topology: Topology) -> Layout:
    """The layout with these lanes on these CPUs. Nothing can be lent in it."""
    core_of = {cpu: number for number, core in enumerate(topology.cores) for cpu in core.cpus}

    def placed(lane: Lane) -> Lane:
        online = cpus[lane.name] & topology.online
        cores = CpuSet(core_of[cpu] for cpu in online)
        nodes = CpuSet({topology.cores[number].node for number in cores} - {NOWHERE})
        lane = replace(
            lane, cpus=online, offline=cpus[lane.name] - online, cores=cores, nodes=nodes
        )
        if not lane.has_local_memory:
            return lane
        local = nodes & topology.memory_nodes
        return replace(lane, memory_nodes=local and local | layout.gpu_memory)

    lanes = (placed(lane) if lane.name in cpus else lane for lane in layout.lanes)
    unlent = tuple(replace(lane, borrowed=EMPTY) for lane in lanes)
    return replace(layout, lanes=unlent, offers=(), lent=EMPTY)


def _lane(config: LaneConfig) -> Lane:
    return Lane(
        name=config.name,
        memory_nodes=config.memory_nodes if isinstance(config.memory_nodes, CpuSet) else EMPTY,
        has_local_memory=config.memory_nodes == LOCAL,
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

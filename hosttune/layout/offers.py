"""Which cores each lender can lend on this machine, and in which order."""

from collections.abc import Iterator
from dataclasses import replace

from hosttune.config.keys import KIND_OF
from hosttune.config.model import Config, Lend, Patch
from hosttune.cpuset import CpuSet
from hosttune.kinds import FREQUENCY
from hosttune.layout.model import Lane, Layout, Offer, Portion
from hosttune.topology import Topology


def with_offers(layout: Layout, config: Config, topology: Topology) -> Layout:
    offers = tuple(
        _offer(layout.require_lane(lane.name), lane.lend, config, topology)
        for lane in config.lanes
        if lane.lend
    )
    return replace(layout, offers=offers)


def whole_cores(lane: Lane, topology: Topology) -> list[CpuSet]:
    """The scheduler spreads no work to an isolated CPU, so such a core does not count."""
    cores = (topology.cores[number].cpus & topology.online for number in lane.cores)
    return [cpus for cpus in cores if cpus <= lane.cpus - topology.isolated]


def _offer(lender: Lane, lend: Lend, config: Config, topology: Topology) -> Offer:
    clock_alike = all(_clocks(p, lender.name) == _clocks(p, lend.to) for p in config.patches)
    shared_clocks = [] if clock_alike else [policy.cpus for policy in topology.policies]
    room, portions = len(lender.cores) - lend.spare, []
    for portion in _portions(whole_cores(lender, topology), shared_clocks):
        if (room := room - portion.cores) < 0:
            break
        portions.append(portion)
    return Offer(lender.name, lend.to, len(lender.cores), lend.spare, tuple(portions), lend.place)


def _clocks(patch: Patch, lane: str) -> dict[str, object]:
    wants = patch.lanes.get(lane, {}).items()
    return {key: want.value for key, want in wants if KIND_OF[key] == FREQUENCY}


def _portions(cores: list[CpuSet], shared_clocks: list[CpuSet]) -> Iterator[Portion]:
    """Last core first. Cores that share a clock go together, or not at all."""
    left = CpuSet.union(cores)
    for core in reversed(cores):
        cpus = core | CpuSet.union(clock for clock in shared_clocks if clock & core)
        members = [each for each in cores if each & cpus]
        if cpus <= left and cpus == CpuSet.union(members):
            left -= cpus
            yield Portion(cpus, len(members))

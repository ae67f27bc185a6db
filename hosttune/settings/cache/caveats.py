"""Where a ceiling is set, but does less or more than its figure suggests."""

from collections.abc import Iterator

from hosttune.cpuset import CpuSet
from hosttune.errors import listed
from hosttune.layout.model import Lane
from hosttune.machine.ports import CPUS
from hosttune.machine.resctrl import BANDWIDTH, L3_RESOURCES, MIB, PERCENT, Mount, Schemata
from hosttune.quantities import WHOLE, format_rate
from hosttune.settings.cache import shares
from hosttune.settings.cache.config import MAX_BANDWIDTH, NONE, limits_of
from hosttune.settings.cache.reading import Reading
from hosttune.topology import Topology


def caveats(
    lane: Lane, schemata: Schemata, reading: Reading, topology: Topology
) -> Iterator[tuple[str, str]]:
    """At most one note for each setting of the lane's group."""
    mount = reading.mount
    for key, ceiling in limits_of(lane).texts().items():
        if not shares.offers(mount, key):
            continue
        if shares.describe(schemata, key, mount) == NONE:
            found = ["limits nothing, since resctrl's default group has no more"]
        else:
            explain = _of_bandwidth if key == MAX_BANDWIDTH else _of_cache
            found = [*explain(lane, schemata, mount, topology)]
        if found:
            yield key, f"{key} {ceiling} of lane {lane.name} {', and '.join(found)}"
    if reading.with_tasks:
        whose = f"another tool has put into group {listed(reading.with_tasks)}"
        yield CPUS, f"the ceilings of lane {lane.name} do not hold for tasks that {whose}"


def _of_cache(lane: Lane, schemata: Schemata, mount: Mount, topology: Topology) -> Iterator[str]:
    fewest = min(mask.bit_count() for cell, mask in schemata.items() if cell[0] in L3_RESOURCES)
    if mount.ways and fewest * WHOLE < limits_of(lane).cache * mount.ways.total:
        is_rounded = fewest == shares.ways_for(limits_of(lane), mount.ways)
        why = "is rounded down to" if is_rounded else "is cut by resctrl's default group to"
        yield f"{why} {fewest} of {mount.ways.total} ways"
    outside = shares.caches_under(topology.online - lane.cpus, topology)
    if lane.cpus and not outside & shares.caches_under(lane.cpus, topology):
        yield "helps no neighbour, since no other CPU shares the lane's L3"


def _of_bandwidth(
    lane: Lane, schemata: Schemata, mount: Mount, topology: Topology
) -> Iterator[str]:
    if not (bandwidth := mount.bandwidth):
        return
    limits, steps = limits_of(lane), shares.steps_for(limits_of(lane), bandwidth)
    lowest = min(value for cell, value in schemata.items() if cell[0] == BANDWIDTH)
    is_percent = bandwidth.step == PERCENT
    text = f"{lowest}%" if is_percent else format_rate(lowest * bandwidth.step)
    if bandwidth.step == MIB:  # less than a MiB is not worth a word
        is_rounded = lowest < limits.bandwidth_rate // MIB
    else:
        is_rounded = text != limits.texts()[MAX_BANDWIDTH]
    if lowest < steps:
        yield f"is cut by resctrl's default group to {text}"
    elif is_rounded:
        yield f"is rounded down to {text}"
    if not is_percent and (count := len(shares.caches_under(lane.cpus, topology))) > 1:
        total = format_rate(steps * bandwidth.step * count)
        yield f"holds for each of its {count} L3 caches, so the lane may use {total} in all"
    split = (core.cpus & topology.online for core in topology.cores if core.cpus & lane.cpus)
    if bandwidth.slows_whole_core and (siblings := CpuSet.union(split) - lane.cpus):
        yield f"slows CPUs {siblings} too, which share its cores"

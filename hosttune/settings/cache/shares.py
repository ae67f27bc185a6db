"""From the lanes' ceilings to their groups' schemata, and from schemata to words. No I/O.

A lane's group is the default group, narrowed. So a ceiling never gives a lane more than its CPUs
had, and never touches ways that another tool has reserved: the default group cannot hold those.
"""

from collections.abc import Sequence

from hosttune.cpuset import CpuSet
from hosttune.errors import plural
from hosttune.layout.model import Lane
from hosttune.machine.resctrl import (
    BANDWIDTH,
    L3_RESOURCES,
    MIB,
    PERCENT,
    UNLIMITED_MIB,
    Bandwidth,
    Mount,
    Schemata,
    Ways,
    is_mask,
)
from hosttune.quantities import WHOLE, format_rate, format_share
from hosttune.settings.cache.config import MAX_CACHE, NONE, Limits, limits_of
from hosttune.topology import Topology


def offers(mount: Mount, key: str) -> bool:
    return bool(mount.ways if key == MAX_CACHE else mount.bandwidth)


def ways_for(limits: Limits, ways: Ways) -> int:
    return limits.cache * ways.total // WHOLE


def steps_for(limits: Limits, bandwidth: Bandwidth) -> int:
    """Rounded down, because the kernel would round a ceiling up."""
    if bandwidth.step != PERCENT:
        return _rounded_down(limits.bandwidth_rate // bandwidth.step, bandwidth)
    percent = limits.bandwidth_share * 100 // WHOLE
    return percent if percent == 100 else _rounded_down(percent, bandwidth)


def _rounded_down(steps: int, bandwidth: Bandwidth) -> int:
    return steps - steps % bandwidth.granularity


def widest(mount: Mount) -> Schemata:
    """The default group's values, as a lane's group can be given them."""
    if not (bandwidth := mount.bandwidth) or bandwidth.step != MIB:
        return mount.default
    return {
        cell: max(bandwidth.lowest, _rounded_down(v, bandwidth)) if cell[0] == BANDWIDTH else v
        for cell, v in mount.default.items()
    }


def caches_under(cpus: CpuSet, topology: Topology) -> set[int]:
    return {core.l3 for core in topology.cores if core.cpus & cpus}


def schemata_by_lane(
    lanes: Sequence[Lane], mount: Mount, topology: Topology
) -> dict[str, Schemata]:
    """Each has values for every cache, so they hold wherever the lane's CPUs go."""
    found: dict[str, Schemata] = {}
    # With the offline CPUs, so that hotplug moves no mask.
    caches = {lane.name: caches_under(lane.cpus | lane.offline, topology) for lane in lanes}
    sharing: list[str] = []
    for lane in lanes:
        limits, schemata = limits_of(lane), dict(widest(mount))
        neighbours = [found[name] for name in sharing if caches[name] & caches[lane.name]]
        for cell, allowed in widest(mount).items():
            if cell[0] in L3_RESOURCES and limits.cache and mount.ways:
                taken = CpuSet.union(CpuSet(mask=other[cell]) for other in neighbours).mask
                schemata[cell] = _mask(ways_for(limits, mount.ways), allowed, taken, mount.ways)
            elif cell[0] == BANDWIDTH and mount.bandwidth:
                schemata[cell] = min(allowed, steps_for(limits, mount.bandwidth) or allowed)
        found[lane.name] = schemata
        sharing += [lane.name] if 0 < limits.cache < WHOLE else []
    return found


def _mask(count: int, allowed: int, taken: int, ways: Ways) -> int:
    """Neighbouring ways, as Intel demands, and if possible not another lane's or the devices'."""
    if allowed.bit_count() <= count:
        return allowed
    for width in range(count, 0, -1):
        runs = (((1 << width) - 1) << start for start in range(ways.total - width + 1))
        if fitting := [run for run in runs if run & allowed == run]:
            return min(
                fitting,
                key=lambda run: ((run & taken).bit_count(), (run & ways.of_devices).bit_count()),
            )
    return allowed


def part(schemata: Schemata, key: str, mount: Mount) -> Schemata:
    """The values that this key answers for: every mask, or every bandwidth."""
    values = {cell: v for cell, v in schemata.items() if is_mask(cell[0]) == (key == MAX_CACHE)}
    if key != MAX_CACHE and mount.bandwidth and mount.bandwidth.step == PERCENT:
        # The kernel rounds 100 up too, where its steps do not divide it.
        return {cell: min(value, 100) for cell, value in values.items()}
    if key != MAX_CACHE and mount.bandwidth and mount.bandwidth.step == MIB:
        # A new group has no limit, and this is as near to that as a write can safely come.
        top = _rounded_down(UNLIMITED_MIB, mount.bandwidth)
        return {cell: min(value, top) for cell, value in values.items()}
    return values


def describe(schemata: Schemata, key: str, mount: Mount) -> str:
    """As the config would say it. Values that differ from cache to cache are all given."""
    resources = L3_RESOURCES if key == MAX_CACHE else (BANDWIDTH,)
    values, default = part(schemata, key, mount), part(widest(mount), key, mount)
    texts = (
        NONE if value == default.get(cell) else _describe_value(value, key, mount)
        for cell, value in values.items()
        if cell[0] in resources
    )
    return " / ".join(dict.fromkeys(texts)) or NONE


def _describe_value(value: int, key: str, mount: Mount) -> str:
    if key == MAX_CACHE and mount.ways:
        share = format_share(value.bit_count() * WHOLE // max(1, mount.ways.total))
        return f"{share} in {plural('way', value.bit_count())} {CpuSet(mask=value) or NONE}"
    if mount.bandwidth and mount.bandwidth.step != PERCENT:
        return format_rate(value * mount.bandwidth.step)
    return f"{value}%"

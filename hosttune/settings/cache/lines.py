"""What `status`, `init` and the metrics say of the ceilings."""

from collections.abc import Iterator
from contextlib import suppress

from hosttune.control import Situation
from hosttune.errors import BadValue, Incomplete
from hosttune.kinds import CACHE
from hosttune.layout.model import Lane
from hosttune.ledger import Ledger
from hosttune.machine import resctrl
from hosttune.machine.ports import Files
from hosttune.machine.sysfs import read_cpuinfo
from hosttune.quantities import WHOLE, parse_rate, parse_share
from hosttune.settings.cache import shares
from hosttune.settings.cache.config import MAX_BANDWIDTH, MAX_CACHE, limits_of
from hosttune.settings.cache.groups import Groups
from hosttune.settings.cache.planning import Planner
from hosttune.settings.cache.reading import group_name
from hosttune.settings.cache.refusals import MOUNT_COMMAND
from hosttune.views import (
    BAD,
    GOOD,
    ConfigLine,
    Gauge,
    LaneStatus,
    Proposals,
    ProposedLane,
    Row,
    StatusPart,
)

_GAUGES = {
    "lane_max_cache_ratio": "The share of each L3 cache that a lane may fill.",
    "lane_max_bandwidth_ratio": "A lane's ceiling on memory bandwidth, where it is a percentage.",
    "lane_max_bandwidth_bytes_per_second": "Likewise where it is a rate, for each L3 cache.",
}


def status(situation: Situation) -> StatusPart:
    planner = next((c.planner for c in situation.plans if isinstance(c, Groups)), None)
    lanes = {}
    for lane in situation.context.layout.lanes:
        limits = limits_of(lane)
        lanes[lane.name] = LaneStatus(
            rows=[_row(lane, key, text, planner) for key, text in limits.texts().items()],
            fields={
                "max_cache_percent": limits.cache * 100 / WHOLE or None,
                "max_bandwidth_percent": limits.bandwidth_share * 100 / WHOLE or None,
                "max_bandwidth_bytes_per_second": limits.bandwidth_rate or None,
            },
        )
    return StatusPart(lanes)


def _row(lane: Lane, key: str, ceiling: str, planner: Planner | None) -> Row:
    is_rate = key == MAX_BANDWIDTH and limits_of(lane).bandwidth_rate
    label = "L3 cache" if key == MAX_CACHE else "bandwidth"
    text = f"at most {ceiling}" + " for each L3 cache" * bool(is_rate)
    group = planner.reading.own.get(group_name(lane.name)) if planner else None
    if not (planner and group and shares.offers(planner.mount, key)):
        return label, BAD, f"{text}, but it is not in force"
    mount, wanted = planner.mount, planner.schemata[lane.name]
    if shares.part(group.schemata, key, mount) != shares.part(wanted, key, mount):
        return (
            label,
            BAD,
            f"{text}, but its group has {shares.describe(group.schemata, key, mount)}",
        )
    if missing := lane.cpus - group.cpus:
        return label, BAD, f"{text}, but not on CPUs {missing}"
    return label, GOOD, text


def propose(files: Files) -> Proposals:
    lines, remark = [], "With ceilings, a build leaves cache and memory bandwidth to its neighbours"
    with suppress(Incomplete):  # they are only suggestions
        if mount := resctrl.read_mount(files):
            lines += [f"# {MAX_CACHE}: 50%"] if mount.ways else []
            if mount.bandwidth:
                is_percent = mount.bandwidth.step == resctrl.PERCENT
                lines.append(f"# {MAX_BANDWIDTH}: {'50%' if is_percent else '20 GB/s'}")
        elif resctrl.is_in_kernel(files) and "cat_l3" in read_cpuinfo(files, "flags").split():
            lines, remark = [f"# {MAX_CACHE}: 50%"], f"{remark}. They need `{MOUNT_COMMAND}`"

    def for_lane(lane: ProposedLane) -> Iterator[ConfigLine]:
        if lane.is_for_builds and lines:
            yield ConfigLine(remark=f"{remark}:")
            yield from map(ConfigLine, lines)

    return Proposals(for_lane)


def gauges(ledger: Ledger) -> Iterator[Gauge]:
    """An entry's `wanted` starts with the ceiling as the config has it."""
    cache, share, rate = figures = [dict[str, float]() for _ in _GAUGES]
    for key, entry in ledger.of_kind(CACHE):
        ceiling = entry.wanted.rpartition(" ")[0]
        with suppress(BadValue):  # `none`, or the entry for the CPUs
            if ceiling.endswith("%"):
                by_lane = cache if key.setting == MAX_CACHE else share
                by_lane[entry.lane] = parse_share(ceiling) / WHOLE
            else:
                rate[entry.lane] = parse_rate(ceiling, "")
    for (name, text), by_lane in zip(_GAUGES.items(), figures, strict=True):
        if by_lane:
            yield Gauge(name, text, by_lane)

"""What `status` says about the ceilings."""

from collections.abc import Sequence

from hosttune.advice.status.parts import BAD, GOOD, LaneStatus, Row, StatusPart, compared
from hosttune.change import AnyChange
from hosttune.engine.survey import Survey
from hosttune.layout.model import Lane
from hosttune.quantities import WHOLE
from hosttune.settings.cache import shares
from hosttune.settings.cache.config import MAX_BANDWIDTH, MAX_CACHE, limits_of
from hosttune.settings.cache.groups import Groups
from hosttune.settings.cache.reading import Allotment, group_name


def status(survey: Survey, differences: Sequence[AnyChange]) -> StatusPart:
    setting = compared(survey, Groups)
    groups = setting.groups if setting and setting.is_mounted else None
    lanes = {}
    for lane in survey.context.layout.lanes:
        limits = limits_of(lane)
        lanes[lane.name] = LaneStatus(
            rows=[_row(lane, key, text, groups) for key, text in limits.texts().items()],
            fields={
                "max_cache_percent": limits.cache * 100 / WHOLE or None,
                "max_bandwidth_percent": limits.bandwidth_share * 100 / WHOLE or None,
                "max_bandwidth_bytes_per_second": limits.bandwidth_rate or None,
            },
        )
    return StatusPart(lanes)


def _row(lane: Lane, key: str, ceiling: str, groups: Allotment | None) -> Row:
    is_rate = key == MAX_BANDWIDTH and limits_of(lane).bandwidth_rate
    label = "L3 cache" if key == MAX_CACHE else "bandwidth"
    text = f"at most {ceiling} for each L3 cache" if is_rate else f"at most {ceiling}"
    group = groups.reading.own.get(group_name(lane.name)) if groups else None
    if not (groups and group and shares.offers(groups.reading.mount, key)):
        return label, BAD, f"{text}, but it is not in force"
    mount, wanted = groups.reading.mount, groups.schemata[lane.name]
    if shares.part(group.schemata, key, mount) != shares.part(wanted, key, mount):
        return (
            label,
            BAD,
            f"{text}, but its group has {shares.describe(group.schemata, key, mount)}",
        )
    if missing := lane.cpus - group.cpus:
        return label, BAD, f"{text}, but not on CPUs {missing}"
    return label, GOOD, text

"""What `status` says about clocks."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from hosttune.advice.status.parts import (
    BAD,
    GOOD,
    ODD,
    LaneStatus,
    Row,
    StatusPart,
    differing,
)
from hosttune.change import AnyChange
from hosttune.config.model import CAP, FLOOR
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.engine.survey import Survey
from hosttune.layout.model import Lane
from hosttune.machine.cpufreq import UNCAPPED, read_limits, read_platform
from hosttune.quantities import format_frequency
from hosttune.settings.cpufreq.binding import outside_limits
from hosttune.settings.cpufreq.clocks import clocks
from hosttune.topology import Policy


class _OddLimit(NamedTuple):
    """CPUs whose limit is not their lane's."""

    cpus: CpuSet
    limit: int | None
    is_foreign: bool  # something else holds them lower, and a pass would leave that so


def status(survey: Survey, differences: Sequence[AnyChange]) -> StatusPart:
    files, topology = survey.context.machine.files, survey.context.topology
    platform, limits = read_platform(files, topology), read_limits(files, topology.policies)
    changing = CpuSet.union(change.cpus for change in differences if change.key.setting == CAP)
    lanes, is_held = {}, platform.max_perf_pct < 100
    layout = survey.context.layout
    for lane in (replace(each, cpus=each.cpus - layout.lent) for each in layout.lanes):
        own, policies = clocks(lane), [p for p in topology.policies if p.cpus & lane.cpus]
        odd = _odd_limits(lane, policies, limits, changing)
        is_held |= bool(odd)
        lanes[lane.name] = LaneStatus(
            first_rows=[*_cap_rows(lane, policies, odd, platform.max_perf_pct)],
            rows=[*_floor_rows(lane, differences)],
            fields={"max_frequency_khz": own.max_frequency, "min_frequency_khz": own.floor},
        )
    return StatusPart(
        lanes=lanes,
        notes=[*outside_limits(topology.policies, platform)],
        limits={c: limits[p.name] for p in topology.policies if p.name in limits for c in p.cpus},
        caveat="something else holds clocks down" if is_held else "",
    )


def _odd_limits(
    lane: Lane, policies: Sequence[Policy], limits: Mapping[str, int], changing: CpuSet
) -> list[_OddLimit]:
    cap, groups = clocks(lane).max_frequency, dict[tuple[int | None, bool], CpuSet]()
    for policy in policies:
        limit, expected = limits.get(policy.name), policy.settles_on(cap or UNCAPPED)
        reading = limit or policy.settles_on(UNCAPPED)
        if not expected <= reading <= max(expected, cap or 0):
            key = limit, reading < expected and not policy.cpus & changing
            groups[key] = groups.get(key, EMPTY) | (policy.cpus & lane.cpus)
    return [_OddLimit(cpus, *key) for key, cpus in groups.items()]


def _cap_rows(
    lane: Lane, policies: Sequence[Policy], odd: Sequence[_OddLimit], percent: int
) -> Iterator[Row]:
    if cap := clocks(lane).max_frequency:
        steps = {policy.settles_on(cap) for policy in policies if policy.steps} - {cap}
        rounded = f" (the table's step is {format_frequency(max(steps))})" if steps else ""
        yield "cap", GOOD if policies and not odd else "", format_frequency(cap) + rounded
    elif policies:
        yield "cap", "", f"none; {_peak(policies, percent)}"
    for cpus, limit, is_foreign in odd:
        now = f"limited to {format_frequency(limit)}" if limit else "uncapped"
        subject = "every core is" if cpus == lane.cpus else f"CPUs {cpus} are"
        if is_foreign:
            yield "held", ODD, f"{subject} {now} by something other than hosttune"
        else:
            yield "differs", ODD if limit else BAD, f"{subject} {now}"


def _peak(policies: Sequence[Policy], percent: int) -> str:
    fastest = max(policies, key=lambda policy: policy.ceiling)
    if not fastest.true_peak:
        return "peak unknown: the kernel scales it by each core's ranking"
    peak, why = fastest.ceiling, " while no_turbo is set" if fastest.turbo_limit else ""
    if (share := fastest.peak * percent // 100) < peak:
        peak, why = max(share, fastest.floor), f" while max_perf_pct is {percent}"
    return f"peak {format_frequency(round(peak, -4))}{why}"


def _floor_rows(lane: Lane, differences: Sequence[AnyChange]) -> Iterator[Row]:
    own = clocks(lane)
    if own.floor:
        asked = own.min_frequency or own.floor
        why = f", held down from {format_frequency(asked)} by the cap" if own.floor < asked else ""
        yield "floor", "", format_frequency(own.floor) + why
    yield from differing(lane, [change for change in differences if change.key.setting == FLOOR])

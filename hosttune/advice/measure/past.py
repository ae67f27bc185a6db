"""A measurement of a time that is over, from the week of samples."""

import math
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any, NamedTuple

from hosttune.advice.measure import rows
from hosttune.advice.measure.loads import busiest, load_figures
from hosttune.advice.measure.model import (
    DISKS,
    KILLS,
    MEMORY,
    REMAINDER,
    DiskUse,
    GpuUse,
    LaneUse,
    LoanUse,
    Measurement,
    MemoryUse,
    Owner,
    Spread,
    Stall,
    TenantUse,
)
from hosttune.advice.measure.past_queries import Columns, Queries
from hosttune.advice.measure.rows import KIB, NO_LANE
from hosttune.advice.measure.stalls import Activity, find_stalls
from hosttune.cpuset import EMPTY, CpuSet

MOST_TENANTS = 40


class Kill(NamedTuple):
    time: float
    owner: Owner
    number: int


class Past(NamedTuple):
    measurement: Measurement
    host: Columns  # each has a value for every sample
    lanes: Mapping[str, Columns]
    cards: Mapping[int, Columns]
    kills: Sequence[Kill]


def read_past(database: sqlite3.Connection, since: float, until: float) -> Past:
    queries = Queries(database, since, until)
    host, lanes, cards = queries.host, queries.lanes(), queries.cards()
    spans, places = host["seconds"], {name: queries.places(name, lanes[name]) for name in lanes}
    sums, count = queries.tenant_sums(MOST_TENANTS)
    tenants = _tenants(sums, spans)
    left_out = count - len(tenants)
    notes = [f"tenants that used less and are left out: {left_out:,}"] if left_out else []
    notes += (
        f"lane {name} moved in this time; the table has its last CPUs"
        for name, (first, last) in places.items()
        if first != last
    )
    if all(waited is None for lane in lanes.values() for waited in lane["waited"]):
        notes.append("waiting is missing, so no lane is judged: the kernel counts it with psi=1")
    measurement = Measurement(
        seconds=sum(spans),
        samples=len(spans),
        used=spread(host["used"], spans),
        clock_khz=_weighted(host["khz"], host["used"]),
        package_watts=_weighted(host["watts"], spans),
        celsius=max(_known(host["celsius"]), default=None),
        lanes=[_lane(name, lanes[name], spans, *places[name][1]) for name in _in_order(places)],
        tenants=tenants,
        gpus=[_card(number, columns) for number, columns in cards.items()],
        spinners=(),
        notes=notes,
        failures=(),
        stalls=[*_stalls(queries, lanes)],
    )
    kills = [Kill(*kill) for kill in queries.kills(lanes)]
    return Past(measurement, host, lanes, cards, kills)


def _in_order(places: Mapping[str, Sequence[tuple[CpuSet, int]]]) -> list[str]:
    """By their first CPU, and last what is in no lane."""
    return sorted(places, key=lambda name: (name == NO_LANE, [*places[name][1][0]][:1]))


def _known(values: Sequence[Any]) -> list[Any]:
    return [value for value in values if value is not None]


def _weighted(values: Sequence[float | None], weights: Sequence[float | None]) -> float | None:
    pairs = [(v, (w or 0) + 1e-6) for v, w in zip(values, weights, strict=True) if v is not None]
    return sum(v * w for v, w in pairs) / sum(w for _, w in pairs) if pairs else None


def spread(milliseconds: Sequence[float | None], spans: Sequence[float], cpus: int = 1) -> Spread:
    """Of the samples that have a value."""
    pairs = [pair for pair in zip(milliseconds, spans, strict=True) if pair[0] is not None]
    amounts = [(amount or 0) / 1000 / cpus for amount, _ in pairs]
    return Spread.of(amounts, [span for _, span in pairs]) if pairs else Spread(0.0, 0.0, 0.0)


def lane_cpu_use(lane: LaneUse, columns: Columns, spans: Sequence[float]) -> LaneUse:
    """With the figures about CPU of these samples."""
    busy = spread(columns["busy"], spans, len(lane.cpus)) if lane.cpus else None
    has_waiting = any(waited is not None for waited in columns["waited"])
    return replace(
        lane,
        used=spread(columns["used"], spans),
        waiting=min(1.0, spread(columns["waited"], spans).mean) if has_waiting else None,
        busy=busy and Spread(*(min(1.0, share) for share in vars(busy).values())),
    )


def _lane(name: str, columns: Columns, spans: Sequence[float], cpus: CpuSet, cores: int) -> LaneUse:
    def fold(how: Any, column: str) -> Any:
        return how(known) if (known := _known(columns[column])) else None

    def worst(column: str) -> float:
        return max((ms or 0) / span for ms, span in zip(columns[column], spans, strict=True))

    sums = {key: fold(sum, key) for key in ("memory_waited", "disk_waited", "read", "written")}
    sums |= {"kills": fold(sum, "kills"), "memory": fold(max, "memory")}
    sums |= {"mean_memory": fold(fmean, "memory")}
    sums |= {"worst_memory": worst("memory_waited"), "worst_disk": worst("disk_waited")}
    own = zip(spans, columns["sample"], strict=True)
    memory, disk = _load_use(sums, sum(span for span, sample in own if sample is not None))
    khz = _weighted(columns["khz"], columns["busy"])
    use = LaneUse(name or None, cores, cpus, Spread(0, 0, 0), None, None, khz, EMPTY, memory, disk)
    if (lent := fold(sum, "lent")) is not None:
        cost = fold(sum, "recalls"), fold(sum, "recall_waited") / 1000
        use = replace(use, loan=LoanUse(lent / 1000 / sum(spans), *cost))
    return lane_cpu_use(use, columns, spans)


def _load_use(sums: Mapping[str, Any], seconds: float) -> tuple[MemoryUse, DiskUse]:
    load, mean = rows.to_load(sums), sums["mean_memory"] and sums["mean_memory"] * KIB
    return (
        MemoryUse.of(load, seconds, (sums["worst_memory"] or 0) / 1000, mean),
        DiskUse.of(load, seconds, (sums["worst_disk"] or 0) / 1000),
    )


def _tenants(sums: Mapping[Owner, Mapping[str, Any]], spans: Sequence[float]) -> list[TenantUse]:
    """Only the busiest."""
    figures = {
        owner: (*load_figures(rows.to_load(own)), own["waited"] or 0, own["used"] or 0)
        for owner, own in sums.items()
    }
    kept = busiest(figures, lambda owner: owner.lane, MOST_TENANTS)
    tenants = [_tenant(owner, sums[owner], sum(spans), len(spans)) for owner in kept]
    return sorted(tenants, key=lambda t: (-t.used.mean, t.name))


def _tenant(owner: Owner, sums: Mapping[str, Any], seconds: float, samples: int) -> TenantUse:
    """In a sample that does not have it, it was not among the busiest, and counts as idle."""

    def share(column: str) -> float | None:
        return None if sums[column] is None else min(1.0, sums[column] / 1000 / seconds)

    rates = sorted(map(int, sums["rates"].split(",")), reverse=True)
    above_p95 = samples - math.ceil(0.95 * samples)
    p95 = rates[above_p95] if above_p95 < len(rates) else 0
    memory, disk = _load_use(sums, seconds)
    return TenantUse(
        name=owner.name,
        kind=owner.kind,
        lane=owner.lane,
        cgroup=sums["cgroup"] or ("/" if owner.kind == REMAINDER else ""),
        used=Spread(sums["used"] / 1000 / seconds, p95 / 1000, rates[0] / 1000),
        waiting=share("waited"),
        throttled=share("throttled"),
        cpus=CpuSet.parse_or_empty(sums["cpus"] or "") or None,
        quota=sums["quota"],
        gpus=tuple(map(int, sums["gpus"].split(","))) if sums["gpus"] else (),
        memory=memory,
        disk=disk,
    )


def _card(number: int, columns: Columns) -> GpuUse:
    percent, watts, khz = (_known(columns[name]) for name in ("percent", "watts", "khz"))
    return GpuUse(
        number=number,
        name=max(_known(columns["name"]), default=""),
        percent=Spread.of(percent, [1.0] * len(percent)) if percent else None,
        watts=fmean(watts) if watts else None,
        clock_khz=round(fmean(khz)) if khz else None,
        celsius=max(_known(columns["celsius"]), default=None),
        error=max(_known(columns["error"]), default=""),
    )


def _stalls(queries: Queries, lanes: Mapping[str, Columns]) -> Iterator[Stall]:
    amounts: dict[tuple[str, str], Sequence[float | None]] = {}
    activity: dict[str | None, Activity] = {}
    for name, columns in lanes.items():
        sizes = zip(columns["read"], columns["written"], strict=True)
        moved = [(read or 0) + (written or 0) for read, written in sizes]
        activity[name or None] = Activity(moved, columns["memory"], columns["ceiling_hits"])
        if name != NO_LANE:
            amounts[name, KILLS] = columns["kills"]
            amounts[name, MEMORY] = [ms and ms / 1000 for ms in columns["memory_waited"]]
            amounts[name, DISKS] = [ms and ms / 1000 for ms in columns["disk_waited"]]
    times, spans = queries.host["time"], queries.host["seconds"]
    return find_stalls(times, spans, amounts, activity, queries.intervals)

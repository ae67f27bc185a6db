"""A measurement as text."""

from collections.abc import Iterator, Sequence

from hosttune.advice.measure.model import (
    CONTAINER,
    UNIT,
    Finding,
    GpuUse,
    LaneUse,
    LoanUse,
    Measurement,
    Spread,
    TenantUse,
    has_load,
)
from hosttune.advice.measure.window import IDLE_CORES
from hosttune.advice.measure.wording import disk_rate
from hosttune.cli.figures import MISSING, clock, columns, degrees, figure, watts
from hosttune.cpuset import CpuSet
from hosttune.errors import plural
from hosttune.machine.counters import PASSIVE_UNITS
from hosttune.quantities import format_size

_AMOUNTS = ("memory", "peak", "reads", "writes", "kills")


def tables(seen: Measurement, when: str, online: CpuSet) -> Iterator[str]:
    yield f"Cores used {when} (1.00 is one thread, always busy)"
    yield ""
    rows = [["", "reserved", "mean", "p95", "peak", "waiting", "throttled", "busy", "clock"]]
    for lane in seen.lanes:
        tenants = [t for t in seen.tenants if t.lane == lane.name and not _is_clutter(t)]
        shown = [*filter(_is_worth_a_row, tenants)]
        rows += [_lane_row(lane), *(_tenant_row(tenant, online) for tenant in shown)]
        if quiet := sum(t.kind == UNIT and not _is_worth_a_row(t) for t in tenants):
            noun = "unit" if quiet == 1 else "units"
            rows.append([f"  and {quiet} idle {noun}"])
    rows.append(["host", f"CPUs {online}", *_spread(seen.used), "", "", "", clock(seen.clock_khz)])
    yield from columns(rows, left=(0, 1))
    yield ""
    yield from columns([*_load_rows(seen)])
    yield ""
    yield from (_loan_line(lane, lane.loan) for lane in seen.lanes if lane.loan)
    yield f"package: {watts(seen.package_watts)}, hottest {degrees(seen.celsius)}"
    yield from map(_gpu_line, seen.gpus)


def conclusions(found: Sequence[Finding], notes: Sequence[str]) -> Iterator[str]:
    for finding in found:
        yield ""
        yield f"finding: {finding.message}"
        yield f"  fix: {finding.fix}"
        if finding.edits:
            yield "  with `hosttune edit`:"
        for edit in finding.edits:
            yield f"    lanes.{edit.lane}, line {edit.line}:  {edit.key}: {edit.value}"
    if notes:
        yield ""
    yield from (f"note: {note}" for note in notes)


def _load_rows(seen: Measurement) -> Iterator[list[str]]:
    yield ["Waiting (worst)", "for CPU", "for memory", "for disks", *_AMOUNTS]
    for lane in seen.lanes:
        yield [f"lane {lane.name}" if lane.name else "no lane", *_load_cells(lane)]
        for tenant in (tenant for tenant in seen.tenants if tenant.lane == lane.name):
            if has_load(tenant) or (tenant.kind == CONTAINER and tenant.lane):
                yield [f"  {tenant.name}", *_load_cells(tenant)]


def _load_cells(use: LaneUse | TenantUse) -> list[str]:
    memory, disk = use.memory, use.disk
    sizes = (memory.mean_bytes, memory.peak_bytes)
    rates = (disk.read_bytes_per_second, disk.written_bytes_per_second)
    return [
        figure(use.waiting, "{:.0%}"),
        *(_waiting(each.waiting, each.worst_waiting) for each in (memory, disk)),
        *(MISSING if size is None else format_size(size >> 20 << 20) for size in sizes),
        *(MISSING if rate is None else disk_rate(rate) for rate in rates),
        figure(memory.kills, "{}"),
    ]


def _waiting(mean: float | None, worst: float | None) -> str:
    text, peak = figure(mean, "{:.0%}"), figure(worst, "{:.0%}")
    return text if peak == text else f"{text} ({peak})"


def _is_clutter(tenant: TenantUse) -> bool:
    is_passive = tenant.kind == UNIT and tenant.name.endswith(PASSIVE_UNITS)
    return is_passive and tenant.used.mean < IDLE_CORES


def _is_worth_a_row(tenant: TenantUse) -> bool:
    is_named = tenant.kind == CONTAINER or (tenant.kind == UNIT and tenant.lane is not None)
    return is_named or tenant.used.mean >= IDLE_CORES


def _lane_row(lane: LaneUse) -> list[str]:
    used, waiting = _spread(lane.used), figure(lane.waiting, "{:.0%}")
    if lane.name is None:
        return ["no lane", "", *used, waiting]
    noun = "core" if lane.cores == 1 else "cores"
    reserved = f"{lane.cores} {noun}, CPUs {lane.cpus or 'offline'}"
    if lane.outside:
        reserved += f" (not kept off {lane.outside})"
    busy = figure(lane.busy.mean if lane.busy else None, "{:.0%}")
    return [f"lane {lane.name}", reserved, *used, waiting, "", busy, clock(lane.clock_khz)]


def _tenant_row(tenant: TenantUse, online: CpuSet) -> list[str]:
    limits = [f"CPUs {tenant.cpus}"] if tenant.cpus and tenant.cpus != online else []
    limits += [f"quota {tenant.quota:.3g}"] if tenant.quota else []
    waiting = figure(tenant.waiting, "{:.0%}")
    throttled = f"{tenant.throttled:.0%}" if tenant.throttled else ""
    return [f"  {tenant.name}", ", ".join(limits), *_spread(tenant.used), waiting, throttled]


def _spread(used: Spread) -> list[str]:
    return [f"{cores:.2f}" for cores in (used.mean, used.p95, used.peak)]


def _loan_line(lane: LaneUse, loan: LoanUse) -> str:
    recalls = f"{loan.recalls or 'no'} {plural('recall', loan.recalls)}"
    cost = (
        f", at which it waited {1000 * loan.waited_seconds:.0f} ms in all" if loan.recalls else ""
    )
    return f"lane {lane.name} lent {loan.cores:.2f} cores on average, with {recalls}{cost}"


def _gpu_line(card: GpuUse) -> str:
    use = MISSING
    if percent := card.percent:
        use = f"{percent.mean:.0f}% (p95 {percent.p95:.0f}%, peak {percent.peak:.0f}%)"
    name = f" ({card.name})" if card.name else ""
    return (
        f"gpu {card.number}{name}: use {use}, {watts(card.watts)}, "
        f"clock {clock(card.clock_khz)}, hottest {degrees(card.celsius)}"
    )

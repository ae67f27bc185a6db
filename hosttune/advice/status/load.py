"""What `status` says about waiting, memory and disks. It asks the kernel, and needs no daemon."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from hosttune.advice.measure.loads import LoadMeter, together
from hosttune.advice.measure.model import NOTABLE_RATE, NOTABLE_WAITING, WAITS, Load
from hosttune.advice.measure.wording import disk_rate
from hosttune.advice.status.parts import MOST_NAMES, ODD, LaneStatus, Row, StatusPart
from hosttune.change import AnyChange
from hosttune.engine.survey import Survey
from hosttune.machine import cgroups, load_counters
from hosttune.machine.ports import Files
from hosttune.quantities import counted, format_size

RATE_SECONDS = 0.5
_PRESSURES = {"CPU": "cpu", "memory": "memory", "disks": "io"}


class Use(NamedTuple):
    """As in the JSON. Waiting is the kernel's mean over about a minute."""

    cpu_waiting: float | None
    memory_waiting: float | None
    disk_waiting: float | None
    memory_bytes: int | None
    read_bytes_per_second: int | None
    written_bytes_per_second: int | None
    kills: int | None  # since the cgroup was made

    @property
    def waits(self) -> dict[str, float]:
        pairs = zip(_PRESSURES, self[:3], strict=True)
        return {what: share for what, share in pairs if share is not None}

    @property
    def stands_out(self) -> bool:
        rate = max(self.read_bytes_per_second or 0, self.written_bytes_per_second or 0)
        waiting = max(self.waits.values(), default=0)
        return bool(self.kills) or waiting >= NOTABLE_WAITING or rate >= NOTABLE_RATE


def status(survey: Survey, differences: Sequence[AnyChange]) -> StatusPart:
    machine, lanes = survey.context.machine, survey.context.layout.lanes
    files, clock = machine.files, machine.clock
    names = {lane.name: dict.fromkeys(map(cgroups.slice_cgroup, lane.slices), "") for lane in lanes}
    for tenant in (tenant for plan in survey.plans for tenant in plan.tenants):
        if tenant.running and tenant.cgroup and tenant.lane in names:
            names[tenant.lane].setdefault(tenant.cgroup, tenant.key.target)
    every = sorted(cgroup for own in names.values() for cgroup in own)
    meter, started = LoadMeter(files, every), clock.monotonic()
    if any(load_counters.traffic(files, cgroup) for cgroup in every):
        clock.sleep(RATE_SECONDS)
    loads, seconds = meter.read(every), max(RATE_SECONDS, clock.monotonic() - started)
    return StatusPart({lane: _lane(files, own, loads, seconds) for lane, own in names.items()})


def _lane(
    files: Files, names: Mapping[str, str], loads: Mapping[str, Load], seconds: float
) -> LaneStatus:
    whole = _use(files, names, loads, seconds)
    tenants = {name: _use(files, [c], loads, seconds) for c, name in sorted(names.items()) if name}
    fields = {name: use._asdict() for name, use in tenants.items()}
    notable = [(name, use) for name, use in tenants.items() if use.stands_out]
    notable.sort(key=lambda pair: -max(pair[1].waits.values(), default=0))
    rows = [*_lane_rows(whole), *(_tenant_row(*pair) for pair in notable[:MOST_NAMES])]
    return LaneStatus(rows=rows, fields={"usage": {**whole._asdict(), "tenants": fields}})


def _use(files: Files, own: Collection[str], loads: Mapping[str, Load], seconds: float) -> Use:
    def worst(resource: str) -> float | None:
        shares = (load_counters.recent_waiting(files, cgroup, resource) for cgroup in own)
        return max((round(share, 4) for share in shares if share is not None), default=None)

    load = together([Load(), *(loads[cgroup] for cgroup in own if cgroup in loads)])
    read, written = (None if load.disks is None else round(n / seconds) for n in load.traffic)
    # A cgroup's count includes those below it.
    tops = (c for c in own if not any(above in own for above in cgroups.ancestors(c)))
    kills = [n for top in tops if (n := load_counters.read(files, top).kills) is not None]
    waits = (worst("cpu"), worst("memory"), worst("io"))
    return Use(*waits, load.memory, read, written, sum(kills) if kills else None)


def _lane_rows(use: Use) -> Iterator[Row]:
    if use.waits:
        style = ODD if max(use.waits.values()) >= WAITS else ""
        yield "waiting", style, f"{_waits(use)} of the last minute"
    if amounts := _amounts(use):
        yield "using", ODD if use.kills else "", amounts


def _tenant_row(name: str, use: Use) -> Row:
    parts = (_waits(use) and f"waits {_waits(use)}", _amounts(use))
    return "", "", f"{name}: {'; '.join(filter(None, parts))}"


def _waits(use: Use) -> str:
    return ", ".join(f"for {what} {share:.0%}" for what, share in use.waits.items())


def _amounts(use: Use) -> str:
    parts = []
    if use.memory_bytes is not None:
        parts.append(f"{format_size(use.memory_bytes >> 20 << 20)} of memory")
    if use.read_bytes_per_second is not None and use.written_bytes_per_second is not None:
        parts.append(f"reads {disk_rate(use.read_bytes_per_second)}")
        parts.append(f"writes {disk_rate(use.written_bytes_per_second)}")
    if use.kills:
        parts.append(f"{counted(use.kills, 'kill')} for lack of memory")
    return ", ".join(parts)

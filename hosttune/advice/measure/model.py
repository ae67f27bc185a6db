"""The results of a measurement.

Use is counted in busy threads, shares run from 0 to 1, and a missing reading is None.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hosttune.cpuset import EMPTY, CpuSet
from hosttune.machine.disk_stacks import Traffic
from hosttune.tenants.loans import Tally

CONTAINER, UNIT, REMAINDER = "container", "unit", "remainder"
MEMORY, DISKS, KILLS = "memory", "disks", "kills"
WAITS = 0.10  # the share of the time from which waiting is a fault
NOTABLE_WAITING, NOTABLE_RATE, NOTABLE_BYTES = 0.02, 1_000_000, 256 << 20


class Owner(NamedTuple):
    name: str
    kind: str
    lane: str | None


class Load(NamedTuple):
    """Memory and disks over some time, in seconds and bytes."""

    memory_waited: float | None = None
    disk_waited: float | None = None
    memory: int | None = None
    kills: int | None = None
    ceiling_hits: int = 0
    ceiling_ooms: int = 0
    ceiling: int = 0  # the one that was hit, if that is known
    disks: Mapping[str, Traffic] | None = None

    @property
    def traffic(self) -> Traffic:
        return (
            Traffic(*map(sum, zip(*self.disks.values(), strict=True))) if self.disks else Traffic()
        )

    def amount(self, resource: str) -> float | None:
        return {MEMORY: self.memory_waited, DISKS: self.disk_waited, KILLS: self.kills}[resource]


class Interval(NamedTuple):
    time: float  # of its end
    seconds: float
    lanes: Mapping[str | None, Load]
    tenants: Mapping[Owner, Load]


class Stall(NamedTuple):
    """One stretch in which a lane waited for memory or disks, or lost processes."""

    lane: str
    resource: str
    since: float
    until: float
    amount: float  # seconds of waiting, or kills
    share: float
    stretches: int  # how many such the window has
    intervals: Sequence[Interval]  # its worst
    during: Interval  # those, merged


class MemoryUse(NamedTuple):
    waiting: float | None = None
    worst_waiting: float | None = None  # in any one interval
    mean_bytes: int | None = None
    peak_bytes: int | None = None
    kills: int | None = None

    @classmethod
    def of(cls, load: Load, seconds: float, worst: float, mean: float | None) -> "MemoryUse":
        waits = _waits(load.memory_waited, seconds, worst)
        return cls(*waits, None if mean is None else round(mean), load.memory, load.kills)


class DiskUse(NamedTuple):
    waiting: float | None = None
    worst_waiting: float | None = None
    read_bytes_per_second: int | None = None
    written_bytes_per_second: int | None = None

    @classmethod
    def of(cls, load: Load, seconds: float, worst: float) -> "DiskUse":
        rates = () if load.disks is None else (round(size / seconds) for size in load.traffic)
        return cls(*_waits(load.disk_waited, seconds, worst), *rates)


def _waits(waited: float | None, seconds: float, worst: float) -> tuple[float | None, float | None]:
    return (None, None) if waited is None else (min(1.0, waited / seconds), min(1.0, worst))


NO_MEMORY, NO_DISK = MemoryUse(), DiskUse()


@dataclass(frozen=True)
class Spread:
    mean: float
    p95: float
    peak: float

    @classmethod
    def of(cls, amounts: Sequence[float], spans: Sequence[float]) -> "Spread":
        """The spread of amount per second, where each amount was gathered during its span."""
        rates = sorted(amount / span for amount, span in zip(amounts, spans, strict=True))
        return cls(sum(amounts) / sum(spans), rates[math.ceil(0.95 * len(rates)) - 1], rates[-1])


@dataclass(frozen=True)
class TenantUse:
    name: str
    kind: str
    lane: str | None
    cgroup: str
    used: Spread
    waiting: float | None
    throttled: float | None
    cpus: CpuSet | None  # the CPUs that it was allowed at the end of the window
    quota: float | None
    gpus: tuple[int, ...] = ()
    memory: MemoryUse = NO_MEMORY
    disk: DiskUse = NO_DISK

    @property
    def crowded(self) -> float:
        """The share of time that it waited for a busy CPU, and not because of its quota."""
        return max(0.0, (self.waiting or 0.0) - (self.throttled or 0.0))


@dataclass(frozen=True)
class LoanUse:
    cores: float  # the mean of those that were on loan
    recalls: int
    waited_seconds: float  # for a CPU, at those recalls

    @classmethod
    def of(cls, tally: Tally, seconds: float) -> "LoanUse":
        return cls(tally.core_seconds / seconds, tally.recalls, tally.waited)


@dataclass(frozen=True)
class LaneUse:
    name: str | None  # None stands for everything that is in no lane.
    cores: int
    cpus: CpuSet
    used: Spread
    waiting: float | None
    busy: Spread | None  # the share of its CPUs that was in use, by anybody
    clock_khz: float | None
    outside: CpuSet = EMPTY  # other CPUs on which its tenants were free to run
    memory: MemoryUse = NO_MEMORY
    disk: DiskUse = NO_DISK
    loan: LoanUse | None = None  # of a lender
    may_borrow: CpuSet = EMPTY


@dataclass(frozen=True)
class GpuUse:
    number: int
    name: str
    percent: Spread | None
    watts: float | None
    clock_khz: float | None
    celsius: float | None
    error: str


@dataclass(frozen=True)
class Spinner:
    tenant: str
    pid: int
    thread: int
    program: str
    share: float
    gpus: tuple[int, ...]
    is_sglang: bool


@dataclass(frozen=True)
class Measurement:
    seconds: float
    samples: int
    used: Spread
    clock_khz: float | None
    package_watts: float | None
    celsius: float | None
    lanes: Sequence[LaneUse]
    tenants: Sequence[TenantUse]
    gpus: Sequence[GpuUse]
    spinners: Sequence[Spinner]
    notes: Sequence[str]
    failures: Sequence[str]
    stalls: Sequence[Stall]


@dataclass(frozen=True)
class Edit:
    lane: str
    key: str
    value: str
    line: int


@dataclass(frozen=True)
class Finding:
    kind: str
    subject: str
    message: str
    evidence: Mapping[str, object]
    fix: str
    edits: Sequence[Edit] = ()


def has_load(use: TenantUse) -> bool:
    """Whether its memory or its disks are worth a look."""
    memory, disk = use.memory, use.disk
    rates = (disk.read_bytes_per_second, disk.written_bytes_per_second)
    return (
        bool(memory.kills)
        or max(memory.worst_waiting or 0, disk.worst_waiting or 0) >= NOTABLE_WAITING
        or max(rate or 0 for rate in rates) >= NOTABLE_RATE
        or (memory.peak_bytes or 0) >= NOTABLE_BYTES
    )

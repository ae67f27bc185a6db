"""The results of a measurement.

Use is counted in busy threads, shares run from 0 to 1, and a missing reading is None.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from hosttune.cpuset import EMPTY, CpuSet

CONTAINER, UNIT, REMAINDER = "container", "unit", "remainder"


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

    @property
    def crowded(self) -> float:
        """The share of time that it waited for a busy CPU, and not because of its quota."""
        return max(0.0, (self.waiting or 0.0) - (self.throttled or 0.0))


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

"""A sweep's results. A reading that is missing is None."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

CPU, GPU = "cpu", "gpu"
NO_CAP = "none"


@dataclass(frozen=True)
class Run:
    seconds: float
    metric: float | None = None
    clock_khz: float | None = None
    package_joules: float | None = None
    package_watts: float | None = None
    celsius: float | None = None
    gpu_clock_khz: float | None = None
    gpu_watts: float | None = None
    gpu_celsius: float | None = None


@dataclass(frozen=True)
class Step:
    setting: str  # as the config writes it, or `none`
    limit: int  # as read back: kHz or mW
    runs: Sequence[Run]

    def mean(self, reading: str) -> float | None:
        values = [value for run in self.runs if (value := getattr(run, reading)) is not None]
        return fmean(values) if values else None


@dataclass(frozen=True)
class Sweep:
    kind: str
    target: str  # the lane, or the GPU's key
    command: Sequence[str]  # empty for the built-in load
    metric: str | None
    started: str
    config_hash: str
    machine: Mapping[str, Any]
    key: str  # the one of the config that its steps set
    steps: Sequence[Step] = ()
    stopped: str | None = None  # why it did not finish

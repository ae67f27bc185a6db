"""The names of the usage metrics. Only lanes and GPUs are labels, so tenants add no series."""

from collections.abc import Iterator, Mapping, Sequence

from prometheus_client import Metric

from hosttune.engine.metrics import family
from hosttune.machine.instruments import GpuUsage
from hosttune.usage.lanes import LaneUsage

# Each has the field that holds it, its name and its help.
_OF_LANES = (
    ("cpu_seconds", "lane_cpu_seconds_total", "CPU time that the lane's tenants used."),
    ("busy_seconds", "lane_busy_seconds_total", "Time that its CPUs were busy, for anybody."),
    ("stranger_seconds", "lane_stranger_seconds_total", "Time that its CPUs gave to others."),
    ("waiting_seconds", "lane_waiting_seconds_total", "Time that its worst tenant had no CPU."),
    ("memory_bytes", "lane_memory_bytes", "Memory that its tenants hold, with page cache."),
    ("clock_hertz", "lane_frequency_hertz", "Its mean clock, weighted by each CPU's work."),
    ("out_of_place", "lane_tenants_out_of_place", "Tenants that are free to run outside it."),
)
_OF_GPUS = (
    ("limit_watts", "gpu_power_limit_watts", "The GPU's power limit."),
    ("watts", "gpu_power_watts", "What the GPU draws."),
    ("celsius", "gpu_temperature_celsius", "The GPU's temperature."),
)


def of_lanes(lanes: Mapping[str, LaneUsage]) -> Iterator[Metric]:
    for field, name, text in _OF_LANES:
        yield from _known(name, text, ["lane"], {(n,): getattr(u, field) for n, u in lanes.items()})


def of_gpus(cards: Sequence[GpuUsage]) -> Iterator[Metric]:
    for field, name, text in _OF_GPUS:
        yield from _known(name, text, ["gpu"], {(str(c.number),): getattr(c, field) for c in cards})


def of_host(seconds: float, celsius: float | None, watts: float | None) -> Iterator[Metric]:
    yield from _known("usage_seconds_total", "The time that the counters cover.", [], {(): seconds})
    yield from _known("cpu_temperature_celsius", "The hottest CPU sensor.", [], {(): celsius})
    yield from _known("package_power_watts", "What all processors draw.", [], {(): watts})


def _known(
    name: str, text: str, labels: list[str], values: Mapping[tuple[str, ...], float | None]
) -> Iterator[Metric]:
    """A missing reading has no series, so that it cannot pass for zero."""
    if known := {key: value for key, value in values.items() if value is not None}:
        yield family(name, text, labels, known)

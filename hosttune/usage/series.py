"""Turns periods into metrics, and publishes them. It is imported only where metrics are on."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from hosttune.advice.measure.model import CONTAINER, REMAINDER, Load, Owner
from hosttune.engine.store import Store
from hosttune.errors import Incomplete, Level, Log
from hosttune.layout.model import Lane
from hosttune.machine.ports import Machine
from hosttune.passes.exposition import exposition, family
from hosttune.passes.metrics import SAMPLE_PATH, Sample, publish, store_sample
from hosttune.passes.pause import active_pauses
from hosttune.usage.period import Period

MOST_TENANTS = 50

_LOAD_HELP = {
    "memory_waiting_seconds_total": "Time that {} waited for memory.",
    "disk_waiting_seconds_total": "Time that {} waited for a disk.",
    "memory_bytes": "Memory that {} held, with page cache.",
    "disk_read_bytes_total": "Bytes that {} read from disks.",
    "disk_written_bytes_total": "Bytes that {} wrote to disks.",
    "kills_total": "Processes that {} lost for lack of memory, at a ceiling or not.",
}
_HELP = {
    "lane_cpu_seconds_total": "CPU time that the lane's tenants used.",
    "lane_busy_seconds_total": "Time that its CPUs were busy, for anybody.",
    "lane_stranger_seconds_total": "Time that its CPUs gave to others.",
    "lane_waiting_seconds_total": "Time that its worst tenant had no CPU.",
    "lane_frequency_hertz": "Its mean clock, weighted by each CPU's work.",
    "lane_tenants_out_of_place": "Tenants that are free to run outside it.",
    **{f"lane_{name}": text.format("the lane") for name, text in _LOAD_HELP.items()},
    "tenant_waiting_seconds_total": "Time that the tenant had no CPU.",
    **{f"tenant_{name}": text.format("the tenant") for name, text in _LOAD_HELP.items()},
    "usage_seconds_total": "The time that the counters cover.",
    "cpu_temperature_celsius": "The hottest CPU sensor.",
    "package_power_watts": "What all processors draw.",
    "gpu_power_limit_watts": "The GPU's power limit.",
    "gpu_power_watts": "What the GPU draws.",
    "gpu_temperature_celsius": "The GPU's temperature.",
}
_LABELS = {"lane": ["lane"], "tenant": ["lane", "tenant"], "gpu": ["gpu"]}  # by the first word

Labels = tuple[str, ...]
Readings = Mapping[str, float | None]  # by metric; for a counter, what it has gained


class Total:
    """A count that never falls, even when a tenant ends.

    Its gains are differences of figures that were read moments apart, so one can be below zero. It
    is then taken off the next gain, and forgotten after that, or it could hide later use.
    """

    def __init__(self) -> None:
        self.value = self._deficit = 0.0

    def add(self, gain: float) -> float:
        self.value += max(0.0, gain - self._deficit)
        self._deficit = max(0.0, -gain)
        return self.value


class Series:
    def __init__(self, machine: Machine, log: Log) -> None:
        self.machine, self.log = machine, log
        self._totals: dict[Labels, dict[str, Total]] = {}
        self._last: Sample | None = None
        self._failure = ""  # what the log has already

    def add(self, period: Period) -> None:
        values: dict[str, dict[Labels, float]] = {}
        totals: dict[Labels, dict[str, Total]] = {}
        for labels, readings in _readings(period):
            own = totals[labels] = self._totals.get(labels) or defaultdict(Total)
            for name, value in readings.items():
                # A missing reading has no series, so that it cannot pass for zero.
                if value is not None:
                    value = own[name].add(value) if name.endswith("_total") else value
                    values.setdefault(name, {})[labels] = value
        self._totals = totals
        families = (
            family(name, text, _LABELS.get(name.partition("_")[0], []), values[name])
            for name, text in _HELP.items()
            if name in values
        )
        text = exposition([*families]).decode()
        self._last = Sample(period.load.time, self.machine.clock.monotonic(), text)
        self._publish(self._last)

    def stop(self, leaves_stamp: bool) -> None:
        """Withdraws the figures. The time of the last sample tells an alert that they are gone."""
        self._publish(replace(self._last, text="") if self._last and leaves_stamp else None)

    def _publish(self, sample: Sample | None) -> None:
        machine = self.machine
        try:
            with machine.state.lock():
                if sample:
                    store_sample(machine, sample)
                else:
                    machine.state.remove(SAMPLE_PATH)
                publish(machine, Store(machine).ledger, active_pauses(machine))
            self._failure = ""
        except Incomplete as error:
            if str(error) != self._failure:
                self.log(Level.ERROR, f"the usage metrics are not current: {error}")
            self._failure = str(error)


def _readings(period: Period) -> Iterator[tuple[Labels, Readings]]:
    strays = Counter(owner.lane for owner in period.strays)
    for name, each in period.lanes.items():
        strangers = None if each.used is None else each.busy - each.used - each.lent_seconds
        of_lane = {
            "lane_cpu_seconds_total": each.used,
            "lane_busy_seconds_total": each.busy,
            "lane_stranger_seconds_total": strangers,
            "lane_waiting_seconds_total": each.waited,
            "lane_frequency_hertz": each.khz and each.khz * 1000,
            "lane_tenants_out_of_place": strays[name] if period.has_cgroups else None,
        }
        yield (name,), of_lane | _of_load("lane", period.load.lanes[name])
    lasting = (o for o in period.tenants if o.lane and _lasts(o, period.lanes[o.lane].lane))
    for owner in sorted(lasting)[:MOST_TENANTS]:
        waiting = {"tenant_waiting_seconds_total": period.tenants[owner].gain.waited}
        load = period.load.tenants.get(owner, Load())
        yield (str(owner.lane), owner.name), waiting | _of_load("tenant", load)
    of_host = {
        "usage_seconds_total": period.load.seconds,
        "cpu_temperature_celsius": period.celsius,
        "package_power_watts": period.watts,
    }
    yield (), of_host
    for card in period.cards:
        of_card = {
            "gpu_power_limit_watts": card.limit_watts,
            "gpu_power_watts": card.watts,
            "gpu_temperature_celsius": card.celsius,
        }
        yield (str(card.number),), of_card


def _lasts(owner: Owner, lane: Lane) -> bool:
    """Only these get series, or every CI job would leave some of its own in Prometheus."""
    if owner.kind == REMAINDER or owner.name.endswith(".scope"):
        return False
    if owner.kind == CONTAINER:
        is_named = any(rule.by == "name" and rule.glob == owner.name for rule in lane.containers)
        return is_named or lane.is_exclusive
    return owner.name in lane.units or lane.is_exclusive


def _of_load(prefix: str, load: Load) -> dict[str, float | None]:
    rates = (None, None) if load.disks is None else load.traffic
    values = (load.memory_waited, load.disk_waited, load.memory, *rates, load.kills)
    return {f"{prefix}_{name}": value for name, value in zip(_LOAD_HELP, values, strict=True)}

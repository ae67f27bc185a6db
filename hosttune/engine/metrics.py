"""The ledger, and the daemon's last sample of usage, as a Prometheus textfile."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from hosttune.engine.fights import is_fought, rival_pids
from hosttune.engine.pause import Pause
from hosttune.errors import Incomplete
from hosttune.kinds import KINDS, LANE_KINDS, load_all
from hosttune.ledger import LARGEST_BYTES, Ledger
from hosttune.machine.ports import RUN_FOLDER, STATE_FOLDER, Machine
from hosttune.records import from_json, parse_json, to_json

if TYPE_CHECKING:
    from prometheus_client import Metric

METRICS_PATH = f"{STATE_FOLDER}/hosttune.prom"
# Every pass rewrites the textfile, so the daemon leaves its sample where all of them find it.
SAMPLE_PATH = f"{RUN_FOLDER}/usage.json"
FRESH_SECONDS = 120


class Sample(NamedTuple):
    time: float = 0.0
    monotonic: float = 0.0  # gives its age, however the clock is set
    text: str = ""  # its series, as in the textfile; empty once the daemon has stopped


def store_sample(machine: Machine, sample: Sample) -> None:
    machine.state.write(SAMPLE_PATH, json.dumps(to_json(sample)).encode())


def publish(machine: Machine, ledger: Ledger, pauses: Sequence[Pause]) -> None:
    if not ledger.header.metrics:
        if machine.state.read(METRICS_PATH) is not None:
            machine.state.remove(METRICS_PATH)  # stale figures would read as a dead timer
        return
    figures = exposition(_figures(ledger, pauses, machine.clock.now()))
    machine.state.write(METRICS_PATH, figures + _usage(machine))


def _usage(machine: Machine) -> bytes:
    """Old figures would read as an idle host, so only the time of an old sample is given."""
    try:
        data = machine.state.read(SAMPLE_PATH) or b""
        sample = from_json(Sample, parse_json(data, LARGEST_BYTES))
    except (Incomplete, ValueError):  # The daemon has not run, or its next sample will mend this.
        return b""
    is_fresh = 0 <= machine.clock.monotonic() - sample.monotonic < FRESH_SECONDS
    text = "When the daemon last sampled the usage."
    stamp = family("usage_timestamp_seconds", text, [], {(): sample.time})
    return exposition([stamp]) + (sample.text.encode(errors="replace") if is_fresh else b"")


def exposition(families: Iterable["Metric"]) -> bytes:
    from prometheus_client import generate_latest

    return generate_latest(_Collector(families))


class _Collector(NamedTuple):
    families: Iterable["Metric"]

    def collect(self) -> Iterable["Metric"]:
        return self.families


def _figures(ledger: Ledger, pauses: Sequence[Pause], now: float) -> Iterator["Metric"]:
    lanes = ledger.lanes
    # A counter that first appears at 1 hides that drift from increase().
    zeros = {(kind, lane): 0 for kind in KINDS for lane in (lanes if kind in LANE_KINDS else [""])}
    drifts = {(k, lane): n for k, counts in ledger.drifts.items() for lane, n in counts.items()}
    fought = Counter((k.kind, e.lane) for k, e in ledger.entries.items() if is_fought(e, now))
    yield family(
        "last_pass_timestamp_seconds",
        "When the last pass ended. The timer's runner is apply.",
        ["runner"],
        {(runner,): stamp.time for runner, stamp in ledger.passes.items()},
    )
    yield family(
        "last_pass_exit_code",
        "The last pass's outcome: 0 fine, 2 config refused, 3 incomplete.",
        ["runner"],
        {(runner,): stamp.exit_code for runner, stamp in ledger.passes.items()},
    )
    yield family("drift_total", "Drifts healed.", ["kind", "lane"], zeros | drifts)
    yield family(
        "fights", "Settings that are undone again and again.", ["kind", "lane"], zeros | fought
    )
    yield family(
        "fight_writer_pid",
        "The last known writer in a fight. It is 0 where several such processes wrote.",
        ["kind", "lane", "command", "unit"],
        rival_pids(ledger, now),
    )
    yield family(
        "lane_cpus", "Online CPUs.", ["lane"], {(n,): len(ln.cpus) for n, ln in lanes.items()}
    )
    yield family(
        "lane_cores", "Online cores.", ["lane"], {(n,): ln.cores for n, ln in lanes.items()}
    )
    for gauge in (gauge for kind in load_all() for gauge in kind.gauges(ledger)):
        values = {(lane,): value for lane, value in gauge.by_lane.items()}
        yield family(gauge.name, gauge.help, ["lane"], values)
    if profiles := ledger.header.profiles:
        values = {(name,): name in ledger.header.profiles_on for name in profiles}
        yield family("profile_active", "1 for a profile that is on.", ["profile"], values)
    yield family("paused", "1 during a pause, a revert or a sweep.", [], {(): bool(pauses)})


def family(name: str, text: str, labels: list[str], values: Mapping[Any, float]) -> "Metric":
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    metric = kind(f"hosttune_{name}", text, labels=labels)
    for label_values, value in sorted(values.items()):
        metric.add_metric(label_values, float(value))
    return metric

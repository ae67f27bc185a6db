"""The ledger as a Prometheus textfile."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from hosttune.engine.fights import is_fought, rival_pids
from hosttune.engine.pause import Pause
from hosttune.kinds import KINDS, LANE_KINDS, load_all
from hosttune.ledger import Ledger
from hosttune.machine.ports import STATE_FOLDER, Machine

if TYPE_CHECKING:
    from prometheus_client import Metric

METRICS_PATH = f"{STATE_FOLDER}/hosttune.prom"


def publish(machine: Machine, ledger: Ledger, pauses: Sequence[Pause]) -> None:
    if not ledger.header.metrics:
        if machine.state.read(METRICS_PATH) is not None:
            machine.state.remove(METRICS_PATH)  # stale figures would read as a dead timer
        return
    from prometheus_client import generate_latest

    machine.state.write(
        METRICS_PATH, generate_latest(_Figures(ledger, pauses, machine.clock.now()))
    )


class _Figures:
    def __init__(self, ledger: Ledger, pauses: Sequence[Pause], now: float) -> None:
        self.ledger, self.pauses, self.now = ledger, pauses, now

    def collect(self) -> Iterator["Metric"]:
        ledger, lanes = self.ledger, self.ledger.lanes
        # A counter that first appears at 1 hides that drift from increase().
        zeros = {
            (kind, lane): 0 for kind in KINDS for lane in (lanes if kind in LANE_KINDS else [""])
        }
        drifts = {(k, lane): n for k, counts in ledger.drifts.items() for lane, n in counts.items()}
        fought = Counter(
            (k.kind, e.lane) for k, e in ledger.entries.items() if is_fought(e, self.now)
        )
        yield _family(
            "last_pass_timestamp_seconds",
            "When the last pass ended. The timer's runner is apply.",
            ["runner"],
            {(runner,): stamp.time for runner, stamp in ledger.passes.items()},
        )
        yield _family(
            "last_pass_exit_code",
            "The last pass's outcome: 0 fine, 2 config refused, 3 incomplete.",
            ["runner"],
            {(runner,): stamp.exit_code for runner, stamp in ledger.passes.items()},
        )
        yield _family("drift_total", "Drifts healed.", ["kind", "lane"], zeros | drifts)
        yield _family(
            "fights", "Settings that are undone again and again.", ["kind", "lane"], zeros | fought
        )
        yield _family(
            "fight_writer_pid",
            "The last known writer in a fight. It is 0 where several such processes wrote.",
            ["kind", "lane", "command", "unit"],
            rival_pids(ledger, self.now),
        )
        yield _family(
            "lane_cpus", "Online CPUs.", ["lane"], {(n,): len(ln.cpus) for n, ln in lanes.items()}
        )
        yield _family(
            "lane_cores", "Online cores.", ["lane"], {(n,): ln.cores for n, ln in lanes.items()}
        )
        for gauge in (gauge for kind in load_all() for gauge in kind.gauges(ledger)):
            values = {(lane,): value for lane, value in gauge.by_lane.items()}
            yield _family(gauge.name, gauge.help, ["lane"], values)
        if profiles := ledger.header.profiles:
            values = {(name,): name in ledger.header.profiles_on for name in profiles}
            yield _family("profile_active", "1 for a profile that is on.", ["profile"], values)
        yield _family(
            "paused", "1 during a pause, a revert or a sweep.", [], {(): bool(self.pauses)}
        )


def _family(name: str, text: str, labels: list[str], values: Mapping[Any, float]) -> "Metric":
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"hosttune_{name}", text, labels=labels)
    for label_values, value in sorted(values.items()):
        family.add_metric(label_values, float(value))
    return family

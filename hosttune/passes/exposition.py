"""The ledger as Prometheus metrics. It is imported only where they are on."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from prometheus_client import Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from hosttune.engine.fights import is_fought, rival_pids
from hosttune.errors import listed
from hosttune.kinds import KINDS, LANE_KINDS
from hosttune.ledger import Figures, Ledger
from hosttune.machine.ports import MEMORY_LIMIT
from hosttune.passes.pause import Pause
from hosttune.settings.table import all_settings
from hosttune.targets.choices import Reading
from hosttune.tenants.loans import Tally


def exposition(families: Iterable[Metric]) -> bytes:
    return generate_latest(_Collector(families))


@dataclass(frozen=True)
class _Collector:
    families: Iterable[Metric]

    def collect(self) -> Iterable[Metric]:
        return self.families


def of_ledger(ledger: Ledger, pauses: Sequence[Pause], now: float) -> Iterator[Metric]:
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
    for setting in all_settings(ledger.figures):
        for metric in setting.metrics:
            if figures := ledger.figures[setting.kind].get(metric.name):
                values = {(label,): value for label, value in figures.items()}
                yield family(metric.name, metric.help, [metric.label], values)
    if kills := {n: 0 for n, ln in lanes.items() if MEMORY_LIMIT in ln.keys} | ledger.kills:
        what = "Processes that the kernel has killed for lack of memory, in a lane with a ceiling."
        yield family("lane_memory_kills_total", what, ["lane"], {(n,): k for n, k in kills.items()})
    lost = [
        (k, rule) for k, rules in ledger.rules.items() for rule in rules.values() if rule.is_lost
    ]
    yield family(
        "rule_lost",
        "1 for a rule of an exclusive lane that once matched, and now does not.",
        ["kind", "lane", "rule", "likely"],
        {(kind, rule.lane, rule.text, listed(rule.likely)): 1 for kind, rule in lost},
    )
    if profiles := ledger.header.profiles:
        values = {(name,): name in ledger.header.profiles_on for name in profiles}
        yield family("profile_active", "1 for a profile that is on.", ["profile"], values)
    yield family("paused", "1 during a pause, a revert or a sweep.", [], {(): bool(pauses)})


def of_targets(figures: Figures, readings: Mapping[str, Reading]) -> Iterator[Metric]:
    """Without a daemon, there are no `readings`."""

    def by_target(name: str, text: str, values: Mapping[str, float]) -> Metric:
        return family(f"target_{name}", text, ["target"], {(n,): v for n, v in values.items()})

    known: dict[str, Reading] = {}
    for unit in filter(figures.get, ("celsius", "watts")):
        own = {name: readings.get(name, Reading()) for name in figures[unit]}
        values = {name: reading.value for name, reading in own.items() if reading.value}
        known |= own
        yield by_target(unit, "What keep_below is to keep it below.", figures[unit])
        yield by_target(f"reading_{unit}", "What the daemon last read for it.", values)
    for name in filter(figures.get, ("cap_hertz", "cap_watts")):
        caps = {(entry,): cap for entry, cap in figures[name].items()}
        yield family(f"target_{name}", "The cap of an entry of by_slowing.", ["entry"], caps)
    yield by_target(
        "out_of_reach",
        "1 once it has been exceeded for a minute, with nothing left to slow.",
        {name: reading.is_out_of_reach for name, reading in known.items()},
    )
    yield by_target(
        "watched",
        "0 while no daemon runs, or while its sensor cannot be read.",
        {name: name in readings and not reading.trouble for name, reading in known.items()},
    )


def of_loans(lenders: Iterable[str], tallies: Mapping[str, Tally]) -> Iterator[Metric]:
    for name, field, text in (
        ("lent_core_seconds", "core_seconds", "Cores that the lane has lent, times their seconds."),
        ("recalls", "recalls", "Loans that ended because the lender needed its cores."),
        ("recall_waiting_seconds", "waited", "Time that the lender had no CPU at those recalls."),
    ):
        values = {(lane,): getattr(tallies.get(lane, Tally()), field) for lane in lenders}
        yield family(f"lane_{name}_total", text, ["lane"], values)


def family(name: str, text: str, labels: list[str], values: Mapping[Any, float]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    metric = kind(f"hosttune_{name}", text, labels=labels)
    for label_values, value in sorted(values.items()):
        metric.add_metric(label_values, float(value))
    return metric

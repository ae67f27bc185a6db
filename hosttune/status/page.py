"""The status as lines of styled text. Nothing here is parsed as markup."""

import re
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from hosttune.errors import printable
from hosttune.layout.model import Lane
from hosttune.ledger import FREQUENCY
from hosttune.machine.ports import CPUS
from hosttune.quantities import format_duration, format_frequency, format_power
from hosttune.status import reading as states
from hosttune.status.core_map import Mark, core_map, lane_marks, legend
from hosttune.status.reading import IN_PLACE, OUT_OF_PLACE, UNKNOWN, Gpu, Status
from hosttune.topology import Policy

GOOD, ODD, BAD, QUIET = "green", "yellow", "red", "dim"
LABEL_WIDTH = 18
MOST_NAMES = 12
LONGEST_LIST = 35

Row = tuple[str, str, str]  # a label, its style, and the text beside it

_TIMER = {
    states.WAITING: (GOOD, "next run {}"),
    states.RUNNING: (GOOD, "a pass is running now"),
    states.STUCK: (BAD, "active, but it has no next run; see `hosttune doctor`"),
    states.STOPPED: (BAD, "stopped, so no next run; `systemctl start hosttune.timer`"),
    states.NOT_INSTALLED: (ODD, "not installed; `hosttune install` starts it"),
    states.NO_SYSTEMD: ("", "none: this host does not run systemd"),
    UNKNOWN: (ODD, "unknown"),
}


def page(status: Status, console: Console) -> Iterator[Text]:
    marks = lane_marks(status.lanes)
    yield from Text(_headline(status), "bold").wrap(console, console.width)
    yield Text()
    yield from core_map(status, marks, console.width)
    if key := legend(status, marks):
        yield from _hanging(console, Text("  "), Text(key, QUIET))
    for lane in status.lanes:
        yield Text()
        yield from _lane_heading(console, lane, marks[lane.name])
        yield from _table(console, [*_lane_rows(status, lane)], indent=4)
    outside = [("in no lane", "", _names(status.unassigned))] if status.unassigned else []
    for rows in ([*outside, *map(_gpu_row, status.gpus)], [*_health_rows(status)]):
        if rows:
            yield Text()
            yield from _table(console, rows)


def _headline(status: Status) -> str:
    topology = status.topology
    cores = sum(bool(core.cpus & topology.online) for core in topology.cores)
    parts = [_count(cores, "core"), _count(len(topology.online), "CPU")]
    if offline := topology.present - topology.online:
        parts.append(f"{len(offline)} offline")
    return ", ".join([*parts, _count(len(status.lanes), "lane")])


def _lane_heading(console: Console, lane: Lane, mark: Mark) -> Iterator[Text]:
    lead = Text.assemble((f" {mark.letter} ", mark.style), " ", (lane.name, "bold"), " ")
    extent = f"core{'s' * (len(lane.cores) != 1)} {lane.cores}" if lane.cores else "no core online"
    if lane.cpus != lane.cores:
        is_short = len(str(lane.cpus)) <= LONGEST_LIST
        extent += f" (CPUs {lane.cpus})" if is_short else f" ({len(lane.cpus)} CPUs)"
    if lane.offline:
        extent += f"; CPUs {lane.offline} are offline"
    if lead.cell_len > LABEL_WIDTH:
        lead.rstrip()
        yield from lead.wrap(console, console.width)
        lead = Text()
    lead.pad_right(LABEL_WIDTH - lead.cell_len)
    yield from _hanging(console, lead, _plain(extent))


def _lane_rows(status: Status, lane: Lane) -> Iterator[Row]:
    yield from _clock_rows(status, lane)
    settings = {
        "memory nodes": lane.memory_nodes,
        "governor": lane.governor,
        "energy": lane.energy_preference,
    }
    yield from ((label, "", str(value)) for label, value in settings.items() if value)
    lines = [line for line in status.report.lines if line.change.lane == lane.name]
    for line in lines:
        change = line.change
        if change.key.kind == FREQUENCY and change.key.setting != "max_frequency":
            yield "differs", ODD, f"{change.key.setting} is {change.old} on CPUs {change.cpus}"
    residents = status.residents[lane.name]
    placed = [tenant for tenant, state in residents if state == IN_PLACE]
    groups = {
        (IN_PLACE, GOOD): [tenant.key.target for tenant in placed if tenant.running],
        ("stopped", ""): [tenant.key.target for tenant in placed if not tenant.running],
        (UNKNOWN, ODD): [tenant.key.target for tenant, state in residents if state == UNKNOWN],
    }
    yield from ((*label, _names(names)) for label, names in groups.items() if names)
    changes = {line.change.key[::2]: line.change for line in reversed(lines)}
    astray: dict[str, list[str]] = {}
    for tenant in (tenant for tenant, state in residents if state == OUT_OF_PLACE):
        how = f"on CPUs {tenant.cpus}" if tenant.cpus else "unpinned"
        if first := changes.get(tenant.key[::2]):
            noun = "CPUs" if first.key.setting == CPUS else "memory nodes"
            how = first.old if first.old == "unpinned" else f"on {noun} {first.old}"
        astray.setdefault(how if tenant.running else f"stopped, {how}", []).append(
            tenant.key.target
        )
    yield from ((OUT_OF_PLACE, BAD, f"{_names(names)}: {how}") for how, names in astray.items())


def _clock_rows(status: Status, lane: Lane) -> Iterator[Row]:
    policies = [policy for policy in status.topology.policies if policy.cpus & lane.cpus]
    cap = lane.max_frequency
    others = status.odd_limits(lane)
    if cap:
        steps = {policy.settles_on(cap) for policy in policies if policy.steps} - {cap}
        rounded = f" (the table's step is {format_frequency(max(steps))})" if steps else ""
        yield "cap", GOOD if policies and not others else "", format_frequency(cap) + rounded
    elif policies:
        yield "cap", "", f"none; {_peak(policies, status.platform.max_perf_pct)}"
    for cpus, limit, is_foreign in others:
        now = f"limited to {format_frequency(limit)}" if limit else "uncapped"
        subject = "every core is" if cpus == lane.cpus else f"CPUs {cpus} are"
        if is_foreign:
            yield "held", ODD, f"{subject} {now} by something other than hosttune"
        else:
            yield "differs", ODD if limit else BAD, f"{subject} {now}"


def _peak(policies: Sequence[Policy], percent: int) -> str:
    fastest = max(policies, key=lambda policy: policy.ceiling)
    if not fastest.true_peak:
        return "peak unknown: the kernel scales it by each core's ranking"
    peak, why = fastest.ceiling, " while no_turbo is set" if fastest.turbo_limit else ""
    if (share := fastest.peak * percent // 100) < peak:
        peak, why = max(share, fastest.floor), f" while max_perf_pct is {percent}"
    return f"peak {format_frequency(round(peak, -4))}{why}"


def _gpu_row(gpu: Gpu) -> Row:
    card, wish, label = gpu.card, gpu.wish, f"GPU {gpu.card.number}"
    if card.error:
        return label, BAD, f"cannot be read: {card.error}"
    parts = [card.name.removeprefix("NVIDIA ")]
    if card.max_limit:
        span = f"{card.min_limit / 1000:g}-{format_power(card.max_limit)}"
        parts.append(f"{format_power(card.power_limit)} (range {span})")
    parts += ["persistent"] if card.persistence else []
    if wish.power_limit and wish.power_limit != card.power_limit:
        parts.append(f"should be {format_power(wish.power_limit)}")
    elif not gpu.in_place:
        parts.append("should be persistent" if wish.persistence else "should not be")
    style = "" if wish == (None, None) else GOOD if gpu.in_place else BAD
    return label, style, ", ".join(filter(None, parts))


def _health_rows(status: Status) -> Iterator[Row]:
    report, ledger, healers = status.report, status.ledger, status.healers

    def ago(time: float) -> str:
        return f"{format_duration(report.time - time)} ago"

    if report.lines:
        count = _count(len(report.lines), "difference")
        yield "config", ODD, f"{count}; see `hosttune apply --dry-run`"
    elif not report.failures and _is_held(status):
        yield "config", ODD, "nothing to apply, but something else holds clocks down"
    elif not report.failures:
        yield "config", GOOD, "the host matches it"
    for pause in report.pauses:
        yield "paused", ODD, pause.describe(report.time).removeprefix("paused").lstrip(": ")
    style, text = _TIMER[healers.timer]
    yield "timer", style, text.format(healers.next_run)
    if healers.daemon in (states.RUNNING, states.STOPPED):
        yield "daemon", GOOD if healers.daemon == states.RUNNING else ODD, healers.daemon
    if last := max(ledger.passes.values(), default=None):
        outcome = f", exit {last.exit_code}" if last.exit_code else ""
        yield "last pass", BAD if last.exit_code else "", ago(last.time) + outcome
        drift = ledger.last_drift
        yield "last drift", "", f"{ago(drift.time)}: {drift.message}" if drift.time else "none"
    else:
        yield "last pass", "", "none yet"
    yield from (("note", "", note) for note in report.notes)
    yield from (("error", BAD, error) for error in report.errors)


def _is_held(status: Status) -> bool:
    return status.platform.max_perf_pct < 100 or any(map(status.odd_limits, status.lanes))


def _table(console: Console, rows: Sequence[Row], indent: int = 0) -> Iterator[Text]:
    for label, style, text in rows:
        lead = Text.assemble(" " * indent, (label, style or QUIET))
        lead.pad_right(LABEL_WIDTH - lead.cell_len)
        yield from _hanging(console, lead, _plain(text))


def _hanging(console: Console, lead: Text, text: Text) -> Iterator[Text]:
    for line in text.wrap(console, max(10, console.width - lead.cell_len), overflow="fold"):
        line.rstrip()
        yield lead + line
        lead = Text(" " * lead.cell_len)


def _plain(text: str) -> Text:
    # Interleaved sockets give long lists, which must not be folded inside a number.
    long_list = f"[0-9,-]{{{LONGEST_LIST + 1},}}"
    return Text(re.sub(long_list, lambda cpus: cpus[0].replace(",", ", "), printable(text)))


def _names(names: Sequence[str]) -> str:
    more = f" and {len(names) - MOST_NAMES} more" if len(names) > MOST_NAMES else ""
    return ", ".join(names[:MOST_NAMES]) + more


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"

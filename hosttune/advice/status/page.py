"""The status as lines of styled text. Nothing here is parsed as markup."""

import re
from collections.abc import Iterator, Sequence

from rich.console import Console
from rich.text import Text

from hosttune.advice.status import reading as states
from hosttune.advice.status.core_map import Mark, core_map, lane_marks, legend
from hosttune.advice.status.parts import BAD, GOOD, MOST_NAMES, ODD, QUIET, Row
from hosttune.advice.status.reading import IN_PLACE, OUT_OF_PLACE, UNKNOWN, Status
from hosttune.engine import fights
from hosttune.engine.results import folded
from hosttune.errors import listed, plural, printable
from hosttune.layout.model import Lane
from hosttune.machine.ports import CPUS
from hosttune.passes.accepted import STANDS_IN
from hosttune.profiles import lines as profile_lines
from hosttune.quantities import format_duration

LABEL_WIDTH = 18
LONGEST_LIST = 35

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
    if refusal := status.report.refusal:
        refused = [("refused", BAD, str(problem)) for problem in refusal.problems]
        yield from _table(console, [*refused, ("", "", STANDS_IN)])
        yield Text()
    yield from Text(_headline(status), "bold").wrap(console, console.width)
    yield Text()
    yield from core_map(status, marks, console.width)
    if key := legend(status, marks):
        yield from _hanging(console, Text("  "), Text(key, QUIET))
    for lane in status.lanes:
        yield Text()
        yield from _lane_heading(console, lane, marks[lane.name])
        yield from _table(console, [*_lane_rows(status, lane)], indent=4)
    below = [row for part in status.parts for row in part.rows]
    for rows in (below, [*_profile_rows(status)], [*_health_rows(status)]):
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
    extent = f"{plural('core', len(lane.cores))} {lane.cores}" if lane.cores else "no core online"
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
    parts = status.parts_of(lane)
    yield from (row for part in parts for row in part.first_rows)
    if lane.memory_nodes:
        yield "memory nodes", "", str(lane.memory_nodes)
    yield from (row for part in parts for row in part.rows)
    lost = (rule for _, rule in status.lost_rules if rule.lane == lane.name)
    yield from (("lost rule", BAD, rule.text) for rule in lost)
    lines = [line for line in status.report.lines if line.change.lane == lane.name]
    residents = status.residents[lane.name]
    placed = [tenant for tenant, state in residents if state == IN_PLACE]
    groups = {
        (IN_PLACE, GOOD): [tenant.key.target for tenant in placed if tenant.running],
        ("stopped", ""): [tenant.key.target for tenant in placed if not tenant.running],
        (UNKNOWN, ODD): [tenant.key.target for tenant, state in residents if state == UNKNOWN],
    }
    yield from ((*label, listed(names, MOST_NAMES)) for label, names in groups.items() if names)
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
    yield from (
        (OUT_OF_PLACE, BAD, f"{listed(names, MOST_NAMES)}: {how}") for how, names in astray.items()
    )


def _profile_rows(status: Status) -> Iterator[Row]:
    if not (moment := status.report.moment):
        return
    for each in moment.states:
        name, why = each.profile.name, profile_lines.reason(moment, each)
        is_on = moment.is_active(name)
        yield f"profile {profile_lines.STATES[is_on]}", GOOD if is_on else "", f"{name}: {why}"
    yield "next switch", "", profile_lines.next_switch(moment)


def _health_rows(status: Status) -> Iterator[Row]:
    report, ledger, healers = status.report, status.ledger, status.healers

    def ago(time: float) -> str:
        return f"{format_duration(report.time - time)} ago"

    caveats = [part.caveat for part in status.parts if part.caveat]
    caveats += ["a rule no longer matches"] if status.lost_rules else []
    if report.lines:
        count = _count(len(folded(report.lines)), "difference")
        yield "config", ODD, f"{count}; see `hosttune apply --dry-run`"
    elif not report.failures and caveats:
        yield "config", ODD, f"nothing to apply, but {' and '.join(caveats)}"
    elif not report.failures:
        yield (
            "config",
            GOOD,
            f"the host matches {'the last accepted one' if report.refusal else 'it'}",
        )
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
    yield from (("fight", BAD, str(fight)) for fight in fights.under_way(ledger, report.time))
    yield from (("note", "", note) for note in report.notes)
    yield from (("error", BAD, error) for error in report.errors)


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


def _count(number: int, noun: str) -> str:
    return f"{number} {plural(noun, number)}"

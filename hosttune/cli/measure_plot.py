"""A time that is over, as a small plot and a list of what happened in it."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence

from hosttune.advice.measure import curves as units
from hosttune.advice.measure.curves import Curve, Grid
from hosttune.advice.measure.timeline import BOOT, CHANGE, GAP, KILL, Happening
from hosttune.advice.measure.wording import disk_rate
from hosttune.cli.figures import clock, columns, degrees, watts
from hosttune.quantities import format_duration, format_size

BLOCKS, PLAIN_BLOCKS = "▁▂▃▄▅▆▇█", "_.,-=+*#"
MARKS = {CHANGE: "c", BOOT: "b", KILL: "k"}  # Where they share a column, the last wins.
NOISE = 0.02  # of a row's highest, below which a column is drawn as nothing
MOST_EVENTS = 20

_FORMS: dict[str, Callable[[float], str]] = {
    units.SHARE: "{:.0%}".format,
    units.CORES: "{:.2f}".format,
    units.RATE: disk_rate,
    units.BYTES: lambda size: format_size(round(size) >> 20 << 20),
    units.KHZ: clock,
    units.CELSIUS: degrees,
    units.WATTS: watts,
}


def plot(grid: Grid, curves: Sequence[Curve], events: Sequence[Happening]) -> Iterator[str]:
    step = format_duration((grid.until - grid.since) / grid.count)
    yield f"The worst of every {step}, and each row's highest. A blank has no reading."
    yield ""
    is_unicode = (sys.stdout.encoding or "").lower().startswith("utf")
    rows, subject = [], ""
    for curve in curves:
        top = max(value or 0 for value in curve.values)
        bars = "".join(_bar(v, top, BLOCKS if is_unicode else PLAIN_BLOCKS) for v in curve.values)
        heading, subject = "" if curve.subject == subject else curve.subject, curve.subject
        rows.append([heading, curve.name, f"|{bars}|", _FORMS[curve.unit](top)])
    marks = {grid.column(e.time): mark for k, mark in MARKS.items() for e in events if e.kind == k}
    if marks:
        rows.append(["", "events", f"|{''.join(marks.get(n, ' ') for n in range(grid.count))}|"])
    yield from columns([*rows, ["", "", _axis(grid)]], left=(0, 1, 2, 3))
    if events:
        yield ""
    yield from _event_lines(grid, events)


def _bar(value: float | None, top: float, blocks: str) -> str:
    if value is None:
        return " "
    return blocks[math.ceil(value / top * (len(blocks) - 1)) if value > NOISE * top else 0]


def _axis(grid: Grid) -> str:
    form = "%a %H:%M" if _spans_days(grid) else "%H:%M"
    ends = (grid.since, (grid.since + grid.until) / 2, grid.until)
    first, middle, last = (time.strftime(form, time.localtime(moment)) for moment in ends)
    room = grid.count + 2 - len(first) - len(last)
    if room < 1:
        return first
    return first + (middle if room > 2 * len(middle) else "").center(room) + last


def _spans_days(grid: Grid) -> bool:
    return grid.until - grid.since > 12 * 3600


def _event_lines(grid: Grid, events: Sequence[Happening]) -> Iterator[str]:
    """Where there are too many, changes give way to the others."""
    chosen = sorted(range(len(events)), key=lambda n: events[n].kind == CHANGE)[:MOST_EVENTS]
    form = "%a %H:%M:%S" if _spans_days(grid) else "%H:%M:%S"
    for event in (events[n] for n in sorted(chosen)):
        mark = " " if event.kind == GAP else MARKS[event.kind]
        yield f"{time.strftime(form, time.localtime(event.time))}  {mark}  {event.text}"
    if more := len(events) - len(chosen):
        yield f"and {more:,} more, which `--format json` lists"

"""What happened when, in a time that is over: gaps, kills, boots and hosttune's own changes."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import NamedTuple

from hosttune.advice.history.events import Boot, Filters, read_events
from hosttune.advice.measure.past import Kill, Past
from hosttune.errors import Incomplete
from hosttune.ledger import CAUSES, NEW
from hosttune.machine.live.journalctl import Journalctl
from hosttune.quantities import counted, format_duration

GAP, KILL, BOOT, CHANGE = "gap", "kill", "boot", "change"
LEAST_GAP_SECONDS = 5
UNWRITTEN_SECONDS = 100  # The daemon may still hold the samples of this long.
SAME_KILL_SECONDS = 90
MOST_ENTRIES = 1000


class Happening(NamedTuple):
    time: float
    kind: str
    text: str


class Gap(NamedTuple):
    since: float
    until: float


class Timeline(NamedTuple):
    gaps: Sequence[Gap]
    events: Sequence[Happening]
    notes: Sequence[str]


def timeline(past: Past, journal: Journalctl, since: float, until: float, now: float) -> Timeline:
    gaps, twice = _gaps(past, since, until, now)
    logged, logged_kills, notes = _history(journal, since, until)
    if twice > LEAST_GAP_SECONDS:
        notes.append(f"the clock was set back, so {format_duration(twice)} of this came twice")
    if (
        not (gaps and gaps[-1].until == until)
        and until - max(past.host["time"]) > LEAST_GAP_SECONDS
    ):
        unwritten = format_duration(until - max(past.host["time"]))
        notes.append(f"the last {unwritten} of this time is not written yet")
    events = [
        *(
            Happening(g.since, GAP, f"no samples for {format_duration(g.until - g.since)}")
            for g in gaps
        ),
        *logged,
        *_kills(past.kills, logged_kills),
    ]
    return Timeline(gaps, sorted(events, key=lambda event: event.time), notes)


def _gaps(past: Past, since: float, until: float, now: float) -> tuple[list[Gap], float]:
    """Also the seconds that more than one sample covers."""
    gaps, reached, twice = [], None, 0.0
    pairs = zip(past.host["time"], past.host["seconds"], strict=True)
    for start, end in sorted((end - seconds, end) for end, seconds in pairs):
        if start - (reached or since) > LEAST_GAP_SECONDS:
            gaps.append(Gap(reached or since, start))
        elif reached and reached - start > 1:  # Less is rounding, or a clock that is being slewed.
            twice += min(reached, end) - start
        reached = max(reached or end, end)
    if reached and until - reached > LEAST_GAP_SECONDS and now - reached > UNWRITTEN_SECONDS:
        gaps.append(Gap(reached, until))
    return gaps, twice


def _history(
    journal: Journalctl, since: float, until: float
) -> tuple[list[Happening], list[tuple[float, str]], list[str]]:
    """The events, the time and lane of each kill among them, and notes."""
    events, kills, notes = list[Happening](), [], []
    # A busy CI has hundreds of new containers an hour.
    causes = [cause for cause in CAUSES if cause != NEW]
    filters = Filters(f"@{since:.0f}", f"@{until:.0f}", causes=causes, keeps_the_rest=True)
    try:
        journal.is_volatile()  # which says why there is no journal to read
        with closing(read_events(journal, filters)) as entries:
            for entry in islice(entries, MOST_ENTRIES):
                if isinstance(entry, Boot):
                    events.append(Happening(entry.time, BOOT, entry.text))
                    continue
                event, is_kill = entry.event, entry.event.setting == KILL
                kills += [(entry.time, event.lane)] if is_kill else []
                if not (event.summary and events and events[-1].text == event.summary):
                    text = event.summary or event.text
                    events.append(Happening(entry.time, KILL if is_kill else CHANGE, text))
            if next(entries, None):
                notes.append(f"only the first {MOST_ENTRIES:,} changes are shown")
    except Incomplete as error:
        notes.append(f"the history is missing: {error}")
    return events, kills, notes


def _kills(kills: Sequence[Kill], logged: Sequence[tuple[float, str]]) -> Iterator[Happening]:
    """The history has only those at a lane's ceiling."""
    for time, owner, number in kills:
        if not any(
            lane == owner.lane and abs(at - time) < SAME_KILL_SECONDS for at, lane in logged
        ):
            lane = f"lane {owner.lane}" if owner.lane else "in no lane"
            what = f"{counted(number, 'kill')} for lack of memory"
            yield Happening(time, KILL, f"{owner.name}: {what} ({lane})")

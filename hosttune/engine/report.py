"""What a pass found and did, and its wording as lines."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

from hosttune.change import (
    CONFIG,
    DRIFT,
    HARDWARE,
    NEW,
    PROFILE,
    Change,
    Effect,
    Outcome,
    Phase,
    Remark,
    Result,
)
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.engine.pause import Pause
from hosttune.errors import Exit, Level

if TYPE_CHECKING:
    from hosttune.profiles.moment import Moment

Log = Callable[[Level, str], None]

STATE = "state"  # the kind of a failure in hosttune's own files

LEVELS = {
    DRIFT: Level.WARNING,
    CONFIG: Level.NOTICE,
    HARDWARE: Level.NOTICE,
    PROFILE: Level.NOTICE,
    NEW: Level.INFO,
}

_STOPPED = (Result.FAILED, Result.DEFERRED)


class Line(NamedTuple):
    """One change, or the same change on several CPUs. `result` is None until it is written."""

    change: Change
    result: Result | None = None
    detail: str = ""
    is_late: bool = False

    @property
    def target(self) -> str:
        return self.change.subject.partition(" ")[2] or str(self.change.cpus)

    @property
    def subject(self) -> str:
        return self.change.subject or f"cpus {self.change.cpus}"

    def __str__(self) -> str:
        change = self.change
        was_in_lane = change.releases and change.phase is Phase.MOVE
        lane = f"{'released from ' * was_in_lane}lane {change.lane}, " if change.lane else ""
        why = lane + change.cause
        text = f"{self.subject}: {change.key.setting} {change.old} -> {change.new} ({why})"
        text += f", undone by {change.by}" if change.by else ""
        joint = ";" if change.by else ""
        if self.result is Result.FAILED:
            return f"{text}{joint} failed: {self.detail}"
        return f"{text}{joint} deferred: {self.detail}" if self.result is Result.DEFERRED else text


class Report:
    def __init__(self, pauses: Sequence[Pause], now: float) -> None:
        self.config_hash: str | None = None
        self.pauses = pauses
        self.time = now
        self.kinds: frozenset[str] = frozenset()
        self.moment: Moment | None = None  # where the profiles stand, if there are any
        self.wants_events = False
        self.nurseries: set[str] = set()
        self.saw_engine_enforce = False
        self.lines: list[Line] = []
        self.failures = [Remark(STATE, pause.damage) for pause in pauses if pause.damage]
        self.notes: list[str] = []

    @property
    def errors(self) -> list[str]:
        return remark_lines(self.failures)

    @property
    def apply_exit(self) -> Exit:
        return Exit.INCOMPLETE if self.failures else Exit.OK

    @property
    def check_exit(self) -> Exit:
        has_drift = any(not line.change.young for line in self.lines)
        return self.apply_exit or (Exit.FINDINGS if has_drift or self.pauses else Exit.OK)

    def add(self, outcomes: Iterable[Outcome]) -> list[Line]:
        """Takes in outcomes, and returns the lines of the real changes among them."""
        lines = merged(
            Line(change, result, detail if result in _STOPPED else "", is_late)
            for change, result, _, detail, is_late in outcomes
            if result in _STOPPED or (result is not Result.GONE and change.effect is Effect.VISIBLE)
        )
        self.lines += lines
        self.failures += (
            Remark(line.change.key.kind, str(line), is_late=line.is_late)
            for line in lines
            if line.detail
        )
        return [line for line in lines if not line.detail]


def merged(lines: Iterable[Line]) -> list[Line]:
    """CPUs that change alike share a line."""
    groups: dict[object, Line] = {}
    for line in lines:
        change = line.change
        alike = (change.key.setting, change.subject, change.lane, change.old, change.new)
        first = groups.setdefault(key := (*alike, change.cause, change.by, *line[1:]), line)
        groups[key] = first._replace(
            change=first.change._replace(cpus=first.change.cpus | change.cpus)
        )
    return [*groups.values()]


def remark_lines(remarks: Iterable[Remark]) -> list[str]:
    groups: dict[str, CpuSet] = {}
    for remark in remarks:
        groups[remark.message] = groups.get(remark.message, EMPTY) | remark.cpus
    return [f"cpus {cpus}: {message}" if cpus else message for message, cpus in groups.items()]


def held_notes(outcomes: Iterable[Outcome]) -> Iterator[Remark]:
    for change, result, _, detail, _ in outcomes:
        if result is Result.HELD and detail:
            yield Remark(change.key.kind, detail, change.cpus)

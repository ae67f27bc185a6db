"""What a pass found and did, and its wording as lines."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from hosttune.change import AnyChange, Effect, Outcome, Phase, Remark, Result
from hosttune.cpuset import EMPTY, CpuSet

STATE = "state"  # the kind of a failure in hosttune's own files


@dataclass(frozen=True)
class Line:
    """One change, or the same change on several CPUs. `result` is None until it is written."""

    change: AnyChange
    result: Result | None = None
    detail: str = ""
    is_late: bool = False

    @property
    def target(self) -> str:
        subject = self.change.target.subject
        return str(subject.name if subject else self.change.cpus)

    @property
    def subject(self) -> str:
        return str(self.change.target.subject or f"cpus {self.change.cpus}")

    @property
    def why(self) -> str:
        change = self.change
        lane = f"lane {change.lane}, " if change.lane else ""
        if lane and change.releases and change.phase is Phase.MOVE:
            lane = f"released from {lane}"
        return f"({lane}{change.cause})" + (f", undone by {change.by}" if change.by else "")

    def __str__(self) -> str:
        change = self.change
        text = f"{self.subject}: {change.key.setting} {change.old} -> {change.new} {self.why}"
        if self.result not in (Result.FAILED, Result.DEFERRED):
            return text
        return f"{text}{';' if change.by else ''} {self.result.value}: {self.detail}"


class Results:
    def __init__(self, now: float) -> None:
        self.time = now
        self.config_hash: str | None = None
        self.lines: list[Line] = []
        self.failures: list[Remark] = []
        self.notes: list[str] = []

    @property
    def errors(self) -> list[str]:
        return remark_lines(self.failures)

    def add(self, outcomes: Iterable[Outcome]) -> list[Line]:
        """Takes in outcomes, and returns the lines of the real changes among them."""
        lines = merged(
            Line(o.change, o.result, o.detail if o.is_stopped else "", o.is_late)
            for o in outcomes
            if o.is_stopped or (o.result is not Result.GONE and o.change.effect is Effect.VISIBLE)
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
        alike = (change.key.setting, change.target.subject, change.old, change.new, line.why)
        first = groups.setdefault(key := (*alike, line.result, line.detail, line.is_late), line)
        cpus = first.change.cpus | change.cpus
        groups[key] = replace(first, change=replace(first.change, cpus=cpus))
    return [*groups.values()]


def folded(lines: Iterable[Line]) -> dict[str, list[Line]]:
    """By the text that people are shown. Like changes to interrupts or threads share one."""
    groups: dict[object, list[Line]] = {}
    for line in lines:
        change, subject = line.change, line.change.target.subject
        is_many = subject and subject.is_one_of_many and not line.detail
        alike = (change.key.setting, line.why, change.releases, change.young)
        groups.setdefault(alike if is_many else len(groups), []).append(line)
    return {_text(group): group for group in groups.values()}


def _text(group: Sequence[Line]) -> str:
    change, subject = group[0].change, group[0].change.target.subject
    if len(group) == 1:
        return str(group[0])
    if len({line.change.new for line in group}) == 1:
        new = change.new
    elif change.releases:
        new = "their own CPUs"
    else:
        new = f"within {CpuSet.union(line.change.cpus for line in group)}"
    return f"{subject.noun}s ({len(group)}): {change.key.setting} -> {new} {group[0].why}"


def remark_lines(remarks: Iterable[Remark]) -> list[str]:
    groups: dict[str, CpuSet] = {}
    for remark in remarks:
        groups[remark.message] = groups.get(remark.message, EMPTY) | remark.cpus
    return [f"cpus {cpus}: {message}" if cpus else message for message, cpus in groups.items()]

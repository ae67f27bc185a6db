"""What a setting says of itself. engine/compare.py and engine/writer.py do the rest for all."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic

from hosttune.change import HARDWARE, AnyChange, Change, Goal, Outcome, Phase, Plan, Remark, T, V
from hosttune.config.model import Config, Want
from hosttune.context import Context
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete, Problem
from hosttune.layout.model import Lane
from hosttune.ledger import Entry, Key
from hosttune.machine.ports import Files
from hosttune.topology import Card


@dataclass(frozen=True)
class Metric:
    name: str
    help: str
    scale: float = 1  # from the setting's unit to the metric's
    label: str = "lane"


@dataclass(frozen=True)
class Shown:
    """How `status` shows a wanted value."""

    label: str
    field: str  # in JSON
    wording: str = "{}"


@dataclass(frozen=True)
class Verdict:
    refusals: Sequence[Problem] = ()
    absent: Sequence[Problem] = ()  # perhaps only for the moment, so a pass skips it and goes on
    foreseen: Sequence[Problem] = ()  # a pass finds and reports these itself

    @classmethod
    def of(cls, verdicts: "Iterable[Verdict]") -> "Verdict":
        given = [*verdicts]
        return cls(
            [problem for verdict in given for problem in verdict.refusals],
            [problem for verdict in given for problem in verdict.absent],
            [problem for verdict in given for problem in verdict.foreseen],
        )


@dataclass(frozen=True)
class Loss:
    """What is left to go by when the ledger is lost."""

    config: Config | None  # None where that cannot be read either
    named: Mapping[Key, Entry]  # an entry for each target that the config names
    is_certain: bool  # False where hosttune may never have run on this host
    is_placed: bool  # False where the config's lanes do not fit the machine


class Setting(ABC, Generic[T, V]):
    """One setting, for the length of one pass. It has targets of type T and values of type V."""

    kind: str
    names: tuple[str, ...]  # as in the config and the ledger
    turn = 0  # among the settings of its kind
    phase = Phase.PREPARE
    first_cause = HARDWARE  # of the first change to a target that has appeared
    hides_request = False  # what it reads may not be what was written, so a new value always is
    lifts_to_found = False  # it has no neutral value
    settle_seconds = 0.0  # how long a write may take to show
    looks_again = False  # a pass's own writes can give it new targets
    is_served = False  # by a program, whose state after a failed write says more than that error
    shown: Shown | None = None
    metrics: tuple[Metric, ...] = ()

    # What a pass may have learnt for the daemon.
    wants_events = False
    saw_docker_enforce = False
    cgroups_to_watch: Iterable[str] = ()  # a new child of one of these would need this setting

    def __init__(self, context: Context) -> None:
        self.context, self.machine, self.files = context, context.machine, context.machine.files
        self.plan = Plan()

    @classmethod
    def owns(cls, key: Key) -> bool:
        return key.kind == cls.kind and key.setting in cls.names

    # What every setting says.

    @abstractmethod
    def targets(self) -> Iterable[T]:
        """Those that the layout or the ledger names. Raises Incomplete if none can be read."""

    @abstractmethod
    def read(self, change: Change[T, V]) -> T | None:
        """The target after the write, or None if it is gone. Raises Incomplete."""

    @abstractmethod
    def write(self, change: Change[T, V]) -> None:
        """Raises Incomplete."""

    @abstractmethod
    def parse(self, text: str) -> V | None:
        """A value from the ledger, or None if the text is none."""

    def to_text(self, value: V) -> str:
        """A value for the ledger."""
        return str(value)

    @classmethod
    def describe(cls, value: Any) -> str:
        """A value for people, with its unit."""
        return str(value)

    def holds(self, target: T, value: V) -> bool:
        return bool(target.value == value)

    def lifted(self, target: T, found: V | None) -> V | None:
        """What it gets once nothing wants a value. None leaves it as it is."""
        return found

    @classmethod
    def is_lower(cls, value: Any, other: Any) -> bool:
        """Whether heat may replace `other` by `value`. None is no limit."""
        return value is not None and (other is None or value < other)

    @classmethod
    def for_card(cls, want: Want, card: Card) -> Want:
        """What a key of the config comes to on one card."""
        return want

    def judge(self) -> Verdict:
        """What this machine cannot honour. Every command asks, so it must be quick to read."""
        return Verdict()

    @classmethod
    def watched_files(cls, files: Files, key: Key, entry: Entry) -> Sequence[str]:
        """For the daemon: the target's own file, then any whose write can change it."""
        return ()

    def figures(self) -> Iterable[tuple[Metric, str, float]]:
        """Each metric's value by lane."""
        for lane in self.context.layout.lanes if self.metrics else ():
            if (value := lane.value(self.names[0])) is not None:
                yield self.metrics[0], lane.name, value * self.metrics[0].scale

    # The two ways back. These are the same for all, but for an oddity.

    def goal(self, target: T, before: Entry | None) -> Goal[V] | None:
        """None where the target is not hosttune's."""
        if target.wanted is not None and not target.only_heat:
            return Goal(target.wanted)
        is_ours = before is not None and self.is_ours(target, before)
        own = self.way_back(target, before) if before and is_ours else target.value
        if target.wanted is not None and (own is None or self.is_lower(target.wanted, own)):
            return Goal(target.wanted, before_heat="" if own is None else self.to_text(own))
        return Goal(own, is_release=True) if is_ours and own is not None else None

    def is_ours(self, target: T, before: Entry) -> bool:
        """What the config has set is released, whatever has become of it."""
        if self.lifts_to_found or before.pending or (before.wanted and not before.before_heat):
            return True
        last = self.parse(before.wanted or before.settled)
        return last is not None and self.holds(target, last)

    def way_back(self, target: T, before: Entry) -> V | None:
        found = self.found(target, before)
        if found is not None and (self.context.layout.reverts or before.is_trial):
            return found
        before_heat = None if self.lifts_to_found else self.parse(before.before_heat)
        return self.lifted(target, found) if before_heat is None else before_heat

    def found(self, target: T, entry: Entry) -> V | None:
        return self.parse(entry.found)

    def is_same_target(self, target: T, entry: Entry) -> bool:
        return entry.identity == target.identity

    def recover(self, loss: Loss) -> Mapping[Key, Entry]:
        """The entries that a lost ledger held. What the targets have now is hosttune's own."""
        return {key: replace(entry, found="") for key, entry in loss.named.items()}

    def leftovers(self, entries: Mapping[Key, Entry]) -> Iterable[Remark]:
        """Says why these entries are still in the ledger after a release."""
        return ()

    # Oddities of planning and writing.

    def refine(self, change: Change[T, V]) -> Change[T, V]:
        """Corrects what the engine has made of a target, which may be that it needs no write."""
        return change

    def finish(self) -> None:
        """Adds to the plan once all targets are in it."""

    def write_all(self, changes: Sequence[Change[T, V]]) -> Mapping[Key, Incomplete]:
        errors = {}
        for change in changes:
            try:
                self.write(change)
            except Incomplete as error:
                errors[change.key] = error
        return errors

    def before_reading(self, changes: Sequence[Change[T, V]]) -> None:
        """Fetches for `read` what is slow to fetch for one target at a time."""

    def mismatch(self, change: Change[T, V], after: T) -> str:
        """Why the write has not taken, or empty if it has."""
        if self.holds(after, change.goal.value):
            return ""
        return f"it reads {self.describe(after.value) or 'nothing'} after the write"

    def held_by(self, target: T, value: V) -> str:
        """What keeps the target from this value in a way that is no failure, if anything does."""
        return ""

    def settled(self, target: T, goal: Goal[V]) -> str:
        """What the ledger keeps of a target that has reached its goal."""
        return self.to_text(goal.value)

    def conclude(self, outcome: Outcome, after: T) -> Outcome:
        """Corrects what the engine has made of a write."""
        return outcome

    def foresee(self, every: Sequence[AnyChange]) -> tuple[list[AnyChange], list[str]]:
        """If `every` change were made: its own that would fail as they do now, and notes."""
        return [], []

    def fail(self, message: str, cpus: CpuSet = EMPTY) -> None:
        self.plan.failures.append(Remark(self.kind, message, cpus))


AnySetting = Setting[Any, Any]


class CpuLimit(Setting[T, V]):
    """It binds a lane's tenants only while they are on the lane's CPUs, so the guard asks it."""

    @abstractmethod
    def frees(self, lift: Change[T, V], lane: Lane) -> bool:
        """Whether a tenant of that lane would escape its limit on the CPUs of this change."""

    @abstractmethod
    def is_unready(self, lane: Lane, before: CpuSet, after: CpuSet) -> bool:
        """Whether a tenant of that lane would escape its limit by this move, as things are now."""

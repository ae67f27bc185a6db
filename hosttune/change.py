"""What a pass finds, what it means to do, and what became of that."""

from dataclasses import dataclass, replace
from enum import Enum, IntEnum
from typing import Any, Generic, TypeVar

from hosttune.cpuset import EMPTY, CpuSet
from hosttune.ledger import CAUSES, Actor, Entry, Key, Rule

CONFIG, NEW, HARDWARE, DRIFT, PROFILE, TARGET, LOAN = CAUSES

V = TypeVar("V")


class Phase(IntEnum):
    PREPARE = 1
    TIGHTEN = 2
    CLEAR = 3  # strangers leave, and slices widen for the tenants that are about to move
    MOVE = 4
    CLOSE = 5  # slices narrow behind the tenants that have moved
    LIFT = 6
    GPUS = 7


class Effect(Enum):
    NONE = "none"  # the target is as it should be
    VISIBLE = "visible"
    # The value reads the same afterwards, yet the request under it must change.
    HIDDEN = "hidden"
    # Nothing of our own is wrong, so nothing is written: only the read-back can tell.
    VERIFY = "verify"


@dataclass(frozen=True)
class Subject:
    """How people know a target, such as "container web"."""

    noun: str
    name: str
    is_one_of_many: bool = False  # like changes to such targets share a line

    def __str__(self) -> str:
        return f"{self.noun} {self.name}"


@dataclass(frozen=True, kw_only=True)
class Target(Generic[V]):
    """One thing that a setting can set, as the host has it now."""

    key: Key
    value: V
    wanted: V | None = None
    only_heat: bool = False  # nothing but heat wants that, so it may only lower the value
    is_trial: bool = False  # a sweep or a loan wants it, and what was found comes back
    subject: Subject | None = None  # None for CPUs, which go by their numbers
    lane: str = ""
    cpus: CpuSet = EMPTY
    identity: str = ""  # tells it from a later target with the same key
    cgroup: str = ""


@dataclass(frozen=True)
class Goal(Generic[V]):
    """The value that a target is to have."""

    value: V
    is_release: bool = False  # it is the way back, and nothing wants it
    keeps_entry: bool = False  # the ledger must still know the target after the release
    before_heat: str = ""


T = TypeVar("T", bound=Target[Any])


@dataclass(frozen=True, kw_only=True)
class Change(Generic[T, V]):
    target: T
    goal: Goal[V]
    before: Entry | None  # what the ledger holds of this very target
    entry: Entry  # what it holds while, and once, the change is written
    old: str
    new: str
    phase: Phase
    cause: str
    effect: Effect
    cpus: CpuSet  # the policy's CPUs, or where the tenant goes
    goes_last: bool = False  # within its phase
    young: bool = False  # a tenant that no timer run can have seen yet
    contested: bool = True  # False where the tenant was merely recreated without a pin
    blocked: str = ""  # why it has to wait
    unblocked_by: str = ""  # unless the pass has read the settings of this kind too
    by: Actor | None = None  # who undid the setting, where the daemon saw it

    @property
    def key(self) -> Key:
        return self.target.key

    @property
    def lane(self) -> str:
        return self.target.lane

    @property
    def releases(self) -> bool:
        return self.goal.is_release

    @property
    def forgets(self) -> bool:
        return self.goal.is_release and not self.goal.keeps_entry


AnyChange = Change[Any, Any]


class Result(Enum):
    DONE = "done"
    HELD = "held"
    GONE = "gone"
    DEFERRED = "deferred"
    FAILED = "failed"


@dataclass(frozen=True)
class Outcome:
    change: AnyChange
    result: Result
    settled: str = ""
    detail: str = ""
    is_late: bool = False  # it failed only by missing a deadline

    @property
    def is_stopped(self) -> bool:
        return self.result in (Result.FAILED, Result.DEFERRED)


@dataclass(frozen=True)
class Remark:
    """A failure or a note. Those about CPUs share a line where their messages are the same."""

    kind: str
    message: str
    cpus: CpuSet = EMPTY
    is_late: bool = False  # it failed only by missing a deadline


@dataclass(frozen=True)
class Tenant:
    """A container, a unit or a VM of a lane, and where it was found."""

    key: Key
    lane: str
    cpus: CpuSet  # where it runs, and where its stored value would put it
    running: bool
    in_place: bool
    cgroup: str = ""  # where it is, or will be when it starts
    is_remembered: bool = False  # only the ledger says which lane it has, and that may be gone

    @property
    def subject(self) -> Subject:
        return tenant_subject(self.key.kind, self.key.target)


def tenant_subject(kind: str, name: str) -> Subject:
    return Subject(kind.removesuffix("s"), name)


class Plan:
    """What one setting has to change, to keep in the ledger, and to say."""

    def __init__(self) -> None:
        self.changes: list[AnyChange] = []
        self.keep: dict[Key, Entry] = {}
        self.forget: set[Key] = set()
        self.lifted: dict[Key, Entry] = {}
        self.rules: dict[str, Rule] | None = None  # None leaves what the ledger has of its kind
        self.failures: list[Remark] = []
        self.notes: list[Remark] = []  # standing conditions, which `check` shows
        self.news: list[Remark] = []  # the notes that a pass has not said yet
        self.tenants: list[Tenant] = []
        self.is_waiting = False  # for something that gives no sign, such as a card that wakes
        self.is_whole = True  # False where some of its targets could not be read

    def entry(self, key: Key) -> Entry | None:
        """What the ledger is to hold for a key that has been planned."""
        return self.keep.get(key) or next((c.entry for c in self.changes if c.key == key), None)

    def note_once(self, key: Key, note: Remark) -> None:
        """For a key that has been planned. The ledger remembers that it was said."""
        self.notes.append(note)
        if (entry := self.entry(key)) and not entry.noted:
            self.news.append(note)
        if key in self.keep:
            self.keep[key] = replace(self.keep[key], noted=True)
        self.changes = [
            replace(change, entry=replace(change.entry, noted=True))
            if change.key == key
            else change
            for change in self.changes
        ]

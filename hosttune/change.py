"""What a pass means to do, and what became of it."""

from enum import Enum, IntEnum
from typing import NamedTuple

from hosttune.cpuset import EMPTY, CpuSet
from hosttune.ledger import CAUSES, Actor, Entry, Key

CONFIG, NEW, HARDWARE, DRIFT, PROFILE = CAUSES


class Phase(IntEnum):
    PREPARE = 1
    TIGHTEN = 2
    CLEAR = 3  # strangers leave, and slices widen for the tenants that are about to move
    MOVE = 4
    CLOSE = 5  # slices narrow behind the tenants that have moved
    LIFT = 6
    GPUS = 7


class Effect(Enum):
    VISIBLE = "visible"
    # The value reads the same afterwards, yet the request under it must change.
    HIDDEN = "hidden"
    # Nothing of our own is wrong, so nothing is written: only the read-back can tell.
    VERIFY = "verify"


class Change(NamedTuple):
    key: Key
    subject: str  # how a log line names the target; empty for CPUs, which share lines
    lane: str
    old: str
    new: str
    phase: Phase
    cause: str
    entry: Entry  # what the ledger holds while, and once, it is written
    cpus: CpuSet = EMPTY  # the policy's CPUs, or where the tenant goes
    effect: Effect = Effect.VISIBLE
    forget: bool = False  # the entry ends with this change
    young: bool = False  # a tenant that no timer run can have seen yet
    contested: bool = True  # False where the tenant was merely recreated without a pin
    blocked: str = ""  # why the plan itself knows that it has to wait
    by: Actor | None = None  # who undid the setting, where the daemon saw it

    @property
    def releases(self) -> bool:
        return not self.entry.wanted


class Result(Enum):
    DONE = "done"
    HELD = "held"
    GONE = "gone"
    DEFERRED = "deferred"
    FAILED = "failed"


class Outcome(NamedTuple):
    change: Change
    result: Result
    settled: str = ""
    detail: str = ""
    is_late: bool = False  # it failed only by missing a deadline


class Remark(NamedTuple):
    """A failure or a note. Those about CPUs share a line where their messages are the same."""

    kind: str
    message: str
    cpus: CpuSet = EMPTY
    is_late: bool = False  # it failed only by missing a deadline


class Tenant(NamedTuple):
    """A container or a unit of a lane, and where it was found."""

    key: Key
    lane: str
    cpus: CpuSet  # where it runs, and where its stored value would put it
    running: bool
    in_place: bool
    cgroup: str = ""  # where it is, or will be when it starts
    is_remembered: bool = False  # only the ledger says which lane it has, and that may be gone

    @property
    def subject(self) -> str:
        return f"{self.key.kind.removesuffix('s')} {self.key.target}"


class Plan:
    """One control's verdict on what it observed."""

    def __init__(self) -> None:
        self.changes: list[Change] = []
        self.keep: dict[Key, Entry] = {}
        self.forget: set[Key] = set()
        self.failures: list[Remark] = []
        self.notes: list[Remark] = []  # standing conditions, which `check` shows
        self.news: list[Remark] = []  # the notes that a pass has not said yet
        self.tenants: list[Tenant] = []
        self.is_whole = True  # False where some of its targets could not be read

    def note_once(self, key: Key, note: Remark) -> None:
        """For a key that has just been planned. The ledger remembers that it was said."""
        self.notes.append(note)
        if key in self.keep:
            entry = self.keep[key]
            self.keep[key] = entry._replace(noted=True)
        else:
            index = next(n for n, change in enumerate(self.changes) if change.key == key)
            entry = self.changes[index].entry
            self.changes[index] = self.changes[index]._replace(entry=entry._replace(noted=True))
        if not entry.noted:
            self.news.append(note)

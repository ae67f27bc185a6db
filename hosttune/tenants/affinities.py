"""Keeps each thread's own affinity through a change of a cpuset, as Linux does from 6.2.

An older kernel gives every thread the whole new set, and forgets what `taskset`, `CPUAffinity=` or
the program had asked for. So that is noted first, in a file that goes with the boot as threads do.
"""

import errno
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from hosttune.change import AnyChange, Plan, Remark
from hosttune.context import Context
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import BadValue, Incomplete, KernelRefusal
from hosttune.ledger import LARGEST_BYTES
from hosttune.machine import cgroups
from hosttune.machine.kernel_work import read_thread
from hosttune.machine.ports import CPUS, RUN_FOLDER, Machine, read_text
from hosttune.machine.processes import affinity_in, creator_in
from hosttune.machine.unit_sources import UnitSources, in_force, values_of
from hosttune.records import dump_document, expect, from_json, parse_document, to_json
from hosttune.topology import Topology

NOTES_PATH = f"{RUN_FOLDER}/affinities.json"
VERSION = 1
WHOLE_HOST = ("",)


@dataclass(frozen=True)
class Note:
    started: str = ""  # an id is reused, but not with the same start time
    own: CpuSet = EMPTY  # empty for a thread that has none, although its creator has
    cpuset: CpuSet = EMPTY  # its cgroup's CPUs when it was last seen
    is_at_risk: bool = False  # a write has begun, and the affinity has not been put back


@dataclass(frozen=True)
class _Thread:
    id: str
    creator: str
    cgroup: str
    cpus: CpuSet
    cpuset: CpuSet


@contextmanager
def kept(context: Context, plan: Plan, changes: Sequence[AnyChange]) -> Iterator[None]:
    """Around the writes of these changes to cpusets."""
    if not (changes and cgroups.forgets_affinities(context.machine.files)):
        yield
        return
    affinities = OwnAffinities(context.machine, context.topology)
    affinities.note(_reach(context.machine, changes))
    try:
        yield
    finally:
        affinities.put_back()
        plan.failures += (Remark(changes[0].key.kind, text) for text in affinities.failures)


def _reach(machine: Machine, changes: Sequence[AnyChange]) -> Sequence[str]:
    """A first pin or a last release switches the controller, which resets other cgroups too."""
    tops = {change.entry.cgroup for change in changes}
    has_controller = (machine.files.read(cgroups.request_path(top, CPUS)) for top in tops)
    if "" in tops or None in has_controller or any(change.releases for change in changes):
        return WHOLE_HOST
    return [top for top in tops if tops.isdisjoint(cgroups.ancestors(top))]


class OwnAffinities:
    def __init__(self, machine: Machine, topology: Topology) -> None:
        self.machine, self.files, self.topology = machine, machine.files, topology
        self.failures: dict[str, None] = {}
        self.notes = self._load()
        self._saved = dict(self.notes)
        self._cgroup_of: dict[str, str] = {}  # by thread
        self._declared: dict[str, CpuSet] = {}  # by cgroup
        self._cgroups: Iterable[str] = cgroups.subtree(self.files, "")  # those with notes at risk

    @property
    def at_risk(self) -> CpuSet:
        """The CPUs of the affinities that a pass has noted and not put back."""
        return CpuSet.union(note.own for note in self.notes.values() if note.is_at_risk)

    def note(self, tops: Iterable[str]) -> None:
        below = (cgroup for top in tops for cgroup in cgroups.subtree(self.files, top))
        threads = [*self._threads(below)]
        self.notes = {id_: n for id_, n in self.notes.items() if self._started(id_) == n.started}
        earlier = dict(self.notes)
        for thread in threads:
            if own := self._own(thread, earlier):
                earlier.setdefault(thread.id, note := self._note(thread, own))
                self.notes[thread.id] = replace(note, is_at_risk=True)
            else:
                self.notes.pop(thread.id, None)
        pinned = {id_ for id_, note in self.notes.items() if note.own}
        for thread in threads:
            if thread.id not in pinned and thread.creator in pinned:
                self.notes[thread.id] = self._note(thread, EMPTY)
        if not any(note.is_at_risk for note in self._saved.values()):  # or they may be anywhere
            self._cgroups = {thread.cgroup: None for thread in threads if thread.id in pinned}
        self._save()

    def put_back(self) -> None:
        """Also to those that were born since the notes were taken."""
        earlier, failed = dict(self.notes), set()
        for thread in self._threads(self._cgroups):
            if not (own := self._own(thread, earlier)):
                continue
            note = self._note(thread, own)
            earlier.setdefault(thread.id, replace(note, is_at_risk=True))
            self.notes[thread.id], wanted = note, own & thread.cpuset
            if wanted and wanted != thread.cpus and not self._set(thread, wanted):
                failed.add(thread.id)
        # The kernel itself holds an affinity that is whole, unless that looks like the cpuset's.
        notes = {
            id_: replace(note, is_at_risk=id_ in failed)
            for id_, note in self.notes.items()
            if id_ in failed or note.own == note.cpuset or not note.own or note.own - note.cpuset
        }
        self.notes = notes if any(note.own for note in notes.values()) else {}
        self._save()

    def _threads(self, groups: Iterable[str]) -> Iterator[_Thread]:
        """Creators mostly come first. The root cgroup has no cpuset that could change."""
        for cgroup in filter(None, groups):
            ids = sorted(cgroups.own_threads(self.files, cgroup), key=int)
            cpuset = cgroups.effective(self.files, cgroup, CPUS) if ids else EMPTY
            self._cgroup_of |= dict.fromkeys(ids, cgroup)
            for id_ in ids:
                status = read_text(self.files, f"/proc/{id_}/status")
                if cpus := affinity_in(status) & self.topology.online:
                    yield _Thread(id_, creator_in(status, id_), cgroup, cpus, cpuset)

    def _own(self, thread: _Thread, earlier: dict[str, Note]) -> CpuSet:
        """What it has asked for. A note counts only while it explains what the thread has."""
        note = earlier.get(thread.id)
        if not note or note.started != self._started(thread.id):
            is_kin = self._cgroup_of.get(thread.creator) == thread.cgroup  # a move resets it
            note = earlier.get(thread.creator) if is_kin else None
        if note and note.own:
            may_be_lost = note.is_at_risk or note.cpuset != thread.cpuset
            if thread.cpus == (note.own & thread.cpuset or thread.cpuset):
                return note.own
            if may_be_lost and thread.cpus == thread.cpuset:
                return note.own
        # Under isolcpus every process inherits the other CPUs, which it has not asked for.
        is_plain = thread.cpuset <= thread.cpus or (
            thread.cpus == self.topology.online - self.topology.isolated
        )
        if is_plain:
            return EMPTY
        # A service that started while it was confined got only a part of what it asks for.
        declared = self._declared_for(thread.cgroup)
        return declared if declared & thread.cpuset == thread.cpus else thread.cpus

    def _declared_for(self, cgroup: str) -> CpuSet:
        """The `CPUAffinity=` of the service that has this cgroup."""
        if cgroup.endswith(".service") and cgroup not in self._declared:
            lines = in_force(UnitSources(self.files).directives(cgroup.rpartition("/")[2]))
            self._declared[cgroup] = EMPTY
            with suppress(BadValue):
                values = " ".join(values_of("CPUAffinity", lines))
                self._declared[cgroup] = CpuSet.parse_or_empty(values)
        return self._declared.get(cgroup, EMPTY)

    def _note(self, thread: _Thread, own: CpuSet) -> Note:
        return Note(self._started(thread.id), own, thread.cpuset)

    def _started(self, id_: str) -> str:
        """Empty once it has ended."""
        thread = read_thread(self.files, id_)
        return thread.started if thread else ""

    def _set(self, thread: _Thread, cpus: CpuSet) -> bool:
        try:
            self.machine.tasks.set_affinity(int(thread.id), cpus)
        except KernelRefusal as error:
            # Nobody can move a thread that the kernel places itself, such as one of io_uring.
            found = read_thread(self.files, thread.id)
            if error.errno != errno.ESRCH and (not found or found.is_movable):
                self.failures[f"thread {thread.id} has lost its own CPUs {cpus}: {error}"] = None
                return False
        return True

    def _load(self) -> dict[str, Note]:
        with suppress(Incomplete, ValueError):  # threads then keep what they have
            if data := self.machine.state.read(NOTES_PATH):
                threads = parse_document(data, VERSION, LARGEST_BYTES).get("threads")
                rows = expect(threads, dict, "threads").items()
                return {id_: from_json(Note, row) for id_, row in rows if id_.isdecimal()}
        return {}

    def _save(self) -> None:
        try:
            if not self.notes:
                self.machine.state.remove(NOTES_PATH)
            elif self.notes != self._saved:
                threads = {id_: to_json(note) for id_, note in self.notes.items()}
                self.machine.state.write(NOTES_PATH, dump_document(VERSION, {"threads": threads}))
            self._saved = dict(self.notes)
        except Incomplete as error:
            self.failures[f"{error}, so a release may not give threads their own CPUs back"] = None


class PassingAffinities(OwnAffinities):
    """For a write without the lock, which must leave the notes to the passes."""

    @classmethod
    @contextmanager
    def kept(cls, machine: Machine, topology: Topology, tops: Sequence[str]) -> Iterator[None]:
        if not (tops and cgroups.forgets_affinities(machine.files)):
            yield
            return
        affinities = cls(machine, topology)
        affinities.note(tops)
        yield
        affinities.put_back()

    def _save(self) -> None:
        pass

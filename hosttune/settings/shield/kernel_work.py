"""Confines kernel threads, unbound workqueues and the default mask of new interrupts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from hosttune.change import Effect, Goal, Subject
from hosttune.context import Context
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.kinds import SHIELD
from hosttune.ledger import Entry, Key
from hosttune.machine import cgroups
from hosttune.machine.kernel_work import (
    MASKS,
    NEW_INTERRUPTS,
    Thread,
    read_mask,
    read_thread,
    root_threads,
)
from hosttune.machine.ports import CPUS, Files
from hosttune.machine.processes import affinity, cgroup_of
from hosttune.settings.shield.config import has_kernel_work, open_cpus
from hosttune.settings.shield.narrowing import Confined, Confining, Narrowing

AFFINITY, MASK = "affinity", "cpumask"
DEFAULT_MASK = Key(SHIELD, MASK, NEW_INTERRUPTS)


class KernelWork(Narrowing):
    names, turn = (AFFINITY, MASK), 3
    looks_again = True  # pinning PID 1 makes it set up its pressure monitor in a new kernel thread

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.allowed = open_cpus(context)
        self.threads: list[Thread] = []
        self.known: list[tuple[str, Entry]] = []  # the entries, as they stood at each look
        self.cpusets: dict[Key, str] = {}  # the cgroups of the threads that have left the root

    def targets(self) -> list[Confined]:
        if not has_kernel_work(self.context):
            return []
        entries = self.context.ledger.of_kind(SHIELD)
        owned = {key: entry for key, entry in entries if key.setting in self.names}
        self.threads = [*root_threads(self.files)]
        self.known += ((key.target, entry) for key, entry in owned.items())
        masks = (
            self._target(
                Key(SHIELD, MASK, name), Subject("kernel", name), read_mask(self.files, name)
            )
            for name in MASKS
        )
        threads = (self._in_root(thread) for thread in self.threads if thread.is_movable)
        targets = [each for each in (*masks, *threads, *self._departed(owned)) if each.value]
        self.plan.forget |= owned.keys() - {target.key for target in targets}
        return targets

    def _target(self, key: Key, subject: Subject, cpus: CpuSet, identity: str = "") -> Confined:
        return Confined(
            key=key,
            value=cpus,
            subject=subject,
            identity=identity,
            context=self.context,
            every=self.context.topology.online,
            allowed=self.allowed,
            isolated=self.context.topology.isolated,
        )

    def _of_thread(self, thread: Thread, cpus: CpuSet) -> Confined:
        subject = Subject("thread", f"{thread.id} ({thread.name})", is_one_of_many=True)
        return self._target(Key(SHIELD, AFFINITY, thread.id), subject, cpus, thread.started)

    def _in_root(self, thread: Thread) -> Confined:
        target = self._of_thread(thread, affinity(self.files, thread.id))
        entry = self.context.ledger.entries.get(target.key)
        if entry and entry.identity == thread.started:
            return target
        return replace(target, born_with=self._without_the_shield(thread, target.value))

    def _without_the_shield(self, thread: Thread, cpus: CpuSet) -> CpuSet:
        """What a new thread would have, if it inherited a mask that the shield had narrowed.

        Its parent may have ended since, so then any target that had this mask stands in.
        """
        mask = str(cpus)
        alike = [(id_, e) for id_, e in self.known if mask in (e.wanted, e.settled or e.found)]
        sources = [entry for id_, entry in alike if id_ == thread.parent] or [e for _, e in alike]
        found = CpuSet.union(CpuSet.parse_or_empty(text) for text in {e.found for e in sources})
        return EMPTY if found == cpus else found

    def _departed(self, owned: dict[Key, Entry]) -> Iterator[Confined]:
        """A thread takes its mask into another cgroup, where the cpuset can only narrow it."""
        in_root = {thread.id for thread in self.threads}
        for key, entry in owned.items():
            thread = None if key.target in in_root else read_thread(self.files, key.target)
            if thread and thread.started == entry.identity:
                self.cpusets[key] = cgroup_of(self.files, thread.id)
                written = CpuSet.parse_or_empty(entry.settled)
                if affinity(self.files, thread.id) == self._within_cpuset(key, written):
                    yield replace(self._of_thread(thread, written), allowed=EMPTY)

    def _within_cpuset(self, key: Key, cpus: CpuSet) -> CpuSet:
        if key not in self.cpusets:
            return cpus
        cpuset = cgroups.effective(self.files, self.cpusets[key], CPUS)
        return cpus & cpuset or cpuset

    def refine(self, change: Confining) -> Confining:
        change = super().refine(change)
        return replace(change, effect=Effect.HIDDEN) if change.key in self.cpusets else change

    def write(self, change: Confining) -> None:
        key, cpus = change.key, change.cpus
        if key.setting == MASK:
            self.files.write(MASKS[key.target], cpus.to_hex())
        else:  # the kernel refuses a mask that has nothing in common with the cpuset
            self.machine.tasks.set_affinity(int(key.target), cpus | self._within_cpuset(key, cpus))

    def read(self, change: Confining) -> Confined | None:
        _, setting, name = change.key
        cpus = read_mask(self.files, name) if setting == MASK else affinity(self.files, name)
        return replace(change.target, value=cpus) if cpus else None

    def mismatch(self, change: Confining, after: Confined) -> str:
        topology, wanted = self.context.topology, self._within_cpuset(change.key, change.cpus)
        if after.value & topology.online != wanted & topology.online:
            return f"it reads {after.value} after the write"
        # Older kernels drop the offline CPUs from a mask, and do not add them when they return.
        if missing := (wanted - after.value) & topology.away:
            return f"CPUs {missing} are offline; bring them online, and run this again"
        return ""

    def settled(self, target: Confined, goal: Goal[CpuSet]) -> str:
        return "" if goal.is_release else str(target.value)

    @classmethod
    def watched_files(cls, files: Files, key: Key, entry: Entry) -> Sequence[str]:
        """A thread's affinity has no file."""
        return [MASKS[key.target]] if key.setting == MASK and key.target in MASKS else []


SETTINGS = (KernelWork,)

"""Threads that a suspend has let out of their cgroup's CPUs.

A suspend takes all CPUs but one offline, and leaves the cpusets as they are. The thread that asked
for it runs on, so the kernel gives it every CPU. It keeps them, and so do its later children.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from hosttune.change import HARDWARE, Change, Goal, Subject, Target
from hosttune.cpuset import CpuSet
from hosttune.kinds import UNITS
from hosttune.ledger import Entry, Key
from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS
from hosttune.machine.processes import affinity, suspends
from hosttune.settings.base import Loss, Setting

THREADS = "threads"
# Its entry tells after which suspend every thread was last seen in its place.
LAST_SUSPEND = Key(UNITS, "suspends", "host")

Catching = Change[Target[CpuSet], CpuSet]


class Escapes(Setting[Target[CpuSet], CpuSet]):
    kind, names, turn, lifts_to_found = UNITS, (THREADS,), 1, True

    def targets(self) -> Iterator[Target[CpuSet]]:
        context, ledger = self.context, self.context.ledger
        if context.container_ids is not None:
            return
        now = "" if UNITS in context.layout.released else suspends(self.machine)
        is_news = now not in ("", ledger.entries.get(LAST_SUSPEND, Entry()).identity)
        for cgroup in self._pinned_cgroups() if is_news else ():
            if outside := self._outside(cgroup):
                key, cpus = Key(UNITS, THREADS, cgroup), CpuSet.union(outside.values())
                yield Target(key=key, value=cpus, subject=Subject("cgroup", cgroup))
        owned = {key for key in ledger.entries if key.setting == THREADS}
        self.plan.forget |= owned - {change.key for change in self.plan.changes}
        # One of them may fork during this pass, so the next one looks again.
        if now and not self.plan.changes:
            self.plan.keep[LAST_SUSPEND] = Entry(identity=now, boot=ledger.header.boot)
        else:
            self.plan.forget.add(LAST_SUSPEND)

    def _pinned_cgroups(self) -> list[str]:
        """Each cgroup that hosttune has pinned, and those below it."""
        tops = {
            entry.cgroup or cgroups.slice_cgroup(key.target)
            for key, entry in self.context.ledger.entries.items()
            if key.setting == CPUS and entry.wanted
            if entry.cgroup or key.target.endswith(".slice")
        }
        below = (
            cgroup
            for top in tops
            if tops.isdisjoint(cgroups.ancestors(top))
            for cgroup in cgroups.subtree(self.files, top)
        )
        return sorted(filter(str.isprintable, below))

    def _outside(self, cgroup: str) -> dict[str, CpuSet]:
        """The cgroup's threads that may run outside its CPUs."""
        online = self.context.topology.online
        ids = cgroups.own_threads(self.files, cgroup)
        masks = {id_: affinity(self.files, id_) & online for id_ in ids}
        allowed = cgroups.effective(self.files, cgroup, CPUS)
        return {id_: cpus for id_, cpus in masks.items() if not cpus <= allowed}

    def parse(self, text: str) -> CpuSet:
        return CpuSet.parse_or_empty(text)

    def goal(self, target: Target[CpuSet], before: Entry | None) -> Goal[CpuSet]:
        """They go back to the cgroup's CPUs, and nothing is left to undo."""
        return Goal(cgroups.effective(self.files, target.key.target, CPUS), is_release=True)

    def refine(self, change: Catching) -> Catching:
        return replace(change, cause=HARDWARE)

    def write(self, change: Catching) -> None:
        for thread in self._outside(change.key.target):
            # The kernel cuts this down to the cpuset, and lets it grow with the cpuset.
            self.machine.tasks.set_affinity(int(thread), self.context.topology.present)

    def read(self, change: Catching) -> Target[CpuSet]:
        return change.target

    def mismatch(self, change: Catching, after: Target[CpuSet]) -> str:
        left = self._outside(change.key.target)
        return f"thread {min(left)} may still use CPUs {left[min(left)]}" if left else ""

    def recover(self, loss: Loss) -> Mapping[Key, Entry]:
        return {}


SETTINGS = (Escapes,)

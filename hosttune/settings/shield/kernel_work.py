"""The control for kernel threads, unbound workqueues and the default mask of new interrupts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hosttune.change import Change, Outcome, Plan, Result
from hosttune.control import Control, Errors
from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete, printable
from hosttune.kinds import SHIELD
from hosttune.ledger import Key
from hosttune.machine import cgroups
from hosttune.machine.ports import Files, read_text
from hosttune.machine.processes import affinity
from hosttune.settings.shield.config import open_cpus
from hosttune.settings.shield.narrowing import Target, add_changes

AFFINITY, MASK = "affinity", "cpumask"
DEFAULT_MASK = Key(SHIELD, MASK, "new interrupts")
MASKS = {
    DEFAULT_MASK.target: "/proc/irq/default_smp_affinity",
    "unbound workqueues": "/sys/devices/virtual/workqueue/cpumask",
}
# The root cgroup has no cpuset, so whatever is in it must be moved one thread at a time.
ROOT_THREADS = f"{cgroups.ROOT}/cgroup.threads"
_NO_SETAFFINITY = 0x04000000  # the kernel's flag for a thread that it places itself


class Thread(NamedTuple):
    id: str
    name: str
    started: str  # an id is reused, but not with the same start time
    is_movable: bool


def root_threads(files: Files) -> Iterator[Thread]:
    for id_ in read_text(files, ROOT_THREADS).split():
        head, _, tail = read_text(files, f"/proc/{id_}/stat").rpartition(")")
        name, fields = printable(head.partition("(")[2]), tail.split()
        if id_.isdecimal() and len(fields) > 19 and fields[6].isdecimal():
            # The thread of an interrupt follows that interrupt by itself.
            is_fixed = int(fields[6]) & _NO_SETAFFINITY or name.startswith("irq/")
            yield Thread(id_, name, fields[19], not is_fixed)


def read_mask(files: Files, path: str) -> CpuSet:
    """An isolated partition narrows the workqueues' mask, so the request is read if it can be."""
    return CpuSet.from_hex(files.read(f"{path}_requested") or read_text(files, path))


class KernelWork(Control):
    kind = SHIELD

    def observe(self) -> None:
        files, allowed = self.machine.files, open_cpus(self.context)
        self.threads = [*root_threads(files)]
        masks = (
            Target(Key(SHIELD, MASK, name), f"kernel {name}", read_mask(files, path), allowed)
            for name, path in MASKS.items()
        )
        threads = (
            Target(
                key=Key(SHIELD, AFFINITY, thread.id),
                subject=f"thread {thread.id} ({thread.name})",
                current=affinity(files, thread.id),
                allowed=allowed,
                identity=thread.started,
            )
            for thread in self.threads
            if thread.is_movable
        )
        self.targets = [target for target in (*masks, *threads) if target.current]

    def plan(self) -> Plan:
        plan, present = Plan(), {target.key for target in self.targets}
        owned = (key for key, _ in self.context.ledger.of_kind(SHIELD))
        plan.forget = {key for key in owned if key.setting in (AFFINITY, MASK)} - present
        add_changes(plan, self.context, self.targets)
        return plan

    def write(self, changes: Sequence[Change]) -> Errors:
        errors = {}
        for change in changes:
            try:
                if change.key.setting == MASK:
                    self.machine.files.write(MASKS[change.key.target], change.cpus.to_hex())
                else:
                    self.machine.tasks.set_affinity(int(change.key.target), change.cpus)
            except Incomplete as error:
                errors[change.key] = str(error)
        return errors

    def read(self, changes: Sequence[Change], errors: Errors) -> list[Outcome]:
        # Pinning PID 1 makes it set up its pressure monitor again, which is a new kernel thread.
        known, late = {target.key for target in self.targets}, Plan()
        self.observe()
        add_changes(late, self.context, [t for t in self.targets if t.key not in known])
        errors = {**errors, **self.write(late.changes)}
        return [self._outcome(c, errors.get(c.key, "")) for c in (*changes, *late.changes)]

    def _outcome(self, change: Change, error: str) -> Outcome:
        files, (_, setting, name) = self.machine.files, change.key
        cpus = read_mask(files, MASKS[name]) if setting == MASK else affinity(files, name)
        if not cpus:
            return Outcome(change, Result.GONE)
        online = self.context.topology.online
        if not error and cpus & online == change.cpus & online:
            return Outcome(change, Result.DONE, str(cpus) if change.entry.wanted else "")
        return Outcome(change, Result.FAILED, detail=error or f"it reads {cpus} after the write")

"""The control that keeps interrupts off the exclusive lanes, or on the lane that names them."""

import errno
import fnmatch
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hosttune.change import Change, Effect, Outcome, Plan, Remark, Result
from hosttune.control import Control, Errors
from hosttune.cpuset import EMPTY, HIGHEST_NUMBER, CpuSet
from hosttune.errors import Incomplete, KernelRefusal, listed, printable, quoted
from hosttune.kinds import SHIELD
from hosttune.layout.model import Lane
from hosttune.ledger import Key
from hosttune.machine.ports import Files, read_text
from hosttune.machine.sysfs import read_list
from hosttune.settings.shield.config import closed_cpus, open_cpus, wishes
from hosttune.settings.shield.irqbalance import Irqbalance
from hosttune.settings.shield.kernel_work import DEFAULT_MASK
from hosttune.settings.shield.narrowing import Target, add_changes
from hosttune.tenants.globs import lanes_matching

AFFINITY = "irq_affinity"
IRQS, DESCRIPTIONS = "/proc/irq", "/sys/kernel/irq"
# How the kernel refuses an interrupt that it manages itself. Older kernels answer EIO.
_IS_FIXED = (errno.EPERM, errno.EIO)


class Interrupt(NamedTuple):
    number: str
    names: Sequence[str]  # as in the last column of /proc/interrupts
    identity: str  # a number is reused once its device has gone
    cpus: CpuSet


def affinity_path(number: str) -> str:
    return f"{IRQS}/{number}/smp_affinity_list"


def numbers(files: Files) -> list[str]:
    found = filter(str.isdecimal, files.list(IRQS))
    return sorted((number for number in found if int(number) <= HIGHEST_NUMBER), key=int)


def description_paths(number: str) -> list[str]:
    return [f"{DESCRIPTIONS}/{number}/{name}" for name in ("actions", "chip_name", "hwirq")]


def read_interrupts(files: Files) -> Iterator[Interrupt]:
    for number in numbers(files):
        actions, chip, line = (printable(read_text(files, p)) for p in description_paths(number))
        if cpus := read_list(files, affinity_path(number)):
            yield Interrupt(number, [*filter(None, actions.split(","))], f"{chip} {line}", cpus)


class Interrupts(Control):
    kind = SHIELD

    def observe(self) -> None:
        context, lanes = self.context, self.context.layout.lanes
        self.open = open_cpus(context)
        self.interrupts = {each.number: each for each in read_interrupts(self.machine.files)}
        self.lanes = {number: _lanes_of(each, lanes) for number, each in self.interrupts.items()}
        kept = CpuSet(int(number) for number, owners in self.lanes.items() if owners)
        closed = closed_cpus(lanes) if self.open else EMPTY
        self.irqbalance = Irqbalance(self.machine, context, closed, kept)
        self.refused: set[Key] = set()

    def plan(self) -> Plan:
        plan = Plan()
        self.irqbalance.plan(plan)
        plan.forget |= {
            key
            for key, _ in self.context.ledger.of_kind(SHIELD)
            if key.setting == AFFINITY and key.target not in self.interrupts
        }
        targets = []
        for number, interrupt in self.interrupts.items():
            target, lanes = self._target(interrupt), self.lanes[number]
            if len(lanes) > 1:
                both = " and ".join(lane.name for lane in lanes)
                message = f"{target.subject} matches lanes {both}, so it is left alone"
                plan.failures.append(Remark(SHIELD, f"{message}; narrow a glob"))
            elif self.is_fixed(interrupt):
                if not target.allowed:
                    plan.forget.add(target.key)
            elif not self.irqbalance.would_fight:
                targets.append(target)
        add_changes(plan, self.context, targets)
        plan.notes += self._notes()
        return plan

    def _target(self, interrupt: Interrupt) -> Target:
        lane = next(iter(self.lanes[interrupt.number]), None)
        names = f" ({listed(interrupt.names, 3)})" if interrupt.names else ""
        default = self.context.ledger.entries.get(DEFAULT_MASK)
        is_inherited = default and str(interrupt.cpus) == default.settled != default.found
        return Target(
            key=Key(SHIELD, AFFINITY, interrupt.number),
            subject=f"interrupt {interrupt.number}{names}",
            current=interrupt.cpus,
            allowed=lane.cpus if lane else self.open,
            lane=lane.name if lane else "",
            identity=interrupt.identity,
            born_with=CpuSet.parse_or_empty(default.found) if default and is_inherited else EMPTY,
        )

    def is_fixed(self, interrupt: Interrupt) -> bool:
        """Only a write shows it, so the ledger remembers the kernel's refusal for this boot."""
        entry = self.context.ledger.entries.get(Key(SHIELD, AFFINITY, interrupt.number))
        return bool(entry and entry.noted and entry.identity == interrupt.identity)

    def _notes(self) -> Iterator[Remark]:
        names = [name for interrupt in self.interrupts.values() for name in interrupt.names]
        for lane in self.context.layout.lanes:
            for glob in (
                glob for glob in wishes(lane).interrupts if not fnmatch.filter(names, glob)
            ):
                message = f"no interrupt matches {quoted(glob)} (lane {lane.name})"
                yield Remark(
                    SHIELD, f"{message}; the last column of /proc/interrupts has the names"
                )
            stuck = [
                interrupt.names[0]
                for number, interrupt in self.interrupts.items()
                if self.lanes[number] == [lane]
                and self.is_fixed(interrupt)
                and not interrupt.cpus <= lane.cpus
            ]
            if stuck:
                message = f"the kernel will not move interrupts {listed(stuck)} to lane {lane.name}"
                yield Remark(SHIELD, message)

    def write(self, changes: Sequence[Change]) -> Errors:
        errors = {}
        for change in changes:  # irqbalance is planned first, so that it undoes none of the rest
            try:
                if change.key.setting == AFFINITY:
                    self.machine.files.write(affinity_path(change.key.target), str(change.cpus))
                else:
                    self.irqbalance.write(change)
            except Incomplete as error:
                errors[change.key] = str(error)
                if isinstance(error, KernelRefusal) and error.errno in _IS_FIXED:
                    self.refused.add(change.key)
        return errors

    def read(self, changes: Sequence[Change], errors: Errors) -> list[Outcome]:
        return [self._outcome(change, errors.get(change.key, "")) for change in changes]

    def _outcome(self, change: Change, error: str) -> Outcome:
        if change.key.setting != AFFINITY:
            return self.irqbalance.read(change, error)
        online = self.context.topology.online
        cpus = read_list(self.machine.files, affinity_path(change.key.target))
        if not cpus:
            return Outcome(change, Result.GONE)
        if change.key in self.refused:
            entry = change.entry._replace(noted=True, wanted="")
            return Outcome(change._replace(entry=entry, effect=Effect.HIDDEN), Result.HELD)
        # irqbalance may already have chosen one CPU among those that were written.
        if not error and cpus & online <= change.cpus:
            return Outcome(change, Result.DONE, change.entry.wanted)
        return Outcome(change, Result.FAILED, detail=error or f"it reads {cpus} after the write")


def _lanes_of(interrupt: Interrupt, lanes: Sequence[Lane]) -> list[Lane]:
    found = (
        lane
        for name in interrupt.names
        for lane in lanes_matching(name, lanes, lambda lane: [*wishes(lane).interrupts])
    )
    return [*{lane.name: lane for lane in found}.values()]

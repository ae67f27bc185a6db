"""Keeps interrupts off the exclusive lanes, or on the lane that names them."""

import errno
import fnmatch
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hosttune.change import Effect, Outcome, Remark, Result, Subject
from hosttune.context import Context
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import KernelRefusal, listed, quoted
from hosttune.kinds import SHIELD
from hosttune.layout.model import Lane
from hosttune.ledger import Entry, Key
from hosttune.machine.kernel_work import Interrupt, affinity_path, node_path
from hosttune.machine.ports import Files, read_number
from hosttune.machine.sysfs import NODE, read_list
from hosttune.settings.shield.config import has_kernel_work, interrupts_of, open_cpus
from hosttune.settings.shield.irqbalance import Irqbalance, interrupts_with_lanes
from hosttune.settings.shield.kernel_work import DEFAULT_MASK
from hosttune.settings.shield.narrowing import Confined, Confining, Narrowing

AFFINITY = "irq_affinity"
# How the kernel refuses an interrupt that it manages itself. Older kernels answer EIO.
_IS_FIXED = (errno.EPERM, errno.EIO)


class Interrupts(Narrowing):
    names, turn = (AFFINITY,), 2

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.interrupts: Sequence[tuple[Interrupt, Sequence[Lane]]] = ()
        self.refused: set[Key] = set()

    def targets(self) -> Iterator[Confined]:
        context = self.context
        if not has_kernel_work(context):
            return
        self.interrupts = context.shared(interrupts_with_lanes)
        would_fight = context.shared(Irqbalance).would_fight
        owned = {key for key in context.ledger.entries if key.setting == AFFINITY}
        self.plan.forget |= owned - {_key(interrupt) for interrupt, _ in self.interrupts}
        for interrupt, lanes in self.interrupts:
            target = self._target(interrupt, lanes[0] if len(lanes) == 1 else None)
            if len(lanes) > 1:
                both = " and ".join(lane.name for lane in lanes)
                self.fail(
                    f"{target.subject} matches lanes {both}, so it gets neither; narrow a glob"
                )
            if not (self.is_fixed(interrupt) or would_fight):
                yield target
            elif self.is_fixed(interrupt) and not target.allowed:
                self.plan.forget.add(target.key)
        self.plan.notes += (Remark(SHIELD, text) for text in self._notes())

    def _target(self, interrupt: Interrupt, lane: Lane | None) -> Confined:
        names = f" ({listed(interrupt.names, 3)})" if interrupt.names else ""
        return Confined(
            key=_key(interrupt),
            value=interrupt.cpus,
            subject=Subject("interrupt", f"{interrupt.number}{names}", is_one_of_many=True),
            lane=lane.name if lane else "",
            identity=interrupt.identity,
            context=self.context,
            every=self.context.topology.online,
            allowed=lane.cpus if lane else open_cpus(self.context),
            isolated=EMPTY if lane else self.context.topology.isolated,
            born_with=self._without_the_shield(interrupt),
        )

    def _without_the_shield(self, interrupt: Interrupt) -> CpuSet:
        """What a new interrupt would have, if it took its CPUs from the narrowed default mask."""
        entries = self.context.ledger.entries
        default, own = entries.get(DEFAULT_MASK), entries.get(_key(interrupt))
        if not default or (own and own.identity == interrupt.identity):
            return EMPTY
        found, online = CpuSet.parse_or_empty(default.found), self.context.topology.online
        # The kernel gives it the part of the mask that is on its device's node, if there is any.
        node = read_number(self.files, node_path(interrupt.number))
        near = read_list(self.files, f"{NODE}/node{node}/cpulist")
        for mask in map(CpuSet.parse_or_empty, {default.settled, default.wanted} - {""}):
            if interrupt.cpus in (mask, mask & online, mask & near):
                would_have = found & near or found
                return EMPTY if would_have == interrupt.cpus else would_have
        return EMPTY

    def is_fixed(self, interrupt: Interrupt) -> bool:
        """Only a write shows it, so the ledger remembers the kernel's refusal for this boot."""
        entry = self.context.ledger.entries.get(_key(interrupt))
        return bool(entry and entry.held and entry.identity == interrupt.identity)

    def _notes(self) -> Iterator[str]:
        names = [name for interrupt, _ in self.interrupts for name in interrupt.names]
        for lane in self.context.layout.lanes:
            for glob in (glob for glob in interrupts_of(lane) if not fnmatch.filter(names, glob)):
                message = f"no interrupt matches {quoted(glob)} (lane {lane.name})"
                yield f"{message}; the last column of /proc/interrupts has the names"
            own = (each for each, lanes in self.interrupts if lanes == [lane])
            if stuck := [i.names[0] for i in own if self.is_fixed(i) and not i.cpus <= lane.cpus]:
                yield f"the kernel will not move interrupts {listed(stuck)} to lane {lane.name}"

    def write(self, change: Confining) -> None:
        try:
            self.files.write(affinity_path(change.key.target), str(change.cpus))
        except KernelRefusal as error:
            # Intel VMD and some ARM PCIe hosts call every list invalid, even one with a usable CPU.
            is_fixed = error.errno == errno.EINVAL and change.cpus & change.target.every
            self.refused |= {change.key} if is_fixed or error.errno in _IS_FIXED else set()
            raise

    def read(self, change: Confining) -> Confined | None:
        cpus = read_list(self.files, affinity_path(change.key.target))
        return replace(change.target, value=cpus) if cpus else None

    def mismatch(self, change: Confining, after: Confined) -> str:
        """irqbalance may already have chosen one CPU among those that were written."""
        is_within = after.value & after.every <= change.cpus
        return "" if is_within else f"it reads {after.value} after the write"

    def conclude(self, outcome: Outcome, after: Confined) -> Outcome:
        if (change := outcome.change).key not in self.refused:
            return outcome
        entry = replace(change.entry, held=True, wanted="")
        return Outcome(replace(change, entry=entry, effect=Effect.HIDDEN), Result.HELD)

    @classmethod
    def watched_files(cls, files: Files, key: Key, entry: Entry) -> Sequence[str]:
        as_list = affinity_path(key.target)
        return [as_list, as_list.removesuffix("_list")]


def _key(interrupt: Interrupt) -> Key:
    return Key(SHIELD, AFFINITY, interrupt.number)


SETTINGS = (Interrupts,)

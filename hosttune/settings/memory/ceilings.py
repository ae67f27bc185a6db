"""The lane key `memory_max`. The kernel counts swap apart, so a ceiling leaves none of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from hosttune.change import Effect
from hosttune.layout.model import Lane
from hosttune.ledger import Entry
from hosttune.machine import cgroups, limits, meminfo
from hosttune.machine.ports import MEMORY_LIMIT, SWAP_LIMIT, UNLIMITED
from hosttune.quantities import format_size
from hosttune.settings.base import Metric, Shown
from hosttune.settings.cgroup_limit import Amounts, Limited, Limiting, Reading
from hosttune.settings.memory.sizes import MemoryLimit
from hosttune.tenants.holders import Holder

STEPS = 8  # in which the slices of a renamed lane share its ceiling


class Ceilings(MemoryLimit):
    names, parts = (MEMORY_LIMIT,), (MEMORY_LIMIT, SWAP_LIMIT)
    shown = Shown("memory", "memory_max_bytes", "at most {}")
    metrics = (Metric("lane_memory_max_bytes", "The ceiling on a lane's memory."),)

    def wanted_targets(self) -> Iterator[Limited]:
        for holder in self.holders:
            lane, target = self.lanes[holder.lane], self.target(holder)
            ceiling = lane.value(MEMORY_LIMIT)
            if holder.is_tenant:
                memory = min(ceiling, target.own[0])
                swap = min(ceiling - memory, target.own[1])
                # Swap that just fills the ceiling is hosttune's, even if the ledger is lost.
                is_filling = swap == ceiling - memory < target.readings[1].in_files
                # The next reload or pin would end an own limit that systemd has not been told of.
                is_unstored = bool(holder.unit) and swap < target.readings[1].in_files
                is_needed = is_filling or (is_unstored and not swap)
                yield self.wanting(
                    target, (memory, swap) if is_needed else (ceiling, 0), (memory, swap)
                )
            else:
                share = self._share(holder, lane) if lane.former_names else ceiling
                yield replace(target, wanted=(share, 0), follows_use=bool(lane.former_names))

    def _own(self, readings: Sequence[Reading], entry: Entry | None) -> Amounts:
        """runc 1.1 writes a container's "no swap" into its cgroup, and does not tell systemd."""
        memory, swap = super()._own(readings, entry)
        return memory, swap if entry else min(swap, readings[1].value)

    def _share(self, holder: Holder, lane: Lane) -> int:
        """What the lane's other slices leave of the ceiling, and never less than this one needs."""
        ceiling: int = lane.value(MEMORY_LIMIT)
        step = ceiling // STEPS
        needs = {
            c: limits.memory_needed(self.files, c) for c in map(cgroups.slice_cgroup, lane.slices)
        }
        own = needs.pop(holder.cgroup)
        left = ceiling - sum(needs.values()) // step * step
        return limits.whole_pages(min(ceiling, max(left, (own // step + 1) * step)))

    @classmethod
    def describe(cls, value: int | Amounts) -> str:
        memory, swap = (value, 0) if isinstance(value, int) else value
        if memory == UNLIMITED:
            return "none"
        more = "any swap" if swap == UNLIMITED else f"{format_size(swap)} of swap"
        return f"{format_size(memory)} and {more}" if swap else format_size(memory)

    def found(self, target: Limited, entry: Entry) -> Amounts:
        """Release 0.1.0 wrote 0 for what the slice's own files give it."""
        return super().found(target, replace(entry, found="") if entry.found == "0" else entry)

    def refine(self, change: Limiting) -> Limiting:
        change, target = super().refine(change), change.target
        size = sum(change.goal.value)
        if change.effect is Effect.NONE or size >= min(UNLIMITED, sum(target.value)):
            return change
        if (needed := limits.memory_needed(self.files, target.cgroup)) <= size:
            return change
        user = "it" if target.holder.is_tenant else "the slice"
        blocked = (
            f"{user} uses {format_size(needed)} now, so this would kill something; "
            f"it is set once {user} uses less"
        )
        return replace(change, blocked=blocked)

    def caveats(self, lane: Lane) -> Iterator[str]:
        if 0 < self.total <= lane.value(MEMORY_LIMIT):
            yield f"cannot bind, since the host has only {format_size(self.total)}"
        if meminfo.swap_bytes(self.files) and not self._counts_swap():
            yield "does not count swap, since the kernel was booted without swapaccount=1"
        yield from self.apart(lane)
        yield from self.undone_by_reload(lane)

    def _counts_swap(self) -> bool:
        cgroup = f"/{cgroups.DEFAULT_SLICE}"
        memory, swap = (limits.size_in_force(self.files, cgroup, part) for part in self.parts)
        return memory is None or swap is not None


SETTINGS = (Ceilings,)

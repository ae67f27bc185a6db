"""Why a lane waited for memory or lost a process, and the size that would help."""

import math
from collections.abc import Callable, Mapping, Sequence

from hosttune.advice.measure import wording
from hosttune.advice.measure.limits import MEMORY_MAX, RESERVED, Limits
from hosttune.advice.measure.model import KILLS, Edit, Finding, Load, Measurement, Stall
from hosttune.quantities import format_size

HEADROOM = 1.5  # over a ceiling that was too low
USABLE = 0.9  # of the host's memory, which lanes may be promised
LARGE = 0.1  # of the host's memory, from which another lane is blamed
PAGE_BYTES = 1 << 16  # at most; the kernel rounds a ceiling down to whole pages

Remedy = tuple[str, Sequence[Edit]]


class MemoryJudge:
    def __init__(self, seen: Measurement, limits: Mapping[str, Limits], host_bytes: int) -> None:
        self.limits, self.host_bytes = limits, host_bytes
        self.peaks = {lane.name: lane.memory.peak_bytes or 0 for lane in seen.lanes}
        self.means = {lane.name: lane.memory.mean_bytes or 0 for lane in seen.lanes}
        # Each edit builds on those before, or together they could promise more than there is.
        self.reserved = {own.lane.name: own.reserved for own in limits.values() if own.lane}

    def judge(self, stall: Stall) -> Finding | str:
        """A remark, where nothing is seen to be the cause."""
        lanes, suffered = stall.during.lanes, wording.suffered(stall)
        own, is_kill = lanes[stall.lane], stall.resource == KILLS
        kind, evidence = "memory_kill" if is_kill else "memory_stall", wording.evidence(stall)
        if own.ceiling_ooms if is_kill else own.ceiling_hits:
            where = f"a ceiling of {format_size(own.ceiling)}" if own.ceiling else "a ceiling"
            evidence["ceiling_bytes"] = own.ceiling or None
            remedy = self._at_ceiling(stall.lane, own.ceiling)
            return Finding(kind, stall.lane, f"{suffered}, at {where}", evidence, *remedy)
        others = {lane: load.memory or 0 for lane, load in lanes.items() if lane != stall.lane}
        rival = max(others, key=others.__getitem__, default=None)
        if (held := others.get(rival, 0)) <= LARGE * self.host_bytes:
            message = f"{suffered}, and no other lane held much"
            fix = "run less at once in it, or add memory"
            return Finding(kind, stall.lane, message, evidence, fix) if is_kill else message
        holder = wording.group(stall, rival, _held)
        message = f"{suffered}, while {holder} held up to {format_size(held)}"
        if self._of(rival).is_protected_from(self._of(stall.lane)) and not is_kill:
            return message
        evidence |= {
            "busy_lane": rival,
            "busy_tenants": wording.leaders(stall, rival, _held),
            "held_bytes": held,
        }
        # A reservation does not keep the kernel from choosing the lane's processes to kill.
        remedy_or_none = None if is_kill else self._reserve(stall.lane, rival)
        remedy = remedy_or_none or self._limit(rival, stall.lane, held)
        return Finding(kind, stall.lane, message, evidence, *remedy)

    def _of(self, lane: str | None) -> Limits:
        return self.limits.get(lane or "", Limits())

    def _at_ceiling(self, lane: str, ceiling: int) -> Remedy:
        limits = self._of(lane)
        if not ceiling:
            return f"run less at once, or raise its own limit or the lane's {MEMORY_MAX}", ()
        if not 0 <= limits.memory_max - ceiling < PAGE_BYTES:
            return f"that is not the lane's {MEMORY_MAX} now, so raise the tenant's own limit", ()
        size = _rounded(min(HEADROOM * ceiling, self._room(lane)), math.floor)
        if size <= limits.memory_max:
            return f"the host has no memory to spare, so run less at once in lane {lane}", ()
        fix = f"run less at once in lane {lane}, or raise its ceiling"
        return fix, limits.edit(MEMORY_MAX, format_size(size))

    def _reserve(self, lane: str, rival: str | None) -> Remedy | None:
        limits = self._of(lane)
        most = _rounded(min(self._room(lane), limits.memory_max or math.inf), math.floor)
        size = min(_rounded(self.peaks[lane], math.ceil), most)
        if not limits.lane or size <= limits.reserved:
            return None
        other, added = self._of(rival), size - self.reserved[limits.lane.name]
        # What is reserved is never reclaimed, so without a ceiling the other could cause kills.
        left = _rounded(max(0.0, self._room(rival or "") - added), math.floor)
        needs_ceiling = other.lane and left and not 0 < other.memory_max <= left
        if needs_ceiling and left < self._lowest_ceiling(rival, lane):
            return None
        self.reserved[limits.lane.name] = size
        fix = f"reserve what lane {lane} held at its peak, {format_size(self.peaks[lane])}"
        fix += ", as far as there is room" if size < self.peaks[lane] else ""
        edits = limits.edit(RESERVED, format_size(size))
        if needs_ceiling:
            fix += f", and keep lane {rival} to the rest"
            edits += other.edit(MEMORY_MAX, format_size(left))
        return fix, edits

    def _limit(self, rival: str | None, lane: str, held: int) -> Remedy:
        limits = self._of(rival)
        left = USABLE * self.host_bytes - self.peaks[lane]
        size = _rounded(min(left, USABLE * held), math.floor)
        is_too_low = size <= 0 or size < self._lowest_ceiling(rival, lane)
        if limits.is_protected_from(self._of(lane)) or is_too_low or 0 < limits.memory_max <= size:
            return "run less at once, or add memory", ()
        if not limits.lane:
            return f"put that work in a lane with `{MEMORY_MAX}: {format_size(size)}`", ()
        fix = f"give lane {rival} a ceiling that leaves room for lane {lane}"
        return fix, limits.edit(MEMORY_MAX, format_size(size))

    def _lowest_ceiling(self, rival: str | None, lane: str) -> int:
        """Only a lane that gives way is asked to do with less than it steadily held."""
        return 0 if self._of(rival).gives_way_to(self._of(lane)) else self.means.get(rival, 0)

    def _room(self, lane: str) -> float:
        """What the other lanes' reservations leave."""
        promised = sum(size for name, size in self.reserved.items() if name != lane)
        return max(0.0, USABLE * self.host_bytes - promised)


def _held(load: Load) -> int | None:
    return load.memory


def _rounded(size: float, to_whole: Callable[[float], int]) -> int:
    step = 1 << (30 if size >= 8 << 30 else 28 if size >= 1 << 30 else 24)
    return to_whole(size / step) * step

"""The lane key `memory_reserved`.

A reservation holds only as far as every slice above grants it. What the lane does not use of such a
grant protects whatever else is in that slice, CI included. So a grant follows the lane's use.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from hosttune.config.model import SLICE_ROOT
from hosttune.errors import Problem
from hosttune.layout.model import Lane
from hosttune.machine import cgroups, limits, mounts
from hosttune.machine.ports import MEMORY_LIMIT, MEMORY_RESERVED, UNLIMITED
from hosttune.quantities import format_size
from hosttune.settings.base import Metric, Shown, Verdict
from hosttune.settings.cgroup_limit import Amounts, Limited
from hosttune.settings.memory.sizes import MemoryLimit
from hosttune.tenants.holders import Holder, subject_of

STEPS = 16  # a grant is ahead of the use by about one such part of the reservation
MOST_RESERVED = 0.9  # of the host's memory, without a note


class Reservations(MemoryLimit):
    names = parts = (MEMORY_RESERVED,)
    turn = 1
    shown = Shown("reserved", "memory_reserved_bytes", "{} of memory")
    metrics = (Metric("lane_memory_reserved_bytes", "The memory that is kept for a lane."),)

    def wanted_targets(self) -> Iterator[Limited]:
        least, most, holders = Counter[str](), Counter[str](), {h.cgroup: h for h in self.holders}
        for lane in self.lanes.values():
            reserved = lane.value(MEMORY_RESERVED)
            own = [each for each in self.holders if each.lane == lane.name]
            claims = Counter[str]()  # by each slice above, what is in use and reserved in it
            for holder, share, claim in self._shares(own, reserved):
                least[holder.cgroup] += share
                most[holder.cgroup] += share
                claims.update(dict.fromkeys(cgroups.ancestors(holder.cgroup), claim))
            for cgroup, claim in claims.items():
                holders.setdefault(cgroup, _above(cgroup, lane))
                least[cgroup] += claim
                most[cgroup] += claim and min(reserved, claim + 2 * reserved // STEPS)
        self.units.fetch(holders.values())
        for cgroup, holder in holders.items():
            target = self.target(holder)
            # What a slice above has of its own is meant for other reservations in it.
            others = 0 if holder in self.holders else target.own[0]
            size = min(
                UNLIMITED, self._steady(holder, least[cgroup] + others, most[cgroup] + others)
            )
            wanted = self.wanting(target, (size,), (max(size, *target.own),))
            yield replace(wanted, follows_use=True)

    def _shares(
        self, holders: Sequence[Holder], reserved: int
    ) -> Iterator[tuple[Holder, int, int]]:
        """Each with its share, and how much of that it uses. Together they may use it only once."""
        uses = [limits.memory_in_use(self.files, each.cgroup) for each in holders]
        total, slack = sum(uses), reserved // STEPS // len(uses)
        for holder, use in zip(holders, uses, strict=True):
            share = reserved
            if total > reserved and 0 < use < total:
                fair = reserved * use // total
                share = self._steady(holder, max(0, fair - slack), fair + slack)
            yield holder, share, min(use, share)

    def _steady(self, holder: Holder, least: int, most: int) -> int:
        """The last value for as long as it will do, so that most passes write nothing."""
        entry = self.owned.get(self.key(holder))
        last = self.parse(entry.wanted) if entry else None
        return (
            last[0]
            if last and least <= last[0] <= most
            else limits.whole_pages((least + most) // 2)
        )

    @classmethod
    def describe(cls, value: int | Amounts) -> str:
        size = value if isinstance(value, int) else value[0]
        return "all" if size == UNLIMITED else format_size(size) if size else "none"

    def judge(self) -> Verdict:
        problems, together = [], 0
        for lane in self.lanes.values():
            want, ceiling = lane.settings[MEMORY_RESERVED], lane.value(MEMORY_LIMIT)
            together += want.value
            if ceiling and want.value > ceiling:
                what = f"the reservation is above the lane's ceiling of {format_size(ceiling)}"
                problems.append(Problem(what, f"lower it, or raise {MEMORY_LIMIT}", want.place))
            elif 0 < self.total < together:
                what = (
                    f"the reservations add up to {format_size(together)}, and the host has "
                    f"{format_size(self.total)}"
                )
                problems.append(Problem(what, "reserve less", want.place))
        return Verdict(problems)

    def caveats(self, lane: Lane) -> Iterator[str]:
        together = sum(each.value(MEMORY_RESERVED) for each in self.lanes.values())
        if 0 < self.total * MOST_RESERVED < together:
            yield f"can leave as little as {format_size(self.total - together)} for all else"
        if not mounts.hands_down_protection(self.files):
            yield "covers nothing in a slice, since the cgroup mount lacks memory_recursiveprot"
        if mounts.ZFS in mounts.uncharged(self.files):
            yield "does not cover files on ZFS, which has a cache of its own"
        yield from self.undone_by_reload(lane)

    def own_slices(self) -> list[str]:
        names = super().own_slices()
        return [*names, SLICE_ROOT] if names else []


def _above(cgroup: str, lane: Lane) -> Holder:
    subject = subject_of(cgroup)
    is_unit = subject.noun == "unit" and cgroups.slice_cgroup(subject.name) == cgroup
    return Holder(cgroup, subject, lane.name, subject.name if is_unit else "")


SETTINGS = (Reservations,)

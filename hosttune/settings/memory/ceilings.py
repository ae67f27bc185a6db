"""The lane key `memory_max`. systemd stores each ceiling, and the kernel says whether it holds."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from hosttune.change import CONFIG, Change, Phase, Remark, Subject, Target
from hosttune.errors import Incomplete, listed
from hosttune.kinds import MEMORY
from hosttune.layout.model import Lane
from hosttune.ledger import Entry, Key
from hosttune.machine import cgroups, meminfo
from hosttune.machine.own_files import OwnFiles
from hosttune.machine.ports import MEMORY_LIMIT, Files, read_number, read_text
from hosttune.quantities import format_size
from hosttune.settings.base import Loss, Metric, Setting, Shown
from hosttune.tenants.claims import guests_claims
from hosttune.tenants.units import Units

OWN_FILES = 0  # as a value: what the slice's own files give it, which is mostly no ceiling
# The kernel drops cached files, dentries and inodes before it kills anything, so they do not count.
_RECLAIMABLE = re.compile(r"^(?:active_file|inactive_file|slab_reclaimable) (\d+)", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class Slice(Target[int]):
    stored: int  # by systemd; 0 is no ceiling
    in_force: int | None  # None while the slice has no cgroup
    used: int
    own: int  # what the slice's own files give it
    is_overridden: bool  # a runtime drop-in outranks those files


class Ceilings(Setting[Slice, int]):
    kind, names, phase, first_cause = MEMORY, (MEMORY_LIMIT,), Phase.TIGHTEN, CONFIG
    shown = Shown("memory", "memory_max_bytes", "at most {}")
    metrics = (Metric("lane_memory_max_bytes", "The ceiling on a lane's slice."),)

    def targets(self) -> Iterator[Slice]:
        if self._lanes and not self.machine.units.available:
            raise Incomplete(f"{MEMORY_LIMIT} needs systemd, which this machine does not run")
        if self._lanes and "memory" not in read_text(self.files, cgroups.CONTROLLERS).split():
            fix = "boot with cgroup v2, and with cgroup_enable=memory if the kernel has it off"
            raise Incomplete(f"{MEMORY_LIMIT} needs the memory controller of cgroup v2", fix)
        owned = [key.target for key, _ in self.context.ledger.of_kind(MEMORY)]
        yield from self._slices([*dict.fromkeys([*self._lanes, *owned])])

    @cached_property
    def _lanes(self) -> dict[str, Lane]:
        """By slice."""
        lanes = (lane for lane in self.context.layout.lanes if lane.value(MEMORY_LIMIT))
        return {name: lane for lane in lanes for name in lane.slices}

    def _slices(self, names: Sequence[str]) -> Iterator[Slice]:
        files, units, own_files = self.files, self.machine.units, OwnFiles(self.files)
        for name, unit in (units.show(names) if names and units.available else {}).items():
            key, lane = Key(MEMORY, MEMORY_LIMIT, name), self._lanes.get(name)
            limit_path, usage_path, statistics_path = cgroups.memory_paths(name)
            limit, statistics = read_text(files, limit_path), read_text(files, statistics_path)
            cache = _RECLAIMABLE.findall(statistics)
            own = own_files.memory_max(name, meminfo.total_bytes(files))
            yield Slice(
                key=key,
                value=OWN_FILES if unit.memory_max == own else unit.memory_max,
                wanted=lane.value(MEMORY_LIMIT) if lane else None,
                subject=Subject("unit", name),
                lane=lane.name if lane else self.context.ledger.entries.get(key, Entry()).lane,
                stored=unit.memory_max,
                in_force=int(limit) if limit.isdecimal() else 0 if limit else None,
                used=(read_number(files, usage_path) or 0) - sum(map(int, cache)),
                own=own,
                is_overridden=own_files.is_overridden(name, MEMORY_LIMIT),
            )

    def read(self, change: Change[Slice, int]) -> Slice:
        after = next(self._slices([change.key.target]))
        return replace(after, value=after.stored if after.in_force is None else after.in_force)

    def write(self, change: Change[Slice, int]) -> None:
        self.machine.units.limit_memory(change.key.target, change.goal.value or change.target.own)
        if change.goal.value == OWN_FILES:
            self.machine.units.drop_override(change.key.target, MEMORY_LIMIT)

    def parse(self, text: str) -> int | None:
        return int(text) if text.isdecimal() else None

    @classmethod
    def describe(cls, value: int) -> str:
        return format_size(value) if value else "none"

    def holds(self, target: Slice, value: int) -> bool:
        if value == OWN_FILES and target.is_overridden:
            return False
        size = value or target.own
        return target.stored == size and target.in_force in (None, size)

    def lifted(self, target: Slice, found: int | None) -> int:
        return OWN_FILES

    def refine(self, change: Change[Slice, int]) -> Change[Slice, int]:
        target, size = change.target, change.goal.value
        old = target.stored if target.in_force in (None, size) else target.in_force or 0
        change = replace(change, old=self.describe(old), new=self.describe(size or target.own))
        if not 0 < size < target.used:
            return change
        blocked = (
            f"the slice uses {format_size(target.used)} now, so this would kill something; "
            "it is set once the slice uses less"
        )
        return replace(change, blocked=blocked)

    def finish(self) -> None:
        total, uncovered = meminfo.total_bytes(self.files), self._uncovered()
        for lane in (lane for name, lane in self._lanes.items() if name == lane.slice):
            caveats = []
            if 0 < total <= lane.value(MEMORY_LIMIT):
                caveats.append(f"cannot bind, since the host has only {format_size(total)}")
            if names := uncovered.get(lane.name):
                caveats.append(f"does not cover {listed(names)}; start them in {lane.slice}")
            if caveats:
                note = f"{MEMORY_LIMIT} of lane {lane.name} {', and '.join(caveats)}"
                self.plan.note_once(Key(MEMORY, MEMORY_LIMIT, lane.slice), Remark(MEMORY, note))

    def _uncovered(self) -> dict[str, list[str]]:
        """By lane, the tenants that run outside its slice."""
        found: dict[str, list[str]] = {}
        if not self._lanes:
            return found
        units = self.context.shared(Units)
        with suppress(Incomplete):  # the tenants' own settings report it
            units.observe_once()
            for claim in (*units.claims(), *guests_claims(self.context)):
                lane = self.context.layout.lane(claim.lane)
                inside = tuple(map(cgroups.slice_cgroup, lane.slices)) if lane else ()
                if claim.subject and not claim.cgroup.startswith(inside):
                    found.setdefault(claim.lane, []).append(str(claim.subject))
        return found

    @classmethod
    def watched_files(cls, files: Files, key: Key, entry: Entry) -> Sequence[str]:
        return cgroups.memory_paths(key.target)[:1]

    def recover(self, loss: Loss) -> Mapping[Key, Entry]:
        """The lanes' slices are hosttune's by their names alone, so they need no config."""
        keys = (Key(MEMORY, MEMORY_LIMIT, name) for name in cgroups.lane_slices(self.files))
        return {**dict.fromkeys(keys, Entry(pending=CONFIG)), **super().recover(loss)}


SETTINGS = (Ceilings,)

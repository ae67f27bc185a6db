"""How a size of memory is read and written, for ceilings and reservations alike."""

from collections.abc import Iterator, Mapping
from functools import cached_property

from hosttune.change import CONFIG
from hosttune.config.values import is_guests_scope
from hosttune.errors import listed
from hosttune.kinds import MEMORY
from hosttune.layout.model import Lane
from hosttune.ledger import Entry, Key
from hosttune.machine import cgroups, limits, meminfo
from hosttune.machine.ports import SWAP_LIMIT
from hosttune.settings.base import Loss
from hosttune.settings.cgroup_limit import CgroupLimit, Limiting, Reading
from hosttune.tenants.holders import Holder


class MemoryLimit(CgroupLimit):
    kind, controller = MEMORY, "memory"

    @cached_property
    def total(self) -> int:
        return meminfo.total_bytes(self.files)

    def readings(self, holder: Holder, disk: str) -> tuple[Reading, ...]:
        return tuple(self._reading(holder, part) for part in self.parts)

    def _reading(self, holder: Holder, part: str) -> Reading:
        name, stored = holder.unit or holder.cgroup.rpartition("/")[2], None
        if is_guests_scope(holder.unit):  # asking systemd about hundreds of them would be slow
            stored = self.own_files.stored_size(name, part, self.total)
        elif unit := self.loaded_unit(holder):
            stored = limits.stored_size(unit, part)
        in_force = limits.size_in_force(self.files, holder.cgroup, part)
        if in_force is None and not holder.unit and part != SWAP_LIMIT:
            in_force = limits.UNSET[part]  # the controller is off there, and the write must say so
        return Reading(
            in_force=in_force,
            stored=stored,
            in_files=self.own_files.size(name, part, self.total),
            is_overridden=bool(holder.unit) and self.own_files.is_overridden(name, part),
        )

    def write(self, change: Limiting) -> None:
        target, unit = change.target, change.target.holder.unit
        rows = [*zip(self.parts, change.goal.value, target.readings, target.own, strict=True)]
        # A part that is the tenant's own, and in force, gets no drop-in.
        due = [(part, size, r) for part, size, r, own in rows if {r.asked, r.value, own} != {size}]
        if stored := {part: size for part, size, r in due if r.stored is not None}:
            self.machine.units.limit_memory(unit, stored)
        direct = {
            part: size for part, size, r in due if r.stored is None and r.in_force is not None
        }
        self.write_cgroup(change, direct)
        for part, size, reading, _ in rows:
            if unit and size == reading.in_files and not target.wanted:
                self.machine.units.drop_override(unit, part)

    def undone_by_reload(self, lane: Lane) -> Iterator[str]:
        """The caveat about the scopes that systemd must not be told of."""
        scopes = (h for h in self.outside(lane) if not h.unit and h.cgroup.endswith(".scope"))
        if names := [str(each.subject) for each in scopes]:
            yield f"is lost for {listed(names)} at each reload of systemd, until the next pass"

    def own_slices(self) -> list[str]:
        return cgroups.lane_slices(self.files)

    def recover(self, loss: Loss) -> Mapping[Key, Entry]:
        """The lanes' slices are hosttune's by their names alone, so they need no config."""
        keys = (Key(MEMORY, self.names[0], name) for name in self.own_slices())
        return {**dict.fromkeys(keys, Entry(pending=CONFIG)), **super().recover(loss)}

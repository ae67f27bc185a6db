"""The lane key `disk_max`. Each holder of the lane has a target for each disk and direction."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from hosttune.change import CONFIG, Effect
from hosttune.config.model import SLICE_ROOT
from hosttune.errors import Incomplete
from hosttune.kinds import DISKS
from hosttune.layout.model import Lane
from hosttune.ledger import Entry, Key
from hosttune.machine import cgroups, disks, limits, mounts
from hosttune.machine.ports import READ_LIMIT, UNLIMITED, WRITE_LIMIT, read_text
from hosttune.quantities import format_disk_rate
from hosttune.settings.base import Loss, Metric, Shown
from hosttune.settings.cgroup_limit import Amounts, CgroupLimit, Limited, Limiting, Reading
from hosttune.tenants.holders import Holder


class Rates(CgroupLimit):
    kind, controller = DISKS, "io"

    @cached_property
    def disks(self) -> list[disks.Disk]:
        return disks.local(self.files, self.names[0])

    def wanted_targets(self) -> Iterator[Limited]:
        if self.lanes and not self.disks:
            self.fail("disk_max limits nothing, since the host has no local disk")
        if self.lanes and any(disk.is_stacked for disk in self.disks):
            self.cgroups_to_watch = ("", f"/{SLICE_ROOT}")  # systemd cannot store those limits
        for holder in self.holders:
            rate, is_stored = self.lanes[holder.lane].value(self.names[0]), self._is_stored(holder)
            for disk in self.disks:
                own = holder if is_stored and not disk.is_stacked else holder._replace(unit="")
                if own.unit or self.files.list(cgroups.ROOT + holder.cgroup):
                    target = self.target(own, disk.number)
                    yield self.wanting(target, (rate,), (min(rate, *target.own),))

    def _is_stored(self, holder: Holder) -> bool:
        """systemd would overwrite a disk's other limits. A reload leaves a guest's alone anyway."""
        if not (unit := self.loaded_unit(holder)):
            return False
        by_number = sum(len(limits.stored_rates(unit, each)) for each in limits.DIRECTIONS)
        return by_number == len(unit.disk_limits) and not self.own_files.limits_disks(unit.id)

    def former_entry(self, holder: Holder, disk: str) -> Entry | None:
        other = holder._replace(unit="" if holder.unit else holder.cgroup.rpartition("/")[2])
        return self.owned.get(self.key(other, disk))

    def refine(self, change: Limiting) -> Limiting:
        """Where a limit changes hands, lifting it under its old name must not end it."""
        change, target = super().refine(change), change.target
        if change.releases and not target.holder.unit:
            unit = target.holder._replace(unit=target.cgroup.rpartition("/")[2])
            key, planned = self.key(unit, target.disk), self.plan
            if (entry := planned.entry(key)) and entry.wanted:
                return replace(change, effect=Effect.NONE)
        is_heir = target.wanted and self.former_entry(target.holder, target.disk)
        if is_heir and change.effect is Effect.NONE:
            return replace(change, effect=Effect.HIDDEN)
        return change

    def readings(self, holder: Holder, disk: str) -> tuple[Reading, ...]:
        setting, in_force = self.names[0], None
        is_there = any(each.number == disk for each in self.disks)
        if is_there and self.files.list(cgroups.ROOT + holder.cgroup):
            in_force = limits.rates_in_force(self.files, holder.cgroup, setting).get(
                disk, UNLIMITED
            )
        unit = self.loaded_unit(holder)
        stored = limits.stored_rates(unit, setting) if unit else {}
        is_left = (
            bool(holder.unit) and not stored and self.own_files.is_overridden(holder.unit, setting)
        )
        return (
            Reading(in_force, stored.get(disk, UNLIMITED) if unit else None, UNLIMITED, is_left),
        )

    @classmethod
    def describe(cls, value: int | Amounts) -> str:
        rate = value if isinstance(value, int) else value[0]
        return "none" if rate == UNLIMITED else format_disk_rate(rate)

    def write_all(self, changes: Sequence[Limiting]) -> Mapping[Key, Incomplete]:
        """One call to systemd for each unit, however many disks there are."""
        by_unit: dict[str, list[Limiting]] = {}
        for change in changes:
            by_unit.setdefault(change.target.holder.unit, []).append(change)
        errors = {**super().write_all(by_unit.pop("", []))}
        for own in by_unit.values():
            try:
                self._store(own[0].target.holder, own)
            except Incomplete as error:
                errors |= {change.key: error for change in own}
        return errors

    def _store(self, holder: Holder, changes: Sequence[Limiting]) -> None:
        setting, rates = self.names[0], {c.target.disk: c.goal.value[0] for c in changes}
        if unit := self.loaded_unit(holder):
            self.machine.units.limit_disks(holder.unit, setting, rates)
            rates = limits.stored_rates(unit, setting) | rates
        else:
            for change in changes:
                self.write(change)
        if {*rates.values()} == {UNLIMITED}:
            self.machine.units.drop_override(holder.unit, setting)

    def write(self, change: Limiting) -> None:
        if change.target.readings[0].in_force is not None:
            self.write_cgroup(change, {self.names[0]: change.goal.value[0]})

    def caveats(self, lane: Lane) -> Iterator[str]:
        if mounts.ZFS in (uncharged := mounts.uncharged(self.files)):
            yield "does not bind on ZFS, whose own threads do the work"
        if self.names[0] == WRITE_LIMIT:
            if others := [kind for kind in uncharged if kind != mounts.ZFS]:
                yield f"does not bind buffered writes on {', '.join(others)}"
            if "memory" not in read_text(self.files, cgroups.CONTROLLERS).split():
                yield "does not bind buffered writes, since the memory controller is off"
        yield from self.apart(lane)

    def recover(self, loss: Loss) -> Mapping[Key, Entry]:
        """The lanes' slices are hosttune's by their names alone, so they need no config."""
        keys = (
            self.key(holder._replace(unit="") if disk.is_stacked else holder, disk.number)
            for holder in (Holder.of_slice(name, "") for name in cgroups.lane_slices(self.files))
            for disk in self.disks
        )
        return {**dict.fromkeys(keys, Entry(pending=CONFIG)), **super().recover(loss)}


class ReadRates(Rates):
    names = parts = (READ_LIMIT,)
    shown = Shown("disk reads", "disk_max_read_bytes_per_second", "at most {} from each disk")
    metrics = (Metric("lane_disk_max_read_bytes_per_second", "A lane's limit on each disk."),)


class WriteRates(Rates):
    names = parts = (WRITE_LIMIT,)
    turn = 1
    shown = Shown("disk writes", "disk_max_write_bytes_per_second", "at most {} to each disk")
    metrics = (Metric("lane_disk_max_write_bytes_per_second", "A lane's limit on each disk."),)


SETTINGS = (ReadRates, WriteRates)

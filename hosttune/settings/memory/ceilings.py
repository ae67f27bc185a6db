"""The control for the ceilings. systemd stores each, and the kernel is asked whether it holds."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from hosttune.change import CONFIG, Change, Outcome, Phase, Plan, Remark, Result
from hosttune.control import Control, Errors
from hosttune.errors import Incomplete, listed
from hosttune.kinds import MEMORY
from hosttune.layout.model import Lane
from hosttune.ledger import Key
from hosttune.machine import cgroups
from hosttune.machine.ports import Files, read_number, read_text
from hosttune.quantities import format_size
from hosttune.settings.memory.config import MEMORY_MAX, ceiling_of

MEMINFO = "/proc/meminfo"
_FILES = LIMIT, USAGE, STATISTICS = ("memory.max", "memory.current", "memory.stat")


class Reading(NamedTuple):
    stored: int  # by systemd; 0 is no ceiling
    in_force: int | None  # None while the slice has no cgroup
    used: int


def host_memory(files: Files) -> int:
    """0 where it is not known."""
    match = re.search(r"^MemTotal: +(\d{1,15}) kB", read_text(files, MEMINFO), re.MULTILINE)
    return int(match[1]) << 10 if match else 0


def usage_paths(files: Files) -> Iterator[str]:
    yield MEMINFO
    yield from (_path(name, file) for name in cgroups.lane_slices(files) for file in _FILES)


def limit_path(slice_name: str) -> str:
    return _path(slice_name, LIMIT)


def _path(slice_name: str, file: str) -> str:
    return f"{cgroups.ROOT}{cgroups.slice_cgroup(slice_name)}/{file}"


class Ceilings(Control):
    kind = MEMORY

    def observe(self) -> None:
        lanes = [lane for lane in self.context.layout.lanes if ceiling_of(lane)]
        self.lane_of = {name: lane for lane in lanes for name in lane.slices}
        if lanes and not self.machine.units.available:
            raise Incomplete(f"{MEMORY_MAX} needs systemd, which this machine does not run")
        controllers = read_text(self.machine.files, cgroups.CONTROLLERS).split()
        if lanes and "memory" not in controllers:
            fix = "boot with cgroup v2, and with cgroup_enable=memory if the kernel has it off"
            raise Incomplete(f"{MEMORY_MAX} needs the memory controller of cgroup v2", fix)
        owned = [key.target for key, _ in self.context.ledger.of_kind(MEMORY)]
        self.readings = self._read([*dict.fromkeys([*self.lane_of, *owned])])
        self.total = host_memory(self.machine.files)
        self.uncovered = self._uncovered() if lanes else {}

    def _read(self, names: Sequence[str]) -> dict[str, Reading]:
        files, readings = self.machine.files, {}
        units = self.machine.units.show(names) if names and self.machine.units.available else {}
        for name, unit in units.items():
            limit = read_text(files, _path(name, LIMIT))
            # The kernel drops cached files before it kills anything, so they do not count.
            cache = re.findall(
                r"^(?:in)?active_file (\d+)", read_text(files, _path(name, STATISTICS)), re.M
            )
            used = (read_number(files, _path(name, USAGE)) or 0) - sum(map(int, cache))
            in_force = int(limit) if limit.isdecimal() else 0 if limit else None
            readings[name] = Reading(unit.memory_max, in_force, used)
        return readings

    def _uncovered(self) -> dict[str, list[str]]:
        """By lane, the tenants that run outside its slice."""
        from hosttune.tenants.claims import guests_claims
        from hosttune.tenants.units import Units

        units, found = Units.shared(self.machine, self.context), dict[str, list[str]]()
        with suppress(Incomplete):  # the tenants' own controls report it
            units.observe_once()
            for claim in (*units.claims(), *guests_claims(self.machine, self.context)):
                lane = self.context.layout.lane(claim.lane)
                inside = tuple(cgroups.slice_cgroup(name) for name in lane.slices) if lane else ()
                if claim.subject and not claim.cgroup.startswith(inside):
                    found.setdefault(claim.lane, []).append(claim.subject)
        return found

    def plan(self) -> Plan:
        plan = Plan()
        for name, reading in self.readings.items():
            key, lane = Key(MEMORY, MEMORY_MAX, name), self.lane_of.get(name)
            self._plan_slice(plan, key, lane, reading)
            if lane and name == lane.slice and (caveats := [*self._caveats(lane)]):
                plan.note_once(
                    key,
                    Remark(MEMORY, f"{MEMORY_MAX} of lane {lane.name} {', and '.join(caveats)}"),
                )
        return plan

    def _plan_slice(self, plan: Plan, key: Key, lane: Lane | None, reading: Reading) -> None:
        wanted, before = ceiling_of(lane) if lane else 0, self.context.ledger.entries.get(key)
        owner = lane.name if lane else before.lane if before else ""
        entry = self.context.entry(key, str(reading.stored), str(wanted or ""), owner)
        if _holds(reading, wanted):
            if wanted:
                plan.keep[key] = entry._replace(settled=str(wanted))
            else:
                plan.forget.add(key)
            return
        is_too_low = 0 < wanted < reading.used
        blocked = (
            f"the slice uses {format_size(reading.used)} now, so this would kill something; "
            "it is set once the slice uses less"
        )
        old = reading.stored if reading.in_force in (None, wanted) else reading.in_force or 0
        plan.changes.append(
            Change(
                key=key,
                subject=f"unit {key.target}",
                lane=owner,
                old=_describe(old),
                new=_describe(wanted),
                phase=Phase.TIGHTEN,
                cause=self.context.cause(key, str(wanted or "released"), CONFIG),
                entry=entry,
                forget=not wanted,
                blocked=blocked if is_too_low else "",
            )
        )

    def _caveats(self, lane: Lane) -> Iterator[str]:
        if 0 < self.total <= ceiling_of(lane):
            yield f"cannot bind, since the host has only {format_size(self.total)}"
        if names := self.uncovered.get(lane.name):
            yield f"does not cover {listed(names)}; start them in {lane.slice}"

    def write(self, changes: Sequence[Change]) -> Errors:
        errors = {}
        for change in changes:
            try:
                self.machine.units.limit_memory(change.key.target, int(change.entry.wanted or 0))
            except Incomplete as error:
                errors[change.key] = str(error)
        return errors

    def read(self, changes: Sequence[Change], errors: Errors) -> list[Outcome]:
        try:
            readings = self._read([change.key.target for change in changes])
        except Incomplete as error:
            return [Outcome(change, Result.FAILED, detail=str(error)) for change in changes]
        outcomes = []
        for change in changes:
            reading = readings[change.key.target]
            if _holds(reading, int(change.entry.wanted or 0)):
                outcomes.append(Outcome(change, Result.DONE, change.entry.wanted))
            else:
                found = _describe(reading.stored if reading.in_force is None else reading.in_force)
                detail = errors.get(change.key, f"it reads {found} after the write")
                outcomes.append(Outcome(change, Result.FAILED, detail=detail))
        return outcomes


def _holds(reading: Reading, size: int) -> bool:
    return reading.stored == size and reading.in_force in (None, size)


def _describe(size: int) -> str:
    return format_size(size) if size else "none"

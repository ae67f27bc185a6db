"""The lane keys `max_cache` and `max_bandwidth`: one resctrl group for each limited lane.

CPUs join a group before the tenants move, and leave it after.
"""

import errno
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from zlib import crc32

from hosttune.change import CONFIG, DRIFT, Change, Effect, Goal, Phase, Remark, Subject, Target
from hosttune.context import Context
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete, KernelRefusal, NoAnswer, listed
from hosttune.kinds import CACHE
from hosttune.layout.model import Lane
from hosttune.ledger import Entry, Key
from hosttune.machine import resctrl
from hosttune.machine.ports import CPUS, read_text
from hosttune.machine.resctrl import Schemata
from hosttune.quantities import WHOLE
from hosttune.settings.base import CpuLimit, Loss, Metric, Verdict
from hosttune.settings.cache import refusals, shares
from hosttune.settings.cache.caveats import caveats
from hosttune.settings.cache.config import MAX_BANDWIDTH, MAX_CACHE, NONE, is_limited, limits_of
from hosttune.settings.cache.reading import (
    PREFIX,
    Allotment,
    Group,
    group_name,
    held_by_others,
    own_names,
    read_group,
    read_groups,
)

Value = Schemata | CpuSet | None  # None while there is no such group
Part = Target[Value]
Regrouping = Change[Part, Value]

_CEILINGS = (MAX_CACHE, MAX_BANDWIDTH)


class Groups(CpuLimit[Part, Value]):
    kind, names, phase, lifts_to_found = CACHE, (*_CEILINGS, CPUS), Phase.TIGHTEN, True
    metrics = (
        Metric("lane_max_cache_ratio", "The share of each L3 cache that a lane may fill."),
        Metric(
            "lane_max_bandwidth_ratio",
            "A lane's ceiling on memory bandwidth, where it is a percentage.",
        ),
        Metric(
            "lane_max_bandwidth_bytes_per_second", "Likewise where it is a rate, for each L3 cache."
        ),
    )

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.is_mounted = False
        self._locked_out: NoAnswer | None = None  # a pass waits for the lock in vain only once
        self._stopped: dict[str, Incomplete] = {}  # by group

    def targets(self) -> Iterator[Part]:
        # The groups go with the mount, and `judge` has said what the config lacks without it.
        if reading := read_groups(self.files):
            self.is_mounted, self.mount = True, reading.mount
            self.groups = groups = Allotment(reading, self.context.layout, self.context.topology)
            for name in groups.unwanted:
                yield from self._to_remove(name)
            for lane in groups.lanes:
                yield from self._of_lane(lane)
            for lane in groups.crowded_out:
                self.fail(
                    f"lane {lane.name} is not limited: the processor has no room for its group "
                    f"beside {listed(reading.others)}; remove one of those from {resctrl.ROOT}"
                )
        planned = self.plan.keep.keys() | {change.key for change in self.plan.changes}
        self.plan.forget |= {key for key, _ in self.context.ledger.of_kind(CACHE)} - planned

    def _part(self, name: str, setting: str, wanted: Value = None) -> Part:
        value = self._value(self.groups.reading.own.get(name), setting)
        key, subject = Key(CACHE, setting, name), Subject("group", name)
        return Part(
            key=key, value=value, wanted=wanted, subject=subject, lane=name.removeprefix(PREFIX)
        )

    def _value(self, group: Group | None, setting: str) -> Value:
        if not group:
            return None
        return group.cpus if setting == CPUS else shares.part(group.schemata, setting, self.mount)

    def _to_remove(self, name: str) -> Iterator[Part]:
        parts = (self._part(name, setting) for setting in _CEILINGS)
        yield from (part for part in parts if self._describe(part.key, part.value) != NONE)
        yield self._part(name, CPUS)

    def _of_lane(self, lane: Lane) -> Iterator[Part]:
        name, reading, schemata = (
            group_name(lane.name),
            self.groups.reading,
            self.groups.schemata[lane.name],
        )
        for setting in _CEILINGS:
            if wanted := shares.part(schemata, setting, self.mount):
                yield self._part(name, setting, wanted)
        yield self._part(name, CPUS, self.groups.cpus[lane.name])
        self._leave_afterwards(Key(CACHE, CPUS, name))
        for other, held in reading.held.items():
            if held & lane.cpus:
                self.fail(
                    f"CPUs {held & lane.cpus} of lane {lane.name} are not limited: they are in "
                    f"{resctrl.path(other, '')}, another tool's group; take them out of it"
                )
        for setting, note in caveats(lane, schemata, reading, self.context.topology):
            self.plan.note_once(Key(CACHE, setting, name), Remark(CACHE, note))

    def _leave_afterwards(self, key: Key) -> None:
        """Splits a change of the group's CPUs into those that join, and those that leave."""
        if not (leaving := self.groups.leaving(key.target)):
            return
        change = self.plan.changes.pop()
        both = change.goal.value | leaving
        if change.target.value != both:
            # Only half way, so the ledger must still know the cause next time.
            entry = change.before or replace(change.entry, layout="")
            entry = entry if change.cause == DRIFT else replace(entry, wanted=self.to_text(both))
            self.plan.changes.append(replace(change, goal=Goal(both), new=str(both), entry=entry))
        self.plan.changes.append(replace(change, old=str(both), phase=Phase.LIFT, cpus=leaving))

    def parse(self, text: str) -> Value:
        return None

    def to_text(self, value: Value) -> str:
        """The ledger only has to tell values apart, and these can be long."""
        text = str(value) if isinstance(value, CpuSet) else resctrl.format_schemata(value or {})
        return f"{crc32(text.encode()):08x}"

    def _describe(self, key: Key, value: Value) -> str:
        if isinstance(value, CpuSet) or value is None:
            return str(value or NONE)
        return shares.describe(value, key.setting, self.mount)

    def goal(self, target: Part, before: Entry | None) -> Goal[Value]:
        """A group is hosttune's by its name alone, so it is removed even without an entry."""
        return Goal(target.wanted, is_release=target.wanted is None)

    def holds(self, target: Part, value: Value) -> bool:
        return target.value == value or (target.value is None and value == EMPTY)

    def refine(self, change: Regrouping) -> Regrouping:
        key, found, wanted = change.key, change.target.value, change.goal.value
        old, new = self._describe(key, found), self._describe(key, wanted)
        change = replace(change, old=old, new=new, entry=replace(change.entry, found=""))
        if change.releases:
            phase = Phase.LIFT if self.groups.has_room else Phase.PREPARE
            old = "an empty list" if found == EMPTY else old
            cpus = self.groups.leaving(key.target)
            return replace(change, old=old, phase=phase, cause=CONFIG, cpus=cpus)
        widest = shares.part(shares.widest(self.mount), key.setting, self.mount)
        if found is None and wanted == widest:
            return replace(change, effect=Effect.HIDDEN)
        if isinstance(found, dict) and old == new:  # they differ in a resource that no key limits
            return replace(change, old=resctrl.format_schemata(found).replace("\n", " "))
        return change

    def write_all(self, changes: Sequence[Regrouping]) -> Mapping[Key, Incomplete]:
        with ExitStack() as stack:
            try:
                if self._locked_out:
                    raise self._locked_out
                stack.enter_context(self.machine.resctrl.lock())
            except Incomplete as error:
                self._locked_out = error if isinstance(error, NoAnswer) else None
                # Any user can hold that lock, and must not be able to block a revert. A removal
                # depends on nothing that another tool could change meanwhile.
                removed = super().write_all([change for change in changes if change.releases])
                return {**{c.key: error for c in changes if not c.releases}, **removed}
            return super().write_all(changes)

    def write(self, change: Regrouping) -> None:
        """A group gets its CPUs last, and only if its ceilings are in force."""
        name = change.key.target
        if name in self._stopped and change.key.setting == CPUS and not change.releases:
            raise self._stopped[name]
        try:
            self._write(name, change.goal.value)
        except Incomplete as error:
            # After any other error, that file still holds the reason for an older one.
            codes = (errno.EINVAL, errno.ENOSPC, errno.EBUSY)
            is_explained = isinstance(error, KernelRefusal) and error.errno in codes
            reason = " ".join(read_text(self.files, resctrl.LAST_STATUS).split())
            has_reason = is_explained and reason not in ("", "ok")
            self._stopped[name] = Incomplete(f"{error} ({reason})") if has_reason else error
            raise self._stopped[name] from None

    def _write(self, name: str, value: Value) -> None:
        port, exists = self.machine.resctrl, name in self.files.list(resctrl.ROOT)
        if value is None:
            if exists:
                port.remove_group(name)
            return
        if not exists:
            port.make_group(name)
        if not isinstance(value, CpuSet):
            # The kernel may round a bandwidth, even the one that it gave the group itself.
            has = shares.part(resctrl.read_schemata(self.files, name), MAX_BANDWIDTH, self.mount)
            if news := {cell: wanted for cell, wanted in value.items() if has.get(cell) != wanted}:
                port.write(name, resctrl.SCHEMATA, resctrl.format_schemata(news))
            return
        # Read again under the lock, since the write would take CPUs from whoever has them now.
        for other, held in held_by_others(self.files).items():
            if held & value:
                raise Incomplete(f"group {other} has just taken CPUs {held & value}")
        port.write(name, resctrl.CPUS_LIST, str(value))

    def read(self, change: Regrouping) -> Part:
        _, setting, name = change.key
        group = read_group(self.files, name) if name in self.files.list(resctrl.ROOT) else None
        return replace(change.target, value=self._value(group, setting))

    def mismatch(self, change: Regrouping, after: Part) -> str:
        if after.value == change.goal.value:
            return ""
        return f"it reads {self._describe(change.key, after.value)} after the write"

    def judge(self) -> Verdict:
        return refusals.judge(self.context)

    def frees(self, lift: Regrouping, lane: Lane) -> bool:
        return is_limited(lane)

    def is_unready(self, lane: Lane, before: CpuSet, after: CpuSet) -> bool:
        name, online = group_name(lane.name), self.context.topology.online
        if not is_limited(lane) or name not in own_names(self.files):
            return False
        # Another tool's CPUs never join the group, so waiting for them would not end.
        held = CpuSet.union(held_by_others(self.files).values())
        unlimited = online - resctrl.read_cpus(self.files, name) - held
        return bool(after & unlimited) and not before & unlimited

    def figures(self) -> Iterable[tuple[Metric, str, float]]:
        for lane in self.groups.lanes if self.is_mounted else ():
            own = limits_of(lane)
            values = (own.cache / WHOLE, own.bandwidth_share / WHOLE, own.bandwidth_rate)
            for metric, key, value in zip(
                self.metrics, (*_CEILINGS, MAX_BANDWIDTH), values, strict=True
            ):
                if value and shares.offers(self.mount, key):
                    yield metric, lane.name, value

    def recover(self, loss: Loss) -> Mapping[Key, Entry]:
        keys = (Key(CACHE, CPUS, name) for name in own_names(self.files))
        return {**dict.fromkeys(keys, Entry(pending=CONFIG)), **loss.named}


SETTINGS = (Groups,)

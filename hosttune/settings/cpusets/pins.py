"""A tenant's pin to its lane's CPUs and memory nodes, over any source of tenants.

A pin names only online CPUs, since Docker can refuse to start a container otherwise. The stored pin
is compared too, because it applies at the next start.
"""

import posixpath
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

from hosttune.change import (
    CONFIG,
    DRIFT,
    NEW,
    AnyChange,
    Change,
    Effect,
    Goal,
    Outcome,
    Phase,
    Result,
    Target,
    Tenant,
)
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete
from hosttune.kinds import SHIELD, UNITS
from hosttune.layout.model import Lane
from hosttune.ledger import Entry, Key
from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS, Files
from hosttune.settings.base import Setting
from hosttune.tenants import affinities, direct_pins
from hosttune.tenants.borrowers import as_unlent
from hosttune.tenants.source import PINS, ObservedTenant, Pin, Source


@dataclass(frozen=True, kw_only=True)
class Pinned(Target[CpuSet]):
    """`value` is the pin that the tenant has of its own, wherever its parents hold it."""

    tenant: ObservedTenant
    pin: Pin
    every: CpuSet  # all CPUs or nodes that there are to give


Pinning = Change[Pinned, CpuSet]


class Pins(Setting[Pinned, CpuSet]):
    names, phase, first_cause = PINS, Phase.MOVE, NEW
    is_served = True
    source_type: type[Source]
    _after: Mapping[str, ObservedTenant | Incomplete | None]  # the tenants after the writes

    @cached_property
    def source(self) -> Source:
        return self.context.shared(self.source_type)

    def targets(self) -> Iterator[Pinned]:
        try:
            self.source.observe_once()
        except Incomplete:
            self.plan.tenants = self.source.remembered()
            raise
        finally:
            self.cgroups_to_watch = self.source.cgroups_to_watch
            self.wants_events = self.source.is_in_use
        self.context = self.source.context  # its ledger has the names that tenants have now
        for observed, lane in self.source.placements():
            if lane and not lane.cpus:
                continue
            tenant = as_unlent(self.context, observed, lane)
            changes = len(self.plan.changes)
            for setting in PINS:
                target = self._target(tenant, setting, lane)
                if target.wanted or target.key in self.context.ledger.entries:
                    yield target
            if lane:
                self.plan.tenants.append(_found(tenant, lane, len(self.plan.changes) == changes))

    def finish(self) -> None:
        self.source.complete(self.plan)

    def _target(self, tenant: ObservedTenant, setting: str, lane: Lane | None) -> Pinned:
        key, pin = Key(self.kind, setting, tenant.name), tenant.pins[setting]
        entry, topology = self.context.ledger.entries.get(key, Entry()), self.context.topology
        own = (pin.requested or pin.stored) if tenant.direct else pin.stored
        wanted = getattr(lane, setting, EMPTY)
        # A job may choose among its lane's CPUs, since the slice keeps it in the lane anyway.
        wanted = own if tenant.inherits and own and own <= wanted else wanted
        if not (wanted or entry.wanted or entry.pending or tenant.direct):
            pin = replace(pin, requested=EMPTY)  # it was released, so that may be the shield's
        return Pinned(
            key=key,
            value=own,
            wanted=wanted or None,
            subject=tenant.subject,
            lane=lane.name if lane and wanted else entry.lane,
            identity=tenant.identity,
            cgroup=tenant.cgroup,
            tenant=tenant,
            pin=pin,
            every=topology.online if setting == CPUS else topology.memory_nodes,
        )

    def parse(self, text: str) -> CpuSet | None:
        return CpuSet.parse_or_empty(text) or None

    def holds(self, target: Pinned, value: CpuSet) -> bool:
        pin = target.pin
        if target.wanted:
            is_enforced = pin.effective == value or not target.tenant.running
            return is_enforced and _own_pin_is_right(target, value)
        if value == self.lifted(target, None):
            return self._is_lifted(target)
        if target.tenant.direct:
            return pin.requested == value or not target.tenant.running
        return pin.stored == value and pin.requested in (value, EMPTY)

    def _is_lifted(self, target: Pinned) -> bool:
        pin = target.pin
        if not self.source.stores_for_good and (pin.is_overridden or pin.stored != pin.own):
            return False
        if pin.own:
            return pin.requested in (pin.own, EMPTY)
        stored = EMPTY if target.tenant.direct else pin.stored
        return all(target.every <= own for own in (stored, pin.requested) if own)

    def lifted(self, target: Pinned, found: CpuSet | None) -> CpuSet:
        if target.tenant.direct:  # a cgroup can be given CPUs that are offline just now
            return self.context.topology.present if target.key.setting == CPUS else target.every
        return target.every if self.source.stores_for_good else target.pin.own

    def found(self, target: Pinned, entry: Entry) -> CpuSet | None:
        found = self.parse(entry.found)
        return None if found and target.every <= found else found

    def is_ours(self, target: Pinned, before: Entry) -> bool:
        pin = target.pin
        own = pin.requested if target.tenant.direct else pin.stored or pin.requested
        return bool(before.wanted or before.pending) or str(own) == before.settled

    def is_same_target(self, target: Pinned, entry: Entry) -> bool:
        """Some updaters make a container afresh from the settings that the old one had stored."""
        is_copy = self.source.stores_for_good and entry.wanted == str(target.pin.stored) != ""
        return is_copy or entry.identity == target.identity

    def goal(self, target: Pinned, before: Entry | None) -> Goal[CpuSet] | None:
        """A pin that is stored for good can name only online CPUs, so its entry awaits the rest."""
        goal = super().goal(target, before)
        if not (
            goal and goal.is_release and self._is_stored(target) and target.key.setting == CPUS
        ):
            return goal
        topology, is_lift = self.context.topology, goal.value == target.every
        missing = topology.away & (topology.present if is_lift else goal.value)
        has_pin = bool(target.value or target.pin.requested or not is_lift)
        value = goal.value & target.every or target.every
        return replace(goal, value=value, keeps_entry=bool(missing) and has_pin)

    def _is_stored(self, target: Pinned) -> bool:
        return self.source.stores_for_good and not target.tenant.direct

    def settled(self, target: Pinned, goal: Goal[CpuSet]) -> str:
        return str((target.value or target.pin.requested) if goal.is_release else goal.value)

    def refine(self, change: Pinning) -> Pinning:
        target, tenant, pin = change.target, change.target.tenant, change.target.pin
        change = replace(change, entry=self._entry(change))
        last = self.context.ledger.entries.get(change.key)
        # The daemon writes a cgroup ahead of Docker, whose own update can then fail.
        is_ahead = self._is_stored(target) and not tenant.inherits and pin.requested
        lacks_update = bool(target.wanted and last and last.pending and is_ahead and not pin.stored)
        if change.effect is Effect.NONE and not lacks_update:
            return change
        cpus = target.wanted or change.goal.value & target.every or target.every
        change = replace(change, old=_describe(pin, cpus), new=str(cpus), cpus=cpus)
        if change.releases:  # a tenant may be relying on the slice that is about to be freed
            return replace(change, goes_last=True)
        is_another = bool(last and last.identity != target.identity)
        is_right = _own_pin_is_right(target, cpus) and not lacks_update
        cause = self._cause(change, last if is_another else None)
        # A reload is no rival, and however many there are, each must be healed at once.
        is_emptied = tenant.direct and not pin.requested and cgroups.lets_cpusets_empty(self.files)
        return replace(
            change,
            cause=cause,
            effect=Effect.VERIFY if is_right else Effect.VISIBLE,
            young=tenant.young and cause == NEW,
            contested=not is_emptied and (bool(pin.stored or pin.requested) or not is_another),
        )

    def _cause(self, change: Pinning, replaced: Entry | None) -> str:
        """`replaced` is the entry of an earlier tenant with this name."""
        if change.cause == NEW and change.target.tenant.is_slice:
            return CONFIG  # it is always there, so only an edit can make it a tenant
        if replaced and replaced.lane != change.lane and replaced.layout == change.entry.layout:
            return NEW
        is_restart = replaced and self.source.starts_unpinned and change.cause == DRIFT
        return NEW if is_restart else change.cause

    def _entry(self, change: Pinning) -> Entry:
        target, tenant, entry = change.target, change.target.tenant, change.entry
        entries, found = self.context.ledger.entries, entry.found
        if tenant.inherits and target.wanted == target.value != self._lanes_value(target):
            found = str(target.value)  # the job's own choice
        elif change.key not in entries and not self._is_stored(target):
            name = tenant.cgroup if tenant.direct else tenant.name
            as_stranger = entries.get(Key(SHIELD, change.key.setting, name))
            found = as_stranger.found if as_stranger and as_stranger.wanted == found else found
        has_own_slice = self.source.stores_for_good and tenant.parent != cgroups.DEFAULT_SLICE
        return replace(
            entry,
            found="" if found == str(target.pin.own) else found,  # its files are read afresh
            boot="" if self._is_stored(target) else entry.boot,
            parent=tenant.parent if has_own_slice and tenant.parent.isprintable() else "",
        )

    def _lanes_value(self, target: Pinned) -> CpuSet:
        return getattr(self.context.layout.lane(target.lane), target.key.setting, EMPTY)

    def write_all(self, changes: Sequence[Pinning]) -> Mapping[Key, Incomplete]:
        by_tenant: dict[str, list[Pinning]] = {}
        for change in changes:
            by_tenant.setdefault(change.key.target, []).append(change)
        # Nothing but the stored value changes for a stopped container.
        live = [c for c in changes if c.entry.cgroup or not self.source.stores_for_good]
        with affinities.kept(self.context, self.plan, live):
            answers = self.source.each(super().write_all, [*by_tenant.values()])
        errors: dict[Key, Incomplete] = {}
        for group, answer in zip(by_tenant.values(), answers, strict=True):
            keys = (change.key for change in group)
            errors |= dict.fromkeys(keys, answer) if isinstance(answer, Incomplete) else answer
        return errors

    def write(self, change: Pinning) -> None:
        target, tenant, setting = change.target, change.target.tenant, change.key.setting
        value = target.every if tenant.inherits and target.wanted else change.goal.value
        if tenant.direct:
            direct_pins.write(self.machine, tenant.cgroup, setting, value)
            return
        # Docker is slow to write the cgroup, so the daemon goes ahead of it. It does so only once
        # it has seen Docker enforce a pin, or it would hide one that does not.
        goes_ahead = self.source.is_slow and self.context.docker_enforces
        if goes_ahead and tenant.running and setting == CPUS:
            with suppress(Incomplete):
                self.files.write(cgroups.request_path(tenant.cgroup, setting), str(value))
        self.source.pin(tenant, setting, value, change.releases)

    def before_reading(self, changes: Sequence[Pinning]) -> None:
        self._after = self.source.read_again([*{change.key.target: None for change in changes}])

    def read(self, change: Pinning) -> Pinned | None:
        if isinstance(tenant := self._after[change.key.target], Incomplete):
            raise tenant
        if not tenant:
            return None
        tenant = as_unlent(self.context, tenant, self.context.layout.lane(change.lane))
        pin = tenant.pins[change.key.setting]
        own = (pin.requested or pin.stored) if tenant.direct else pin.stored
        return replace(change.target, tenant=tenant, pin=pin, value=own)

    def mismatch(self, change: Pinning, after: Pinned) -> str:
        tenant, pin, wanted = after.tenant, after.pin, change.cpus
        is_stored = tenant.direct or tenant.inherits or pin.stored in (wanted, EMPTY)
        is_pinned = is_stored and (pin.effective if tenant.running else pin.stored) == wanted
        is_done = self.holds(after, change.goal.value) if change.releases else is_pinned
        if is_done or (tenant.inherits and not tenant.running):
            return ""
        parent, allowed = cgroups.confining_parent(
            self.files, tenant.cgroup, change.key.setting, wanted
        )
        if parent and not change.releases:
            return f"it is held on {pin.effective} {_held_by(parent, allowed)}"
        if tenant.inherits:
            return (
                f"it runs on {pin.effective}, as its lane's slice does; `hosttune apply` sets that"
            )
        found = f"the kernel runs it on {pin.effective}" if tenant.running else "it was not stored"
        text = f"{self.source.manager} accepted the pin but does not enforce it: {found}"
        if is_stored:
            return text
        return f"{text}; it stores {pin.stored}, so a rival may have undone the pin at once"

    def conclude(self, outcome: Outcome, after: Pinned) -> Outcome:
        change, before = outcome.change, outcome.change.target.tenant
        if self.source.is_slow and before.running:
            was, now = before.pins[CPUS].requested, after.tenant.pins[CPUS].requested
            self.saw_docker_enforce |= not before.direct and was != now == change.cpus
            if outcome.is_stopped and not after.tenant.running:
                return Outcome(change, Result.GONE)
        if outcome.is_stopped:
            return replace(outcome, settled=str(after.pin.effective or after.pin.stored))
        entry = replace(change.entry, cgroup=after.tenant.cgroup)
        return replace(outcome, change=replace(change, entry=entry))

    def foresee(self, every: Sequence[AnyChange]) -> tuple[list[AnyChange], list[str]]:
        """A tenant that a parent slice holds is a failure, unless this pass moves that parent."""
        moving = {
            change.key.target.rpartition("/")[2]
            for change in every
            if change.key.kind in (UNITS, SHIELD) and change.effect is Effect.VISIBLE
        }
        held, notes = [], []
        for change in (change for change in every if self.owns(change.key)):
            cgroup, setting = change.entry.cgroup, change.key.setting
            parents = map(posixpath.basename, cgroups.ancestors(cgroup))
            if change.effect is Effect.VERIFY and moving.isdisjoint(parents):
                held.append(change)
                continue
            parent, allowed = cgroups.confining_parent(self.files, cgroup, setting, change.cpus)
            if parent and parent not in moving and not change.releases:
                notes.append(f"{change.target.subject} would be held {_held_by(parent, allowed)}")
        return held, notes

    @classmethod
    def watched_files(cls, files: Files, key: Key, entry: Entry) -> Sequence[str]:
        return [cgroups.request_path(entry.cgroup, key.setting)] if entry.cgroup else []


def _found(tenant: ObservedTenant, lane: Lane, in_place: bool) -> Tenant:
    pin = tenant.pins[CPUS]
    cpus = pin.effective | (EMPTY if tenant.direct or tenant.inherits else pin.stored)
    cgroup = tenant.cgroup or f"{cgroups.slice_cgroup(tenant.parent)}/{tenant.name}"
    key = Key(tenant.kind, CPUS, tenant.name)
    return Tenant(key, lane.name, cpus, tenant.running, in_place, cgroup)


def _own_pin_is_right(target: Pinned, wanted: CpuSet) -> bool:
    tenant, pin, every = target.tenant, target.pin, target.every
    stored = EMPTY if tenant.direct else pin.stored
    if tenant.inherits:
        return stored <= every and all(wanted <= own for own in (stored, pin.requested) if own)
    if stored and stored != wanted:
        return False
    if not tenant.running:
        return bool(stored) or tenant.direct or wanted == every
    if pin.requested:
        return pin.requested == wanted
    # What a tenant merely inherits would be lost when its parent moves.
    return wanted == every or bool(stored and pin.effective == wanted)


def _describe(pin: Pin, wanted: CpuSet) -> str:
    if not pin.effective:
        return str(pin.stored) or "unpinned"
    if pin.effective != wanted:
        return str(pin.effective)
    if pin.requested and pin.requested != wanted:
        return str(pin.requested)  # it names CPUs that are offline, or that a parent withholds
    if pin.stored == wanted:
        return "unpinned"  # its cgroup asks for nothing, and only inherits the right CPUs
    return f"{pin.effective} (stored: {pin.stored or 'nothing'})"


def _held_by(parent: str, allowed: CpuSet) -> str:
    fix = "widen that slice or take it out of its lane, or start the tenant in its lane's slice"
    return f"by {parent}, which allows only {allowed}; {fix}"

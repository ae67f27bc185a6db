"""The one control for all pins, over any source of tenants."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress

from hosttune.change import Change, Effect, Outcome, Plan, Result, Tenant
from hosttune.control import Control, Errors, Forecast
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete, NoAnswer
from hosttune.kinds import CONTAINERS, SHIELD, UNITS
from hosttune.ledger import Key
from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS, Files
from hosttune.settings.cpusets.planning import everything, is_released, plan_tenant
from hosttune.tenants.source import ObservedTenant, Source


class Pins(Control):
    def __init__(self, source: Source) -> None:
        super().__init__(source.machine, source.context)
        self.source, self.kind = source, source.kind
        self.before: dict[str, ObservedTenant] = {}
        self.late: set[Key] = set()

    def observe(self) -> None:
        try:
            self.source.observe_once()
        finally:
            self.nurseries = self.source.nurseries
            self.wants_events = self.source.is_in_use
        self.before = {tenant.name: tenant for tenant, _ in self.source.placements()}

    def remembered_tenants(self) -> list[Tenant]:
        return self.source.remembered()

    def plan(self) -> Plan:
        plan = Plan()
        for tenant, lane in self.source.placements():
            plan_tenant(plan, self.source.context, tenant, lane)
        self.source.complete(plan)
        return plan

    def write(self, changes: Sequence[Change]) -> Errors:
        by_tenant: dict[str, list[Change]] = {}
        for change in changes:
            by_tenant.setdefault(change.key.target, []).append(change)
        groups = [*by_tenant.values()]
        errors = {
            change.key: error
            for group, error in zip(groups, self.source.each(self._write, groups), strict=True)
            for change in (group if error else ())
        }
        self.late |= {key for key, error in errors.items() if isinstance(error, NoAnswer)}
        return {key: str(error) for key, error in errors.items()}

    def _write(self, changes: Sequence[Change]) -> None:
        for change in changes:
            tenant, setting = self.before[change.key.target], change.key.setting
            value = everything(self.context, setting) if tenant.inherits else change.cpus
            path = cgroups.request_path(tenant.cgroup, setting)
            if tenant.direct:
                # Unlike Docker, a cgroup can be given CPUs that are offline just now.
                if change.releases and setting == CPUS:
                    value = self.context.topology.present
                self.machine.files.write(path, str(value))
                continue
            # An engine is slow to write the cgroup, so the daemon goes ahead of it. It does so
            # only for an engine that it has seen enforce a pin, or it would hide one that does not.
            goes_ahead = self.kind == CONTAINERS and self.context.engine_enforces
            if goes_ahead and tenant.running and setting == CPUS:
                with suppress(Incomplete):
                    self.machine.files.write(path, str(value))
            self.source.pin(tenant, setting, value, change.releases)

    def read(self, changes: Sequence[Change], errors: Errors) -> list[Outcome]:
        again = self.source.read_again([*dict.fromkeys(change.key.target for change in changes)])
        return [self._outcome(c, again[c.key.target], errors.get(c.key, "")) for c in changes]

    def _outcome(
        self, change: Change, after: ObservedTenant | Incomplete | None, error: str
    ) -> Outcome:
        if after is None:
            return Outcome(change, Result.GONE)
        if isinstance(after, Incomplete):
            return Outcome(change, Result.FAILED, "", str(after), isinstance(after, NoAnswer))
        before = self.before[change.key.target]
        outcome = _judge(self.machine.files, change, after, error, self.source.manager)
        if after.inherits and not after.running and not error:
            return outcome._replace(result=Result.DONE, settled=str(change.cpus), detail="")
        if self.kind == CONTAINERS and before.running:
            was, now = before.pins[CPUS].requested, after.pins[CPUS].requested
            self.saw_engine_enforce |= not before.direct and was != now == change.cpus
            if not after.running and outcome.detail:
                return Outcome(change, Result.GONE)
        return outcome._replace(is_late=change.key in self.late)

    def forecast(self, own: Sequence[Change], every: Sequence[Change]) -> Forecast:
        """A tenant that a parent slice holds is a failure, unless this pass moves that parent."""
        moving = {
            c.key.target.rpartition("/")[2]
            for c in every
            if c.key.kind in (UNITS, SHIELD) and c.effect is Effect.VISIBLE
        }
        held, notes = [], []
        for change in own:
            cgroup, setting = change.entry.cgroup, change.key.setting
            parents = map(posixpath.basename, cgroups.ancestors(cgroup))
            if change.effect is Effect.VERIFY and moving.isdisjoint(parents):
                held.append(change)
                continue
            files = self.machine.files
            parent, allowed = cgroups.confining_parent(files, cgroup, setting, change.cpus)
            if parent and parent not in moving and not change.releases:
                notes.append(f"{change.subject} would be held {_held_by(parent, allowed)}")
        return Forecast(self.read(held, {}) if held else [], notes)


def _judge(
    files: Files, change: Change, tenant: ObservedTenant, error: str, manager: str
) -> Outcome:
    """The outcome of a change, from the tenant as it reads afterwards."""
    setting, wanted = change.key.setting, change.cpus
    pin = tenant.pins[setting]
    change = change._replace(entry=change.entry._replace(cgroup=tenant.cgroup))
    if change.releases:
        done = is_released(tenant, pin, wanted)
    else:
        is_stored = tenant.direct or tenant.inherits or pin.stored in (wanted, EMPTY)
        done = is_stored and (pin.effective if tenant.running else pin.stored) == wanted
    if done and not error:
        return Outcome(change, Result.DONE, str(wanted))
    parent, allowed = cgroups.confining_parent(files, tenant.cgroup, setting, wanted)
    if error:
        detail = error
    elif parent and not change.releases:
        detail = f"it is held on {pin.effective} {_held_by(parent, allowed)}"
    elif tenant.inherits:
        detail = f"it runs on {pin.effective}, as its lane's slice does; `hosttune apply` sets that"
    else:
        found = f"the kernel runs it on {pin.effective}" if tenant.running else "it was not stored"
        detail = f"{manager} accepted the pin but does not enforce it: {found}"
        if pin.stored not in (wanted, EMPTY) and not tenant.direct:
            detail += f"; it stores {pin.stored}, so a rival may have undone the pin at once"
    return Outcome(change, Result.FAILED, str(pin.effective or pin.stored), detail)


def _held_by(parent: str, allowed: CpuSet) -> str:
    fix = "widen that slice or take it out of its lane, or start the tenant in its lane's slice"
    return f"by {parent}, which allows only {allowed}; {fix}"

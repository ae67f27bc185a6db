"""systemd units and the lanes' slices, pinned with runtime properties."""

from collections.abc import Sequence

from hosttune.change import Change, Outcome, Plan, Remark, Result, Tenant
from hosttune.controls.base import Control, Errors
from hosttune.controls.tenants import (
    SETTINGS,
    ObservedTenant,
    judge,
    plan_tenant,
    read_pins,
    require_cpusets,
)
from hosttune.cpuset import EMPTY
from hosttune.errors import Incomplete, NoAnswer
from hosttune.ledger import UNITS, Key
from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS, Unit


class UnitPins(Control):
    kind = UNITS

    def observe(self) -> None:
        layout, files = self.context.layout, self.machine.files
        self.lane_of = {name: lane for lane in layout.lanes for name in lane.units}
        self.units: dict[str, Unit] = {}
        self.seen: dict[str, ObservedTenant] = {}
        self.populated: list[str] = []
        self.silence = ""  # the deadline that systemd has missed, after which it is left alone
        owned = [key.target for key, _ in self.context.ledger.of_kind(UNITS)]
        if self.lane_of:
            if not self.machine.units.available:
                what = "units cannot be pinned: this machine does not run systemd"
                raise Incomplete(what, "remove `units`, or give a recording a `units` section")
            require_cpusets(files)
        elif not (cgroups.can_pin(files) and self.machine.units.available):
            return
        if UNITS not in layout.released:
            self.lane_of |= {lane.slice: lane for lane in layout.lanes}
            self.populated = [
                name
                for name in cgroups.lane_slices(files)
                if cgroups.populated(files, cgroups.slice_cgroup(name))
            ]
        self.units = {**self.machine.units.show([*dict.fromkeys([*self.lane_of, *owned])])}
        self.seen = {name: self._see(name, unit) for name, unit in self.units.items()}

    def _see(self, name: str, unit: Unit) -> ObservedTenant:
        pins = read_pins(self.machine.files, unit)
        if name.endswith(".slice"):
            return ObservedTenant(UNITS, name, unit.cgroup, pins, parent=name)
        return ObservedTenant(
            UNITS, name, unit.cgroup, pins, parent=unit.slice or cgroups.DEFAULT_SLICE
        )

    def plan(self) -> Plan:
        plan = Plan()
        names_of: dict[str, list[str]] = {}
        for name in self.lane_of.keys() & self.units.keys():
            names_of.setdefault(self.units[name].id, []).append(name)
        for name, unit in self.units.items():
            lane, aliases = self.lane_of.get(name), sorted(names_of.get(unit.id, ()))
            if not lane and (aliases or unit.load_state != "loaded"):
                plan.forget |= {Key(UNITS, setting, name) for setting in SETTINGS}
            elif lane and unit.load_state != "loaded":
                state = (
                    "does not exist" if unit.load_state == "not-found" else f"is {unit.load_state}"
                )
                message = f"unit {name} (lane {lane.name}) {state}; see `systemctl status {name}`"
                plan.failures.append(Remark(UNITS, message))
            elif len({self.lane_of[alias].name for alias in aliases}) > 1:
                message = f"{' and '.join(aliases)} are one unit, in two lanes; keep it in one"
                plan.failures.append(Remark(UNITS, message))
            else:
                plan_tenant(plan, self.context, self.seen[name], lane)
        self._plan_slices(plan)
        return plan

    def _plan_slices(self, plan: Plan) -> None:
        slices = [lane.slice for lane in self.context.layout.lanes]
        empty = set(slices) - set(self.populated)
        plan.tenants = [
            tenant._replace(cpus=EMPTY, running=False) if tenant.key.target in empty else tenant
            for tenant in plan.tenants
        ]
        for name in self.populated:
            if name not in slices:
                _hold_orphan(plan, name, self.seen.get(name), slices)

    def write(self, changes: Sequence[Change]) -> Errors:
        errors = {}
        for change in changes:
            try:
                if not self.silence:
                    self._write(change)
            except NoAnswer as error:
                self.silence = str(error)
            except Incomplete as error:
                errors[change.key] = str(error)
        return errors

    def _write(self, change: Change) -> None:
        _, setting, name = change.key
        if change.releases:
            # Emptying alone leaves a running unit pinned: the kernel refuses that write.
            every = self.context.topology.present if setting == CPUS else change.cpus
            self.machine.units.pin(name, setting, every)
        self.machine.units.pin(name, setting, EMPTY if change.releases else change.cpus)

    def read(self, changes: Sequence[Change], errors: Errors) -> list[Outcome]:
        try:
            if self.silence:
                raise NoAnswer(self.silence)
            units = self.machine.units.show([*{change.key.target for change in changes}])
        except Incomplete as error:
            return [Outcome(change, Result.FAILED, detail=str(error)) for change in changes]
        seen = {name: self._see(name, unit) for name, unit in units.items()}
        return [
            judge(self.machine.files, c, seen[c.key.target], errors.get(c.key, ""), "systemd")
            for c in changes
        ]


def _hold_orphan(plan: Plan, name: str, seen: ObservedTenant | None, slices: Sequence[str]) -> None:
    """Releasing the slice of a lane that was renamed would set its jobs loose on every lane."""
    trouble = f"{name} holds processes but belongs to no lane"
    fix = f"correct their cgroup_parent (the lanes' slices: {', '.join(slices) or 'none'})"
    releases = [n for n, change in enumerate(plan.changes) if change.key.target == name]
    if not releases or not seen:
        plan.failures.append(Remark(UNITS, f"{trouble}; {fix}"))
        return
    for number in releases:
        reason = f"{trouble}, so it stays where it is until it empties; {fix}"
        plan.changes[number] = plan.changes[number]._replace(blocked=reason)
    lane, cpus = plan.changes[releases[0]].lane, seen.pins[CPUS].effective
    key = Key(UNITS, CPUS, name)
    plan.tenants.append(Tenant(key, lane, cpus, True, False, seen.cgroup, is_remembered=True))

"""systemd's units and the lanes' slices as tenants. They are pinned with runtime properties."""

from collections.abc import Mapping, Sequence

from hosttune.change import Plan, Remark, Tenant
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete, NoAnswer, did_you_mean
from hosttune.kinds import UNITS
from hosttune.layout.model import Lane
from hosttune.ledger import Key
from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS, Unit
from hosttune.tenants.source import (
    SETTINGS,
    ObservedTenant,
    Placement,
    Source,
    read_pins,
    require_cpusets,
)


class Units(Source):
    kind, manager = UNITS, "systemd"

    def observe(self) -> None:
        layout, files = self.context.layout, self.machine.files
        self.lane_of = {name: lane for lane in layout.lanes for name in lane.units}
        self.units: dict[str, Unit] = {}
        self.observed: dict[str, ObservedTenant] = {}
        self.populated: list[str] = []
        self.idle_slices: list[str] = []
        self.silence = ""  # set once systemd misses a deadline; this pass then stops calling it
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
        self.observed = {name: self._observe(name, unit) for name, unit in self.units.items()}
        self.idle_slices = [
            name
            for lane in layout.lanes
            for name in lane.units
            if lane.cpus and name.endswith(".slice") and not self.units[name].cgroup
        ]
        self.top_cgroups = files.list(cgroups.ROOT) if self.idle_slices else []

    def _observe(self, name: str, unit: Unit) -> ObservedTenant:
        pins = read_pins(self.machine.files, unit)
        if name.endswith(".slice"):
            return ObservedTenant(UNITS, name, unit.cgroup, pins, parent=name)
        return ObservedTenant(
            UNITS, name, unit.cgroup, pins, parent=unit.slice or cgroups.DEFAULT_SLICE
        )

    def placements(self) -> Sequence[Placement]:
        objections = self._objections()
        return [
            (tenant, self.lane_of.get(name))
            for name, tenant in self.observed.items()
            if name not in objections
        ]

    def _objections(self) -> dict[str, str]:
        """The names that cannot be planned for, each with its failure, or "" if it is no fault."""
        names_of: dict[str, list[str]] = {}
        for name in self.lane_of.keys() & self.units.keys():
            names_of.setdefault(self.units[name].id, []).append(name)
        objections = {}
        for name, unit in self.units.items():
            lane, aliases = self.lane_of.get(name), sorted(names_of.get(unit.id, ()))
            if not lane and (aliases or unit.load_state != "loaded"):
                objections[name] = ""  # it is gone, or the config now calls it by an alias
            elif lane and unit.load_state != "loaded":
                is_missing = unit.load_state == "not-found"
                state = "does not exist" if is_missing else f"is {unit.load_state}"
                fix = f"see `systemctl status {name}`"
                objections[name] = f"unit {name} (lane {lane.name}) {state}; {fix}"
            elif len({self.lane_of[alias].name for alias in aliases}) > 1:
                both = " and ".join(aliases)
                objections[name] = f"{both} are one unit, in two lanes; keep it in one"
        return objections

    def complete(self, plan: Plan) -> None:
        for name, failure in self._objections().items():
            if failure:
                plan.failures.append(Remark(UNITS, failure))
            else:
                plan.forget |= {Key(UNITS, setting, name) for setting in SETTINGS}
        self._note_misspelled_slices(plan)
        lanes = self.context.layout.lanes
        empty = {lane.slice for lane in lanes} - set(self.populated)
        plan.tenants = [
            tenant._replace(cpus=EMPTY, running=False) if tenant.key.target in empty else tenant
            for tenant in plan.tenants
        ]
        for name in self.populated:
            if all(name != lane.slice for lane in lanes):
                _hold_orphan(plan, name, self.observed.get(name), lanes)

    def _note_misspelled_slices(self, plan: Plan) -> None:
        """systemd accepts any name for a slice, so a slip of the finger pins an empty one."""
        objections = self._objections()
        for name in self.idle_slices:
            if name not in objections and (hint := did_you_mean(name, self.top_cgroups, "")):
                note = Remark(UNITS, f"nothing runs in {name}; {hint}")
                plan.note_once(Key(UNITS, CPUS, name), note)

    def pin(self, tenant: ObservedTenant, setting: str, value: CpuSet, releases: bool) -> None:
        if self.silence:
            raise Incomplete(self.silence)
        try:
            if releases:
                # Emptying alone leaves a running unit pinned: the kernel refuses that write.
                every = self.context.topology.present if setting == CPUS else value
                self.machine.units.pin(tenant.name, setting, every)
            self.machine.units.pin(tenant.name, setting, EMPTY if releases else value)
        except NoAnswer as error:
            self.silence = str(error)
            raise

    def read_again(self, names: Sequence[str]) -> Mapping[str, ObservedTenant | Incomplete | None]:
        if self.silence:
            return dict.fromkeys(names, Incomplete(self.silence))
        try:
            units = self.machine.units.show(names)
        except Incomplete as error:
            return dict.fromkeys(names, error)
        return {name: self._observe(name, unit) for name, unit in units.items()}


def _hold_orphan(
    plan: Plan, name: str, slice_: ObservedTenant | None, lanes: Sequence[Lane]
) -> None:
    """Releasing the slice of a lane that was renamed would set its jobs loose on every lane."""
    trouble = f"{name} holds processes but belongs to no lane"
    slices = ", ".join(lane.slice for lane in lanes) or "none"
    fix = f"correct their cgroup_parent (the lanes' slices: {slices})"
    releases = [n for n, change in enumerate(plan.changes) if change.key.target == name]
    if not releases or not slice_:
        plan.failures.append(Remark(UNITS, f"{trouble}; {fix}"))
        return
    lane, cpus = plan.changes[releases[0]].lane, slice_.pins[CPUS].effective
    neighbours = " and ".join(other.name for other in lanes if other.cpus & cpus)
    sharing = f", on the CPUs of lane {neighbours}" if neighbours else ""
    for number in releases:
        reason = f"{trouble}, so it stays where it is until it empties{sharing}; {fix}"
        plan.changes[number] = plan.changes[number]._replace(blocked=reason)
    key = Key(UNITS, CPUS, name)
    plan.tenants.append(Tenant(key, lane, cpus, True, False, slice_.cgroup, is_remembered=True))

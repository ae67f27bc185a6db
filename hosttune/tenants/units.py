"""systemd's units and the lanes' slices as tenants. They are pinned with runtime properties."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from hosttune.change import Plan, Remark, Subject, Tenant
from hosttune.config.model import SLICE_ROOT, is_glob
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete, NoAnswer, did_you_mean
from hosttune.kinds import UNITS
from hosttune.layout.model import Lane
from hosttune.ledger import Key
from hosttune.machine import cgroups
from hosttune.machine.cgroups import place_of
from hosttune.machine.own_files import OwnFiles
from hosttune.machine.ports import CPUS, Machine, Unit
from hosttune.tenants.claims import Claims, guests_claims, released_guests_claims
from hosttune.tenants.globs import birthplaces, lanes_of_unit
from hosttune.tenants.rules import Candidate, Rules, matches_by_name
from hosttune.tenants.source import (
    PINS,
    Claim,
    ObservedTenant,
    Pin,
    Placement,
    Source,
    read_pins,
    require_cpusets,
)
from hosttune.tenants.starts import Starts


class Units(Source):
    kind, manager = UNITS, "systemd"
    birthplaces: Sequence[Claim] = ()

    def observe(self) -> None:
        layout, files = self.context.layout, self.machine.files
        self.lane_of = {name: lane for lane in layout.lanes for name in lane.units}
        self.matched: dict[str, list[Lane]] = {}  # by a glob alone
        self.mixed: dict[str, Lane] = {}  # the named slices that hold other lanes' claims
        globs = [glob for lane in layout.lanes for glob in lane.unit_globs]
        self.units: dict[str, Unit] = {}
        self.rules = Rules(self.context, UNITS, ())
        self.own_files = OwnFiles(files)
        self.observed: dict[str, ObservedTenant] = {}
        self.populated: list[str] = []
        self.idle_slices: list[str] = []
        self.top_cgroups: Sequence[str] = ()
        self.silence = ""  # set once systemd misses a deadline; this pass then stops calling it
        owned = [k.target for k, _ in self.context.ledger.of_kind(UNITS) if k.setting in PINS]
        if self.lane_of or globs:
            if not self.machine.units.available:
                what = "units cannot be pinned: this machine does not run systemd"
                raise Incomplete(what, "remove `units`, or give a recording a `units` section")
            require_cpusets(files)
        elif not (cgroups.can_pin(files) and self.machine.units.available):
            return
        if globs:
            self._match_globs([*self.machine.units.list(with_scopes=True), *owned])
        if UNITS not in layout.released:
            self.lane_of |= {name: lane for lane in layout.lanes for name in lane.slices}
            self.populated = [
                name
                for name in cgroups.lane_slices(files)
                if cgroups.populated(files, cgroups.slice_cgroup(name))
            ]
        earlier = (rule.text for rule in (self.rules.known or {}).values() if layout.lanes)
        owned += (name for name in earlier if name.endswith(".slice") and not is_glob(name))
        names = dict.fromkeys([*self.lane_of, *self.matched, *owned])
        self.units = {**self.machine.units.show([*names])}
        self._adopt_matches()
        starts = self.context.shared(Starts)
        self.lane_of = starts.widened_units(self.lane_of, self.units)
        self.observed = {name: self._observe(name, unit) for name, unit in self.units.items()}
        self.idle_slices = [
            name
            for lane in layout.lanes
            for name in lane.units
            if lane.cpus and name.endswith(".slice") and not self.units[name].cgroup
        ]
        self.top_cgroups = files.list(cgroups.ROOT) if self.idle_slices else []
        self._find_mixed()

    def _match_globs(self, names: Iterable[str]) -> None:
        lanes = self.context.layout.lanes
        found = ((name, lanes_of_unit(name, lanes)) for name in names if name not in self.lane_of)
        self.matched = {name: owners for name, owners in found if owners}
        self.birthplaces = [
            Claim(cgroup, lane.name, lane.cpus)
            for lane in lanes
            for glob in lane.unit_globs
            for cgroup in birthplaces(glob)
        ]

    def _adopt_matches(self) -> None:
        """A glob takes no unit that is named outright, or that was started in a lane's slice."""
        named = {self.units[name].id for name in self.lane_of}
        self.matched = {
            name: lanes
            for name, lanes in self.matched.items()
            if _can_run(unit := self.units[name])
            and unit.id not in named
            and not place_of(unit).startswith(f"/{SLICE_ROOT}/")
        }
        self._settle(named)
        places = [claim.cgroup for claim in self.birthplaces]
        places += (place_of(self.units[name]).rpartition("/")[0] for name in self.matched)
        self.cgroups_to_watch = {
            up for place in places for up in ("", place, *cgroups.ancestors(place))
        }

    def _settle(self, named_ids: Collection[str]) -> None:
        """Gives a lane to each unit that is not named outright, if it is to have one."""
        # systemd loads a slice of any name, so one counts only while it has a cgroup.
        candidates = {
            name: Candidate(name, bool(unit.cgroup))
            for name, unit in self.units.items()
            if unit.cgroup or (_can_run(unit) and not name.endswith(".slice"))
        }
        lanes = self.context.layout.lanes
        rules = matches_by_name(lanes, lambda ln: (*ln.units, *ln.unit_globs), candidates.values())
        self.rules = Rules(self.context, UNITS, rules)
        for name, unit in self.units.items():
            is_in_lanes_slice = place_of(unit).startswith(f"/{SLICE_ROOT}/")
            if unit.id not in named_ids and not is_in_lanes_slice:
                matching = self.matched.get(name, [])
                candidate = candidates.get(name, Candidate(name, False))
                for lane in self.rules.settle(candidate, matching, bool(matching)):
                    self.lane_of[name] = lane

    def _find_mixed(self) -> None:
        slices = {
            name: lane
            for name, lane in self.lane_of.items()
            if name.endswith(".slice") and name not in lane.slices and lane.cpus
        }
        if slices:
            held = [*self.claims(), *guests_claims(self.context)]
            claims = Claims(held, released_guests_claims(self.context))
            self.mixed = {
                name: lane
                for name, lane in slices.items()
                if not claims.needs(cgroups.slice_cgroup(name)) <= lane.cpus
            }

    def has_mixed_slices(self) -> bool:
        with suppress(Incomplete):  # the units' own pins report it
            self.observe_once()
        return bool(self.mixed)

    def claims(self) -> Iterator[Claim]:
        yield from self.birthplaces
        for name, unit in self.units.items():
            if (lane := self.lane_of.get(name)) and _can_run(unit):
                yield Claim(place_of(unit), lane.name, lane.cpus, Subject("unit", name))

    def _observe(self, name: str, unit: Unit) -> ObservedTenant:
        pins = {
            setting: self._with_own(name, unit, setting, pin)
            for setting, pin in read_pins(self.machine.files, unit).items()
        }
        if name.endswith(".slice"):
            return ObservedTenant(UNITS, name, unit.cgroup, pins, is_slice=True, parent=name)
        return ObservedTenant(
            UNITS, name, unit.cgroup, pins, parent=unit.slice or cgroups.DEFAULT_SLICE
        )

    def _with_own(self, name: str, unit: Unit, setting: str, pin: Pin) -> Pin:
        lane = self.lane_of.get(name)
        entry = self.context.ledger.entries.get(Key(UNITS, setting, name))
        is_plain = getattr(lane, setting, EMPTY) and not entry.found if entry else not pin.stored
        if lane and name in lane.slices and is_plain:
            return pin  # nothing was found or is to be released, so a quiet pass reads no file
        own = self.own_files.pin(unit.id, setting) if unit.load_state == "loaded" else EMPTY
        return replace(pin, own=own, is_overridden=self.own_files.is_overridden(unit.id, setting))

    def placements(self) -> Sequence[Placement]:
        objections = self._objections()
        return [
            # The shield pins a mixed slice, around the tenants in it.
            (tenant, None if name in self.mixed else self.lane_of.get(name))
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
            if unit.load_state == "not-found" and name.endswith(".scope"):
                objections[name] = ""  # a scope exists only while it runs
            elif not lane and (aliases or self._is_gone(name)):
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

    def _is_gone(self, name: str) -> bool:
        """A drop-in outlives its unit, and would pin the next unit of that name."""
        has_drop_in = any(pin.is_overridden for pin in self.observed[name].pins.values())
        return self.units[name].load_state != "loaded" and not has_drop_in

    def complete(self, plan: Plan) -> None:
        for name, failure in self._objections().items():
            if failure:
                plan.failures.append(Remark(UNITS, failure))
            else:
                plan.forget |= {Key(UNITS, setting, name) for setting in PINS}
        plan.failures += self.context.shared(Starts).failures(UNITS)
        self.rules.complete(plan, tuple)
        self._note_misspelled_slices(plan)
        lanes = self.context.layout.lanes
        slices = {name for lane in lanes for name in lane.slices}
        empty = slices - set(self.populated)
        plan.tenants = [
            replace(tenant, cpus=EMPTY, running=False) if tenant.key.target in empty else tenant
            for tenant in plan.tenants
        ]
        for name in self.populated:
            if name not in slices:
                _hold_orphan(plan, name, self.observed.get(name), lanes)

    def _note_misspelled_slices(self, plan: Plan) -> None:
        """systemd accepts any name for a slice, so a slip of the finger pins an empty one."""
        objections = {*self._objections(), *self.mixed}
        others = {*self.top_cgroups} - {*self.idle_slices}
        for name in self.idle_slices:
            if name not in objections and (hint := did_you_mean(name, others, "")):
                note = Remark(UNITS, f"nothing runs in {name}; {hint}")
                plan.note_once(Key(UNITS, CPUS, name), note)

    def pin(self, tenant: ObservedTenant, setting: str, value: CpuSet, releases: bool) -> None:
        if self.silence:
            raise Incomplete(self.silence)
        unit, own = self.units[tenant.name], tenant.pins[setting].own
        every = (
            self.context.topology.present if setting == CPUS else self.context.topology.memory_nodes
        )
        try:
            if unit.load_state == "loaded":
                store_pin(self.machine, tenant.name, setting, value, every)
            elif tenant.pins[setting].requested:  # systemd sets nothing on a masked or removed unit
                self.machine.files.write(
                    cgroups.request_path(unit.cgroup, setting), str(value or every)
                )
        except NoAnswer as error:
            self.silence = str(error)
            raise
        if value == own and (releases or tenant.name not in self.lane_of):
            self.machine.units.drop_override(unit.id, setting)

    def read_again(self, names: Sequence[str]) -> Mapping[str, ObservedTenant | Incomplete | None]:
        if self.silence:
            return dict.fromkeys(names, Incomplete(self.silence))
        try:
            units = self.machine.units.show(names)
        except Incomplete as error:
            return dict.fromkeys(names, error)
        return {name: self._observe(name, unit) for name, unit in units.items()}


def store_pin(machine: Machine, name: str, setting: str, value: CpuSet, every: CpuSet) -> None:
    if not value:
        # Emptying alone leaves a running unit pinned: the kernel refuses that write.
        machine.units.pin(name, setting, every)
    machine.units.pin(name, setting, value)


def _can_run(unit: Unit) -> bool:
    """A service runs on after its file is masked, broken or removed."""
    return unit.load_state == "loaded" or bool(unit.cgroup)


def _hold_orphan(
    plan: Plan, name: str, slice_: ObservedTenant | None, lanes: Sequence[Lane]
) -> None:
    """Releasing the slice of a lane that was renamed would set its jobs loose on every lane."""
    trouble = f"{name} holds processes but belongs to no lane"
    slices = ", ".join(lane.slice for lane in lanes) or "none"
    fix = f"correct their cgroup_parent (the lanes' slices: {slices}), or use `former_names`"
    releases = [n for n, change in enumerate(plan.changes) if change.key.target == name]
    if not releases or not slice_:
        plan.failures.append(Remark(UNITS, f"{trouble}; {fix}"))
        return
    lane, cpus = plan.changes[releases[0]].lane, slice_.pins[CPUS].effective
    neighbours = " and ".join(other.name for other in lanes if other.cpus & cpus)
    sharing = f", on the CPUs of lane {neighbours}" if neighbours else ""
    for number in releases:
        reason = f"{trouble}, so it stays where it is until it empties{sharing}; {fix}"
        plan.changes[number] = replace(plan.changes[number], blocked=reason, unblocked_by="")
    key = Key(UNITS, CPUS, name)
    plan.tenants.append(Tenant(key, lane, cpus, True, False, slice_.cgroup, is_remembered=True))

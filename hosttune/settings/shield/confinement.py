"""The control that pins strangers' cgroups, and the children of mixed slices."""

from collections.abc import Iterator, Sequence

from hosttune.change import Change, Outcome, Phase, Plan, Remark, Result, Tenant
from hosttune.control import Control, Errors
from hosttune.cpuset import EMPTY
from hosttune.errors import Incomplete, NoAnswer, quoted
from hosttune.kinds import SHIELD, UNITS
from hosttune.ledger import Key
from hosttune.machine import cgroups
from hosttune.machine.counters import container_of
from hosttune.machine.ports import CPUS, Unit
from hosttune.settings.shield.cgroup_targets import CgroupTargets
from hosttune.settings.shield.engine import QUOTA
from hosttune.settings.shield.narrowing import Target, plan_target
from hosttune.settings.shield.strangers import Strangers, unit_of


class Confinement(Control):
    kind = SHIELD

    def observe(self) -> None:
        self.silence = ""  # set once systemd misses a deadline; this pass then stops calling it
        self.strangers = strangers = Strangers(self.machine, self.context)
        self.nurseries = strangers.nurseries
        self.wants_events = bool(strangers.open and strangers.engine and strangers.engine.is_listed)
        self.found = CgroupTargets(strangers)

    def plan(self) -> Plan:
        plan, strangers = Plan(), self.strangers
        plan.forget |= self.found.gone
        for key, target in self.found.targets.items():
            if change := plan_target(plan, self.context, target, self.found.every(key.setting)):
                plan.changes.append(change._replace(phase=self._phase(change, target)))
        if strangers.engine:
            strangers.engine.complete(plan)
        else:
            plan.forget.add(QUOTA)
        changing = {change.entry.cgroup for change in plan.changes}
        plan.failures += (Remark(SHIELD, text) for text in self._failures(changing))
        plan.news += (Remark(SHIELD, text) for text in self._narrowed_pins(changing))
        for name in self.found.idle_lanes:
            message = f"no tenant of the exclusive lane {name} is running, so its CPUs are idle"
            plan.notes.append(Remark(SHIELD, f"{message}; check its rules if one should be"))
        for node in strangers.nodes:
            if node.is_named and node.lane:
                in_place = not any(change.lane == node.lane.name for change in plan.changes)
                key = Key(UNITS, CPUS, unit_of(node.cgroup))
                plan.tenants.append(Tenant(key, node.lane.name, node.allowed, True, in_place))
        return plan

    def _failures(self, changing: set[str]) -> Iterator[str]:
        for cgroup in self.strangers.unprintable:
            yield f"cgroup {quoted(cgroup)} is not confined, since its name is not text; rename it"
        engine = self.strangers.engine
        unknown = [*filter(container_of, self.strangers.undecided)]
        if unknown and engine and not engine.is_up and self.context.container_ids is None:
            what = f"containers that may be tenants are not confined ({len(unknown)} of them)"
            yield f"{what}, since the engine gives no answer; start it"
        for cgroup, cpus in self.found.escaped:
            if changing.isdisjoint((cgroup, *cgroups.ancestors(cgroup))):
                what = f"cgroup {cgroup} has the right pin, but the kernel lets it use CPUs {cpus}"
                yield f"{what}; look at the cgroups above it"

    def _narrowed_pins(self, changing: set[str]) -> Iterator[str]:
        for node in (node for node in self.strangers.nodes if node.cgroup in changing):
            for subject, own in self.found.narrowed_inside[node.cgroup]:
                name, left = unit_of(node.cgroup), own & node.allowed or node.allowed
                yield f"{subject} is pinned to {own}, but {name} now keeps it on {left}"

    def _phase(self, change: Change, target: Target) -> Phase:
        """Whatever tenants need must be there before they move, and may go only afterwards."""
        every = self.found.every(change.key.setting)
        if target.was_tenant:
            return Phase.CLOSE  # its old lane's release would undo an earlier write
        if self.strangers.claims.needs(target.cgroup):
            gains = not change.cpus & every <= (target.in_cgroup or target.current or every)
            return Phase.CLEAR if gains else Phase.CLOSE
        return Phase.CLOSE if change.releases else Phase.CLEAR

    def write(self, changes: Sequence[Change]) -> Errors:
        """Children are pinned before a parent widens, and released after a parent has narrowed."""
        errors: dict[Key, str] = {}
        failed: set[str] = set()
        step = -1 if changes[0].phase is Phase.CLEAR else 1

        def order(change: Change) -> tuple[int, bool]:
            # A cgroup has a cpuset file only once systemd has pinned a unit beside it.
            return step * change.entry.cgroup.count("/"), self._is_direct(change)

        for change in sorted(changes, key=order):
            try:
                if change.releases and failed.intersection(cgroups.ancestors(change.entry.cgroup)):
                    raise Incomplete("the slice above it was not pinned")
                self._write(change)
            except Incomplete as error:
                errors[change.key] = str(error)
                failed |= set() if change.releases else {change.entry.cgroup}
                self.silence = str(error) if isinstance(error, NoAnswer) else self.silence
        return errors

    def _write(self, change: Change) -> None:
        setting, name = change.key.setting, change.key.target
        is_emptied = change.releases and not change.entry.found
        # The kernel refuses to empty the cpuset of a cgroup that has processes.
        value = self.context.topology.present if is_emptied and setting == CPUS else change.cpus
        if self._is_direct(change):
            self.machine.files.write(cgroups.request_path(change.entry.cgroup, setting), str(value))
            return
        if self.silence:
            raise Incomplete(self.silence)
        self.machine.units.pin(name, setting, value)
        if is_emptied:
            self.machine.units.pin(name, setting, EMPTY)

    def read(self, changes: Sequence[Change], errors: Errors) -> list[Outcome]:
        names = [change.key.target for change in changes if not self._is_direct(change)]
        try:
            if names and self.silence:
                raise Incomplete(self.silence)
            units = self.machine.units.show(names) if names else {}
        except Incomplete as error:
            units = {}
            errors = {c.key: str(error) for c in changes if not self._is_direct(c)} | {**errors}
        return [self._outcome(c, units.get(c.key.target), errors.get(c.key, "")) for c in changes]

    def _outcome(self, change: Change, unit: Unit | None, error: str) -> Outcome:
        files, setting, entry = self.machine.files, change.key.setting, change.entry
        has_ended = self._is_direct(change) or (unit and unit.load_state != "loaded")
        if has_ended and not self.found.exists(entry.cgroup):
            return Outcome(change, Result.GONE)
        every, effective = (
            self.found.every(setting),
            cgroups.effective(files, entry.cgroup, setting),
        )
        asked = cgroups.requested(files, entry.cgroup, setting)
        is_stored = not unit or str(getattr(unit, setting)) == (entry.wanted or entry.found)
        is_asked = (asked or every) & every == change.cpus & every
        # A parent that is still to be narrowed or widened in this pass does not count against it.
        if is_stored and not error and (is_asked or not cgroups.populated(files, entry.cgroup)):
            return Outcome(change, Result.DONE, entry.wanted)
        detail = error or f"the pin was accepted, but the kernel runs it on {effective}"
        return Outcome(change, Result.FAILED, str(effective), detail)

    def _is_direct(self, change: Change) -> bool:
        """systemd sets nothing on a unit that was masked or removed while it ran."""
        unit = self.strangers.units.get(change.key.target)
        return change.key.target == change.entry.cgroup or bool(
            unit and unit.load_state != "loaded"
        )

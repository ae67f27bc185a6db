"""Pins strangers' cgroups, and the children of mixed slices."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from hosttune.change import Effect, Outcome, Phase, Remark, Tenant
from hosttune.config.model import EXCLUSIVE
from hosttune.context import Context
from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete, NoAnswer, quoted
from hosttune.kinds import SHIELD, UNITS
from hosttune.ledger import Entry, Key
from hosttune.machine import cgroups
from hosttune.machine.counters import container_of
from hosttune.machine.ports import CPUS, Files, Unit
from hosttune.settings.base import Loss, Metric, Verdict
from hosttune.settings.shield.cgroup_targets import CgroupTargets
from hosttune.settings.shield.config import is_asked_for, judge
from hosttune.settings.shield.narrowing import Confined, Confining, Narrowing
from hosttune.settings.shield.strangers import Strangers, unit_of
from hosttune.tenants import affinities, direct_pins
from hosttune.tenants.source import PINS
from hosttune.tenants.units import Units, store_pin


class Confinement(Narrowing):
    names = PINS
    metrics = (Metric("lane_exclusive", "1 for a lane that keeps strangers off its CPUs."),)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.silence: NoAnswer | None = None  # once systemd misses a deadline, it is left alone
        self._unpinned: set[str] = set()  # the cgroups whose pin has failed
        self._units: Mapping[str, Unit] | Incomplete = {}  # after the writes

    def targets(self) -> Iterator[Confined]:
        context = self.context
        is_needed = is_asked_for(context) or any(context.ledger.of_kind(SHIELD))
        if not (is_needed or context.shared(Units).has_mixed_slices()):
            return
        self.strangers = strangers = context.shared(Strangers)
        self.cgroups_to_watch = strangers.cgroups_to_watch
        self.wants_events = bool(strangers.open and strangers.scopes and strangers.scopes.is_listed)
        self.cgroups = CgroupTargets(strangers)
        self.plan.forget |= self.cgroups.gone
        yield from self.cgroups.targets.values()
        self._tell()

    def _tell(self) -> None:
        plan, strangers = self.plan, self.strangers
        plan.failures += (need.failure(strangers.open) for need in strangers.needs)
        changing = {change.entry.cgroup for change in plan.changes}
        plan.failures += (Remark(SHIELD, text) for text in self._failures(changing))
        plan.news += (Remark(SHIELD, text) for text in self._narrowed_pins(changing))
        for name in self.cgroups.idle_lanes:
            message = f"no tenant of the exclusive lane {name} is running, so its CPUs are idle"
            plan.notes.append(Remark(SHIELD, f"{message}; check its rules if one should be"))
        for node in strangers.nodes:
            if node.is_named and node.lane:
                in_place = not any(change.lane == node.lane.name for change in plan.changes)
                key = Key(UNITS, CPUS, unit_of(node.cgroup))
                plan.tenants.append(Tenant(key, node.lane.name, node.allowed, True, in_place))

    def _failures(self, changing: set[str]) -> Iterator[str]:
        for cgroup in self.strangers.unprintable:
            yield f"cgroup {quoted(cgroup)} is not confined, since its name is not text; rename it"
        scopes = self.strangers.scopes
        unknown = [*filter(container_of, self.strangers.undecided)]
        if unknown and scopes and not scopes.is_up and self.context.container_ids is None:
            what = f"containers that may be tenants are not confined ({len(unknown)} of them)"
            yield f"{what}, since the engine gives no answer; start it"
        for cgroup, cpus in self.cgroups.escaped:
            if changing.isdisjoint((cgroup, *cgroups.ancestors(cgroup))):
                what = f"cgroup {cgroup} has the right pin, but the kernel lets it use CPUs {cpus}"
                yield f"{what}; look at the cgroups above it"

    def _narrowed_pins(self, changing: set[str]) -> Iterator[str]:
        for node in (node for node in self.strangers.nodes if node.cgroup in changing):
            for subject, own in self.cgroups.narrowed_inside[node.cgroup]:
                name, left = unit_of(node.cgroup), own & node.allowed or node.allowed
                yield f"{subject} is pinned to {own}, but {name} now keeps it on {left}"

    def refine(self, change: Confining) -> Confining:
        change = super().refine(change)
        return (
            change if change.effect is Effect.NONE else replace(change, phase=self._phase(change))
        )

    def _phase(self, change: Confining) -> Phase:
        """Whatever tenants need must be there before they move, and may go only afterwards."""
        target, every = change.target, change.target.every
        if target.was_tenant:
            return Phase.CLOSE  # its old lane's release would undo an earlier write
        if self.strangers.claims.needs(target.cgroup):
            gains = not change.cpus & every <= (target.in_cgroup or target.value or every)
            return Phase.CLEAR if gains else Phase.CLOSE
        return Phase.CLOSE if change.releases else Phase.CLEAR

    def write_all(self, changes: Sequence[Confining]) -> Mapping[Key, Incomplete]:
        """Children are pinned before a parent widens, and released after a parent has narrowed."""
        step = -1 if changes[0].phase is Phase.CLEAR else 1

        def order(change: Confining) -> tuple[int, bool]:
            # A cgroup has a cpuset file only once systemd has pinned a unit beside it.
            return step * change.entry.cgroup.count("/"), self._is_direct(change)

        self._unpinned = set()
        with affinities.kept(self.context, self.plan, changes):
            return super().write_all(sorted(changes, key=order))

    def write(self, change: Confining) -> None:
        cgroup = change.entry.cgroup
        if change.releases and self._unpinned.intersection(cgroups.ancestors(cgroup)):
            raise Incomplete("the slice above it was not pinned")
        try:
            self._store(change)
        except Incomplete as error:
            self._unpinned |= set() if change.releases else {cgroup}
            self.silence = error if isinstance(error, NoAnswer) else self.silence
            raise

    def _store(self, change: Confining) -> None:
        (_, setting, name), cgroup, value = change.key, change.entry.cgroup, _to_store(change)
        every = self.context.topology.present if setting == CPUS else change.target.every
        if not self._is_direct(change):
            if self.silence:
                raise self.silence
            store_pin(self.machine, name, setting, value, every)
        elif self.cgroups.exists(cgroup):
            # Before Linux 7.0, the kernel refuses to empty the cpuset of a cgroup with processes.
            direct_pins.write(self.machine, cgroup, setting, value or every, not self.silence)
        if self._ends_override(change):
            self.machine.units.drop_override(name, setting)

    def _ends_override(self, change: Confining) -> bool:
        """An operator's own runtime pin is put back instead, if systemd still has the unit."""
        is_unit = change.key.target != change.entry.cgroup
        return change.releases and is_unit and (not change.entry.found or self._is_direct(change))

    def _is_direct(self, change: Confining) -> bool:
        """systemd sets nothing on a unit that was masked or removed while it ran."""
        unit = self.strangers.units.get(change.key.target)
        is_unloaded = unit is not None and unit.load_state != "loaded"
        return is_unloaded or change.key.target == change.entry.cgroup

    def before_reading(self, changes: Sequence[Confining]) -> None:
        names = [change.key.target for change in changes if not self._is_direct(change)]
        try:
            self._units = (self.silence or self.machine.units.show(names)) if names else {}
        except Incomplete as error:
            self._units = error

    def read(self, change: Confining) -> Confined | None:
        (_, setting, name), cgroup = change.key, change.entry.cgroup
        if self._ends_override(change) and self.cgroups.own_files.is_overridden(name, setting):
            raise Incomplete("its drop-in is still in force")
        if self._is_direct(change):
            stored, has_ended = _to_store(change), True
        elif isinstance(self._units, Incomplete):
            raise self._units
        else:
            unit = self._units[name]
            stored, has_ended = getattr(unit, setting), unit.load_state != "loaded"
        if has_ended and not self.cgroups.exists(cgroup):
            return None
        asked = cgroups.requested(self.files, cgroup, setting)
        return replace(change.target, value=stored, in_cgroup=asked)

    def mismatch(self, change: Confining, after: Confined) -> str:
        """A parent that is still to be narrowed or widened in this pass does not count."""
        every, cgroup = after.every, change.entry.cgroup
        is_asked = (after.in_cgroup or every) & every == change.cpus & every
        is_idle = not is_asked and not cgroups.populated(self.files, cgroup)
        if after.value == _to_store(change) and (is_asked or is_idle):
            return ""
        return f"the pin was accepted, but the kernel runs it on {self._effective(after)}"

    def conclude(self, outcome: Outcome, after: Confined) -> Outcome:
        """The guard must know where one that failed to move still runs."""
        if outcome.is_stopped:
            return replace(outcome, settled=str(self._effective(after)))
        return outcome

    def _effective(self, target: Confined) -> CpuSet:
        return cgroups.effective(self.files, target.cgroup, target.key.setting)

    def judge(self) -> Verdict:
        return judge(self.context)

    @classmethod
    def watched_files(cls, files: Files, key: Key, entry: Entry) -> Sequence[str]:
        return [cgroups.request_path(entry.cgroup, key.setting)] if entry.cgroup else []

    def figures(self) -> Iterable[tuple[Metric, str, float]]:
        lanes = self.context.layout.lanes
        is_shielded = any(lane.is_exclusive for lane in lanes)
        return [(self.metrics[0], lane.name, lane.is_exclusive) for lane in lanes if is_shielded]

    def recover(self, loss: Loss) -> Mapping[Key, Entry]:
        lanes = loss.config.lanes if loss.config and not loss.is_placed else ()
        if any(lane.value(EXCLUSIVE) for lane in lanes):
            self.fail(
                "strangers may still be confined, since neither a ledger nor the config says to "
                "which CPUs; a reboot releases them"
            )
        return super().recover(loss)


def _to_store(change: Confining) -> CpuSet:
    return (
        CpuSet.parse_or_empty(change.entry.wanted or change.entry.found) or change.target.declared
    )


SETTINGS = (Confinement,)

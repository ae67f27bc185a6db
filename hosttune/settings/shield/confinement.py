"""The control that pins strangers' cgroups, and the children of mixed slices."""

from collections.abc import Iterator, Sequence

from hosttune.change import Change, Outcome, Phase, Plan, Remark, Result, Tenant
from hosttune.control import Control, Errors
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete, NoAnswer, quoted
from hosttune.kinds import SHIELD, UNITS
from hosttune.ledger import Key
from hosttune.machine import cgroups
from hosttune.machine.ports import CPUS, MEMORY_NODES, Unit
from hosttune.settings.shield import tree
from hosttune.settings.shield.config import exclusive_lanes
from hosttune.settings.shield.engine import QUOTA
from hosttune.settings.shield.narrowing import Target, narrowed, plan_target
from hosttune.settings.shield.strangers import Strangers, unit_of
from hosttune.settings.shield.tree import Node


class Confinement(Control):
    kind = SHIELD

    def observe(self) -> None:
        self.silence = ""  # set once systemd misses a deadline; this pass then stops calling it
        self.strangers = strangers = Strangers(self.machine, self.context)
        self.nurseries = strangers.nurseries
        self.wants_events = bool(strangers.open and strangers.engine and strangers.engine.is_listed)
        wishes = [(node, *wish) for node in self._bounded_nodes() for wish in _wishes(node)]
        unsure = [unit_of(wish[0].cgroup) for wish in wishes if not self._looks_right(*wish)]
        strangers.show([name for name in unsure if name])
        self.targets = {t.key: t for t in (self._target(*wish) for wish in wishes)}
        self.gone: set[Key] = set()
        if self.context.container_ids is None:
            self._add_releases()
        self.narrowed_inside = {node.cgroup: [*self._own_pins(node)] for node in strangers.nodes}
        self.escaped = [*self._escaped()]
        self.idle_lanes = [*self._idle_lanes()] if self.context.container_ids is None else []

    def _bounded_nodes(self) -> Iterator[Node]:
        """A child may have only what its parent's own pin leaves.

        The kernel gives a child that asks for none of its parent's CPUs all of them, and those of a
        mixed parent include the lane's.
        """
        bounds: dict[str, CpuSet] = {}
        for node in self.strangers.nodes:
            bound = None if node.is_named else bounds.get(node.cgroup.rpartition("/")[0])
            allowed = bound or node.allowed
            if node.is_mixed:
                name = unit_of(node.cgroup)
                if name and not self._looks_right(node, CPUS, allowed):
                    self.strangers.show([name])
                target = self._target(node, CPUS, allowed)
                bounds[node.cgroup] = narrowed(self.context, target, self._every(CPUS))
            yield node._replace(bound=allowed)

    def _escaped(self) -> Iterator[tuple[str, CpuSet]]:
        """Those that the kernel runs outside their CPUs, whatever they ask for."""
        files, strangers = self.machine.files, self.strangers
        for node in (node for node in strangers.nodes if not node.is_mixed):
            cpus = cgroups.effective(files, node.cgroup, CPUS) - node.allowed
            if cpus and cgroups.populated(files, node.cgroup):
                yield node.cgroup, cpus

    def _idle_lanes(self) -> Iterator[str]:
        tenants, files = self.strangers.claims.tenants.values(), self.machine.files
        for lane in exclusive_lanes(self.context.layout.lanes):
            own = (claim.cgroup for claim in tenants if claim.lane == lane.name)
            if not any(cgroups.populated(files, cgroup) for cgroup in own):
                yield lane.name

    def _every(self, setting: str) -> CpuSet:
        topology = self.context.topology
        return topology.online if setting == CPUS else topology.memory_nodes

    def _exists(self, cgroup: str) -> bool:
        return bool(self.machine.files.list(cgroups.ROOT + cgroup))

    def _looks_right(self, node: Node, setting: str, allowed: CpuSet) -> bool:
        """By its cgroup alone."""
        target = self._target(node, setting, allowed)
        return not plan_target(Plan(), self.context, target, self._every(setting))

    def _target(self, node: Node, setting: str, allowed: CpuSet) -> Target:
        strangers, files, cgroup = self.strangers, self.machine.files, node.cgroup
        name, requested = unit_of(cgroup), cgroups.requested(files, cgroup, setting)
        unit = strangers.units.get(name)
        is_unit = bool(name) and (not unit or unit.load_state == "loaded")
        stores = unit is not None and is_unit
        return Target(
            key=Key(SHIELD, setting, name if is_unit else cgroup),
            subject=strangers.subject(cgroup, is_unit),
            current=getattr(unit, setting) if stores else requested,
            allowed=allowed,
            needs=node.needs if setting == CPUS and allowed else EMPTY,
            lane=node.lane.name if node.lane else "",
            cgroup=cgroup,
            is_named=node.is_named,
            in_cgroup=requested if stores and cgroups.populated(files, cgroup) else None,
            was_tenant=strangers.was_tenant(cgroup, setting),
        )

    def _add_releases(self) -> None:
        strangers = self.strangers
        waiting = {*strangers.undecided}
        # Until its lane has pinned a new tenant, the shield's entry is the only way back.
        waiting |= {
            cgroup for cgroup in strangers.claims.tenants if not strangers.was_tenant(cgroup)
        }
        dropped = {k: e for k, e in strangers.owned.items() if k not in self.targets}
        kept = {k for k, e in dropped.items() if k.setting == CPUS and e.cgroup in waiting}
        strangers.show([key.target for key, entry in dropped.items() if key.target != entry.cgroup])
        for key, entry in dropped.items():
            unit = strangers.units.get(key.target)
            if not (unit.load_state == "loaded" if unit else self._exists(entry.cgroup)):
                self.gone.add(key)
            elif key not in kept:
                node = Node((unit and unit.cgroup) or entry.cgroup, EMPTY)
                target = self._target(node, key.setting, EMPTY)
                self.targets[key] = target._replace(key=key, lane=entry.lane)

    def _own_pins(self, node: Node) -> Iterator[tuple[str, CpuSet]]:
        """A slice that is pinned whole narrows the pins inside it, with no write to them."""
        before = self.strangers.owned.get(Key(SHIELD, CPUS, unit_of(node.cgroup)))
        is_news = not before or before.layout != self.context.layout.digest
        if is_news and not node.is_mixed and node.cgroup.endswith(".slice"):
            online, strangers = self.context.topology.online, self.strangers
            ours = {entry.cgroup for entry in strangers.owned.values()} | {
                *strangers.claims.tenants
            }
            for cgroup, own in tree.own_pins_inside(self.machine.files, node.cgroup):
                if cgroup not in ours and own & online - node.allowed and not online <= own:
                    yield strangers.subject(cgroup, bool(unit_of(cgroup))), own

    def plan(self) -> Plan:
        plan, strangers = Plan(), self.strangers
        plan.forget |= self.gone
        for key, target in self.targets.items():
            if change := plan_target(plan, self.context, target, self._every(key.setting)):
                plan.changes.append(change._replace(phase=self._phase(change, target)))
        if strangers.engine:
            strangers.engine.complete(plan)
        else:
            plan.forget.add(QUOTA)
        for cgroup in strangers.unprintable:
            message = f"cgroup {quoted(cgroup)} is not confined, for its name is not plain text"
            plan.failures.append(Remark(SHIELD, f"{message}; rename it"))
        changing = {change.entry.cgroup for change in plan.changes}
        for cgroup, cpus in self.escaped:
            if changing.isdisjoint((cgroup, *cgroups.ancestors(cgroup))):
                message = (
                    f"cgroup {cgroup} has the right pin, but the kernel lets it use CPUs {cpus}"
                )
                plan.failures.append(Remark(SHIELD, f"{message}; look at the cgroups above it"))
        for name in self.idle_lanes:
            message = f"no tenant of the exclusive lane {name} is running, so its CPUs are idle"
            plan.notes.append(Remark(SHIELD, f"{message}; check its rules if one should be"))
        for node in strangers.nodes:
            for subject, own in (
                self.narrowed_inside[node.cgroup] if node.cgroup in changing else ()
            ):
                message = (
                    f"{subject} is pinned to {own}, but {unit_of(node.cgroup)} now keeps it on"
                )
                plan.news.append(Remark(SHIELD, f"{message} {own & node.allowed or node.allowed}"))
            if node.is_named and node.lane:
                in_place = not any(change.lane == node.lane.name for change in plan.changes)
                key = Key(UNITS, CPUS, unit_of(node.cgroup))
                plan.tenants.append(Tenant(key, node.lane.name, node.allowed, True, in_place))
        return plan

    def _phase(self, change: Change, target: Target) -> Phase:
        """Whatever tenants need must be there before they move, and may go only afterwards."""
        every = self._every(change.key.setting)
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
            return step * change.entry.cgroup.count("/"), _is_direct(change)

        for change in sorted(changes, key=order):
            try:
                if change.releases and not failed.isdisjoint(
                    cgroups.ancestors(change.entry.cgroup)
                ):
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
        if _is_direct(change):
            self.machine.files.write(cgroups.request_path(name, setting), str(value))
            return
        if self.silence:
            raise Incomplete(self.silence)
        self.machine.units.pin(name, setting, value)
        if is_emptied:
            self.machine.units.pin(name, setting, EMPTY)

    def read(self, changes: Sequence[Change], errors: Errors) -> list[Outcome]:
        names = [change.key.target for change in changes if not _is_direct(change)]
        try:
            if names and self.silence:
                raise Incomplete(self.silence)
            units = self.machine.units.show(names) if names else {}
        except Incomplete as error:
            errors, units = (
                {c.key: str(error) for c in changes if not _is_direct(c)} | {**errors},
                {},
            )
        return [self._outcome(c, units.get(c.key.target), errors.get(c.key, "")) for c in changes]

    def _outcome(self, change: Change, unit: Unit | None, error: str) -> Outcome:
        files, setting, entry = self.machine.files, change.key.setting, change.entry
        has_ended = _is_direct(change) or (unit and unit.load_state != "loaded")
        if has_ended and not self._exists(entry.cgroup):
            return Outcome(change, Result.GONE)
        every, effective = self._every(setting), cgroups.effective(files, entry.cgroup, setting)
        asked = cgroups.requested(files, entry.cgroup, setting)
        is_stored = not unit or str(getattr(unit, setting)) == (entry.wanted or entry.found)
        is_asked = (asked or every) & every == change.cpus & every
        # A parent that is still to be narrowed or widened in this pass does not count against it.
        if is_stored and not error and (is_asked or not cgroups.populated(files, entry.cgroup)):
            return Outcome(change, Result.DONE, entry.wanted)
        detail = error or f"the pin was accepted, but the kernel runs it on {effective}"
        return Outcome(change, Result.FAILED, str(effective), detail)


def _wishes(node: Node) -> Iterator[tuple[str, CpuSet]]:
    yield CPUS, node.bound
    if node.lane and node.lane.memory_nodes and not node.is_mixed:
        yield MEMORY_NODES, node.lane.memory_nodes


def _is_direct(change: Change) -> bool:
    return change.key.target == change.entry.cgroup

"""Reads the pin of each cgroup that the shield sets or releases, from the kernel and systemd."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from hosttune.change import Subject
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete
from hosttune.kinds import SHIELD
from hosttune.ledger import Key
from hosttune.machine import cgroups
from hosttune.machine.counters import container_of
from hosttune.machine.own_files import OwnFiles
from hosttune.machine.ports import CPUS, MEMORY_NODES, Container
from hosttune.settings.shield import tree
from hosttune.settings.shield.config import exclusive_lanes
from hosttune.settings.shield.narrowing import Confined
from hosttune.settings.shield.strangers import Strangers, unit_of
from hosttune.settings.shield.tree import Node
from hosttune.tenants import direct_pins
from hosttune.tenants.borrowers import without_loan


class CgroupTargets:
    def __init__(self, strangers: Strangers) -> None:
        self.strangers, self.files, self.context = strangers, strangers.files, strangers.context
        self.own_files = OwnFiles(self.files)
        wishes = [(node, *wish) for node in self._bounded_nodes() for wish in _wishes(node)]
        unsure = [unit_of(wish[0].cgroup) for wish in wishes if not self._looks_right(*wish)]
        strangers.show([name for name in unsure if name])
        self.targets = {t.key: t for t in (self._target(*wish) for wish in wishes)}
        self.narrowed_inside = {node.cgroup: [*self._own_pins(node)] for node in strangers.nodes}
        self.escaped = [*self._escaped()]
        self.gone: set[Key] = set()
        self.idle_lanes: list[str] = []
        if self.context.container_ids is None:  # a pass for an event does not see the whole host
            self._add_releases()
            self.idle_lanes += self._idle_lanes()

    def _bounded_nodes(self) -> Iterator[Node]:
        """A child may have only what its parent's own pin leaves.

        The kernel gives a child that asks for none of its parent's CPUs all of them, and those of a
        mixed parent include the lane's.
        """
        bounds: dict[str, CpuSet] = {}
        for node in self.strangers.nodes:
            bound = None if node.is_named else bounds.get(node.cgroup.rpartition("/")[0])
            allowed = (bound or node.allowed) | node.isolated
            if node.is_mixed:
                name = unit_of(node.cgroup)
                if name and not self._looks_right(node, CPUS, allowed):
                    self.strangers.show([name])
                bounds[node.cgroup] = self._target(node, CPUS, allowed).narrowed
            yield replace(node, bound=allowed)

    def _escaped(self) -> Iterator[tuple[str, CpuSet]]:
        """Those that the kernel runs outside their CPUs, whatever they ask for."""
        files, strangers = self.files, self.strangers
        for node in (node for node in strangers.nodes if not node.is_mixed):
            runs_on = cgroups.effective(files, direct_pins.holder(files, node.cgroup), CPUS)
            cpus = without_loan(self.context, node.cgroup, node.lane, runs_on) - node.allowed
            is_being_released = strangers.was_tenant(node.cgroup)
            if cpus and not is_being_released and cgroups.populated(files, node.cgroup):
                yield node.cgroup, cpus

    def _idle_lanes(self) -> Iterator[str]:
        if self.strangers.scopes and self.strangers.scopes.source.has_failed:
            return  # nobody can say which containers run
        tenants, files = [c for c in self.strangers.claims.all if c.subject], self.files
        for lane in exclusive_lanes(self.context.layout.lanes):
            own = (claim.cgroup for claim in tenants if claim.lane == lane.name)
            if not any(cgroups.populated(files, cgroup) for cgroup in own):
                yield lane.name

    def exists(self, cgroup: str) -> bool:
        return bool(self.files.list(cgroups.ROOT + cgroup))

    def _looks_right(self, node: Node, setting: str, allowed: CpuSet) -> bool:
        """By its cgroup alone."""
        target = self._target(node, setting, allowed)
        return target.is_right or not target.goal

    def _target(self, node: Node, setting: str, allowed: CpuSet) -> Confined:
        strangers, files, cgroup = self.strangers, self.files, node.cgroup
        name, holder = unit_of(cgroup), direct_pins.holder(files, cgroup, setting)
        requested = cgroups.requested(files, holder, setting)
        if setting == CPUS and not node.is_mixed:
            requested = without_loan(self.context, holder, node.lane, requested)
        unit, topology = strangers.units.get(name), self.context.topology
        stores = unit is not None and unit.load_state == "loaded"
        # A cgroup can outlive its unit. Where systemd was not asked, the ledger knows of that.
        is_orphan = not stores if unit else Key(SHIELD, setting, cgroup) in strangers.owned
        is_unit = bool(name) and (not is_orphan or Key(SHIELD, setting, name) in strangers.owned)
        target = Confined(
            key=Key(SHIELD, setting, name if is_unit else cgroup),
            subject=strangers.subject(cgroup, is_unit),
            context=self.context,
            every=topology.online if setting == CPUS else topology.memory_nodes,
            value=getattr(unit, setting) if stores else requested,
            allowed=allowed,
            needs=node.needs if setting == CPUS and allowed else EMPTY,
            lane=node.lane.name if node.lane else "",
            cgroup=cgroup,
            is_named=node.is_named,
            in_cgroup=requested if stores and cgroups.populated(files, cgroup) else None,
            was_tenant=strangers.was_tenant(cgroup, setting),
        )
        if not is_unit:
            return replace(target, born_with=self._pin_before_the_loss(target))
        if self.own_files.is_secret(name):
            return replace(target, declared=target.value)
        own = self.own_files
        return replace(
            target, declared=own.pin(name, setting), override=own.override(name, setting)
        )

    def _pin_before_the_loss(self, target: Confined) -> CpuSet:
        """Without a ledger, the engine still knows the own pin of a container that was narrowed."""
        ledger, port = self.context.ledger, self.strangers.machine.containers
        is_lost = SHIELD in ledger.header.lost or SHIELD not in ledger.applied
        is_narrowed = target.key.setting == CPUS and target.value and target.value <= target.allowed
        scope = container_of(target.cgroup) if is_lost and is_narrowed else None
        if scope and scope[0] == port.scope_prefix:
            with suppress(Incomplete):
                own = (port.inspect(scope[1]) or Container()).cpus
                if own != target.value == (own & target.allowed or target.allowed):
                    return own
        return EMPTY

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
            # A drop-in outlives its unit, and would pin the next unit of that name.
            is_stored = unit and (
                unit.load_state == "loaded" or self.own_files.is_overridden(key.target, key.setting)
            )
            is_units_now = Key(SHIELD, key.setting, unit_of(entry.cgroup)) in self.targets
            if not is_stored and (is_units_now or not self.exists(entry.cgroup)):
                self.gone.add(key)
            elif key not in kept:
                node = Node((unit and unit.cgroup) or entry.cgroup, EMPTY)
                target = self._target(node, key.setting, EMPTY)
                self.targets[key] = replace(target, key=key, lane=entry.lane)

    def _own_pins(self, node: Node) -> Iterator[tuple[Subject, CpuSet]]:
        """A slice that is pinned whole narrows the pins inside it, with no write to them."""
        before = self.strangers.owned.get(Key(SHIELD, CPUS, unit_of(node.cgroup)))
        is_news = not before or before.layout != self.context.layout.digest
        if is_news and not node.is_mixed and node.cgroup.endswith(".slice"):
            online, strangers = self.context.topology.online, self.strangers
            ours = {entry.cgroup for entry in strangers.owned.values()}
            ours.update(strangers.claims.tenants)
            for cgroup, own in tree.own_pins_inside(self.files, node.cgroup):
                if cgroup not in ours and own & online - node.allowed and not online <= own:
                    yield strangers.subject(cgroup, bool(unit_of(cgroup))), own


def _wishes(node: Node) -> Iterator[tuple[str, CpuSet]]:
    yield CPUS, node.bound
    if node.lane and node.lane.memory_nodes and not node.is_mixed:
        yield MEMORY_NODES, node.lane.memory_nodes

"""Finds the cgroups that the shield pins or must release, and reads them."""

import re
from collections.abc import Iterator, Mapping
from functools import cached_property

from hosttune.config.values import is_guests_scope
from hosttune.control import Context
from hosttune.cpuset import CpuSet
from hosttune.kinds import SHIELD, TENANT_KINDS
from hosttune.ledger import Entry, Key
from hosttune.machine import cgroups, counters, libvirt
from hosttune.machine.ports import CPUS, Machine, Unit
from hosttune.settings.shield import tree
from hosttune.settings.shield.config import open_cpus
from hosttune.settings.shield.engine import Engine
from hosttune.settings.shield.managers import Manager, manager_of
from hosttune.settings.shield.tree import Node
from hosttune.tenants.claims import Claims, guests_claims
from hosttune.tenants.globs import lanes_of_unit
from hosttune.tenants.source import SETTINGS, require_cpusets
from hosttune.tenants.units import Units, place_of

# These units have a cgroup as long as they are active, but seldom a process.
_OFTEN_EMPTY = (".mount", ".socket", ".swap")
_UNIT_NAME = re.compile(r"[A-Za-z0-9:_.@\\-]{1,247}\.(slice|service|scope|mount|socket|swap)")


def unit_of(cgroup: str) -> str:
    """The unit that the shield pins in place of the cgroup, or "" if it writes the cgroup itself.

    systemd keeps a unit's pin over a restart. What a container stores is never touched.
    """
    parent, _, name = cgroup.rpartition("/")
    name = name.removeprefix("_")  # systemd's escape, for a name such as cpu.service
    is_in_a_slice = not parent or parent.endswith(".slice")
    return (
        name if is_in_a_slice and _UNIT_NAME.fullmatch(name) and not is_guests_scope(name) else ""
    )


class Strangers:
    """Raises Incomplete where it cannot tell the tenants from the rest."""

    def __init__(self, machine: Machine, context: Context) -> None:
        self.machine, self.files, self.context = machine, machine.files, context
        self.open = open_cpus(context)
        self.owned = {
            key: entry
            for key, entry in context.ledger.of_kind(SHIELD)
            if key.setting in SETTINGS and entry.cgroup
        }
        self.units: dict[str, Unit] = {}
        self.claims = Claims(())
        self.engine: Engine | None = None
        self.nodes: list[Node] = []
        self.managed: dict[str, Manager] = {}
        self.undecided: list[str] = []  # the cgroups of those that may turn out to be tenants
        self.unprintable: list[str] = []
        if SHIELD not in context.layout.released:
            self._find_nodes()

    def _find_nodes(self) -> None:
        units = Units.shared(self.machine, self.context)
        units.observe_once()
        if not (self.open or units.mixed or self.owned):
            return
        require_cpusets(self.files)
        claims = [*units.claims(), *guests_claims(self.machine, self.context)]
        self.engine = engine = Engine(self.machine, self.context, self.open)
        self.claims = Claims([*claims, *engine.claims()])
        self._expected = self._absent_units()
        nodes = [*tree.walk(self._children, self.claims, self.open, units.mixed)]
        digest = self.context.layout.digest
        known = {entry.cgroup for entry in self.owned.values() if entry.layout == digest}
        engine.learn(node.cgroup for node in nodes if node.cgroup not in known)
        for node in nodes:
            cgroup, name = node.cgroup, unit_of(node.cgroup)
            is_new_tenant = name and lanes_of_unit(name, self.context.layout.lanes)
            if not cgroup.isprintable():
                self.unprintable.append(cgroup)
            elif (is_new_tenant and not node.is_named and name not in units.units) or (
                cgroup not in known and engine.may_be_tenant(cgroup)
            ):
                self.undecided.append(cgroup)
            else:
                self.nodes.append(node)

    def _absent_units(self) -> dict[str, list[str]]:
        """By slice, the units that have no cgroup now, and must have a pin when they start."""
        expected = {"": [*tree.USUAL_SLICES]} if self.machine.units.available else {}
        if self.context.container_ids is not None:
            return expected
        absent = [
            key.target
            for key, entry in self.owned.items()
            if key.target != entry.cgroup and not self.files.list(cgroups.ROOT + entry.cgroup)
        ]
        self.show(absent)
        # An instance may never start again, and its pin would stay for the rest of the boot.
        for name in absent:
            if self.units[name].load_state == "loaded" and "@" not in name:
                cgroup = place_of(self.units[name])
                expected.setdefault(cgroup.rpartition("/")[0], []).append(cgroup)
        return expected

    def _children(self, parent: str) -> Iterator[str]:
        present = cgroups.children(self.files, parent)
        for cgroup in dict.fromkeys([*present, *self._expected.get(parent, ())]):
            if manager := manager_of(self.files, cgroup):
                self.managed[cgroup] = manager
            elif parent == tree.LANES_CGROUP and self._is_orphan(cgroup):
                self.undecided.append(cgroup)
            elif (
                not cgroup.endswith(_OFTEN_EMPTY)
                or cgroups.populated(self.files, cgroup)
                or Key(SHIELD, CPUS, unit_of(cgroup)) in self.owned
            ):
                yield cgroup

    def _is_orphan(self, cgroup: str) -> bool:
        """The slice of a lane that is gone keeps that lane's CPUs until it empties."""
        is_left_over = cgroup not in self.claims.tenants and self.was_tenant(cgroup)
        return is_left_over and cgroups.populated(self.files, cgroup)

    def show(self, names: list[str]) -> None:
        """systemd is slow to describe a unit, so it is asked only about those that may change."""
        names = [name for name in dict.fromkeys(names) if name not in self.units]
        if names and self.machine.units.available:
            self.units |= self.machine.units.show(names)
        else:
            self.units |= dict.fromkeys(names, Unit(load_state="not-found"))

    def was_tenant(self, cgroup: str, setting: str = CPUS) -> bool:
        """Whether the ledger has a lane's pin on it."""
        pinned = self._lanes_pins
        return (setting, cgroup) in pinned or (setting, unit_of(cgroup)) in pinned

    @cached_property
    def _lanes_pins(self) -> set[tuple[str, str]]:
        online = self.context.topology.online

        def will_be_written(key: Key, entry: Entry) -> bool:
            # A container that was released while CPUs were offline gets them when they return.
            awaits_cpus = key.setting == CPUS and not online <= CpuSet.parse_or_empty(entry.settled)
            return bool(entry.wanted or entry.pending or awaits_cpus)

        return {
            (key.setting, name)
            for key, entry in self.context.ledger.entries.items()
            if key.kind in TENANT_KINDS and will_be_written(key, entry)
            for name in (entry.cgroup, key.target * (not entry.identity))
            if name
        }

    def subject(self, cgroup: str, is_unit: bool) -> str:
        if is_unit:
            return f"unit {unit_of(cgroup)}"
        if scope := counters.container_of(cgroup):
            name = self.engine.name_of(scope[1]) if self.engine else ""
            return f"container {name or scope[1][:12]}"
        return f"vm {self._vms[cgroup]}" if cgroup in self._vms else f"cgroup {cgroup}"

    @cached_property
    def _vms(self) -> Mapping[str, str]:
        return {domain.cgroup: domain.name for domain in libvirt.running_domains(self.files)}

    @property
    def nurseries(self) -> list[str]:
        top = ["", tree.LANES_CGROUP] if self.open else []
        return [*top, *(node.cgroup for node in self.nodes if node.is_mixed)]

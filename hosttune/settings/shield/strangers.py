"""Finds the cgroups that the shield pins or must release, and reads them."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property

from hosttune.change import Subject
from hosttune.config.values import is_guests_scope
from hosttune.context import Context
from hosttune.cpuset import CpuSet
from hosttune.kinds import SHIELD, TENANT_KINDS, UNITS
from hosttune.ledger import Entry, Key
from hosttune.machine import cgroups, counters, libvirt
from hosttune.machine.ports import CPUS, Unit
from hosttune.settings.shield import tree
from hosttune.settings.shield.config import open_cpus
from hosttune.settings.shield.isolation import isolated_pins
from hosttune.settings.shield.managers import Manager, manager_of
from hosttune.settings.shield.scopes import Scopes
from hosttune.settings.shield.tree import Node
from hosttune.tenants.claims import (
    Claims,
    before_release,
    guests_claims,
    released_guests_claims,
    with_every_cpu,
)
from hosttune.tenants.globs import lanes_of_unit
from hosttune.tenants.source import PINS, Claim, require_cpusets
from hosttune.tenants.starts import Need, Starts
from hosttune.tenants.units import Units

VMS_CGROUP = f"/{cgroups.MACHINE_SLICE}"
# These units have a cgroup as long as they are active, but seldom a process.
_OFTEN_EMPTY = (".mount", ".socket", ".swap")
_UNIT_NAME = re.compile(r"[A-Za-z0-9:_.@\\-]{1,247}\.(slice|service|scope|mount|socket|swap)")


def unit_of(cgroup: str) -> str:
    """The unit that the shield pins in place of the cgroup, or "" if it writes the cgroup itself.

    systemd keeps a unit's pin over a restart. What a container stores is never touched.
    """
    parent, _, name = cgroup.rpartition("/")
    name = name.removeprefix("_")  # systemd's escape, for a name such as cpu.service
    if name.endswith(".slice") and cgroups.slice_cgroup(name) != cgroup.replace("/_", "/"):
        return ""  # Docker's cgroupfs driver makes a plain folder of a slice's name
    is_in_a_slice = not parent or parent.endswith(".slice")
    return (
        name if is_in_a_slice and _UNIT_NAME.fullmatch(name) and not is_guests_scope(name) else ""
    )


class Strangers:
    """Raises Incomplete where it cannot tell the tenants from the rest."""

    def __init__(self, context: Context) -> None:
        self.machine, self.files, self.context = context.machine, context.machine.files, context
        self.open = open_cpus(context)
        # What a stranger gets unless it asks for an isolated CPU.
        self.usual = self.open - context.topology.isolated or self.open
        self.owned = {
            key: entry
            for key, entry in context.ledger.of_kind(SHIELD)
            if key.setting in PINS and entry.cgroup
        }
        self.units: dict[str, Unit] = {}
        self.claims = Claims(())
        self.starts = context.shared(Starts)
        self.needs: list[Need] = []  # of the strangers that would not start on the open CPUs
        self.scopes: Scopes | None = None
        self.nodes: list[Node] = []
        self.managed: dict[str, Manager] = {}
        self.undecided: list[str] = []  # the cgroups of those that may turn out to be tenants
        self.unprintable: list[str] = []
        if SHIELD not in context.layout.released:
            self._find_nodes()

    def _find_nodes(self) -> None:
        units = self.context.shared(Units)
        units.observe_once()
        if not (self.open or units.mixed or self.owned):
            return
        require_cpusets(self.files)
        layout = self.context.layout
        # The slices above a borrower always allow what it may borrow, so a loan moves no stranger.
        claims = [
            replace(claim, cpus=claim.cpus | layout.borrowable(claim.lane))
            for claim in (*units.claims(), *guests_claims(self.context))
        ]
        claims += (
            Claim(cgroups.slice_cgroup(name), lane.name, cpus)
            for name, lane in units.mixed.items()
            if (cpus := layout.borrowable(lane.name))
        )
        released = [*self._released_units(), *released_guests_claims(self.context)]
        self.scopes = scopes = Scopes(self.context, self.open)
        self.needs = self.starts.of_strangers(self.open)
        claims += (Claim(need.cgroup, "", need.wants) for need in self.needs)
        isolated = self._isolated_pins([*claims, *released])
        claims += (Claim(group.rpartition("/")[0], "", cpus) for group, cpus in isolated.items())
        self.claims = Claims([*claims, *self._room_for_vms()], released)
        self._expected = self._absent_units()
        nodes = [*tree.walk(self._children, self.claims, self.usual, units.mixed, isolated)]
        digest = layout.digest
        known = {entry.cgroup for entry in self.owned.values() if entry.layout == digest}
        scopes.learn(node.cgroup for node in nodes if node.cgroup not in known)
        # One that has started since the definitions were read may have pins of its own.
        new_vms = self._vms.keys() - {domain.cgroup for domain in self.starts.running_vms}
        for node in nodes:
            cgroup, name = node.cgroup, unit_of(node.cgroup)
            is_new_tenant = name and lanes_of_unit(name, layout.lanes)
            if not cgroup.isprintable():
                self.unprintable.append(cgroup)
            elif (
                cgroup in new_vms
                or (is_new_tenant and not node.is_named and name not in units.units)
                or (cgroup not in known and scopes.may_be_tenant(cgroup))
            ):
                self.undecided.append(cgroup)
            else:
                self.nodes.append(node)

    def _isolated_pins(self, claims: list[Claim]) -> dict[str, CpuSet]:
        tenants = {claim.cgroup for claim in claims if claim.subject}

        def is_stranger(cgroup: str) -> bool:
            is_lanes = cgroup in tenants or self.was_tenant(cgroup)
            return not is_lanes and not manager_of(self.files, cgroup)

        return isolated_pins(self.starts, self.open - self.usual, is_stranger)

    def _released_units(self) -> Iterator[Claim]:
        if UNITS in self.context.layout.released:
            units = before_release(self.context, UNITS).shared(Units)
            units.observe_once()
            yield from with_every_cpu(self.context, units.claims())

    def _room_for_vms(self) -> Iterator[Claim]:
        """`virsh create` can start a VM with any pin, and nothing shows it beforehand."""
        is_named = lanes_of_unit(cgroups.MACHINE_SLICE, self.context.layout.lanes)
        if self.open and libvirt.is_installed(self.files) and not is_named:
            yield Claim(VMS_CGROUP, "", self.starts.found_cpus(VMS_CGROUP))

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
                cgroup = cgroups.place_of(self.units[name])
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
            for name in (entry.cgroup, "" if entry.identity else key.target)
            if name
        }

    def subject(self, cgroup: str, is_unit: bool) -> Subject:
        if is_unit:
            return Subject("unit", unit_of(cgroup))
        if scope := counters.container_of(cgroup):
            name = self.scopes.name_of(scope[1]) if self.scopes else ""
            return Subject("container", name or scope[1][:12])
        return (
            Subject("vm", self._vms[cgroup]) if cgroup in self._vms else Subject("cgroup", cgroup)
        )

    @cached_property
    def _vms(self) -> Mapping[str, str]:
        return {domain.cgroup: domain.name for domain in libvirt.running_domains(self.files)}

    @property
    def cgroups_to_watch(self) -> list[str]:
        top = ["", tree.LANES_CGROUP] if self.open else []
        return [*top, *(node.cgroup for node in self.nodes if node.is_mixed)]

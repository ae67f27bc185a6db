"""The containers and the systemd units that init finds, and the CPUs that each is kept on."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from hosttune.advice.init.roles import Role, recognise, role_of_unit
from hosttune.advice.init.services import is_owners_service
from hosttune.config.values import unit_name
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import BadValue, Incomplete
from hosttune.machine import cgroups
from hosttune.machine.if_present import containers_if_any
from hosttune.machine.ports import CPUS, Container, Machine, Unit
from hosttune.machine.side_by_side import side_by_side
from hosttune.machine.unit_sources import UnitSources
from hosttune.tenants.matching import lane_of_slice

_NO_CPUSETS = "Pinning needs cgroup v2 with the cpuset controller"
_OUR_UNITS = r"hosttune(-daemon|-early)?\.service|hosttune(-.*)?\.slice"
_NAMED_BY_SYSTEMD_RUN = r"run-(u[0-9]+|r[0-9a-f]{16,}|p[0-9]+-i[0-9]+)\.service"

# Maps the name of each cgroup above a tenant to the CPUs that it allows. Empty means all CPUs.
Parents = Mapping[str, CpuSet]


@dataclass(frozen=True)
class FoundContainer:
    container: Container
    pin: CpuSet  # empty where it may run anywhere
    parents: Parents
    slice_lane: str = ""  # the lane whose slice it was started in
    role: Role | None = None
    readable: bool = True

    @property
    def name(self) -> str:
        return self.container.name

    @property
    def subject(self) -> str:
        return f"Container {self.name}"

    @property
    def running(self) -> bool:
        return self.container.running

    @property
    def memory_nodes(self) -> CpuSet:
        return self.container.memory_nodes


@dataclass(frozen=True)
class FoundUnit:
    """A service or a slice that has a pin, or else a running service of the owner's."""

    name: str
    pin: CpuSet
    parents: Parents
    role: Role | None
    running: bool
    memory_nodes: CpuSet
    affinity: CpuSet

    @property
    def subject(self) -> str:
        return f"Unit {self.name}"

    @property
    def is_slice(self) -> bool:
        return self.name.endswith(".slice")


Found = FoundContainer | FoundUnit


class TenantReader:
    def __init__(self, machine: Machine, online: CpuSet) -> None:
        self.machine, self.online = machine, online
        self.warnings: list[str] = []
        self.tenant_warnings: list[str] = []
        self._unit_sources = UnitSources(machine.files)

    def containers(self) -> list[FoundContainer] | None:
        """The containers, or None if this host has no Docker or cannot pin containers."""
        listing, trouble = containers_if_any(self.machine)
        if listing is not None and not cgroups.can_pin(self.machine.files):
            listing, trouble = None, _NO_CPUSETS
        if listing is None:
            if trouble:
                self.warnings.append(f"Containers and their pins are left out. {trouble}.")
            return None
        listing = sorted(listing, key=lambda container: container.name)
        found = []
        for listed, answer in zip(listing, side_by_side(self._inspect, listing), strict=True):
            if isinstance(answer, Incomplete):
                self.tenant_warnings.append(
                    f"Container {listed.name} cannot be read, and is left out: {answer}."
                )
                found.append(FoundContainer(listed, EMPTY, {}, readable=False))
            elif answer:
                found.append(answer)
        return found

    def units(self) -> list[FoundUnit]:
        systemd = self.machine.units
        try:
            shown = systemd.show(systemd.list()) if systemd.available else {}
        except Incomplete as error:
            self.warnings.append(f"The pins of systemd units are left out. {error}.")
            return []
        # systemd answers for an alias with the real unit's id, so each unit is kept only once.
        by_name = {unit.id or name: unit for name, unit in shown.items()}
        found = [f for name in sorted(by_name) if (f := self._unit(name, by_name[name]))]
        if cgroups.can_pin(self.machine.files):
            return found
        if any(unit.pin for unit in found):
            self.warnings.append(f"The pins of systemd units are left out. {_NO_CPUSETS}.")
        return []

    def _inspect(self, listed: Container) -> FoundContainer | None:
        container = self.machine.containers.inspect(listed.id)
        if not container:
            return None
        # A legacy GPU container's pin is only in its cgroup, where Docker does not see it.
        pin = container.cpus & self.online or self._requested(container.cgroup)
        parent = container.cgroup_parent.rstrip("/").rpartition("/")[2]
        return FoundContainer(
            container=container,
            pin=self._as_pin(pin),
            parents=self._parents(container.cgroup, parent or cgroups.DEFAULT_SLICE),
            slice_lane=lane_of_slice(parent),
            role=recognise(container),
        )

    def _unit(self, name: str, unit: Unit) -> FoundUnit | None:
        allowed, affinity = self._as_pin(unit.cpus), self._as_pin(unit.affinity)
        # With both AllowedCPUs= and CPUAffinity=, a service runs on the CPUs that they share.
        pin = allowed & affinity or allowed or affinity
        if unit.load_state != "loaded" or re.fullmatch(_OUR_UNITS, name):
            return None
        if not pin and not (unit.cgroup and is_owners_service(name, self._unit_sources)):
            return None
        cgroup = cgroups.slice_cgroup(name) if name.endswith(".slice") else unit.cgroup
        parents = self._parents(cgroup, cgroups.DEFAULT_SLICE)
        if name == "-.slice" or any(map(lane_of_slice, parents)):
            # The root slice cannot be pinned, and a unit inside a lane's slice needs no entry.
            return None
        if obstacle := self._obstacle(name, unit):
            if pin:
                self.tenant_warnings.append(
                    f"Unit {name} is pinned to CPUs {pin}, and is left out: {obstacle}."
                )
            return None
        role = role_of_unit(name)
        return FoundUnit(name, pin, parents, role, bool(unit.cgroup), unit.memory_nodes, affinity)

    def _obstacle(self, name: str, unit: Unit) -> str:
        try:
            unit_name(name)
        except BadValue as error:
            return error.what
        if re.fullmatch(_NAMED_BY_SYSTEMD_RUN, name):
            return "its name ends with it. Start such a command with `hosttune run`"
        requested = self._requested(unit.cgroup)
        if requested and self._as_pin(requested) != self._as_pin(unit.cpus):
            return f"something else has set its cgroup to {requested}. Add it to the right lane"
        return ""

    def _parents(self, cgroup: str, slice_when_stopped: str) -> Parents:
        folder = cgroup.rpartition("/")[0]
        if not cgroup and slice_when_stopped.endswith(".slice"):
            folder = cgroups.slice_cgroup(slice_when_stopped)
        return {
            parent.rpartition("/")[2]: self._as_pin(self._requested(parent))
            for parent in cgroups.ancestors(f"{folder}/")
        }

    def _requested(self, cgroup: str) -> CpuSet:
        return cgroups.requested(self.machine.files, cgroup, CPUS) if cgroup else EMPTY

    def _as_pin(self, cpus: CpuSet) -> CpuSet:
        return EMPTY if self.online <= cpus else cpus & self.online

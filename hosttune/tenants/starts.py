"""What a service or a VM needs in order to start, whatever its lane.

The kernel refuses an affinity that shares no CPU with the cpuset, and a memory policy that shares
no node with it. systemd and libvirt then give up the start, so such a pin must be widened.
"""

import shlex
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from hosttune.change import Remark, Subject
from hosttune.config.model import EXCLUSIVE, INTERRUPTS
from hosttune.context import Context
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete
from hosttune.kinds import SHIELD, UNITS, VMS
from hosttune.layout.model import Lane
from hosttune.ledger import Entry, Key
from hosttune.machine import cgroups, libvirt, vm_pins
from hosttune.machine.own_files import OwnFiles
from hosttune.machine.ports import CPUS, MEMORY_NODES, Unit
from hosttune.machine.unit_sources import ANY_INSTANCE
from hosttune.tenants import dockerd
from hosttune.tenants.globs import lanes_of_unit, lanes_of_vm
from hosttune.tenants.source import Claim


@dataclass(frozen=True)
class Need:
    """It starts only if it may use some of `wants`."""

    subject: Subject
    cgroup: str
    setting: str
    wants: CpuSet
    words: str  # what asks for them
    editor: tuple[str, ...]  # the command that changes that
    lane: Lane | None = None  # None for a stranger
    kind: str = SHIELD  # the kind that pins it
    fix: str = ""  # where the usual one does not apply

    def trouble(self) -> str:
        what = "CPUs" if self.setting == CPUS else "memory nodes"
        where = f"outside lane {self.lane.name}" if self.lane else "of an exclusive lane"
        keeps = f"{self.subject} keeps {what} {self.wants} {where}"
        return f"{keeps}, or its {self.words} would make a start fail"

    def remedy(self, open_cpus: CpuSet) -> str:
        allowed = getattr(self.lane, self.setting) if self.lane else open_cpus
        return self.fix or f"clear that setting or move it into {allowed}, and restart it"

    @property
    def command(self) -> str:
        return shlex.join(["sudo", *self.editor])

    def failure(self, open_cpus: CpuSet = EMPTY) -> Remark:
        return Remark(self.kind, f"{self.trouble()}; {self.remedy(open_cpus)}: `{self.command}`")


class Starts:
    """Each fact is read once in a pass, when it is first asked for."""

    def __init__(self, context: Context) -> None:
        self.machine, self.files, self.context = context.machine, context.machine.files, context
        self.lanes = context.layout.unreleased_lanes or context.layout.lanes
        names_pins = any(
            lane.units or lane.unit_globs or lane.settings.keys() & {EXCLUSIVE, INTERRUPTS, VMS}
            for lane in self.lanes
        )
        self.is_in_use = (names_pins or self._may_have_slices()) and cgroups.can_pin(self.files)
        self._own_files = OwnFiles(self.files)
        self.has_units = self.is_in_use and self.machine.units.available

    def _may_have_slices(self) -> bool:
        """A service may ask for a lane's slice. While none is in use or changes, nobody looks."""
        entries = self.context.ledger.entries
        return bool(self.lanes and cgroups.lane_slices(self.files)) or any(
            entries.get(Key(UNITS, CPUS, lane.slice), Entry()).wanted != str(lane.cpus)
            for lane in self.lanes
        )

    # Lanes.

    def of_tenants(self, kind: str) -> list[Need]:
        """Those that their lane would not let start."""
        needs = self._of_vms if kind == VMS else [*self._of_services, *self._of_vms]
        return [
            need
            for need in needs
            if need.kind == kind
            and (allowed := getattr(need.lane, need.setting))
            and not need.wants & allowed
        ]

    def widened(self, lane: Lane, cgroup: str, kinds: Iterable[str] = (UNITS, VMS)) -> Lane:
        """The lane as this one tenant must have it."""
        # Any other slice becomes mixed, so that the rest of it stays on the lane's CPUs.
        is_lanes_slice = cgroup.rpartition("/")[2] in lane.slices
        for need in (need for kind in kinds for need in self.of_tenants(kind)):
            is_inside = cgroup in cgroups.ancestors(need.cgroup)
            if need.setting == CPUS:
                if need.cgroup == cgroup or (is_inside and is_lanes_slice):
                    lane = replace(lane, cpus=lane.cpus and lane.cpus | need.wants)
            elif (need.cgroup == cgroup or is_inside) and lane.memory_nodes:
                lane = replace(lane, memory_nodes=lane.memory_nodes | need.wants)
        return lane

    def widened_units(
        self, lane_of: Mapping[str, Lane], units: Mapping[str, Unit]
    ) -> dict[str, Lane]:
        return {
            name: self.widened(lane, cgroups.place_of(units[name]))
            for name, lane in lane_of.items()
        }

    def failures(self, kind: str) -> list[Remark]:
        return [*dict.fromkeys(need.failure() for need in self.of_tenants(kind))]

    def claims(self) -> Iterator[Claim]:
        """What the slices above the tenants, and above Docker's daemon, must allow."""
        for need in (*self.of_tenants(UNITS), *self.of_tenants(VMS)):
            if need.setting == CPUS:
                yield Claim(need.cgroup, "", need.wants)
        for cgroup in self.free_dockers:
            found = self.found_cpus(cgroup)  # it never counted the isolated CPUs among its own
            yield Claim(cgroup, "", found - self.context.topology.isolated or found)

    # Strangers.

    def of_strangers(self, open_cpus: CpuSet) -> list[Need]:
        """Those that would not start on the open CPUs."""
        needs = []
        for need in (*self._of_services, *self._of_vms) if open_cpus else ():
            if not need.lane and need.setting == CPUS:
                found = self.found_cpus(need.cgroup)
                if (wants := need.wants & found) and not wants & open_cpus:
                    needs.append(replace(need, wants=wants))
        return needs

    def strangers_wishes(self) -> Iterator[tuple[str, CpuSet]]:
        """Each one's cgroup, and the CPUs that it asks for at its start unless that is all."""
        online = self.context.topology.online
        for need in (*self._of_services, *self._of_vms):
            if not need.lane and need.setting == CPUS and need.wants != online:
                yield need.cgroup, need.wants

    def found_cpus(self, cgroup: str) -> CpuSet:
        """The CPUs that the cgroup would have without hosttune."""
        cpus = self.context.topology.online
        for group in reversed([cgroup, *cgroups.ancestors(cgroup)]):
            cpus = self.own_cpus(group) & cpus or cpus
        return cpus

    def own_cpus(self, cgroup: str) -> CpuSet:
        """The pin that the cgroup would have without hosttune."""
        own, name = cgroups.requested(self.files, cgroup, CPUS), cgroup.rpartition("/")[2]
        keys = Key(SHIELD, CPUS, name), Key(SHIELD, CPUS, cgroup), Key(UNITS, CPUS, name)
        entry = next(filter(None, map(self.context.ledger.entries.get, keys)), None)
        if entry and (entry.pending or str(own) in ("", entry.wanted, entry.settled)):
            own = CpuSet.parse_or_empty(entry.found)
        return own or self._own_files.pin(name, CPUS)

    @cached_property
    def free_dockers(self) -> list[str]:
        """The cgroups of Docker's daemon, unless the operator has put it in a lane."""
        homes = tuple(f"{cgroups.slice_cgroup(s)}/" for lane in self.lanes for s in lane.slices)
        found = dockerd.find(self.machine) if self.has_units else {}
        return [
            cgroup
            for name, cgroup in found.items()
            if not lanes_of_unit(name, self.lanes) and not cgroup.startswith(homes)
        ]

    # Reading the services and the VMs.

    @cached_property
    def _of_services(self) -> list[Need]:
        names = self.machine.units.with_own_pins() if self.has_units else ()
        units = self.machine.units.show(names) if names else {}
        needs = []
        for unit in {u.id: u for u in units.values() if u.load_state == "loaded"}.values():
            aliases = [name for name, other in units.items() if other.id == unit.id]
            lanes = [lane for name in aliases for lane in lanes_of_unit(name, self.lanes)]
            name = unit.id.replace(ANY_INSTANCE, "@.")
            for setting, key, wants in (
                (CPUS, "CPUAffinity", unit.affinity),
                (MEMORY_NODES, "NUMAMask", unit.numa_mask),
            ):
                words, editor = f"{key}={wants}", ("systemctl", "edit", name)
                need = Need(
                    Subject("unit", name), cgroups.place_of(unit), setting, wants, words, editor
                )
                needs += self._placed(need, lanes, UNITS)
        return [*needs, *self._of_docker()]

    def _of_docker(self) -> Iterator[Need]:
        """Only for a daemon that a lane names."""
        online = self.context.topology.online
        named = {n: lanes[0] for n in dockerd.SERVICES if (lanes := lanes_of_unit(n, self.lanes))}
        is_pinned = self.has_units and UNITS not in self.context.layout.released
        found = dockerd.find(self.machine) if named and is_pinned else {}
        for name in named.keys() & found.keys():
            lane, entry = named[name], self.context.ledger.entries.get(Key(UNITS, CPUS, name))
            if entry and entry.wanted == str(lane.cpus):
                continue  # so that a quiet pass need not inspect every container
            try:
                large = dockerd.refused_container(self.machine, len(lane.cpus))
                words = f"container {large.name} with `--cpus {large.cpu_quota:g}`" if large else ""
            except Incomplete:  # the last answer stands until Docker gives another
                words = "largest `--cpus`" if entry and entry.wanted == str(online) else ""
            if words and (wants := online - lane.cpus):
                fix = f"lower that to {len(lane.cpus)} or less, or take {name} out of the lane"
                edit = ("hosttune", "edit")
                yield Need(
                    Subject("unit", name), found[name], CPUS, wants, words, edit, lane, UNITS, fix
                )

    @cached_property
    def running_vms(self) -> list[libvirt.Domain]:
        return [*libvirt.running_domains(self.files)]

    @cached_property
    def _of_vms(self) -> list[Need]:
        if not self.is_in_use:
            return []
        pins = [*vm_pins.libvirt_pins(self.files, self.running_vms)]
        owners = {pin.name: lanes_of_vm(pin.name, self.lanes) for pin in pins}
        needs = []
        for pin in (*pins, *vm_pins.proxmox_pins(self.files)):
            need = Need(
                Subject("vm", pin.name), pin.cgroup, pin.setting, pin.wants, pin.words, pin.editor
            )
            if pin.name.isprintable():
                needs += self._placed(need, owners.get(pin.name, []), VMS)
        return needs

    def _placed(self, need: Need, lanes: list[Lane], kind: str) -> list[Need]:
        """With its lane, which may be that of a slice above it. Empty if no pin bears on it."""
        for group in cgroups.ancestors(need.cgroup):
            if not lanes:
                name, kind = group.rpartition("/")[2], UNITS
                homes = [lane for lane in self.lanes if name in lane.slices]
                lanes = homes or lanes_of_unit(name, self.lanes)
        topology = self.context.topology
        wants = need.wants & (topology.online if need.setting == CPUS else topology.memory_nodes)
        if not wants or len({lane.name for lane in lanes}) > 1:
            return []
        if lanes and kind in self.context.layout.released:
            return []
        need = replace(need, wants=wants)
        return [replace(need, lane=lanes[0], kind=kind) if lanes else need]

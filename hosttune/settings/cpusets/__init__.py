"""The kinds `containers`, `units` and `vms`: tenants pinned to their lanes' CPUs and memory."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hosttune.change import CONFIG
from hosttune.config.model import slice_name
from hosttune.kind import Kind
from hosttune.kinds import CONTAINERS, UNITS, VMS
from hosttune.ledger import Entry, Key
from hosttune.machine import cgroups
from hosttune.settings.cpusets.pins import Pins
from hosttune.tenants.containers import Containers
from hosttune.tenants.units import Units

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from hosttune.change import Change, Remark
    from hosttune.config.build import Builder
    from hosttune.config.document import Node
    from hosttune.config.model import Config
    from hosttune.control import Context, Control, Reasons, Situation
    from hosttune.errors import Problem
    from hosttune.machine.ports import Files, Machine
    from hosttune.topology import Topology
    from hosttune.views import Loss, Recovered, StatusPart


class _Pins(Kind):
    def files_behind(self, files: Files, key: Key, entry: Entry) -> Sequence[str]:
        is_slice = key.kind == UNITS and key.target.endswith(".slice")
        cgroup = cgroups.slice_cgroup(key.target) if is_slice else entry.cgroup
        is_known = cgroup and key.setting in cgroups.FILES
        return [cgroups.request_path(cgroup, key.setting)] if is_known else []


class ContainerPins(_Pins):
    name = CONTAINERS

    def controls(self, machine: Machine, context: Context) -> Sequence[Control]:
        return [Pins(Containers.shared(machine, context))]

    def leftovers(self, context: Context, entries: Mapping[Key, Entry]) -> Iterable[Remark]:
        from hosttune.settings.cpusets import lines

        return lines.narrowed_containers(context, entries)

    def status(self, situation: Situation, differences: Sequence[Change]) -> StatusPart:
        from hosttune.settings.cpusets import lines

        return lines.containers_in_no_lane(situation)


class UnitPins(_Pins):
    name = UNITS

    def controls(self, machine: Machine, context: Context) -> Sequence[Control]:
        return [Pins(Units.shared(machine, context))]

    def forbids(self, situation: Situation, changes: Sequence[Change]) -> Reasons:
        from hosttune.settings.cpusets import guards

        return guards.early_widenings(situation, changes)

    def recover(self, loss: Loss) -> Recovered:
        """The lanes' slices are hosttune's by their names alone, so they need no config."""
        from hosttune.views import Recovered

        lanes = loss.config.lanes if loss.config and loss.is_certain else ()
        names = (name for lane in lanes for name in (lane.name, *lane.former_names))
        slices = [*cgroups.lane_slices(loss.machine.files), *map(slice_name, names)]
        keys = (Key(UNITS, setting, name) for name in slices for setting in cgroups.FILES)
        return Recovered({**loss.named, **dict.fromkeys(keys, Entry(pending=CONFIG))})


class VmPins(_Pins):
    name = VMS

    def read_lane(self, reader: Builder, fields: Mapping[str, Node]) -> object:
        from hosttune.settings.cpusets.config import read_vms

        return read_vms(reader, fields)

    def conflicts(self, config: Config) -> Iterable[Problem]:
        from hosttune.settings.cpusets.config import vms_in_two_lanes

        return vms_in_two_lanes(config)

    def controls(self, machine: Machine, context: Context) -> Sequence[Control]:
        from hosttune.tenants.vms import Vms

        return [Pins(Vms.shared(machine, context))]

    def loosen(self, config: Config, merged: Config, topology: Topology) -> Config:
        from hosttune.settings.cpusets.config import with_every_vm

        return with_every_vm(config, merged)

    def snapshot_state(self, files: Files) -> Mapping[str, str]:
        from hosttune.machine import libvirt

        return libvirt.record(files)


CONTAINER_PINS, UNIT_PINS, VM_PINS = ContainerPins(), UnitPins(), VmPins()

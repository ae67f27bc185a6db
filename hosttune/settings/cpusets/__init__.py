"""The kinds `containers` and `units`: tenants pinned to their lanes' CPUs and memory nodes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hosttune.change import CONFIG
from hosttune.config.model import slice_name
from hosttune.kind import Kind
from hosttune.kinds import CONTAINERS, UNITS
from hosttune.ledger import Entry, Key
from hosttune.machine import cgroups
from hosttune.settings.cpusets.pins import Pins
from hosttune.tenants.containers import Containers
from hosttune.tenants.units import Units

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from hosttune.change import Change, Remark
    from hosttune.control import Context, Control, Reasons, Situation
    from hosttune.machine.ports import Machine
    from hosttune.views import Loss, Recovered, StatusPart


class ContainerPins(Kind):
    name = CONTAINERS

    def controls(self, machine: Machine, context: Context) -> Sequence[Control]:
        return [Pins(Containers(machine, context))]

    def leftovers(self, context: Context, entries: Mapping[Key, Entry]) -> Iterable[Remark]:
        from hosttune.settings.cpusets import lines

        return lines.narrowed_containers(context, entries)

    def status(self, situation: Situation, differences: Sequence[Change]) -> StatusPart:
        from hosttune.settings.cpusets import lines

        return lines.containers_in_no_lane(situation)


class UnitPins(Kind):
    name = UNITS

    def controls(self, machine: Machine, context: Context) -> Sequence[Control]:
        return [Pins(Units(machine, context))]

    def forbids(self, situation: Situation, changes: Sequence[Change]) -> Reasons:
        from hosttune.settings.cpusets import guards

        return guards.harmful_moves(situation, changes)

    def recover(self, loss: Loss) -> Recovered:
        """The lanes' slices are hosttune's by their names alone, so they need no config."""
        from hosttune.views import Recovered

        lanes = loss.config.lanes if loss.config and loss.is_certain else ()
        slices = [*cgroups.lane_slices(loss.machine.files), *(slice_name(ln.name) for ln in lanes)]
        keys = (Key(UNITS, setting, name) for name in slices for setting in cgroups.FILES)
        return Recovered({**loss.named, **dict.fromkeys(keys, Entry(pending=CONFIG))})


CONTAINER_PINS, UNIT_PINS = ContainerPins(), UnitPins()

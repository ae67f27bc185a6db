"""The lane keys `containers`, `units` and `vms`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from hosttune.change import CONFIG, Remark
from hosttune.config.model import slice_name
from hosttune.errors import listed
from hosttune.kinds import CONTAINERS, SHIELD, UNITS, VMS
from hosttune.ledger import Entry, Key
from hosttune.machine import cgroups
from hosttune.machine.ports import Files
from hosttune.settings.base import Loss
from hosttune.settings.cpusets.pins import Pinning, Pins
from hosttune.tenants.containers import Containers
from hosttune.tenants.units import Units
from hosttune.tenants.vms import Vms


class ContainerPins(Pins):
    kind, source_type = CONTAINERS, Containers

    def leftovers(self, entries: Mapping[Key, Entry]) -> Iterator[Remark]:
        names = [
            key.target for key, entry in entries.items() if not (entry.wanted or entry.pending)
        ]
        if names and (offline := self.context.topology.away):
            yield Remark(
                CONTAINERS,
                f"containers {listed(dict.fromkeys(names), 100)} are not released to CPUs "
                f"{offline}: Docker cannot be given offline CPUs; bring them online, and run this "
                "command again",
            )


class UnitPins(Pins):
    kind, source_type = UNITS, Units

    def refine(self, change: Pinning) -> Pinning:
        """A slice that has become mixed is not widened before its other children are pinned."""
        change, mixed = super().refine(change), self.context.shared(Units).mixed
        if change.key.target not in mixed or SHIELD in self.context.layout.released:
            return change
        reason = f"it holds tenants of several lanes, which only a pass with {SHIELD} can pin apart"
        return replace(change, blocked=reason, unblocked_by=SHIELD)

    @classmethod
    def watched_files(cls, files: Files, key: Key, entry: Entry) -> Sequence[str]:
        if key.target.endswith(".slice"):  # its cgroup may have come since the last pass
            entry = replace(entry, cgroup=cgroups.slice_cgroup(key.target))
        return super().watched_files(files, key, entry)

    def recover(self, loss: Loss) -> Mapping[Key, Entry]:
        """The lanes' slices are hosttune's by their names alone, so they need no config."""
        lanes = loss.config.lanes if loss.config and loss.is_certain else ()
        names = (name for lane in lanes for name in (lane.name, *lane.former_names))
        slices = [*cgroups.lane_slices(self.files), *map(slice_name, names)]
        keys = (Key(UNITS, setting, name) for name in slices for setting in self.names)
        return {**super().recover(loss), **dict.fromkeys(keys, Entry(pending=CONFIG))}


class VmPins(Pins):
    kind, source_type = VMS, Vms


SETTINGS = (ContainerPins, UnitPins, VmPins)

"""The kind `memory`: a ceiling on the memory of a lane's slice."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hosttune.kind import Kind
from hosttune.kinds import MEMORY
from hosttune.quantities import format_size
from hosttune.settings.memory.ceilings import Ceilings, limit_path, usage_paths
from hosttune.settings.memory.config import MEMORY_MAX, ceiling_of, read_ceiling

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from hosttune.change import Change
    from hosttune.config.build import Builder
    from hosttune.config.document import Node
    from hosttune.control import Context, Control, Situation
    from hosttune.layout.model import Lane
    from hosttune.ledger import Entry, Key, LaneSummary, Ledger
    from hosttune.machine.ports import Files, Machine
    from hosttune.topology import Topology
    from hosttune.views import Gauge, Loss, Proposals, Recovered, StatusPart


class Memory(Kind):
    name = MEMORY

    def read_lane(self, reader: Builder, fields: Mapping[str, Node]) -> object:
        return read_ceiling(reader, fields)

    def controls(self, machine: Machine, context: Context) -> Sequence[Control]:
        return [Ceilings(machine, context)]

    def files_behind(self, files: Files, key: Key, entry: Entry) -> Sequence[str]:
        return [limit_path(key.target)]

    def summarize(self, lane: Lane, summary: LaneSummary) -> LaneSummary:
        return summary._replace(memory_max=ceiling_of(lane))

    def recover(self, loss: Loss) -> Recovered:
        """The lanes' slices are hosttune's by their names alone, so they need no config."""
        from hosttune.change import CONFIG
        from hosttune.ledger import Entry, Key
        from hosttune.machine.cgroups import lane_slices
        from hosttune.views import Recovered

        keys = (Key(MEMORY, MEMORY_MAX, name) for name in lane_slices(loss.machine.files))
        return Recovered({**dict.fromkeys(keys, Entry(pending=CONFIG)), **loss.named})

    def snapshot_state(self, files: Files) -> Mapping[str, str]:
        return {path: text for path in usage_paths(files) if (text := files.read(path)) is not None}

    def status(self, situation: Situation, differences: Sequence[Change]) -> StatusPart:
        from hosttune.views import BAD, GOOD, LaneStatus, StatusPart

        actual = {change.lane: change.old for change in differences if change.key.kind == MEMORY}
        lanes = {}
        for lane in situation.context.layout.lanes:
            ceiling, now = ceiling_of(lane), actual.get(lane.name)
            text = f"at most {format_size(ceiling)}" + f", but the slice has {now}" * bool(now)
            rows = [("memory", BAD if now else GOOD, text)] if ceiling else []
            lanes[lane.name] = LaneStatus(rows=rows, fields={"memory_max_bytes": ceiling or None})
        return StatusPart(lanes)

    def propose(self, machine: Machine, topology: Topology) -> Proposals | None:
        from hosttune.settings.memory import proposal

        return proposal.propose(machine.files)

    def gauges(self, ledger: Ledger) -> Iterable[Gauge]:
        from hosttune.views import Gauge

        if sizes := {name: ln.memory_max for name, ln in ledger.lanes.items() if ln.memory_max}:
            yield Gauge("lane_memory_max_bytes", "The ceiling on a lane's slice.", sizes)


KIND = Memory()

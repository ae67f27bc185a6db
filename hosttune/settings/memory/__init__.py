"""The kind `memory`: a ceiling on the memory of a lane's slice."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hosttune.errors import BadValue, quoted
from hosttune.kind import Kind
from hosttune.kinds import MEMORY
from hosttune.quantities import format_size, parse_size
from hosttune.settings.memory.ceilings import MEMORY_MAX, Ceilings, ceiling_of, usage_paths

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from hosttune.change import Change
    from hosttune.config.build import Builder
    from hosttune.config.document import Node
    from hosttune.control import Context, Control, Situation
    from hosttune.layout.model import Lane
    from hosttune.ledger import LaneSummary, Ledger
    from hosttune.machine.ports import Files, Machine
    from hosttune.topology import Topology
    from hosttune.views import Gauge, Loss, Proposals, Recovered, StatusPart

SMALLEST_BYTES, LARGEST_BYTES = 16 << 20, 512 << 40
# The kernel rounds a ceiling down to whole pages, and no page is larger than this.
_PAGE_BYTES = 1 << 16


def _ceiling(text: str) -> int:
    if text.lower() == "none":
        return 0
    size = parse_size(text)
    if not SMALLEST_BYTES <= size <= LARGEST_BYTES:
        what = f"{quoted(text)} is not between 16 MiB and 512 TiB"
        raise BadValue(what, "check the number and its unit")
    return size - size % _PAGE_BYTES


class Memory(Kind):
    name = MEMORY

    def read_lane(self, reader: Builder, fields: Mapping[str, Node]) -> object:
        return reader.value(fields.get(MEMORY_MAX), _ceiling) or 0

    def controls(self, machine: Machine, context: Context) -> Sequence[Control]:
        return [Ceilings(machine, context)]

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

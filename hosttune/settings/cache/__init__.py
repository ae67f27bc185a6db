"""The kind `cache`: ceilings on the L3 cache and the memory bandwidth that a lane's CPUs use."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hosttune.change import CONFIG, Phase
from hosttune.kind import Kind
from hosttune.kinds import CACHE
from hosttune.ledger import Entry, Key
from hosttune.machine.ports import CPUS

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping, Sequence

    from hosttune.change import Change, Outcome
    from hosttune.config.build import Builder
    from hosttune.config.document import Node
    from hosttune.control import Context, Control, Inquiry, Reasons, Situation, Verdict
    from hosttune.ledger import Ledger
    from hosttune.machine.ports import Files, Machine
    from hosttune.topology import Topology
    from hosttune.views import Gauge, Loss, Proposals, Recovered, StatusPart


class Cache(Kind):
    name = CACHE

    def read_lane(self, reader: Builder, fields: Mapping[str, Node]) -> object:
        from hosttune.settings.cache.config import read_limits

        return read_limits(reader, fields)

    def judge(self, inquiry: Inquiry) -> Verdict | None:
        from hosttune.settings.cache import refusals

        return refusals.judge(inquiry)

    def controls(self, machine: Machine, context: Context) -> Sequence[Control]:
        from hosttune.settings.cache.groups import Groups

        return [Groups(machine, context)]

    def defers(
        self,
        situation: Situation,
        phase: Phase,
        changes: Sequence[Change],
        outcomes: Sequence[Outcome],
    ) -> Reasons:
        from hosttune.settings.cache import guards

        return guards.unsafe_lifts(situation, changes, outcomes) if phase is Phase.LIFT else {}

    def recover(self, loss: Loss) -> Recovered:
        """The groups are hosttune's by their names alone, so they need no config."""
        from hosttune.settings.cache.reading import own_names
        from hosttune.views import Recovered

        keys = (Key(CACHE, CPUS, name) for name in own_names(loss.machine.files))
        return Recovered({**dict.fromkeys(keys, Entry(pending=CONFIG)), **loss.named})

    def snapshot_paths(self, files: Files) -> Iterable[str]:
        from hosttune.machine import resctrl

        return resctrl.snapshot_paths(files)

    def snapshot_state(self, files: Files) -> Mapping[str, str]:
        from hosttune.machine import resctrl

        return resctrl.snapshot_excerpts(files)

    def status(self, situation: Situation, differences: Sequence[Change]) -> StatusPart:
        from hosttune.settings.cache import lines

        return lines.status(situation)

    def propose(self, machine: Machine, topology: Topology) -> Proposals:
        from hosttune.settings.cache import lines

        return lines.propose(machine.files)

    def gauges(self, ledger: Ledger) -> Iterable[Gauge]:
        if not any(ledger.of_kind(CACHE)):
            return ()
        from hosttune.settings.cache import lines

        return lines.gauges(ledger)


KIND = Cache()

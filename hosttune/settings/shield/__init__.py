"""The kind `shield`: whatever belongs to no lane stays off the exclusive ones."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hosttune.change import Phase, Result
from hosttune.config.conflicts import named_twice
from hosttune.cpuset import CpuSet
from hosttune.kind import Kind
from hosttune.kinds import SHIELD
from hosttune.settings.shield.config import judge, read_wishes, wishes

if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping, Sequence

    from hosttune.change import Change, Outcome
    from hosttune.config.build import Builder
    from hosttune.config.document import Node
    from hosttune.config.model import Config
    from hosttune.control import Context, Control, Inquiry, Reasons, Situation, Verdict
    from hosttune.doctor.exam import Exam
    from hosttune.errors import Problem
    from hosttune.findings import Answers
    from hosttune.layout.model import Lane
    from hosttune.ledger import Entry, Key, LaneSummary, Ledger
    from hosttune.machine.ports import Files, Machine
    from hosttune.topology import Topology
    from hosttune.views import Gauge, Loss, Proposals, Recovered, StatusPart


class Shield(Kind):
    name = SHIELD

    def read_lane(self, reader: Builder, fields: Mapping[str, Node]) -> object:
        return read_wishes(reader, fields)

    def conflicts(self, config: Config) -> Iterable[Problem]:
        return named_twice((lane, wishes(lane).interrupts) for lane in config.lanes)

    def judge(self, inquiry: Inquiry) -> Verdict:
        return judge(inquiry)

    def controls(self, machine: Machine, context: Context) -> Sequence[Control]:
        from hosttune.tenants.units import Units

        owned = [entry for _, entry in context.ledger.of_kind(SHIELD)]
        is_asked = any(any(wishes(lane)) for lane in context.layout.lanes)
        if not (is_asked or owned or Units.shared(machine, context).has_mixed_slices()):
            return []
        from hosttune.settings.shield.confinement import Confinement

        has_kernel_work = is_asked or any(not entry.cgroup for entry in owned)
        if context.container_ids is not None or not has_kernel_work:
            return [Confinement(machine, context)]
        from hosttune.settings.shield.interrupts import Interrupts
        from hosttune.settings.shield.kernel_work import KernelWork

        return [control(machine, context) for control in (Confinement, Interrupts, KernelWork)]

    def defers(
        self,
        situation: Situation,
        phase: Phase,
        changes: Sequence[Change],
        outcomes: Sequence[Outcome],
    ) -> Reasons:
        """A cap stays on the CPUs that a child of a lane's mixed slice has failed to leave."""
        return {
            lift.key: f"{stuck.subject} of lane {stuck.lane} was not moved off them"
            for stuck, result, runs_on, *_ in (outcomes if phase is Phase.LIFT else ())
            if stuck.key.kind == SHIELD and stuck.lane and result is Result.FAILED
            for lift in changes
            if lift.cpus & CpuSet.parse_or_empty(runs_on)
        }

    def files_behind(self, files: Files, key: Key, entry: Entry) -> Sequence[str]:
        from hosttune.settings.shield import watched

        return watched.files_behind(key, entry)

    def summarize(self, lane: Lane, summary: LaneSummary) -> LaneSummary:
        return summary._replace(exclusive=wishes(lane).exclusive)

    def recover(self, loss: Loss) -> Recovered:
        from hosttune.settings.shield import recovery

        return recovery.recover(loss)

    def snapshot_state(self, files: Files) -> Mapping[str, str]:
        from hosttune.settings.shield import recordings

        return recordings.record(files)

    def status(self, situation: Situation, differences: Sequence[Change]) -> StatusPart:
        from hosttune.settings.shield import lines

        return lines.status(situation, differences)

    def propose(self, machine: Machine, topology: Topology) -> Proposals:
        from hosttune.settings.shield import lines

        return lines.propose(machine, topology)

    def checks(self) -> Mapping[str, Callable[[Exam], Answers]]:
        from hosttune.settings.shield import checks

        return {"strangers": checks.strangers_on_lanes, "other-manager": checks.other_managers}

    def gauges(self, ledger: Ledger) -> Iterable[Gauge]:
        if any(lane.exclusive for lane in ledger.lanes.values()):
            from hosttune.settings.shield import lines

            yield lines.gauge(ledger)


KIND = Shield()

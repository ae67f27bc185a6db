"""The kind `frequency`: what a lane asks of cpufreq."""

from __future__ import annotations

from typing import TYPE_CHECKING

from hosttune.change import Phase
from hosttune.control import Verdict
from hosttune.kind import Kind
from hosttune.kinds import FREQUENCY
from hosttune.settings.cpufreq import offline, refusals
from hosttune.settings.cpufreq.caps import Caps
from hosttune.settings.cpufreq.config import BOOST, UNSET, Clocks, clocks, read_clocks
from hosttune.settings.cpufreq.files import snapshot_paths
from hosttune.settings.cpufreq.model import FLOOR
from hosttune.settings.cpufreq.modes import PolicyModes

if TYPE_CHECKING:
    from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

    from hosttune.change import Change, Outcome, Remark
    from hosttune.config.build import Builder
    from hosttune.config.document import Node
    from hosttune.config.model import Config, LaneConfig
    from hosttune.control import Context, Control, Inquiry, Reasons, Situation
    from hosttune.doctor.exam import Exam
    from hosttune.findings import Answers
    from hosttune.layout.model import Lane
    from hosttune.ledger import Entry, Key, LaneSummary, Ledger
    from hosttune.machine.ports import Files, Machine
    from hosttune.topology import Topology
    from hosttune.views import Gauge, Loss, Proposals, Recovered, StatusPart


class Frequency(Kind):
    name = FREQUENCY

    def read_lane(self, reader: Builder, fields: Mapping[str, Node]) -> object:
        return read_clocks(reader, fields)

    def overlay_lane(self, base: object | None, patch: object, keys: Collection[str]) -> object:
        assert isinstance(base, Clocks | None)
        return (base or UNSET)._replace(**{key: getattr(patch, key) for key in keys})

    def judge(self, inquiry: Inquiry) -> Verdict:
        verdict = refusals.judge(inquiry)
        if not _names_boost(inquiry.config.lanes):
            return verdict
        from hosttune.settings.cpufreq import boost

        return Verdict.of([verdict, boost.judge(inquiry)])

    def review(self, inquiry: Inquiry) -> Verdict | None:
        if not any(policy.steps for policy in inquiry.topology.policies):
            return None
        from hosttune.settings.cpufreq import boost

        return Verdict(absent=[*refusals.unbound_caps(boost.as_configured(inquiry))])

    def controls(self, machine: Machine, context: Context) -> Sequence[Control]:
        controls: list[Control] = [PolicyModes(machine, context)]
        lanes, boost = context.layout.lanes, None
        if _names_boost(lanes) or _holds(context.ledger, BOOST):
            from hosttune.settings.cpufreq.boost import Boost

            controls.append(boost := Boost(machine, context))
        controls.append(Caps(machine, context, boost))
        if any(clocks(lane).floor for lane in lanes) or _holds(context.ledger, FLOOR):
            from hosttune.settings.cpufreq.floors import Floors

            controls.append(Floors(machine, context))  # last, so that it rises after its cap
        return controls

    def defers(
        self,
        situation: Situation,
        phase: Phase,
        changes: Sequence[Change],
        outcomes: Sequence[Outcome],
    ) -> Reasons:
        from hosttune.settings.cpufreq import guards

        if phase is Phase.MOVE:
            return guards.unsafe_moves(situation, changes)
        return guards.unsafe_lifts(situation, changes, outcomes) if phase is Phase.LIFT else {}

    def files_behind(self, files: Files, key: Key, entry: Entry) -> Sequence[str]:
        from hosttune.settings.cpufreq import watched

        return watched.files_behind(files, key)

    def summarize(self, lane: Lane, summary: LaneSummary) -> LaneSummary:
        return summary._replace(max_frequency=clocks(lane).max_frequency or 0)

    def leftovers(self, context: Context, entries: Mapping[Key, Entry]) -> Iterable[Remark]:
        return offline.leftovers(context, entries)

    def loosen(self, config: Config, merged: Config, topology: Topology) -> Config:
        from hosttune.settings.cpufreq import boost, recovery

        return boost.loosen(config, recovery.loosen(config, merged, topology), topology)

    def recover(self, loss: Loss) -> Recovered:
        from hosttune.settings.cpufreq import boost, recovery

        return recovery.recover(loss._replace(named=boost.recover(loss.named)))

    def snapshot_paths(self, files: Files) -> Iterable[str]:
        from hosttune.machine import thermometers

        return [*snapshot_paths(files), *thermometers.cpu_paths(files)]

    def recorded_write(
        self, files: Files, topology: Callable[[], Topology], path: str, text: str
    ) -> Mapping[str, str] | None:
        from hosttune.settings.cpufreq import recorded

        return recorded.written(files, topology, path, text)

    def status(self, situation: Situation, differences: Sequence[Change]) -> StatusPart:
        from hosttune.settings.cpufreq import lines

        return lines.status(situation, differences)

    def propose(self, machine: Machine, topology: Topology) -> Proposals:
        from hosttune.settings.cpufreq import boost, floors, lines

        caps = lines.propose(machine, topology)
        return caps._replace(
            for_lane=lambda lane: [
                *caps.for_lane(lane),
                *floors.propose(machine.files, lane, topology),
                *boost.propose(lane, topology),
            ]
        )

    def checks(self) -> Mapping[str, Callable[[Exam], Answers]]:
        from hosttune.settings.cpufreq import checks

        return {"cap-cannot-bind": checks.cap_cannot_bind}

    def gauges(self, ledger: Ledger) -> Iterable[Gauge]:
        from hosttune.settings.cpufreq import lines

        yield from lines.gauges(ledger)
        if _holds(ledger, BOOST):
            from hosttune.settings.cpufreq import boost

            yield boost.gauge(ledger)
        if _holds(ledger, FLOOR):
            from hosttune.settings.cpufreq import floors

            yield floors.gauge(ledger)


def _names_boost(lanes: Iterable[Lane | LaneConfig]) -> bool:
    return any(clocks(lane).boost is not None for lane in lanes)


def _holds(ledger: Ledger, setting: str) -> bool:
    return any(key.setting == setting for key in ledger.entries)


KIND = Frequency()

"""Own affinities that an older kernel has overwritten, and that a pass failed to put back."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from hosttune.change import HARDWARE, Change, Goal, Subject, Target
from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete
from hosttune.kinds import UNITS
from hosttune.ledger import Entry, Key
from hosttune.machine import cgroups
from hosttune.settings.base import Loss, Setting
from hosttune.tenants.affinities import OwnAffinities

KEY = Key(UNITS, "own_affinity", "threads")

Restoring = Change[Target[CpuSet], CpuSet]


class LostAffinities(Setting[Target[CpuSet], CpuSet]):
    kind, names, turn, lifts_to_found = UNITS, (KEY.setting,), 2, True

    def targets(self) -> Iterator[Target[CpuSet]]:
        if self.context.container_ids is not None or not cgroups.forgets_affinities(self.files):
            return
        if cpus := self._affinities().at_risk:
            yield Target(key=KEY, value=cpus, subject=Subject("pinned", "threads"))
        else:
            self.plan.forget.add(KEY)

    def _affinities(self) -> OwnAffinities:
        return OwnAffinities(self.machine, self.context.topology)

    def parse(self, text: str) -> CpuSet:
        return CpuSet.parse_or_empty(text)

    def goal(self, target: Target[CpuSet], before: Entry | None) -> Goal[CpuSet]:
        """They get back what was theirs, and nothing is left to undo."""
        return Goal(target.value, is_release=True)

    def holds(self, target: Target[CpuSet], value: CpuSet) -> bool:
        return not target.value

    def refine(self, change: Restoring) -> Restoring:
        return replace(change, old="lost", new="restored", cause=HARDWARE)

    def write(self, change: Restoring) -> None:
        affinities = self._affinities()
        affinities.put_back()
        for failure in affinities.failures:
            raise Incomplete(failure)

    def read(self, change: Restoring) -> Target[CpuSet]:
        return replace(change.target, value=self._affinities().at_risk)

    def recover(self, loss: Loss) -> Mapping[Key, Entry]:
        return {}


SETTINGS = (LostAffinities,)

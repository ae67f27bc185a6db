"""The lane key `min_frequency`.

A floor never passes its cap, not even for a moment: it falls before the caps move, and rises after.
Old kernels refuse the other order, and a table with no step between the two raises the cap.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from hosttune.change import Change, Effect, Outcome, Phase, Result
from hosttune.config.model import FLOOR
from hosttune.ledger import Entry
from hosttune.machine import cpufreq
from hosttune.quantities import format_frequency
from hosttune.settings.base import Metric
from hosttune.settings.cpufreq.clocks import Clocks, clocks
from hosttune.settings.cpufreq.limits import Limit
from hosttune.settings.cpufreq.policies import OfPolicy
from hosttune.topology import Policy

NO_FLOOR = 0  # the kernel's untouched request, for which the driver picks its own minimum

Flooring = Change[OfPolicy[int], int]


class Floors(Limit):
    names, noun, file = (FLOOR,), "floor", cpufreq.FLOOR_FILE
    turn = 5  # so that it rises after its cap
    metrics = (Metric("lane_min_frequency_hertz", "The floor of a lane that has one.", 1000),)

    def look_at(self, policy: Policy) -> OfPolicy[int] | None:
        floor = cpufreq.read_floor(self.files, policy.name)
        if floor is None or (cap := cpufreq.read_cap(self.files, policy.name)) is None:
            return None
        target = self.target(policy, floor if floor > policy.floor else NO_FLOOR)
        wanted = _request(policy, clocks(self.lane_of(policy)))
        return replace(target, wanted=wanted, reading=floor, cap=cap)

    @classmethod
    def describe(cls, value: int) -> str:
        return format_frequency(value) if value else "none"

    @classmethod
    def is_lower(cls, value: int | None, other: int | None) -> bool:
        return (value or NO_FLOOR) < (other or NO_FLOOR)

    def holds(self, target: OfPolicy[int], value: int) -> bool:
        return not _excess(target, value)

    def held_by(self, target: OfPolicy[int], value: int) -> str:
        if _excess(target, value) <= 0:
            return ""
        return (
            f"{FLOOR} is held at {format_frequency(target.reading)} by the driver, or by a setting "
            f"such as min_perf_pct; the config asks for {self.describe(value)}"
        )

    def mismatch(self, change: Flooring, after: OfPolicy[int]) -> str:
        # Without a request, amd-pstate settles above the hardware's minimum.
        is_released = change.releases and after.reading != change.target.reading
        if is_released or self.holds(after, change.goal.value):
            return ""
        return f"the driver keeps the floor at {format_frequency(after.reading)}"

    def lifted(self, target: OfPolicy[int], found: int | None) -> int:
        return NO_FLOOR

    def found(self, target: OfPolicy[int], entry: Entry) -> int | None:
        found = self.parse(entry.found)
        return found if found and found > target.policy.floor else NO_FLOOR

    def refine(self, change: Flooring) -> Flooring:
        target, request, policy = change.target, change.goal.value, change.target.policy
        phase = Phase.LIFT if request > target.reading else Phase.PREPARE
        if change.effect is Effect.NONE and change.before:
            return change
        # A cap hides a request that lies above it, so even a first one that looks right is made.
        is_held = change.entry.held and self.held_by(target, request)
        is_same = target.reading == max(policy.floor, min(request, policy.ceiling))
        effect = Effect.HIDDEN if is_held or is_same else Effect.VISIBLE
        return replace(change, phase=phase, effect=effect)

    def conclude(self, outcome: Outcome, after: OfPolicy[int]) -> Outcome:
        if outcome.result is not Result.HELD:
            return outcome
        return replace(outcome, change=replace(outcome.change, effect=Effect.HIDDEN))

    def highest(self, policies: Sequence[Policy]) -> int:
        """Above a table's top step only the hardware's boost goes, which nothing can ask for."""
        if all(policy.steps for policy in policies):
            return max(max(policy.steps) for policy in policies)
        return super().highest(policies)

    def figures(self) -> Iterable[tuple[Metric, str, float]]:
        for policy in self.context.topology.policies:
            if (lane := self.lane_of(policy)) and (floor := _request(policy, clocks(lane))):
                yield self.metrics[0], lane.name, floor * self.metrics[0].scale


def _request(policy: Policy, own: Clocks) -> int | None:
    """On a table, this is the step at or above the floor, unless that is above the cap's step."""
    if not (own.floor and policy.steps):
        return own.floor
    step = min((step for step in policy.steps if step >= own.floor), default=max(policy.steps))
    return min(step, policy.settles_on(own.max_frequency)) if own.max_frequency else step


def _excess(target: OfPolicy[int], request: int) -> int:
    """Above zero if the floor is too high. The kernel lets no floor pass the cap."""
    return target.reading - max(target.policy.floor, min(request, target.cap))


SETTINGS = (Floors,)

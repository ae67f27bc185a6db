"""The lane key `max_frequency`."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from hosttune.change import Change, Effect, Outcome, Phase, Remark
from hosttune.config.model import BOOST, CAP, Want
from hosttune.cpuset import CpuSet
from hosttune.errors import Problem
from hosttune.kinds import FREQUENCY
from hosttune.layout.model import Lane
from hosttune.ledger import Entry
from hosttune.machine import cpufreq
from hosttune.machine.cpufreq import UNCAPPED, Platform
from hosttune.machine.ports import read_text
from hosttune.machine.sysfs import policy_path, read_topology
from hosttune.quantities import format_frequency
from hosttune.settings.base import CpuLimit, Metric, Verdict
from hosttune.settings.cpufreq import binding
from hosttune.settings.cpufreq.clocks import clocks
from hosttune.settings.cpufreq.limits import Limit
from hosttune.settings.cpufreq.policies import OfPolicy
from hosttune.topology import Policy

Capping = Change[OfPolicy[int], int]


class Caps(Limit, CpuLimit[OfPolicy[int], int]):
    names, noun, turn = (CAP,), "cap", 4
    file, changed_by = cpufreq.CAP_FILE, (cpufreq.BOOST_FILE,)
    metrics = (Metric("lane_max_frequency_hertz", "The cap of a lane that has one.", 1000),)

    def is_named(self, policy: Policy) -> bool:
        return bool(self._caps) or super().is_named(policy)

    def look_at(self, policy: Policy) -> OfPolicy[int] | None:
        if (reading := cpufreq.read_cap(self.files, policy.name)) is None:
            return None
        # A limit of the firmware's is nobody's request, and must not come back as one.
        is_top = reading >= policy.settles_on(UNCAPPED)
        is_free = is_top or reading == cpufreq.read_firmware_limit(self.files, policy.name)
        target = replace(self.target(policy, UNCAPPED if is_free else reading), reading=reading)
        if not self._caps:
            return target
        # With one cap in the config, every other CPU is to have none.
        is_trial = all(want.is_trial for want in self._caps)
        return replace(target, wanted=target.wanted or UNCAPPED, only_heat=False, is_trial=is_trial)

    @cached_property
    def _caps(self) -> list[Want]:
        """A cap that only heat sets must not lift those of others. A sweep's `none` must."""
        wants = (lane.settings[CAP] for lane in self.context.layout.lanes if CAP in lane.settings)
        return [want for want in wants if (want.value or want.is_trial) and not want.only_heat]

    def holds(self, target: OfPolicy[int], value: int) -> bool:
        return not _excess(target, value)

    def held_by(self, target: OfPolicy[int], value: int) -> str:
        if _excess(target, value) >= 0:
            return ""
        return (
            f"{CAP} is held at {format_frequency(target.reading)} by "
            f"{binding.holder(target.policy, self._platform)}; "
            f"the config asks for {_describe_request(target.policy, value)}"
        )

    def mismatch(self, change: Capping, after: OfPolicy[int]) -> str:
        kept = f"the driver keeps the limit at {format_frequency(after.reading)}"
        return kept if _excess(after, change.goal.value) else ""

    def lifted(self, target: OfPolicy[int], found: int | None) -> int:
        return UNCAPPED

    def found(self, target: OfPolicy[int], entry: Entry) -> int | None:
        """Release 0.1.0 stored the peak where it found no cap."""
        found = self.parse(entry.found)
        return found if found and found < target.policy.settles_on(UNCAPPED) else UNCAPPED

    def needs_release(self, entry: Entry) -> bool:
        """An offline policy does not show its peak, so the lowest of the others stands in."""
        peaks = (policy.settles_on(UNCAPPED) for policy in self.context.topology.policies)
        was_capped = (self.parse(entry.found) or UNCAPPED) < min(peaks, default=0)
        is_capped = entry.pending or entry.wanted not in ("", str(UNCAPPED))
        return bool(is_capped or (self.context.layout.reverts and was_capped))

    def refine(self, change: Capping) -> Capping:
        target, request, before = change.target, change.goal.value, change.before
        policy, last = target.policy, self.parse(before.wanted) if before else None
        effect, is_repeat = change.effect, False
        if change.releases and last == request == UNCAPPED and before and not before.pending:
            effect = Effect.NONE  # it had no cap of hosttune's
        elif effect is Effect.NONE and policy.name in self._switched and not change.releases:
            effect, is_repeat = Effect.HIDDEN, True  # on some drivers, boost overwrites the request
        elif effect is Effect.NONE and not before and policy.boost is False and request < UNCAPPED:
            effect = Effect.HIDDEN if request >= policy.ceiling else effect  # boost hides it
        lowers = _excess(target, request) > 0 or (last or 0) > request
        is_top = target.reading >= policy.settles_on(UNCAPPED)
        return replace(
            change,
            effect=effect,
            phase=Phase.TIGHTEN if lowers or is_repeat else Phase.LIFT,
            entry=replace(change.entry, warned=self._warn(policy, change.entry.warned)),
            old="uncapped" if is_top else format_frequency(target.reading),
            new=_describe_request(policy, request),
        )

    def read(self, change: Capping) -> OfPolicy[int] | None:
        if policy := self._after_boost.get(change.key.target):
            change = replace(change, target=replace(change.target, policy=policy))
        return super().read(change)

    def conclude(self, outcome: Outcome, after: OfPolicy[int]) -> Outcome:
        """Only a reading that has moved is a change that anyone could see."""
        change = outcome.change
        # A thermal limit that wanders during the write is not our doing.
        was_held = change.before and change.before.held and change.entry.held
        wandered = was_held and str(after.reading) != change.entry.settled
        moved = after.reading != change.target.reading and not wandered
        # The boost switch alone may have changed the reading.
        if outcome.is_stopped or change.key.target in self._switched:
            return outcome
        effect = Effect.VISIBLE if moved else Effect.HIDDEN
        return replace(outcome, change=replace(change, effect=effect))

    @cached_property
    def _switched(self) -> dict[str, Policy]:
        """The policies whose boost this pass switches, as they will be."""
        switched = {}
        # A policy's own switch is planned after the main one, and so it wins.
        for change in (c for c in self.context.planned.values() if c.key.setting == BOOST):
            for policy in (p for p in self.context.topology.policies if p.cpus & change.cpus):
                turbo_limit = 0 if change.goal.value else policy.turbo_limit
                switched[policy.name] = replace(
                    policy, boost=change.goal.value, turbo_limit=turbo_limit
                )
        return switched

    @cached_property
    def _after_boost(self) -> dict[str, Policy]:
        """A boost switch moves the peak, which is what a lifted cap reads."""
        return {p.name: p for p in read_topology(self.files).policies} if self._switched else {}

    @cached_property
    def _platform(self) -> Platform:
        return cpufreq.read_platform(self.files, self.context.topology)

    def _warn(self, policy: Policy, warned: str) -> str:
        """Says where a cap may not do what it seems to, and returns the name of that doubt."""
        own, policy = clocks(self.lane_of(policy)), self._switched.get(policy.name, policy)
        if not (cap := own.max_frequency):
            return ""
        subject, governor = f"a cap of {format_frequency(cap)}", own.governor or ""
        if self._platform.has_cppc and not governor:
            governor = read_text(self.files, policy_path(policy.name, cpufreq.GOVERNOR_FILE))
        if caveat := binding.cannot_bind(policy, cap):
            self.fail(f"{subject} cannot bind: {caveat}", policy.cpus)
            return ""
        if caveat := binding.may_not_bind(policy, cap, self._platform, governor):
            name, message = caveat.name, f"{subject} may not bind: {caveat}"
        elif policy.turbo_limit and cap > policy.ceiling:
            limit = format_frequency(policy.ceiling)
            name, message = "no_turbo", f"no_turbo holds the clock at {limit}, below {subject}"
        else:
            return ""
        self.plan.notes.append(Remark(FREQUENCY, message, policy.cpus))
        if warned != name:
            self.plan.news.append(self.plan.notes[-1])
        return name

    def judge_lane(self, lane: Lane, policies: Sequence[Policy]) -> Verdict:
        want = lane.settings[CAP]
        caveats = (binding.cannot_bind(clocks(lane).boosted(p), want.value) for p in policies)
        subject = f"a cap of {format_frequency(want.value)}"
        unbound = [
            Problem(f"{subject} cannot bind: {caveat.cause}", caveat.fix, want.place)
            for caveat in filter(None, dict.fromkeys(caveats))
        ]
        return replace(super().judge_lane(lane, policies), foreseen=unbound)

    def frees(self, lift: Capping, lane: Lane) -> bool:
        return bool(lift.goal.value > (lane.value(CAP) or UNCAPPED))

    def is_unready(self, lane: Lane, before: CpuSet, after: CpuSet) -> bool:
        def top(cpus: CpuSet) -> int:
            policies = (p for p in self.context.topology.policies if p.cpus & cpus)
            return max((cpufreq.read_cap(self.files, p.name) or 0 for p in policies), default=0)

        return bool(lane.value(CAP)) and top(after) > max(lane.value(CAP), top(before))


def _excess(target: OfPolicy[int], request: int) -> int:
    """Above zero if too high, below if too low. Older kernels do not round to a table's step."""
    reading, expected = target.reading, target.policy.settles_on(request)
    return reading - expected if reading < expected else max(0, reading - max(request, expected))


def _describe_request(policy: Policy, request: int) -> str:
    if request == UNCAPPED:
        return "uncapped"
    step = policy.settles_on(request)
    rounded = f" (step {format_frequency(step)})" if policy.steps and step != request else ""
    return format_frequency(request) + rounded


SETTINGS = (Caps,)

"""Frequency floors, one for each cpufreq policy of a lane that names one.

A floor never passes its cap, not even for a moment: it falls before the caps move, and rises after.
Old kernels refuse the other order, and a table with no step between the two raises the cap.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hosttune.change import Change, Effect, Outcome, Phase, Plan, Remark, Result
from hosttune.control import Control, Errors
from hosttune.errors import Incomplete
from hosttune.kinds import FREQUENCY
from hosttune.layout.model import Lane
from hosttune.ledger import Key, Ledger
from hosttune.machine.ports import Files, read_number
from hosttune.machine.sysfs import CPU, policy_path, read_list
from hosttune.quantities import format_frequency
from hosttune.settings.cpufreq.config import clocks
from hosttune.settings.cpufreq.files import FLOOR_FILE, read_cap
from hosttune.settings.cpufreq.model import FLOOR
from hosttune.settings.cpufreq.offline import offline_entries
from hosttune.settings.cpufreq.settling import settled_readings
from hosttune.topology import Policy, Topology
from hosttune.views import ConfigLine, Gauge, ProposedLane

NO_FLOOR = 0  # the kernel's untouched request, for which the driver picks its own minimum


class Limits(NamedTuple):
    floor: int
    cap: int

    def excess(self, policy: Policy, request: int) -> int:
        """Above zero if the floor is too high. The kernel lets no floor pass the cap."""
        return self.floor - max(policy.floor, min(request, self.cap))


def read_limits(files: Files, policy: str) -> Limits | None:
    floor, cap = read_number(files, policy_path(policy, FLOOR_FILE)), read_cap(files, policy)
    return None if floor is None or cap is None else Limits(floor, cap)


def request_for(policy: Policy, lane: Lane | None) -> int:
    """On a table, this is the step at or above the floor, unless that is above the cap's step."""
    own = clocks(lane)
    if not own.floor:
        return NO_FLOOR
    if not policy.steps:
        return own.floor
    step = min((step for step in policy.steps if step >= own.floor), default=max(policy.steps))
    return min(step, policy.settles_on(own.max_frequency)) if own.max_frequency else step


class Floors(Control):
    kind = FREQUENCY

    def observe(self) -> None:
        self.lane_of, entries = self.context.layout.lane_by_cpu(), self.context.ledger.entries
        self.policies = {
            policy.name: policy
            for policy in self.context.topology.policies
            if clocks(self.lane_of.get(policy.cpus.lowest)).floor or _key(policy) in entries
        }
        self.readings = {name: read_limits(self.machine.files, name) for name in self.policies}

    def plan(self) -> Plan:
        plan = Plan()
        plan.keep = offline_entries(self.context, [FLOOR])
        for name, policy in self.policies.items():
            if reading := self.readings[name]:
                self._plan_policy(plan, policy, self.lane_of.get(policy.cpus.lowest), reading)
            else:
                plan.failures.append(Remark(FREQUENCY, f"{FLOOR_FILE} cannot be read", policy.cpus))
        return plan

    def _plan_policy(self, plan: Plan, policy: Policy, lane: Lane | None, reading: Limits) -> None:
        key, request = _key(policy), request_for(policy, lane)
        wanted, before = str(request or ""), self.context.ledger.entries.get(key)
        entry = self.context.entry(key, str(reading.floor), wanted, lane.name if lane else "")
        excess = reading.excess(policy, request)
        # The request cannot be read back, and a cap hides one that lies above it.
        if before and before.wanted == wanted and not before.pending and not excess:
            plan.keep[key] = entry._replace(settled=str(reading.floor), noted=False)
            return
        is_held = excess > 0 and entry.noted
        if is_held:
            plan.notes.append(Remark(FREQUENCY, _held(request, reading), policy.cpus))
        is_same = reading.floor == max(policy.floor, min(request, policy.ceiling))
        plan.changes.append(
            Change(
                key=key,
                subject="",
                lane=entry.lane,
                old=_describe(reading.floor if reading.floor > policy.floor else NO_FLOOR),
                new=_describe(request),
                phase=Phase.LIFT if request > reading.floor else Phase.PREPARE,
                cause=self.context.cause(key, wanted),
                entry=entry,
                cpus=policy.cpus,
                effect=Effect.HIDDEN if is_held or is_same else Effect.VISIBLE,
                forget=not wanted,
            )
        )

    def write(self, changes: Sequence[Change]) -> Errors:
        errors = {}
        for change in changes:
            path = policy_path(change.key.target, FLOOR_FILE)
            try:
                self.machine.files.write(path, str(_request(change)))
            except Incomplete as error:
                errors[change.key] = str(error)
        return errors

    def read(self, changes: Sequence[Change], errors: Errors) -> list[Outcome]:
        readings = settled_readings(
            self.machine.clock,
            [change for change in changes if change.key not in errors],
            lambda change: read_limits(self.machine.files, change.key.target),
            lambda change, reading: self._excess(change, reading) != 0,
        )
        return [self._outcome(c, readings.get(c.key), errors.get(c.key, "")) for c in changes]

    def _excess(self, change: Change, reading: Limits) -> int:
        before = self.readings[change.key.target]
        # Without a request, amd-pstate settles above the hardware's minimum.
        if change.releases and before and reading.floor != before.floor:
            return 0
        return reading.excess(self.policies[change.key.target], _request(change))

    def _outcome(self, change: Change, reading: Limits | None, error: str) -> Outcome:
        if reading is None:
            if not change.cpus & read_list(self.machine.files, f"{CPU}/online"):
                return Outcome(change, Result.GONE)
            return Outcome(change, Result.FAILED, detail=error or f"{FLOOR_FILE} cannot be read")
        excess, was_held, settled = self._excess(change, reading), change.entry.noted, reading.floor
        if excess < 0:
            detail = f"the driver keeps the floor at {format_frequency(settled)}"
            return Outcome(change, Result.FAILED, str(settled), detail)
        change = change._replace(entry=change.entry._replace(noted=excess > 0))
        if not excess:
            return Outcome(change, Result.DONE, str(settled))
        news = "" if was_held else _held(_request(change), reading)
        return Outcome(change._replace(effect=Effect.HIDDEN), Result.HELD, str(settled), news)


def _key(policy: Policy) -> Key:
    return Key(FREQUENCY, FLOOR, policy.name)


def _request(change: Change) -> int:
    return int(change.entry.wanted or NO_FLOOR)


def _describe(khz: int) -> str:
    return format_frequency(khz) if khz else "none"


def _held(request: int, reading: Limits) -> str:
    return (
        f"{FLOOR} is held at {format_frequency(reading.floor)} by the driver, or by a setting "
        f"such as min_perf_pct; the config asks for {_describe(request)}"
    )


def propose(files: Files, lane: ProposedLane, topology: Topology) -> Iterator[ConfigLine]:
    """Adopts a floor that only some CPUs have. One that all have may be the driver's own."""
    raised, own = {}, []
    for policy in topology.policies:
        reading = read_limits(files, policy.name)
        raised[policy] = reading.floor if reading and reading.floor > policy.floor else NO_FLOOR
        own += [raised[policy]] if policy.cpus & lane.cpus else []
    if not all(raised.values()) and lane.clocks_alone and len({*own}) == 1 and own[0]:
        yield ConfigLine(f"{FLOOR}: {format_frequency(own[0])}", "found set")


def gauge(ledger: Ledger) -> Gauge:
    floors = (entry for key, entry in ledger.of_kind(FREQUENCY) if key.setting == FLOOR)
    hertz = {e.lane: int(e.wanted) * 1000 for e in floors if e.wanted.isdecimal()}
    return Gauge("lane_min_frequency_hertz", "The floor of a lane that has one.", hertz)

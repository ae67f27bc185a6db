"""Frequency caps, one for each cpufreq policy."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hosttune.change import Change, Effect, Outcome, Phase, Plan, Remark, Result
from hosttune.control import Context, Control, Errors
from hosttune.errors import Incomplete
from hosttune.kinds import FREQUENCY
from hosttune.layout.model import Lane
from hosttune.ledger import Entry, Key
from hosttune.machine.ports import Machine, read_text
from hosttune.machine.sysfs import CPU, policy_path, read_list, read_topology
from hosttune.quantities import format_frequency
from hosttune.settings.cpufreq import binding
from hosttune.settings.cpufreq.config import clocks
from hosttune.settings.cpufreq.files import (
    CAP_FILE,
    GOVERNOR_FILE,
    UNCAPPED,
    read_cap,
    read_platform,
)
from hosttune.settings.cpufreq.model import CAP, Platform
from hosttune.settings.cpufreq.offline import offline_entries
from hosttune.settings.cpufreq.settling import settled_readings
from hosttune.topology import Policy

if TYPE_CHECKING:
    from hosttune.settings.cpufreq.boost import Boost


class Caps(Control):
    kind = FREQUENCY

    def __init__(self, machine: Machine, context: Context, boost: "Boost | None" = None) -> None:
        """`boost` must observe before this does."""
        super().__init__(machine, context)
        self.boost = boost

    def observe(self) -> None:
        self.switched = self.boost.switched_policies() if self.boost else {}
        layout, entries = self.context.layout, self.context.ledger.entries
        self.in_use = any(clocks(lane).max_frequency for lane in layout.lanes)
        self.policies = {policy.name: policy for policy in self.context.topology.policies}
        self.readings = {
            name: read_cap(self.machine.files, name)
            for name in self.policies
            if self.in_use or _key(name) in entries
        }
        files, topology = self.machine.files, self.context.topology
        self.platform = read_platform(files, topology) if self.readings else Platform()
        self.governors = {
            name: read_text(files, policy_path(name, GOVERNOR_FILE))
            for name in (self.readings if self.platform.has_cppc else ())
        }

    def plan(self) -> Plan:
        plan = Plan()
        plan.keep = offline_entries(self.context, [CAP])
        lane_of = self.context.layout.lane_by_cpu()
        for name, reading in self.readings.items():
            policy = self.policies[name]
            if reading is None:
                plan.failures.append(Remark(FREQUENCY, f"{CAP_FILE} cannot be read", policy.cpus))
            else:
                self._plan_policy(plan, policy, lane_of.get(policy.cpus.lowest), reading)
        return plan

    def _plan_policy(self, plan: Plan, policy: Policy, lane: Lane | None, reading: int) -> None:
        key, cap = _key(policy.name), clocks(lane).max_frequency
        request = cap or UNCAPPED
        wanted = str(request) if self.in_use else ""
        before = self.context.ledger.entries.get(key)
        entry = self.context.entry(key, str(reading), wanted, lane.name if lane else "")
        entry = self._warn(plan, self.switched.get(policy.name, policy), lane, entry)
        # The request cannot be read back, and boost or a table can hide a stale one.
        if before:
            stale = bool(before.pending) or before.wanted != str(request)
        else:
            stale = bool(cap and cap >= policy.ceiling and policy.boost is False)
        excess = _excess(policy, request, reading)
        if not wanted and not stale:
            plan.forget.add(key)
            return
        # On some drivers a boost switch overwrites the request, so it is made again at once.
        is_repeat = not excess and not stale
        if is_repeat and policy.name not in self.switched:
            plan.keep[key] = entry._replace(settled=str(reading), noted=False)
            return
        known_held = excess < 0 and entry.noted
        if known_held:
            plan.notes.append(Remark(FREQUENCY, self._held(policy, request, reading), policy.cpus))
        lowers = bool(before and before.wanted.isdecimal() and int(before.wanted) > request)
        plan.changes.append(
            Change(
                key=key,
                subject="",
                lane=entry.lane,
                old=_describe(policy, reading),
                new=_describe_request(policy, request),
                phase=Phase.TIGHTEN if excess > 0 or lowers or is_repeat else Phase.LIFT,
                cause=self.context.cause(key, wanted),
                entry=entry,
                cpus=policy.cpus,
                effect=Effect.VISIBLE if excess and not known_held else Effect.HIDDEN,
                forget=not wanted,
            )
        )

    def _warn(self, plan: Plan, policy: Policy, lane: Lane | None, entry: Entry) -> Entry:
        """The entry's `identity` holds the warning last given, since `noted` is for a held cap."""
        if not lane or not (cap := clocks(lane).max_frequency):
            return entry._replace(identity="")
        subject, name = f"a cap of {format_frequency(cap)}", ""
        governor = clocks(lane).governor or self.governors.get(policy.name, "")
        if caveat := binding.cannot_bind(policy, cap):
            plan.failures.append(Remark(FREQUENCY, f"{subject} cannot bind: {caveat}", policy.cpus))
        elif caveat := binding.may_not_bind(policy, cap, self.platform, governor):
            name, message = caveat.name, f"{subject} may not bind: {caveat}"
        elif policy.turbo_limit and cap > policy.ceiling:
            limit = format_frequency(policy.ceiling)
            name, message = "no_turbo", f"no_turbo holds the clock at {limit}, below {subject}"
        if name:
            plan.notes.append(note := Remark(FREQUENCY, message, policy.cpus))
            plan.news += [note] if entry.identity != name else []
        return entry._replace(identity=name)

    def _held(self, policy: Policy, request: int, reading: int) -> str:
        return (
            f"max_frequency is held at {format_frequency(reading)} by "
            f"{binding.holder(policy, self.platform)}; "
            f"the config asks for {_describe_request(policy, request)}"
        )

    def write(self, changes: Sequence[Change]) -> Errors:
        errors = {}
        if self.switched:  # a boost switch moves the peak, which is what a lifted cap reads
            self.policies |= {p.name: p for p in read_topology(self.machine.files).policies}
        for change in changes:
            path = policy_path(change.key.target, CAP_FILE)
            try:
                self.machine.files.write(path, str(request_of(change)))
            except Incomplete as error:
                errors[change.key] = str(error)
        return errors

    def read(self, changes: Sequence[Change], errors: Errors) -> list[Outcome]:
        readings = settled_readings(
            self.machine.clock,
            [change for change in changes if change.key not in errors],
            lambda change: read_cap(self.machine.files, change.key.target),
            self._is_off,
        )
        return [self._outcome(c, readings.get(c.key), errors.get(c.key, "")) for c in changes]

    def _is_off(self, change: Change, reading: int) -> bool:
        return _excess(self.policies[change.key.target], request_of(change), reading) != 0

    def _outcome(self, change: Change, reading: int | None, error: str) -> Outcome:
        policy, request = self.policies[change.key.target], request_of(change)
        if reading is None:
            if not policy.cpus & read_list(self.machine.files, f"{CPU}/online"):
                return Outcome(change, Result.GONE)
            return Outcome(change, Result.FAILED, detail=error or f"{CAP_FILE} cannot be read")
        excess, was_held = _excess(policy, request, reading), change.entry.noted
        if excess > 0:
            detail = f"the driver keeps the limit at {format_frequency(reading)}"
            return Outcome(change, Result.FAILED, str(reading), detail)
        # A thermal limit that wanders during the write is not our doing.
        wandered = excess and was_held and str(reading) != change.entry.settled
        moved = reading != self.readings[policy.name] and not wandered
        if policy.name in self.switched:  # the boost switch alone may have changed the reading
            moved = change.effect is Effect.VISIBLE
        change = change._replace(
            effect=Effect.VISIBLE if moved else Effect.HIDDEN,
            entry=change.entry._replace(noted=excess < 0),
        )
        if not excess:
            return Outcome(change, Result.DONE, str(reading))
        news = "" if was_held else self._held(policy, request, reading)
        return Outcome(change, Result.HELD, str(reading), news)


def request_of(change: Change) -> int:
    return int(change.entry.wanted or UNCAPPED)


def _key(policy: str) -> Key:
    return Key(FREQUENCY, CAP, policy)


def _excess(policy: Policy, request: int, reading: int) -> int:
    """Above zero if too high, below if too low. Older kernels do not round to a table's step."""
    expected = policy.settles_on(request)
    return reading - expected if reading < expected else max(0, reading - max(request, expected))


def _describe(policy: Policy, reading: int) -> str:
    return "uncapped" if reading >= policy.settles_on(UNCAPPED) else format_frequency(reading)


def _describe_request(policy: Policy, request: int) -> str:
    if request == UNCAPPED:
        return "uncapped"
    step = policy.settles_on(request)
    rounded = f" (step {format_frequency(step)})" if policy.steps and step != request else ""
    return format_frequency(request) + rounded

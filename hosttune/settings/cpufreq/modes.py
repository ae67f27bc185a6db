"""The cpufreq governor and the energy preference, which hangs on it."""

from collections.abc import Sequence

from hosttune.change import Change, Effect, Outcome, Phase, Plan, Remark, Result
from hosttune.control import Control, Errors
from hosttune.errors import Incomplete
from hosttune.kinds import FREQUENCY
from hosttune.layout.model import Lane
from hosttune.ledger import Entry, Key
from hosttune.machine.sysfs import policy_path
from hosttune.settings.cpufreq.binding import holds_the_minimum
from hosttune.settings.cpufreq.config import clocks
from hosttune.settings.cpufreq.files import GOVERNOR_FILE, PREFERENCE_FILE, read_modes
from hosttune.settings.cpufreq.model import GOVERNOR, POWERSAVE, PREFERENCE, Modes
from hosttune.settings.cpufreq.offline import offline_entries
from hosttune.topology import PERFORMANCE, Policy

FILES = {GOVERNOR: GOVERNOR_FILE, PREFERENCE: PREFERENCE_FILE}

FORGOTTEN = "since only the lost ledger knew the first value; set it by hand, or reboot"


class PolicyModes(Control):
    kind = FREQUENCY

    def observe(self) -> None:
        lane_of = self.context.layout.lane_by_cpu()
        owned = {key.target for key in self.context.ledger.entries if key.setting in FILES}
        self.seen: list[tuple[Policy, Lane | None, Modes]] = []
        for policy in self.context.topology.policies:
            lane = lane_of.get(policy.cpus.lowest)
            if policy.name in owned or clocks(lane).sets_modes:
                self.seen.append((policy, lane, read_modes(self.machine.files, policy.name)))

    def plan(self) -> Plan:
        plan = Plan()
        plan.keep = offline_entries(self.context, FILES)
        for policy, lane, modes in self.seen:
            governor = self._plan_governor(plan, policy, lane, modes)
            self._plan_preference(plan, policy, lane, modes, governor)
        return plan

    def _plan_governor(self, plan: Plan, policy: Policy, lane: Lane | None, modes: Modes) -> str:
        """Returns the governor that the policy will have."""
        wanted = clocks(lane).governor
        before = self.context.ledger.entries.get(Key(FREQUENCY, GOVERNOR, policy.name))
        if not wanted and not before:
            return modes.governor
        if not wanted and before and not before.found:
            _give_up_governor(plan, policy, is_ours=modes.governor == before.wanted)
            return modes.governor
        if wanted and not modes.takes_governor(wanted):
            return modes.governor  # `judge` has reported that the driver lacks the wanted one
        caveat = holds_the_minimum(policy, modes, wanted)
        if lane and caveat and _was_meant_for_another_driver(policy, lane, modes, before):
            what = f"governor powersave was meant for another driver, so it is skipped: {caveat}"
            plan.failures.append(Remark(FREQUENCY, what, policy.cpus))
            return modes.governor
        change = self._change(policy, lane, modes, GOVERNOR, wanted or "")
        _settle(plan, change, needed=change.new != change.old)
        if caveat:
            plan.note_once(change.key, Remark(FREQUENCY, str(caveat), policy.cpus))
        return change.new

    def _plan_preference(
        self, plan: Plan, policy: Policy, lane: Lane | None, modes: Modes, governor: str
    ) -> None:
        wanted = clocks(lane).energy_preference
        change = self._change(policy, lane, modes, PREFERENCE, wanted or "")
        before = self.context.ledger.entries.get(change.key)
        switches = governor != modes.governor and not modes.generic
        is_allowed = change.new == PERFORMANCE or not modes.locks_preference(governor)
        # A governor overwrites the preference, so what was found is kept for as long as one is set.
        remembers = bool(clocks(lane).governor)
        if lane and wanted:
            # The layout reports a preference that the driver does not offer.
            if wanted in modes.named_preferences and (is_allowed or not clocks(lane).governor):
                _settle(plan, change, needed=switches or change.new != change.old)
            elif before and modes.preference:
                plan.keep[change.key] = change.entry  # before a governor overwrites what was found
        elif before and not modes.preference and not modes.preferences:
            plan.forget.add(change.key)  # the driver took the preference with it
        elif before:
            differs = bool(before.wanted or before.pending) and change.new != change.old
            needed = is_allowed and (switches or differs)
            _settle(plan, change._replace(forget=not remembers), needed)
        elif remembers and modes.preference and not modes.locks_preference(modes.governor):
            plan.keep[change.key] = change.entry

    def _change(
        self, policy: Policy, lane: Lane | None, modes: Modes, setting: str, wanted: str
    ) -> Change:
        key, old = Key(FREQUENCY, setting, policy.name), _value(modes, setting)
        entry = self.context.entry(key, old, wanted, lane.name if lane else "")
        if _is_from_another_driver(entry, policy, modes):
            entry = entry._replace(found=old, noted=False)
        entry = entry._replace(identity=policy.driver)
        new = wanted or entry.found or "default"
        effect = Effect.VISIBLE if new != old else Effect.HIDDEN
        cause = self.context.cause(key, wanted or "released")
        return Change(
            key,
            "",
            entry.lane,
            old,
            new,
            Phase.PREPARE,
            cause,
            entry,
            policy.cpus,
            effect,
            not wanted,
        )

    def write(self, changes: Sequence[Change]) -> Errors:
        errors = {}
        for change in changes:  # each policy's governor is planned before its preference
            try:
                if not self._is_forced(change):
                    self.machine.files.write(_path(change), change.new)
            except Incomplete as error:
                errors[change.key] = f"{error}{self._hint(change)}"
        return errors

    def _is_forced(self, change: Change) -> bool:
        """The governor has set this preference, and some processors refuse to set it again."""
        if change.key.setting != PREFERENCE or change.new != PERFORMANCE:
            return False
        modes = read_modes(self.machine.files, change.key.target)
        return modes.locks_preference(modes.governor) and modes.preference == PERFORMANCE

    def _hint(self, change: Change) -> str:
        modes = read_modes(self.machine.files, change.key.target)
        if change.key.setting == PREFERENCE and modes.locks_preference(modes.governor):
            return "; the performance governor allows no other, so set `governor: powersave`"
        if change.key.setting == GOVERNOR and modes.generic and change.new not in modes.governors:
            return f"; the kernel could not load the module cpufreq_{change.new}"
        return ""

    def read(self, changes: Sequence[Change], errors: Errors) -> list[Outcome]:
        outcomes = []
        for change in changes:
            value = _value(read_modes(self.machine.files, change.key.target), change.key.setting)
            if change.key not in errors and change.new in (value, "default"):
                outcomes.append(Outcome(change, Result.DONE, value))
            else:
                detail = errors.get(change.key, f"it reads {value or 'nothing'} after the write")
                outcomes.append(Outcome(change, Result.FAILED, value, detail))
        return outcomes


def _give_up_governor(plan: Plan, policy: Policy, is_ours: bool) -> None:
    """With no first value to restore, the entry stays until someone else sets a governor."""
    if is_ours:
        message = f"the governor is not released, {FORGOTTEN}"
        plan.failures.append(Remark(FREQUENCY, message, policy.cpus))
    else:
        plan.forget.add(Key(FREQUENCY, GOVERNOR, policy.name))


def _is_from_another_driver(entry: Entry, policy: Policy, modes: Modes) -> bool:
    """A new driver starts its policies afresh, and the same names can mean something else."""
    if entry.identity:
        return entry.identity != policy.driver
    # An older ledger names no driver, and this is the one value that would do harm.
    return modes.generic and entry.found == POWERSAVE


def _was_meant_for_another_driver(
    policy: Policy, lane: Lane, modes: Modes, before: Entry | None
) -> bool:
    """An active driver's powersave follows the load. The kernel's own holds the minimum clock."""
    if clocks(lane).energy_preference and not modes.named_preferences:
        return True
    if not before or before.wanted != POWERSAVE or before.noted:
        return False
    return before.identity not in ("", policy.driver)


def _value(modes: Modes, setting: str) -> str:
    return modes.governor if setting == GOVERNOR else modes.preference


def _settle(plan: Plan, change: Change, needed: bool) -> None:
    if needed:
        plan.changes.append(change)
    elif change.forget:
        plan.forget.add(change.key)
    else:
        plan.keep[change.key] = change.entry._replace(settled=change.old)


def _path(change: Change) -> str:
    return policy_path(change.key.target, FILES[change.key.setting])

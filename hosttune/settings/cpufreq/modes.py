"""The lane keys `governor` and `energy_preference`. The second hangs on the first."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from hosttune.change import Change, Effect, Goal, Remark
from hosttune.context import Context
from hosttune.errors import Incomplete, Problem
from hosttune.kinds import FREQUENCY
from hosttune.layout.model import Lane
from hosttune.ledger import Entry, Key
from hosttune.machine import cpufreq
from hosttune.machine.cpufreq import GOVERNORS, POWERSAVE, PREFERENCES, Modes, read_modes
from hosttune.machine.ports import read_text
from hosttune.machine.sysfs import policy_path
from hosttune.settings.base import Loss, Shown, Verdict
from hosttune.settings.cpufreq.binding import holds_the_minimum
from hosttune.settings.cpufreq.clocks import GOVERNOR, PREFERENCE, clocks
from hosttune.settings.cpufreq.policies import OfPolicy, PolicySetting
from hosttune.topology import PERFORMANCE, Policy

_FORGOTTEN = "since only the lost ledger knew the first value; set it by hand, or reboot"
_GOVERNOR_HEAT = {POWERSAVE: 0, "conservative": 1, PERFORMANCE: 3}  # the others follow the load

Switching = Change[OfPolicy[str], str]


class _Mode(PolicySetting[str]):
    lifts_to_found, is_of_a_core = True, False
    usual: Sequence[str]

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.modes: dict[str, Modes] = {}  # by policy, as last read

    def look_at(self, policy: Policy) -> OfPolicy[str]:
        modes = self.modes[policy.name] = read_modes(self.files, policy.name)
        value = modes.governor if GOVERNOR in self.names else modes.preference
        return replace(self.target(policy, value), identity=policy.driver)

    def parse(self, text: str) -> str | None:
        return text or None

    def is_same_target(self, target: OfPolicy[str], entry: Entry) -> bool:
        """A new driver starts its policies afresh, and the same names can mean something else."""
        if entry.identity:
            return entry.identity == target.identity
        # An older ledger names no driver, and this is the one value that would do harm.
        return not (self.modes[target.policy.name].generic and entry.found == POWERSAVE)

    @abstractmethod
    def lack(self, lane: Lane, policy: Policy, modes: Modes) -> Problem | None:
        """Why the driver cannot give the lane its value."""

    def judge_lane(self, lane: Lane, policies: Sequence[Policy]) -> Verdict:
        want, refusals, absent = lane.settings[self.names[0]], [], []
        for policy in policies:
            if not (lack := self.lack(lane, policy, read_modes(self.files, policy.name))):
                continue
            entry = self.context.ledger.entries.get(self.key(policy), Entry())
            # A change of the driver's mode must not cost the host its caps and pins.
            if self.context.is_applied or (want.value in self.usual and entry.wanted == want.value):
                what = f"{lack.what} now that it is {policy.driver}, so this key is skipped"
                absent.append(Problem(what, lack.fix, want.place))
            else:
                refusals.append(replace(lack, place=want.place))
        return Verdict(refusals, absent)

    def recover(self, loss: Loss) -> Mapping[Key, Entry]:
        """Policies start alike, so one on which the config sets no mode shows how they began."""
        if not loss.is_placed:
            if loss.named and loss.is_certain:
                self.fail(f"governors and energy preferences are not released, {_FORGOTTEN}")
            return {}
        policies = self.context.topology.policies
        untouched = next((p for p in policies if not _sets_modes(self.lane_of(p))), None)
        first = read_text(self.files, policy_path(untouched.name, self.file)) if untouched else ""
        return {key: replace(entry, found=first) for key, entry in loss.named.items()}


class Governors(_Mode):
    names, file, usual, turn = (GOVERNOR,), cpufreq.GOVERNOR_FILE, GOVERNORS, 1
    shown = Shown("governor", GOVERNOR)

    def targets(self) -> Iterator[OfPolicy[str]]:
        for target in super().targets():
            before = self.context.ledger.entries.get(target.key)
            modes = self.modes[target.policy.name]
            caveat = holds_the_minimum(target.policy, modes, target.wanted)
            if not target.wanted and before and not before.found and before.wanted == target.value:
                # With no first value, the entry stays until someone else sets a governor.
                self.fail(f"the governor is not released, {_FORGOTTEN}", target.cpus)
            elif caveat and self._was_meant_for_another_driver(target, before):
                what = "governor powersave was meant for another driver, so it is skipped"
                self.fail(f"{what}: {caveat}", target.cpus)
            elif not target.wanted or modes.takes_governor(target.wanted):  # else `judge` says so
                yield target
                if caveat:
                    self.plan.note_once(target.key, Remark(FREQUENCY, str(caveat), target.cpus))

    def _was_meant_for_another_driver(self, target: OfPolicy[str], before: Entry | None) -> bool:
        """An active driver's powersave follows the load. The kernel's own holds the minimum."""
        own, modes = clocks(self.lane_of(target.policy)), self.modes[target.policy.name]
        if own.energy_preference and not modes.named_preferences:
            return True
        if not before or before.wanted != POWERSAVE or before.noted:
            return False
        return before.identity not in ("", target.identity)

    @classmethod
    def is_lower(cls, value: str | None, other: str | None) -> bool:
        heat = _GOVERNOR_HEAT.get
        return value is not None and heat(value, 2) < heat(other or PERFORMANCE, 2)

    def write(self, change: Switching) -> None:
        try:
            super().write(change)
        except Incomplete as error:
            modes = read_modes(self.files, change.key.target)
            if modes.generic and change.new not in modes.governors:
                hint = f"the kernel could not load the module cpufreq_{change.new}"
                raise Incomplete(str(error), hint) from None
            raise

    def lack(self, lane: Lane, policy: Policy, modes: Modes) -> Problem | None:
        if modes.takes_governor(name := lane.value(GOVERNOR)):
            return None
        names = dict.fromkeys((*modes.governors, *(GOVERNORS if modes.generic else ())))
        return Problem(f"the driver does not offer {name}", f"it offers {', '.join(names)}")


class Preferences(_Mode):
    names, file, usual, turn = (PREFERENCE,), cpufreq.PREFERENCE_FILE, PREFERENCES, 2
    changed_by = (cpufreq.GOVERNOR_FILE,)
    shown = Shown("energy", PREFERENCE)

    def is_named(self, policy: Policy) -> bool:
        return _sets_modes(self.lane_of(policy))

    def targets(self) -> Iterator[OfPolicy[str]]:
        for target in super().targets():
            modes, governor = self.modes[target.policy.name], self._own_governor(target)
            is_locked_out = target.wanted and governor and not self._allows(target, target.wanted)
            if target.wanted and (is_locked_out or target.wanted not in modes.named_preferences):
                continue  # `judge` says so, and the entry keeps what was found
            if target.wanted or modes.preference or modes.preferences:
                yield target
            else:
                self.plan.forget.add(target.key)  # the driver took the preference with it

    @classmethod
    def is_lower(cls, value: str | None, other: str | None) -> bool:
        saving = {name: rank for rank, name in enumerate(PREFERENCES)}
        return saving.get(value or "", 0) > saving.get(other or "", 0)

    def lifted(self, target: OfPolicy[str], found: str | None) -> str:
        return found or "default"

    def goal(self, target: OfPolicy[str], before: Entry | None) -> Goal[str] | None:
        """A governor overwrites the preference, so what was found is kept for as long as it is."""
        goal, modes = super().goal(target, before), self.modes[target.policy.name]
        if not self._own_governor(target):
            return goal
        if not goal and target.value and not modes.locks_preference(modes.governor):
            goal = Goal(target.value, is_release=True)
        return goal and replace(goal, keeps_entry=True)

    def refine(self, change: Switching) -> Switching:
        target, before = change.target, change.before
        modes = self.modes[target.policy.name]
        switches = self._governor(target) != modes.governor and not modes.generic
        effect = Effect.HIDDEN if switches and change.effect is Effect.NONE else change.effect
        if not change.releases:
            return replace(change, effect=effect)
        is_owed = before and (switches or before.wanted or before.pending)
        is_due = is_owed and self._allows(target, change.goal.value)
        return replace(change, effect=effect if is_due else Effect.NONE)

    def _own_governor(self, target: OfPolicy[str]) -> str | None:
        return clocks(self.lane_of(target.policy)).governor

    def _governor(self, target: OfPolicy[str]) -> str:
        """The one that the policy will have."""
        change = self.context.planned.get(Key(FREQUENCY, GOVERNOR, target.policy.name))
        return change.new if change else self.modes[target.policy.name].governor

    def _allows(self, target: OfPolicy[str], value: str) -> bool:
        modes = self.modes[target.policy.name]
        return value == PERFORMANCE or not modes.locks_preference(self._governor(target))

    def write(self, change: Switching) -> None:
        modes = read_modes(self.files, change.key.target)
        is_locked = modes.locks_preference(modes.governor)
        if is_locked and change.new == modes.preference == PERFORMANCE:
            return  # the governor has set it, and some processors refuse to set it again
        try:
            super().write(change)
        except Incomplete as error:
            hint = "the performance governor allows no other, so set `governor: powersave`"
            raise Incomplete(str(error), hint if is_locked else "") from None

    def mismatch(self, change: Switching, after: OfPolicy[str]) -> str:
        return "" if change.new == "default" else super().mismatch(change, after)

    def lack(self, lane: Lane, policy: Policy, modes: Modes) -> Problem | None:
        own, offered = clocks(lane), modes.named_preferences
        what = f"the driver does not offer {own.energy_preference}"
        if not offered:
            return Problem(what, "it offers no energy preferences: remove the key")
        if own.energy_preference not in offered:
            return Problem(what, f"it offers {', '.join(offered)}")
        # Where hosttune sets this policy's modes already, its governor proves nothing.
        keys = {Key(FREQUENCY, name, policy.name) for name in (GOVERNOR, PREFERENCE)}
        is_ours = not keys.isdisjoint(self.context.ledger.entries)
        governor = own.governor or ("" if is_ours else modes.governor)
        if own.energy_preference == PERFORMANCE or not modes.locks_preference(governor):
            return None
        verb = "write" if own.governor else "add"
        fix = f"it offers only performance there: {verb} `governor: powersave`"
        return Problem(f"{what} under the performance governor", fix)

    def recover(self, loss: Loss) -> Mapping[Key, Entry]:
        overwritten = {
            self.key(policy): Entry(identity=policy.driver)
            for policy in self.context.topology.policies
            if clocks(self.lane_of(policy)).governor == PERFORMANCE
        }
        return super().recover(replace(loss, named={**overwritten, **loss.named}))


def _sets_modes(lane: Lane | None) -> bool:
    return bool(lane and (lane.value(GOVERNOR) or lane.value(PREFERENCE)))


SETTINGS = (Governors, Preferences)

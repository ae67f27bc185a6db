"""The lane key `boost`: whether a lane's CPUs may run above their base clock.

A driver that can boost has one main switch for all CPUs. From Linux 6.12, most drivers also give
each policy a switch of its own, which counts only while the main one is on.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from hosttune.change import Change, Effect, Subject
from hosttune.config.model import BOOST
from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete, Problem, listed, plural
from hosttune.kinds import FREQUENCY
from hosttune.ledger import Entry, Key
from hosttune.machine.cpufreq import BOOST_FILE, MAIN_SWITCH, NO_TURBO
from hosttune.machine.ports import Files, read_number
from hosttune.machine.sysfs import policy_path, read_release
from hosttune.settings.base import Loss, Metric, Shown, Verdict
from hosttune.settings.cpufreq.policies import OfPolicy, PolicySetting
from hosttune.topology import Policy

ON, OFF = "on", "off"
MAIN = Key(FREQUENCY, BOOST, "all")

Switching = Change[OfPolicy[bool], bool]


@dataclass(frozen=True)
class Switch:
    path: str
    is_on: bool | None  # None where the file cannot be read

    @classmethod
    def at(cls, files: Files, path: str) -> "Switch":
        number = read_number(files, path)
        return cls(path, None if number is None else bool(number) != (path == NO_TURBO))


def main_switch(files: Files) -> Switch:
    intel = Switch.at(files, NO_TURBO)
    return intel if intel.is_on is not None else Switch.at(files, MAIN_SWITCH)


class Boost(PolicySetting[bool]):
    names, turn, lifts_to_found = (BOOST,), 3, True
    shown = Shown("boost", BOOST)
    metrics = (Metric("lane_boost", "1 or 0 for a lane that turns boost on or off."),)
    holds_others_off = False  # the main switch turns every policy on, also those that did not ask

    def targets(self) -> Iterator[OfPolicy[bool]]:
        context = self.context
        wishes = {lane.value(BOOST) for lane in context.layout.lanes}
        owned = {key for key in context.ledger.entries if key.setting == BOOST}
        if not (context.topology.policies and (wishes - {None} or owned)):
            return
        if self._main.is_on is None:
            self.plan.forget.add(MAIN)
        elif self._has_own_switches or len(wishes) <= 1:  # else `judge` says that they disagree
            yield self._main_target(self._main.is_on, wishes)
        entry = self.plan.entry(MAIN) or Entry()
        self.holds_others_off = (entry.wanted, entry.found) == (ON, OFF)
        if self._has_own_switches:
            yield from super().targets()
        else:
            self.plan.forget |= owned & {*map(self.key, context.topology.policies)}

    def _main_target(self, is_on: bool, wishes: set[bool | None]) -> OfPolicy[bool]:
        policies = self.context.topology.policies
        target = OfPolicy(
            key=MAIN,
            value=is_on,
            wanted=next(iter(wishes), None),
            cpus=CpuSet.union(policy.cpus for policy in policies),
            identity=policies[0].driver,
            policy=policies[0],
        )
        if not self._has_own_switches:
            return target
        subject = Subject("cpufreq", "main switch")
        return replace(target, wanted=True if True in wishes else None, subject=subject)

    @cached_property
    def _main(self) -> Switch:
        return main_switch(self.files)

    @cached_property
    def _has_own_switches(self) -> bool:
        policies = self.context.topology.policies
        # Before 6.12, a driver with a table has the files, but may boost while they read 0.
        if any(p.steps for p in policies) and (read_release(self.files) or (6, 12)) < (6, 12):
            return False
        return any(self._switch(self.key(policy)).is_on is not None for policy in policies)

    def _switch(self, key: Key) -> Switch:
        path = self._main.path if key == MAIN else policy_path(key.target, BOOST_FILE)
        return Switch.at(self.files, path)

    def is_named(self, policy: Policy) -> bool:
        return self.holds_others_off or super().is_named(policy)

    def look_at(self, policy: Policy) -> OfPolicy[bool] | None:
        if (is_on := self._switch(self.key(policy)).is_on) is None:
            return None
        target = self.target(policy, is_on and self._main.is_on is not False)
        wanted = False if target.wanted is None and self.holds_others_off else target.wanted
        return replace(target, wanted=wanted, identity=policy.driver)

    def is_same_target(self, target: OfPolicy[bool], entry: Entry) -> bool:
        """A new driver starts its switches afresh."""
        return entry.identity in ("", target.identity) and entry.found in (ON, OFF)

    def refine(self, change: Switching) -> Switching:
        was_off, entry = self._main.is_on is False, change.entry
        if change.key == MAIN:
            is_needed = self._has_own_switches and was_off and not change.releases
            return replace(change, entry=replace(entry, found=OFF)) if is_needed else change
        # Turning the main switch on turns each policy's on, so that is what they are found with.
        entry = replace(entry, found=ON) if was_off and not change.before else entry
        main = self.context.planned.get(MAIN)
        if not (main.goal.value if main else not was_off):
            return replace(change, entry=entry, effect=Effect.NONE)
        is_hidden = was_off and change.effect is Effect.NONE
        return replace(change, entry=entry, effect=Effect.HIDDEN if is_hidden else change.effect)

    def write(self, change: Switching) -> None:
        path, is_on = self._switch(change.key).path, change.goal.value
        try:
            self.files.write(path, str(int(is_on != (path == NO_TURBO))))
        except Incomplete as error:
            hint = "the firmware may have boost disabled" if is_on else ""
            raise Incomplete(str(error), hint) from None

    def read(self, change: Switching) -> OfPolicy[bool]:
        if (is_on := self._switch(change.key).is_on) is None:
            raise Incomplete(f"{BOOST} cannot be read")
        return replace(change.target, value=is_on)

    def parse(self, text: str) -> bool | None:
        return {ON: True, OFF: False}.get(text)

    def to_text(self, value: bool) -> str:
        return self.describe(value)

    @classmethod
    def describe(cls, value: bool) -> str:
        return ON if value else OFF

    @classmethod
    def is_lower(cls, value: bool | None, other: bool | None) -> bool:
        return value is False and other is not False

    @classmethod
    def watched_files(cls, files: Files, key: Key, entry: Entry) -> Sequence[str]:
        return (
            [main_switch(files).path] if key == MAIN else super().watched_files(files, key, entry)
        )

    def recover(self, loss: Loss) -> Mapping[Key, Entry]:
        """Without the ledger, to release boost is to lift the limit."""
        return {key: replace(entry, found=ON) for key, entry in loss.named.items()}

    def judge(self) -> Verdict:
        """A config that once applied is not refused, or a new driver would cost it its caps."""
        problems = [*self._problems()]
        skipped = [replace(p, what=f"{p.what}, so boost is skipped") for p in problems]
        own = Verdict(absent=skipped) if self.context.is_applied else Verdict(problems)
        return Verdict.of([super().judge(), own])

    def _problems(self) -> Iterator[Problem]:
        lanes, policies = self.context.layout.lanes, self.context.topology.policies
        asking = [lane.settings[BOOST] for lane in lanes if lane.value(BOOST) is not None]
        if not (asking and policies) or self._has_own_switches:
            return
        driver = policies[0].driver
        if self._main.is_on is None:
            fix = "remove the key; a newer kernel, or enabling boost in the firmware, may bring one"
            for want in asking:
                yield Problem(f"{driver} has no boost switch here", fix, want.place)
        elif others := [lane.name for lane in lanes if lane.value(BOOST) != asking[0].value]:
            what = (
                f"{driver} has one boost switch for all CPUs here, so this would also set "
                f"{plural('lane', len(others))} {listed(others)}"
            )
            fix = "give every lane the same boost, or slow one lane with max_frequency"
            yield Problem(what, fix, asking[0].place)


SETTINGS = (Boost,)

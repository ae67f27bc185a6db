"""What the shield does to anything that has a set of CPUs: narrow it, and later give it back."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from hosttune.change import CONFIG, DRIFT, NEW, Change, Effect, Goal, Phase, Target
from hosttune.context import Context
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.kinds import SHIELD
from hosttune.ledger import Entry, Key
from hosttune.settings.base import Loss, Setting


@dataclass(frozen=True, kw_only=True)
class Confined(Target[CpuSet]):
    """A cgroup, an interrupt, a thread or a mask. An empty set of CPUs means "all of them"."""

    context: Context
    every: CpuSet
    allowed: CpuSet  # empty if the target is to be released
    isolated: CpuSet = EMPTY  # it gets these only where its own value singles them out
    needs: CpuSet = EMPTY  # what the tenants inside it must have as well
    in_cgroup: CpuSet | None = None  # what a unit's cgroup holds, while `value` is what it stores
    is_named: bool = False  # a lane names it, so it gets the whole lane whatever its own value
    born_with: CpuSet = EMPTY  # its own value, if `value` came from a default of the shield's
    was_tenant: bool = False  # `value` is a lane's pin, and so not the target's own
    declared: CpuSet = EMPTY  # what a unit's own files give it
    override: CpuSet | None = None  # what a unit's runtime drop-in holds, if it has one

    @property
    def is_tracked(self) -> bool:
        """The kernel's targets are in the ledger even if left alone, so that a new one shows."""
        return bool(self.allowed and not self.cgroup)

    @property
    def own(self) -> CpuSet:
        """What it would have without the shield."""
        return self._own_value[0]

    @property
    def is_replaced(self) -> bool:
        """Whether the shield has replaced its own value."""
        return self._own_value[1]

    @property
    def narrowed(self) -> CpuSet:
        """The part of its own value that is allowed, or else all that is allowed."""
        own = EMPTY if self.is_named else self.own
        usual = self.allowed - self.isolated or self.allowed
        return own & self.every & (usual if self.every <= own else self.allowed) or usual

    @cached_property
    def is_right(self) -> bool:
        has_it = self._will_do(self.value) and self._will_do(self.in_cgroup)
        return has_it and not (self.was_tenant or self._needs_no_shield)

    @property
    def goal(self) -> Goal[CpuSet] | None:
        if self._needs_no_shield:
            back = Goal(self.own or self.every, is_release=True, keeps_entry=self.is_tracked)
            return back if self.is_replaced else None
        if not self.is_right:
            return Goal(self.narrowed | self.needs)
        # An own pin that is just what hosttune would write is noted, in case the ledger was lost.
        would_write = (self.declared & self.allowed or self.allowed) | self.needs
        looks_written = self.own == would_write and self.own not in (self.declared, self.every)
        if self.is_replaced or looks_written:
            return Goal(self.override or self.value)
        return Goal(self.value, is_release=True, keeps_entry=True) if self.is_tracked else None

    @property
    def _needs_no_shield(self) -> bool:
        is_taken = self.is_replaced or self.was_tenant
        # An offline CPU in its own value may be a lane's, and would be its own again on return.
        is_harmless = self._will_do(self.own) and self.own <= self.every
        return not self.allowed or (is_taken and is_harmless)

    def _will_do(self, cpus: CpuSet | None) -> bool:
        return cpus is None or (cpus or self.every) & self.every == self.narrowed | self.needs

    @cached_property
    def _own_value(self) -> tuple[CpuSet, bool]:
        before, declared = self.context.ledger.entries.get(self.key), self.declared
        if self.was_tenant:
            return declared, False
        if before and before.identity == self.identity:
            own = CpuSet.parse_or_empty(before.found) or declared
            # Emptying a running unit's property leaves its cgroup as it was.
            held = self.override or self.value or self.in_cgroup or EMPTY
            differs = own != held or (own == declared and self.override is not None)
            if differs and (_wrote(before, held) or self._was_reset(before)):
                return own, True
        elif self.born_with:
            return self.born_with, True
        # An earlier release of hosttune left an empty drop-in, which hides the unit's own pin.
        return (declared, True) if declared and not self.value else (self.value, False)

    def _was_reset(self, entry: Entry) -> bool:
        """Once all its CPUs are offline, the kernel gives a thread or an interrupt what is left."""
        written = CpuSet.parse_or_empty(entry.settled)
        has_lost_it = self.context.topology.online <= self.value or not written & self.value
        return bool(written and has_lost_it and not self.cgroup and not self.value <= self.allowed)


def _wrote(entry: Entry, value: CpuSet) -> bool:
    """A write that was cut short may have left the last value, or a step on the way."""
    is_half_released = bool(entry.pending and not entry.wanted)
    return is_half_released or bool(value and str(value) in (entry.wanted, entry.settled))


Confining = Change[Confined, CpuSet]


class Narrowing(Setting[Confined, CpuSet]):
    kind, phase, first_cause, lifts_to_found = SHIELD, Phase.CLEAR, NEW, True

    def parse(self, text: str) -> CpuSet:
        return CpuSet.parse_or_empty(text)

    def goal(self, target: Confined, before: Entry | None) -> Goal[CpuSet] | None:
        """Its own value may change under the shield, so the way back is found at every pass."""
        return target.goal

    def holds(self, target: Confined, value: CpuSet) -> bool:
        return target.is_right

    def settled(self, target: Confined, goal: Goal[CpuSet]) -> str:
        return "" if goal.is_release else str(goal.value)

    def refine(self, change: Confining) -> Confining:
        target, every, new = change.target, change.target.every, change.goal.value
        # A unit's files are read afresh at every pass, so `found` is only what outranked them.
        found = "" if target.own == target.declared else str(target.own)
        change = replace(change, entry=replace(change.entry, found=found))
        if change.effect is Effect.NONE:
            return change
        old = target.value if target.in_cgroup is None else target.in_cgroup
        old = every if target.was_tenant else old  # its old lane releases it first
        text, cause = str((old or every) & every or old), self._cause(change)
        if target.in_cgroup is not None and (old or every) & every == new:
            text += f" (stored: {target.value or 'nothing'})"
        young = cause == NEW and not target.cgroup  # the kernel's come and go all the time
        return replace(
            change, old=text, new=str(new & every or new), cpus=new, cause=cause, young=young
        )

    def _cause(self, change: Confining) -> str:
        target, before = change.target, change.before
        if change.releases:
            return CONFIG if change.cause in (DRIFT, NEW) else change.cause
        if target.was_tenant:
            return CONFIG
        if not before:
            return NEW if change.key in self.context.ledger.entries else change.cause
        if target.is_replaced or before.pending or before.layout != change.entry.layout:
            return change.cause
        # A cgroup that no unit stands for is made afresh, with its own value, at every start.
        is_reborn = target.cgroup and target.key.target == target.cgroup
        return NEW if is_reborn and str(target.value) in ("", before.found) else DRIFT

    def recover(self, loss: Loss) -> Mapping[Key, Entry]:
        """Whatever has exactly the CPUs that the shield gives it is taken to have had them all."""
        present = str(self.context.topology.present)
        return {
            # A cgroup needs no value: it then gets what its unit's files give, or else every CPU.
            key: replace(entry, found="" if entry.cgroup else present)
            if entry.found == entry.wanted
            else entry
            for key, entry in loss.named.items()
        }

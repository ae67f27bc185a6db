"""What the shield does to anything that has a set of CPUs: narrow it, and later give it back."""

from collections.abc import Sequence
from typing import NamedTuple

from hosttune.change import CONFIG, DRIFT, NEW, Change, Phase, Plan
from hosttune.control import Context
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.ledger import Entry, Key


class Target(NamedTuple):
    """A cgroup, an interrupt, a thread or a mask. An empty set of CPUs means "all of them"."""

    key: Key
    subject: str
    current: CpuSet
    allowed: CpuSet  # empty if the target is to be released
    needs: CpuSet = EMPTY  # what the tenants inside it must have as well
    lane: str = ""  # the lane that `allowed` stands for, if it is not the open CPUs
    identity: str = ""  # tells it from a later one that has the same key
    cgroup: str = ""
    in_cgroup: CpuSet | None = None  # what a unit's cgroup holds, while `current` is what it stores
    is_named: bool = False  # a lane names it, so it gets the whole lane whatever its own value
    born_with: CpuSet = EMPTY  # its own value, if `current` came from a default of the shield's
    was_tenant: bool = False  # `current` is a lane's pin, and so not the target's own


def plan_target(plan: Plan, context: Context, target: Target, every: CpuSet) -> Change | None:
    """Returns the change that the target needs. Otherwise the plan keeps or forgets its entry."""
    key, before = target.key, _entry_of(context, target)
    own, is_ours = _own_value(context, target)
    wanted = narrowed(context, target, every) | target.needs

    def is_wanted(cpus: CpuSet | None) -> bool:
        return cpus is None or (cpus or every) & every == wanted

    entry = context.entry(key, "", str(wanted), target.lane)
    entry = entry._replace(found=str(own), identity=target.identity, cgroup=target.cgroup)
    if not target.allowed or (is_wanted(own) and (is_ours or target.was_tenant)):
        if not is_ours or target.was_tenant:
            plan.forget.add(key)
            return None
        return _change(
            target, own or every, entry._replace(wanted=""), context.cause(key, ""), every
        )
    if is_wanted(target.current) and is_wanted(target.in_cgroup) and not target.was_tenant:
        # An own pin that is just what hosttune would write is noted, in case the ledger was lost.
        if is_ours or own == target.allowed:
            value = str(target.current)
            plan.keep[key] = entry._replace(wanted=value, settled=value)
        else:
            plan.forget.add(key)
        return None
    return _change(target, wanted, entry, _cause(context, target, before, wanted, is_ours), every)


def add_changes(plan: Plan, context: Context, targets: Sequence[Target]) -> None:
    """For the kernel's own targets, which come and go all the time."""
    for target in targets:
        if change := plan_target(plan, context, target, context.topology.online):
            plan.changes.append(change._replace(young=change.cause == NEW))


def _entry_of(context: Context, target: Target) -> Entry | None:
    entry = context.ledger.entries.get(target.key)
    return entry if entry and entry.identity == target.identity else None


def _wrote(entry: Entry, value: CpuSet) -> bool:
    """A write that was cut short may have left the last value, or a step on the way."""
    is_half_released = bool(entry.pending and not entry.wanted)
    return is_half_released or bool(value and str(value) in (entry.wanted, entry.settled))


def _own_value(context: Context, target: Target) -> tuple[CpuSet, bool]:
    """What the target would have without the shield, and whether the shield has replaced that."""
    before, current = _entry_of(context, target), target.current
    if target.born_with and not before:
        return target.born_with, True
    # Emptying a running unit's property leaves its cgroup as it was.
    held = current or target.in_cgroup or EMPTY
    is_ours = bool(before and before.found != str(held) and _wrote(before, held))
    own = CpuSet.parse_or_empty(before.found) if before and is_ours else current
    return EMPTY if target.was_tenant else own, is_ours


def narrowed(context: Context, target: Target, every: CpuSet) -> CpuSet:
    """The part of its own value that is allowed, or else all that is allowed."""
    own = EMPTY if target.is_named else _own_value(context, target)[0]
    return own & every & target.allowed or target.allowed


def _cause(
    context: Context, target: Target, before: Entry | None, wanted: CpuSet, is_ours: bool
) -> str:
    if target.was_tenant:
        return CONFIG
    if not before:
        is_replaced = target.key in context.ledger.entries
        return NEW if is_replaced else context.cause(target.key, str(wanted), NEW)
    if is_ours or before.pending or before.layout != context.layout.digest:
        return context.cause(target.key, str(wanted))
    # A cgroup that no unit stands for is made afresh, with its own value, at every start.
    is_reborn = target.cgroup and target.key.target == target.cgroup
    return NEW if is_reborn and str(target.current) in ("", before.found) else DRIFT


def _change(target: Target, new: CpuSet, entry: Entry, cause: str, every: CpuSet) -> Change:
    old = target.current if target.in_cgroup is None else target.in_cgroup
    old = every if target.was_tenant else old  # its old lane releases it first
    is_only_stored = target.in_cgroup is not None and (old or every) & every == new
    stored = f" (stored: {target.current or 'nothing'})" * is_only_stored
    return Change(
        key=target.key,
        subject=target.subject,
        lane=target.lane,
        old=f"{(old or every) & every or old}{stored}",
        new=str(new & every or new),
        phase=Phase.CLEAR,
        cause=cause if entry.wanted or cause != DRIFT else CONFIG,
        entry=entry,
        cpus=new,
        forget=not entry.wanted,
    )

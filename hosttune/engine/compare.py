"""Compares each target with its goal. It writes nothing, not even to the ledger."""

from dataclasses import replace
from typing import Any

from hosttune.change import LOAN, AnyChange, Change, Effect, Goal, Plan, Remark, Target
from hosttune.layout.model import lent_under
from hosttune.ledger import Entry
from hosttune.settings.base import AnySetting


def compare(setting: AnySetting) -> None:
    """Fills the setting's plan. Raises Incomplete where none of its targets can be read."""
    for target in setting.targets():
        entry = setting.context.ledger.entries.get(target.key)
        before = entry if entry and setting.is_same_target(target, entry) else None
        if goal := setting.goal(target, before):
            _add(setting, setting.refine(_change(setting, target, goal, before)))
        else:
            setting.plan.forget.add(target.key)
    setting.finish()


def newcomers(setting: AnySetting) -> list[AnyChange]:
    """The changes for targets that have appeared since the setting was compared."""
    first, setting.plan = setting.plan, Plan()
    compare(setting)
    second, setting.plan = setting.plan, first
    known = {*first.keep, *first.forget, *(change.key for change in first.changes)}
    return [change for change in second.changes if change.key not in known]


def _change(
    setting: AnySetting, target: Target[Any], goal: Goal[Any], before: Entry | None
) -> AnyChange:
    entry = _entry(setting, target, goal, before)
    if not setting.holds(target, goal.value):
        is_known = entry.held and setting.held_by(target, goal.value)
        effect = Effect.HIDDEN if is_known else Effect.VISIBLE
    elif setting.hides_request and before:
        is_written = before.wanted == setting.to_text(goal.value) and not before.pending
        effect = Effect.NONE if is_written else Effect.HIDDEN
    else:
        effect = Effect.NONE
    # The end of a loan is put down to the loan, whatever else has changed meanwhile.
    was_lent = before and target.cpus & lent_under(before.layout) - setting.context.layout.lent
    cause = setting.context.cause(target.key, entry.wanted, setting.first_cause)
    return Change(
        target=target,
        goal=goal,
        before=before,
        entry=entry,
        old=setting.describe(target.value),
        new=setting.describe(goal.value),
        phase=setting.phase,
        cause=LOAN if was_lent and before and before.wanted != entry.wanted else cause,
        effect=effect,
        cpus=target.cpus,
    )


def _entry(
    setting: AnySetting, target: Target[Any], goal: Goal[Any], before: Entry | None
) -> Entry:
    ledger, key = setting.context.ledger, target.key
    found, lifted = setting.to_text(target.value), ledger.lifted.get(key)
    if before:
        found = before.found
    elif lifted and lifted.settled == found:
        found = lifted.found  # what is there now is only hosttune's own lift
    wanted = "" if goal.is_release else setting.to_text(goal.value)
    same = before if before and before.wanted == wanted else Entry()
    is_trial = target.is_trial or goal.is_release
    return replace(
        ledger.entries.get(key, Entry()),
        found=found,
        wanted=wanted,
        lane=target.lane,
        layout=setting.context.layout.stamp(key.kind),
        pending="",
        boot=ledger.header.boot,
        identity=target.identity,
        cgroup=target.cgroup,
        gone_since=0.0,
        noted=same.noted,
        held=same.held,
        is_trial=is_trial and (before.is_trial if before else target.is_trial),
        # A release that is cut short must still know where it was going.
        before_heat=before.before_heat if before and goal.is_release else goal.before_heat,
    )


def _add(setting: AnySetting, change: AnyChange) -> None:
    plan, key, target, goal = setting.plan, change.key, change.target, change.goal
    if change.releases and not (setting.lifts_to_found or setting.context.layout.reverts):
        _keep_found(setting, change)
    if change.effect is not Effect.NONE:
        plan.changes.append(change)
        setting.context.planned[key] = change
        if change.entry.held and (holder := setting.held_by(target, goal.value)):
            plan.notes.append(Remark(key.kind, holder, change.cpus))
    elif change.forgets:
        plan.forget.add(key)
    else:
        plan.keep[key] = replace(change.entry, settled=setting.settled(target, goal), held=False)


def _keep_found(setting: AnySetting, change: AnyChange) -> None:
    """For a lift that does not end on what was found, so that a later revert still can."""
    entry, value = change.entry, change.goal.value
    if setting.found(change.target, entry) not in (None, value):
        settled = setting.to_text(value)
        setting.plan.lifted[change.key] = Entry(
            entry.found, "", settled, entry.lane, boot=entry.boot, identity=entry.identity
        )

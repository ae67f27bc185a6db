"""A pass that stops at the changes. It needs no root and no lock."""

import posixpath
from collections.abc import Collection, Iterator, Mapping, Sequence

from hosttune.change import Change, Effect, Outcome, Phase, Result
from hosttune.controls.tenants import held_by
from hosttune.engine.guards import harmful_moves, unsafe_lifts
from hosttune.engine.pause import active_pauses
from hosttune.engine.report import Line, Report, merged, remark_lines
from hosttune.engine.store import Store
from hosttune.engine.survey import Request, Survey
from hosttune.ledger import UNITS, Key
from hosttune.machine import cgroups
from hosttune.machine.ports import Machine


def preview(machine: Machine, request: Request, foresee: bool = False) -> tuple[Report, Survey]:
    """Compares with the whole config, whatever a pause has released.

    `foresee` also works out what a real pass of these kinds would defer, or leave held.
    """
    store, pauses = Store(machine), active_pauses(machine)
    survey = Survey(machine, store.ledger, request, pauses=())
    survey.observe()
    report = Report(pauses, survey.context.now)
    report.config_hash = survey.config.digest if survey.config else None
    report.kinds = survey.kinds
    report.failures += survey.failures
    report.notes += [store.warning] if store.warning else []
    report.notes += remark_lines(note for plan in survey.plans.values() for note in plan.notes)

    planned = [change for plan in survey.plans.values() for change in plan.changes]
    changes = sorted((c for c in planned if c.effect is Effect.VISIBLE), key=lambda c: c.phase)
    moves = [change for change in planned if change.phase is Phase.MOVE]
    harmful = harmful_moves(survey, moves)
    moving = {c.key.target for c in changes if c.key.kind == UNITS and c.key not in harmful}
    problems = _deferred(moves, harmful)
    for control, plan in survey.plans.items():
        # A tenant that a parent holds is a failure, unless this very pass would move the parent.
        held = [
            change
            for change in plan.changes
            if change.effect is Effect.VERIFY
            and change.key not in harmful
            and moving.isdisjoint(map(posixpath.basename, cgroups.ancestors(change.entry.cgroup)))
        ]
        problems += control.read(held, {}) if held else []
    stopped = {outcome.change.key for outcome in problems}
    if foresee:
        going = [change for change in moves if change.key not in stopped]
        report.notes += _held_by_parents(survey, going, moving)
        lifts = [change for change in changes if change.phase is Phase.LIFT]
        outcomes = [*(Outcome(change, Result.DONE) for change in going), *problems]
        waiting = unsafe_lifts(survey, lifts, outcomes)
        problems += _deferred(lifts, waiting)
        stopped |= waiting.keys()
    report.lines += merged(Line(change) for change in changes if change.key not in stopped)
    report.add(problems)
    return report, survey


def _deferred(changes: Sequence[Change], reasons: Mapping[Key, str]) -> list[Outcome]:
    return [Outcome(c, Result.DEFERRED, detail=reasons[c.key]) for c in changes if c.key in reasons]


def _held_by_parents(
    survey: Survey, moves: Sequence[Change], moving: Collection[str]
) -> Iterator[str]:
    for change in moves:
        place = (change.entry.cgroup, change.key.setting, change.cpus)
        parent, allowed = cgroups.confining_parent(survey.machine.files, *place)
        if parent and parent not in moving and not change.releases:
            yield f"{change.subject} would be held {held_by(parent, allowed)}"

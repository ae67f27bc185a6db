"""A pass that stops at the changes. It needs no root and no lock."""

from hosttune.change import Effect, Outcome, Phase, Result
from hosttune.engine import guards
from hosttune.engine.apply import name_writers
from hosttune.engine.leftovers import leftovers
from hosttune.engine.pause import active_pauses, released_kinds
from hosttune.engine.report import Line, Report, merged, remark_lines
from hosttune.engine.store import Store
from hosttune.engine.survey import Request, Survey
from hosttune.machine.ports import Machine


def preview(machine: Machine, request: Request, foresee: bool = False) -> tuple[Report, Survey]:
    """Compares with the whole config, whatever a pause has released.

    `foresee` also works out what a real pass of these kinds would defer, or leave held.
    """
    store, pauses = Store(machine), active_pauses(machine)
    survey = Survey(machine, store.ledger, request, pauses=())
    survey.observe()
    name_writers(survey)
    report = Report(pauses, survey.context.now)
    report.config_hash = survey.config.digest if survey.config else None
    report.kinds, report.moment = survey.kinds, survey.moment
    report.failures += [*survey.failures, *leftovers(survey, released_kinds(pauses))]
    report.notes += [store.warning] if store.warning else []
    report.notes += remark_lines(note for plan in survey.plans.values() for note in plan.notes)

    planned = [change for plan in survey.plans.values() for change in plan.changes]
    harmful = guards.forbidden(survey, planned)
    problems = guards.deferred(planned, harmful)
    going = [change for change in planned if change.key not in harmful]
    for control, plan in survey.plans.items():
        forecast = control.forecast([c for c in plan.changes if c.key not in harmful], going)
        problems += forecast.failures
        report.notes += forecast.notes if foresee else ()
    stopped = {outcome.change.key for outcome in problems}
    visible = sorted((c for c in going if c.effect is Effect.VISIBLE), key=lambda c: c.phase)
    if foresee:
        # Only the lifts: whether a move is safe depends on caps that are not written here.
        moved = (c for c in going if c.phase is Phase.MOVE and c.key not in stopped)
        outcomes = [*(Outcome(change, Result.DONE) for change in moved), *problems]
        lifts = [change for change in visible if change.phase is Phase.LIFT]
        waiting = guards.too_early(survey, Phase.LIFT, lifts, outcomes)
        problems += guards.deferred(lifts, waiting)
        stopped |= waiting.keys()
    report.lines += merged(Line(change) for change in visible if change.key not in stopped)
    report.add(problems)
    return report, survey

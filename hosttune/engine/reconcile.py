"""The order of a pass's writes, and the same for a pass that only says what it would write."""

from hosttune.change import Effect, Outcome, Phase, Result
from hosttune.engine.compare import newcomers
from hosttune.engine.guard import Guard
from hosttune.engine.results import Line, Results, merged, remark_lines
from hosttune.engine.survey import Survey
from hosttune.engine.writer import Writer


def reconcile(survey: Survey, writer: Writer) -> Survey:
    """Returns the survey of the layout that is in force afterwards."""
    guard = Guard(survey)
    stuck = guard.known_stuck()
    if not stuck and (retries := guard.retries()):
        stuck = guard.stuck_after(Phase.MOVE, writer.write(guard, retries))
        if not stuck:
            guard = Guard(survey := survey.with_layout(survey.context.layout))
    if not stuck:
        writer.adopt(survey)
        outcomes: list[Outcome] = []
        for phase in Phase:
            outcomes += writer.write_phase(guard, phase, outcomes)
            if stuck := guard.stuck_after(phase, outcomes):
                break
    if stuck:
        writer.write_all(survey := guard.waiting(stuck))
        writer.results.add(guard.what_waits(survey, stuck))
        writer.results.failures.append(guard.summary(stuck))
    for setting in survey.settings if writer.outcomes else ():
        if setting.looks_again and setting.plan.is_whole:
            writer.write(Guard(survey), newcomers(setting))
    return survey


def foretell(survey: Survey, results: Results, as_a_pass: bool) -> Survey:
    """`as_a_pass` also works out what a pass of only these kinds would defer, or leave held."""
    first = Guard(survey)
    # `check --only` asks about some kinds, and does not mean that the others are to stay behind.
    stuck = [s for s in first.known_stuck() if as_a_pass or s.tenant.key.kind in survey.kinds]
    guard = Guard(survey := first.waiting(stuck)) if stuck else first
    results.failures += survey.failures
    results.notes += remark_lines(note for plan in survey.plans for note in plan.notes)

    problems = guard.blocked(survey.changes)
    blocked = {outcome.change.key for outcome in problems}
    going = [change for change in survey.changes if change.key not in blocked]
    doomed, notes = survey.foreseen(going)
    problems += doomed
    stopped = {outcome.change.key for outcome in problems}
    visible = sorted((c for c in going if c.effect is Effect.VISIBLE), key=lambda c: c.phase)
    if as_a_pass:
        results.notes += notes
        # Only the lifts: whether a move is safe depends on caps that are not written here.
        moved = (c for c in going if c.phase is Phase.MOVE and c.key not in stopped)
        outcomes = [*(Outcome(change, Result.DONE) for change in moved), *problems]
        problems += guard.deferred([c for c in visible if c.phase is Phase.LIFT], outcomes)
        stopped = {outcome.change.key for outcome in problems}
    results.lines += merged(Line(change) for change in visible if change.key not in stopped)
    results.add(problems)
    if stuck:
        results.add(first.what_waits(survey, stuck))
        results.failures.append(first.summary(stuck))
    return survey

"""The writing half of a pass: each change is guarded, put in the ledger, written and read back."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from hosttune.change import (
    DRIFT,
    LOAN,
    NEW,
    TARGET,
    AnyChange,
    Effect,
    Outcome,
    Phase,
    Remark,
    Result,
)
from hosttune.engine import fights
from hosttune.engine.guard import Guard
from hosttune.engine.history import log_note, record_changes
from hosttune.engine.read_back import read_back
from hosttune.engine.results import Line, Results, folded, merged, remark_lines
from hosttune.engine.store import Store
from hosttune.engine.survey import Survey
from hosttune.engine.write_watch import WriteWatch
from hosttune.errors import Incomplete, Level, Log
from hosttune.kinds import EVENT_KINDS
from hosttune.ledger import Drift, Entry, Key
from hosttune.settings.base import AnySetting


class Writer:
    def __init__(
        self, store: Store, results: Results, log: Log, watch: WriteWatch | None, is_prompted: bool
    ) -> None:
        """A pass `is_prompted` by an event, and only those can come faster than its period."""
        self.store, self.results, self.log = store, results, log
        self.machine, self.ledger = store.machine, store.ledger
        self.watch, self.is_prompted = watch, is_prompted
        self.outcomes: list[Outcome] = []
        self.new_fights: list[Line] = []

    def adopt(self, survey: Survey) -> None:
        """Puts in the ledger what needs no write."""
        ledger = survey.context.ledger
        for setting in survey.settings:
            plan = setting.plan
            ledger.entries.update(plan.keep)
            for key in plan.forget:
                ledger.entries.pop(key, None)
                ledger.lifted.pop(key, None)
            for key, entry in (*plan.keep.items(), *((c.key, c.entry) for c in plan.changes)):
                if entry.wanted and key in ledger.entries:
                    ledger.lifted.pop(key, None)
            ledger.lifted.update(plan.lifted)
            if plan.rules is not None:
                ledger.rules[setting.kind] = plan.rules
            self.note(Level.NOTICE, remark_lines(plan.news))

    def write_all(self, survey: Survey) -> None:
        self.adopt(survey)
        guard, outcomes = Guard(survey), list[Outcome]()
        for phase in Phase:
            outcomes += self.write_phase(guard, phase, outcomes)

    def write_phase(self, guard: Guard, phase: Phase, earlier: Sequence[Outcome]) -> list[Outcome]:
        return self.write(guard, [c for c in guard.survey.changes if c.phase is phase], earlier)

    def write(
        self, guard: Guard, changes: Sequence[AnyChange], earlier: Sequence[Outcome] = ()
    ) -> list[Outcome]:
        if not (changes := [change for change in changes if not self._cools_down(change)]):
            return []
        outcomes, entries = guard.deferred(changes, earlier), guard.context.ledger.entries
        waiting = {outcome.change.key for outcome in outcomes}
        going = [change for change in changes if change.key not in waiting]
        # The ledger comes first, so that a pass which is killed leaves nothing unknown behind.
        entries |= {change.key: replace(change.entry, pending=change.cause) for change in going}
        self.store.save()
        if self.watch:
            self.watch.before_writing(going)

        work = {each: [c for c in going if each.owns(c.key)] for each in guard.survey.settings}
        errors = _write(work)
        for setting, own in work.items():
            outcomes += (self._record(o, entries) for o in read_back(setting, own, errors))
        self.outcomes += outcomes
        # Each loan, and each step between the start and the end of a slowing, is too small to log.
        news = (ln for ln in self.results.add(outcomes) if ln.change.cause not in (TARGET, LOAN))
        for text, lines in folded(news).items():
            self._log_changes(text, lines)
        self._announce_fights()
        held = (o for o in outcomes if o.result is Result.HELD and o.detail)
        notes = (Remark(o.change.key.kind, o.detail, o.change.cpus) for o in held)
        self.note(Level.NOTICE, remark_lines(notes))
        return outcomes

    def note(self, level: Level, lines: Iterable[str]) -> None:
        for line in (line for line in lines if line not in self.results.notes):
            self.results.notes.append(line)
            log_note(self.machine, self.log, level, line)

    def _cools_down(self, change: AnyChange) -> bool:
        before = self.ledger.entries.get(change.key)
        if not self.is_prompted:
            return False
        # A heal through an engine is costly, so it waits for a slow rival too.
        is_cheap = change.by is not None and change.key.kind not in EVENT_KINDS
        is_slow_rival = is_cheap and not (self.watch and self.watch.is_quick(change.key))
        return fights.must_cool_down(change, before, self.results.time, is_slow_rival)

    def _record(self, outcome: Outcome, entries: dict[Key, Entry]) -> Outcome:
        change = outcome.change
        if outcome.result is Result.FAILED and change.by:
            # A rival in a tight loop undoes a heal before it can be read back.
            change = self._counted(change)
            entries[change.key] = replace(change.entry, pending=change.cause)
            return replace(outcome, detail=f"{outcome.detail}; it may have been undone again")
        if outcome.result not in (Result.DONE, Result.HELD):
            return outcome  # the entry stays pending
        if change.cause == DRIFT and (change.effect is Effect.VISIBLE or change.by):
            change = self._counted(change)
        entries[change.key] = replace(change.entry, settled=outcome.settled)
        if change.forgets:
            del entries[change.key]
        return replace(outcome, change=change)

    def _counted(self, change: AnyChange) -> AnyChange:
        change = replace(change, entry=fights.counted(change, self.results.time))
        fights.note_rival(self.ledger, change)
        if change.entry.undone == fights.FIGHT_HEALS:
            self.new_fights.append(Line(replace(change, by=self.ledger.rivals.get(change.key))))
        return change

    def _announce_fights(self) -> None:
        for line in merged(self.new_fights):
            fight = (
                f"{line.subject}: this is a fight: {line.change.key.setting} was undone "
                f"{fights.FIGHT_HEALS} times, and {fights.last_by(line.change.by)}; "
                "healing goes on quietly, and `hosttune doctor` and `lint` look for the rival"
            )
            self.note(Level.WARNING, [fight])
        self.new_fights = []

    def _log_changes(self, text: str, lines: Sequence[Line]) -> None:
        level = min(_level(line.change) for line in lines)
        record_changes(self.machine, self.log, level, text, lines, self.results)
        for change in (line.change for line in lines if line.change.cause == DRIFT):
            counts = self.ledger.drifts.setdefault(change.key.kind, {})
            counts[change.lane] = counts.get(change.lane, 0) + 1
            self.ledger.last_drift = Drift(self.results.time, text)


def _write(work: dict[AnySetting, list[AnyChange]]) -> dict[Key, Incomplete]:
    errors: dict[Key, Incomplete] = {}
    for is_last in (False, True):
        for setting, own in work.items():
            batch = [c for c in own if c.effect is not Effect.VERIFY and c.goes_last == is_last]
            errors |= setting.write_all(batch) if batch else {}
    return errors


def _level(change: AnyChange) -> Level:
    if change.cause == DRIFT:
        return Level.INFO if change.entry.undone > fights.FIGHT_HEALS else Level.WARNING
    return Level.INFO if change.cause == NEW else Level.NOTICE

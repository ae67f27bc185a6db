"""The pass: each phase is recorded in the ledger, written and read back before the next."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from hosttune.change import DRIFT, Change, Effect, Outcome, Phase, Remark, Result
from hosttune.config.load import validation_mark
from hosttune.engine import fights, guards
from hosttune.engine.leftovers import leftovers
from hosttune.engine.metrics import publish
from hosttune.engine.pause import Pause, active_pauses, released_kinds, skipped_kinds
from hosttune.engine.report import (
    LEVELS,
    STATE,
    Line,
    Log,
    Report,
    held_notes,
    merged,
    remark_lines,
)
from hosttune.engine.store import Store
from hosttune.engine.survey import DAEMON, Request, Survey
from hosttune.errors import Exit, Incomplete, Level, Refused
from hosttune.kinds import ALL_KINDS, EVENT_KINDS, LANE_KINDS, load_all
from hosttune.layout.model import Lane
from hosttune.ledger import Drift, Key, LaneSummary, Ledger, Stamp
from hosttune.machine.ports import Machine

if TYPE_CHECKING:
    from hosttune.engine.lookout import Lookout


def apply(machine: Machine, request: Request, log: Log, lookout: "Lookout | None" = None) -> Report:
    """Changes are logged as they are made; failures are left to the caller."""
    with machine.state.lock():
        return Pass(machine, request, log, lookout=lookout).run()


def name_writers(survey: Survey, lookout: "Lookout | None" = None) -> None:
    """Adds to each drift who caused it, where the daemon saw that. A quiet pass reads nothing."""
    plans = survey.plans.values()
    if any(change.cause == DRIFT for plan in plans for change in plan.changes):
        from hosttune.engine import sightings

        seen = lookout.sightings() if lookout else sightings.load(survey.machine).sightings
        sightings.name_writers(survey.machine, plans, seen)


class Pass:
    """Its caller holds the lock."""

    def __init__(
        self,
        machine: Machine,
        request: Request,
        log: Log,
        pause: Pause | None = None,
        lookout: "Lookout | None" = None,
    ) -> None:
        """`pause` stands in for the operator's pause, whose file may not have been written."""
        self.machine, self.request, self.log = machine, request, log
        self.lookout = lookout
        self.is_prompted = request.container_ids is not None or request.follows_write
        self.store = Store(machine)
        self.ledger = self.store.ledger
        self.pauses = active_pauses(machine)
        if pause:
            self.pauses = [pause, *(sweep for sweep in self.pauses if sweep.pid)]
        self.report = Report(self.pauses, machine.clock.now())
        self.outcomes: list[Outcome] = []
        self.new_fights: list[Line] = []

    def run(self) -> Report:
        request = self.request
        skipped = skipped_kinds(p for p in self.pauses if not (request.adjust and p.pid))
        skipped -= released_kinds(self.pauses)  # a revert outranks a sweep
        if released_kinds(self.pauses) >= ALL_KINDS:
            request = request._replace(releases=True)
        unread = self._recover(request, skipped)
        survey = None if skipped >= ALL_KINDS else self._survey(request, skipped | unread)
        if self.store.warning:
            self._note(Level.WARNING, [self.store.warning])
        if survey:
            name_writers(survey, self.lookout)
            self._adopt(survey)
            for phase in Phase:
                self._run_phase(survey, phase)
            if survey.context.container_ids is None:
                released = survey.context.layout.released
                self.report.failures += leftovers(survey, released, self.outcomes)
            self._remember(survey)
            for control in survey.plans:
                self.report.wants_events |= control.wants_events
                self.report.nurseries.update(control.nurseries)
                self.report.saw_engine_enforce |= control.saw_engine_enforce
        if self.lookout:
            kept = {key for plan in (survey.plans.values() if survey else ()) for key in plan.keep}
            self.lookout.follow(self.ledger.entries, kept, {o.change.key for o in self.outcomes})
        self._finish()
        return self.report

    def _recover(self, request: Request, skipped: frozenset[str]) -> frozenset[str]:
        """Returns the kinds that could not be read, and that this pass need not try again."""
        lost = ALL_KINDS if self.store.is_new else frozenset(self.ledger.header.lost)
        to_release = lost & request.kinds & released_kinds(self.pauses)
        to_keep = request.kinds.intersection(self.ledger.header.lost) - to_release - skipped
        if not (to_release or to_keep) or request.container_ids is not None:
            return frozenset()
        from hosttune.engine.recovery import Recovery

        if to_keep:
            Recovery(self.machine, self.ledger, is_certain=False).keep(request.config_path, to_keep)
        recovery = Recovery(self.machine, self.ledger, is_certain=not self.store.is_new)
        if to_release:
            recovery.release(request.config_path, to_release)
        self.report.failures += recovery.failures
        return recovery.unread

    def _survey(self, request: Request, skipped: frozenset[str]) -> Survey:
        try:
            survey = Survey(self.machine, self.ledger, request, self.pauses)
            survey.observe(skipped)
        except Refused:
            if not request.adjust and self.ledger.header.metrics:
                self._publish_refusal()
            raise
        self.report.kinds = survey.kinds
        self.report.failures += survey.failures
        if config := survey.config:
            self.report.config_hash = config.digest
            mark = validation_mark(config.digest)
            self.ledger.header = self.ledger.header._replace(validated=mark, metrics=config.metrics)
            if (config.profiles or self.ledger.header.profiles) and not request.adjust:
                from hosttune.engine.switching import record_switches

                self._note(Level.NOTICE, record_switches(survey, self.report))
        return survey

    def _adopt(self, survey: Survey) -> None:
        for plan in survey.plans.values():
            self.ledger.entries.update(plan.keep)
            for key in plan.forget:
                self.ledger.entries.pop(key, None)
            self._note(Level.NOTICE, remark_lines(plan.news))

    def _run_phase(self, survey: Survey, phase: Phase) -> None:
        work = {
            control: [c for c in plan.changes if c.phase is phase and not self._cools_down(c)]
            for control, plan in survey.plans.items()
        }
        changes = [change for group in work.values() for change in group]
        if not changes:
            return
        waiting = {
            **guards.too_early(survey, phase, changes, self.outcomes),
            **guards.forbidden(survey, changes),
        }
        outcomes = guards.deferred(changes, waiting)
        work = {
            control: [c for c in group if c.key not in waiting] for control, group in work.items()
        }
        for change in changes:
            if change.key not in waiting:
                self.ledger.entries[change.key] = change.entry._replace(pending=change.cause)
        self.store.save()
        if self.lookout:
            self.lookout.before_writing(c for c in changes if c.key not in waiting)

        errors: dict[Key, str] = {}
        # Pins go before releases: a tenant may be relying on the slice that is about to be freed.
        for is_late in (False, True):
            for control, group in work.items():
                batch = [
                    change
                    for change in group
                    if change.effect is not Effect.VERIFY
                    and (phase is Phase.MOVE and change.releases) == is_late
                ]
                errors.update(control.write(batch) if batch else {})
        for control, group in work.items():
            outcomes += map(self._record, control.read(group, errors) if group else [])
        self.outcomes += outcomes
        for line in self.report.add(outcomes):
            self._log_change(line)
        self._announce_fights()
        self._note(Level.NOTICE, remark_lines(held_notes(outcomes)))

    def _cools_down(self, change: Change) -> bool:
        """Only events can come faster than the daemon's own period."""
        before = self.ledger.entries.get(change.key)
        if not self.is_prompted:
            return False
        # A heal through an engine is costly, so it waits for a slow rival too.
        is_cheap = change.by is not None and change.key.kind not in EVENT_KINDS
        is_slow_rival = is_cheap and not (self.lookout and self.lookout.is_quick(change.key))
        return fights.must_cool_down(change, before, self.report.time, is_slow_rival)

    def _record(self, outcome: Outcome) -> Outcome:
        change, entries = outcome.change, self.ledger.entries
        if outcome.result is Result.FAILED and change.by:
            # A rival in a tight loop undoes a heal before it can be read back.
            change = self._counted(change)
            entries[change.key] = change.entry._replace(pending=change.cause)
            return outcome._replace(detail=f"{outcome.detail}; it may have been undone again")
        if outcome.result not in (Result.DONE, Result.HELD):
            return outcome  # the entry stays pending
        if change.cause == DRIFT and (change.effect is Effect.VISIBLE or change.by):
            change = self._counted(change)
        entries[change.key] = change.entry._replace(settled=outcome.settled)
        if change.forget:
            del entries[change.key]
        return outcome._replace(change=change)

    def _counted(self, change: Change) -> Change:
        change = change._replace(entry=fights.counted(change, self.report.time))
        fights.note_rival(self.ledger, change)
        if change.entry.undone == fights.FIGHT_HEALS:
            self.new_fights.append(Line(change._replace(by=self.ledger.rivals.get(change.key))))
        return change

    def _announce_fights(self) -> None:
        for line in merged(self.new_fights):
            fight = (
                f"{line.subject}: this is a fight: {line.change.key.setting} was undone "
                f"{fights.FIGHT_HEALS} times, and {fights.last_by(line.change.by)}; "
                "healing goes on quietly, and `hosttune doctor` and `lint` look for the rival"
            )
            self._note(Level.WARNING, [fight])
        self.new_fights = []

    def _log_change(self, line: Line) -> None:
        change = line.change
        heals = change.entry.undone if change.cause == DRIFT else 0
        self.log(Level.INFO if heals > fights.FIGHT_HEALS else LEVELS[change.cause], str(line))
        if change.cause == DRIFT:
            counts = self.ledger.drifts.setdefault(change.key.kind, {})
            counts[change.lane] = counts.get(change.lane, 0) + 1
            self.ledger.last_drift = Drift(self.report.time, str(line))

    def _note(self, level: Level, lines: Sequence[str]) -> None:
        self.report.notes += lines
        for line in lines:
            self.log(level, line)

    def _remember(self, survey: Survey) -> None:
        ledger, layout = self.ledger, survey.context.layout
        # A sweep's step is not the config, so the way back from it is an edit, not new hardware.
        for kind in survey.kinds if self.request.adjust else ():
            ledger.applied.pop(kind, None)
        if survey.context.container_ids is not None or self.request.adjust:
            return
        for kind in survey.kinds:
            ledger.applied[kind] = layout.stamp(kind)
            ledger.failures[kind] = sum(failure.kind == kind for failure in self.report.failures)
        if survey.config and survey.placed:
            adopted = survey.kinds - survey.unread_kinds - layout.released
            lost = tuple(kind for kind in ledger.header.lost if kind not in adopted)
            ledger.header = ledger.header._replace(lost=lost)
        # A deferred lift means that tenants are still in the lanes as they were.
        lags = any(
            o.result is Result.DEFERRED and o.change.phase is Phase.LIFT for o in self.outcomes
        )
        # Releasing some kinds reads no config, and leaves the lanes in force for the others.
        knows_lanes = survey.config or survey.kinds >= LANE_KINDS
        if knows_lanes and survey.placed and survey.kinds & LANE_KINDS and not lags:
            ledger.lanes = {lane.name: _summary(lane) for lane in layout.lanes}

    def _finish(self) -> None:
        request, ledger = self.request, self.ledger
        is_periodic = request.runner == DAEMON and not self.is_prompted
        is_stamped = is_periodic or (request.kinds == ALL_KINDS and not request.releases)
        if is_stamped:
            has_failed = any(ledger.failures.values()) or any(p.damage for p in self.pauses)
            code = Exit.INCOMPLETE if has_failed else Exit.OK
            ledger.passes[request.runner] = Stamp(self.machine.clock.now(), int(code))
        self.store.save()
        if self.store.error:
            self.report.failures.append(Remark(STATE, self.store.error))
        if request.container_ids is None or any(
            ln.change.cause == DRIFT for ln in self.report.lines
        ):
            self._publish(ledger)

    def _publish_refusal(self) -> None:
        store = Store(self.machine)  # without what the survey had noted so far
        store.ledger.passes[self.request.runner] = Stamp(self.report.time, int(Exit.REFUSED))
        store.save()  # or the other runner's next pass would publish the old outcome
        self._publish(store.ledger)

    def _publish(self, ledger: Ledger) -> None:
        try:
            publish(self.machine, ledger, self.pauses)
        except Incomplete as error:
            self.report.failures.append(Remark(STATE, str(error)))


def _summary(lane: Lane) -> LaneSummary:
    summary = LaneSummary(lane.cpus, len(lane.cores))
    for kind in load_all(lane.settings):
        summary = kind.summarize(lane, summary)
    return summary

"""The pass: it surveys the host, decides what may be written, and leaves a record of itself."""

import os
from contextlib import suppress
from dataclasses import replace

from hosttune.change import DRIFT, LOAN, Phase, Remark, Result
from hosttune.config.load import validation_mark
from hosttune.config.model import Config
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.engine.history import keep_config
from hosttune.engine.outside_writes import name_writers
from hosttune.engine.reconcile import reconcile
from hosttune.engine.results import STATE
from hosttune.engine.store import Store
from hosttune.engine.survey import Survey
from hosttune.engine.write_watch import WriteWatch
from hosttune.engine.writer import Writer
from hosttune.errors import Exit, Incomplete, Level, Log, Refused
from hosttune.kinds import ALL_KINDS, LANE_KINDS, LOAN_KINDS, LOANS, SLOW_KINDS
from hosttune.layout.model import Lane, Layout, lent_under
from hosttune.ledger import Figures, LaneSummary, Ledger, Stamp
from hosttune.machine.ports import Machine
from hosttune.passes import refusals
from hosttune.passes.accepted import accept, last_accepted
from hosttune.passes.cooling import end_cooling, heat_survey
from hosttune.passes.kills import Kills
from hosttune.passes.loans import recall
from hosttune.passes.metrics import publish, target_figures
from hosttune.passes.pause import Pause, active_pauses, is_reverted, released_kinds, skipped_kinds
from hosttune.passes.recovery import Recovery
from hosttune.passes.report import Report
from hosttune.passes.request import DAEMON, Request, Surveyed, surveyed
from hosttune.passes.switching import record_heat, record_switches


def apply(machine: Machine, request: Request, log: Log, watch: WriteWatch | None = None) -> Report:
    """Changes are logged as they are made; failures are left to the caller."""
    with machine.state.lock():
        return Pass(machine, request, log, watch=watch).run()


def end_loans(machine: Machine, config_path: str, log: Log) -> Report:
    """The borrowers leave before this waits for the lock."""
    lent = recall(machine)
    if not (lent or _kinds_on_loan(Store(machine).ledger)):
        return Report((), machine.clock.now())
    with machine.state.lock():
        ending = Pass(machine, Request(config_path), log)
        ending.end_loans(lent)
        ending.store.save()
        return ending.report


class Pass:
    """Its caller holds the lock."""

    def __init__(
        self,
        machine: Machine,
        request: Request,
        log: Log,
        pause: Pause | None = None,
        watch: WriteWatch | None = None,
    ) -> None:
        """`pause` stands in for the operator's pause, whose file may not have been written."""
        self.machine, self.request, self.log = machine, request, log
        self.watch = watch
        self.is_prompted = request.container_ids is not None or request.follows_write
        self.store = Store(machine)
        self.store.spares_disk = request.is_step
        self.ledger = self.store.ledger
        self.pauses = active_pauses(machine)
        if pause:
            self.pauses = [pause, *(sweep for sweep in self.pauses if sweep.pid)]
        self.report = Report(self.pauses, machine.clock.now())
        self.writer = Writer(self.store, self.report, log, watch, self.is_prompted)

    def run(self) -> Report:
        request = self.request
        skipped = skipped_kinds(p for p in self.pauses if not (request.trial and p.pid))
        skipped -= released_kinds(self.pauses)  # a revert outranks a sweep
        if released_kinds(self.pauses) >= ALL_KINDS:
            request = replace(request, releases=True)
        elif self.pauses:
            # A lost ledger no longer says what was on loan.
            self.end_loans(recall(self.machine) if self.store.warning else EMPTY)
        end_cooling(self.ledger, (ALL_KINDS if request.is_daemons else request.kinds) - skipped)
        kills = Kills(self.machine, self.ledger)
        unread = self._recover(request, skipped)
        found = None if skipped >= ALL_KINDS else self._survey(request, skipped | unread)
        survey = found and found.survey
        if self.store.warning:
            self.writer.note(Level.WARNING, [self.store.warning])
        if found and survey:
            name_writers(
                self.machine, survey.plans, self.watch.outside_writes if self.watch else None
            )
            survey = reconcile(survey, self.writer)
            if is_reverted(self.pauses) and survey.context.container_ids is None:
                self._finish_revert(survey)
            self._take_stock(survey, found.config)
        if skipped & request.kinds and request.container_ids is None and not request.releases:
            self._cool(skipped)
        if self.watch:
            kept = {key for plan in (survey.plans if survey else ()) for key in plan.keep}
            written = {outcome.change.key for outcome in self.writer.outcomes}
            self.watch.follow(self.ledger.entries, kept, written)
        kills.record(self.log)
        self._finish()
        return self.report

    def end_loans(self, lent: CpuSet) -> None:
        """It writes nothing else, so it can run in a pause, and under the config that lent."""
        if not (kinds := LOAN_KINDS if lent else _kinds_on_loan(self.ledger)):
            return
        path = self.request.config_path
        request = Request(path, kinds, source=last_accepted(self.machine, path))
        try:
            survey = surveyed(self.machine, self.ledger, request).survey
        except Refused as refusal:
            recall(self.machine)
            what = f"lent cores may keep the borrower's cap: {refusal.problems[0]}"
            self.report.failures.append(Remark(LOANS, what))
            return
        for plan in survey.plans:
            plan.changes = [
                change
                for change in plan.changes
                if change.cause == LOAN
                or change.cpus & (lent_under(change.before.layout) if change.before else lent)
            ]
        self.writer.write_all(survey)
        self.ledger.applied |= {kind: survey.context.layout.stamp(kind) for kind in survey.kinds}

    def _finish_revert(self, survey: Survey) -> None:
        """What an earlier release has lifted goes back too, once all else has let go of it."""
        ledger = self.ledger
        kinds = survey.kinds - survey.unread_kinds
        lifted = {key: entry for key, entry in ledger.lifted.items() if key.kind in kinds}
        if lifted:
            ledger.lifted = {key: e for key, e in ledger.lifted.items() if key not in lifted}
            ledger.entries |= {key: e for key, e in lifted.items() if key not in ledger.entries}
            survey.named_kinds |= (kinds := frozenset(key.kind for key in lifted))
            again = survey.again(survey.context.layout, kinds)
            self.writer.write_all(again)
            self.report.failures += again.failures
        if ledger.header.forgot_found and self.report.lines:
            what = "no ledger says what hosttune first found, so caps, pins and limits are lifted"
            self.writer.note(Level.WARNING, [what])
        forgot_found = ledger.header.forgot_found and bool(ledger.entries)
        ledger.header = replace(ledger.header, profiles_on=(), forgot_found=forgot_found)

    def _take_stock(self, survey: Survey, config: Config | None) -> None:
        report = self.report
        report.context = survey.context
        report.failures[:0] = survey.failures
        if survey.context.container_ids is None:
            report.failures += survey.leftovers(
                survey.context.layout.released, self.writer.outcomes
            )
        self._remember(survey, config)
        for setting in survey.settings:
            report.tenants += setting.plan.tenants
            report.is_waiting |= setting.plan.is_waiting
            report.wants_events |= setting.wants_events
            report.cgroups_to_watch.update(setting.cgroups_to_watch)
            report.saw_docker_enforce |= setting.saw_docker_enforce

    def _cool(self, paused: frozenset[str]) -> None:
        if found := heat_survey(self.machine, self.ledger, self.request, paused):
            self._note(found)
            record_heat(found, self.ledger, self.report, self.log)
            self.writer.write_all(found.survey)
            self.report.kinds |= found.survey.kinds
            self.report.failures += found.survey.failures

    def _note(self, found: Surveyed) -> None:
        self.report.surveys.append(found)
        self.ledger.targets = target_figures(found.inputs) if found.inputs else {}

    def _recover(self, request: Request, skipped: frozenset[str]) -> frozenset[str]:
        """Returns the kinds that could not be read, and that this pass need not try again."""
        lost = ALL_KINDS if self.store.is_new else frozenset(self.ledger.header.lost)
        to_release = lost & request.kinds & released_kinds(self.pauses)
        to_keep = request.kinds.intersection(self.ledger.header.lost) - to_release - skipped
        if not (to_release or to_keep) or request.container_ids is not None:
            return frozenset()
        self.ledger.header = replace(self.ledger.header, forgot_found=True)
        if to_keep:
            Recovery(self.machine, self.ledger, is_certain=False).keep(request.config_path, to_keep)
        recovery = Recovery(self.machine, self.ledger, is_certain=not self.store.is_new)
        if to_release:
            recovery.release(request.config_path, to_release)
        self.report.failures += recovery.failures
        return recovery.unread

    def _survey(self, request: Request, skipped: frozenset[str]) -> Surveyed:
        try:
            found = surveyed(self.machine, self.ledger, request, self.pauses, skipped)
        except Refused as refusal:
            if not request.trial:
                self._record_refusal(refusal)
            raise
        self.report.kinds, self.report.refusal = found.survey.kinds, found.refusal
        self.store.spares_disk &= found.survey.kinds < ALL_KINDS  # an edit is more than a step
        self._note(found)
        if config := found.config:
            self.report.config_hash = config.digest
            self._accept(found, config)
            if (config.profiles or self.ledger.header.profiles) and not request.trial:
                record_switches(found, self.ledger, self.report, self.log)
        return found

    def _accept(self, found: Surveyed, config: Config) -> None:
        ledger, path = self.ledger, self.request.config_path
        is_judged = (
            ledger.has_accepted(config.digest) or config.kinds & SLOW_KINDS <= found.survey.kinds
        )
        ledger.header = replace(
            ledger.header,
            validated=validation_mark(config.digest),
            unfinished="" if is_judged else config.digest,
            metrics=config.metrics,
            forgets_usage=not config.remember_usage,
        )
        if found.refusal:
            refusals.begin(self.machine, ledger, self.request, found.refusal, self.log, True)
        elif is_judged and self.request.source is None:
            refusals.end(self.machine, ledger, path, self.log)
            with suppress(Incomplete):  # without the copy, a refusal only sets nothing
                accept(self.machine, ledger, path, config.source)

    def _remember(self, survey: Survey, config: Config | None) -> None:
        ledger, layout = self.ledger, survey.context.layout
        # A sweep's step is not the config, so the way back from it is an edit, not new hardware.
        for kind in survey.kinds if self.request.trial else ():
            ledger.applied.pop(kind, None)
        if survey.context.container_ids is not None or self.request.trial:
            return
        if survey.kinds and config and config.digest != ledger.header.kept:
            keep_config(self.machine, self.log, config, ledger, self.report)
        for kind in survey.kinds:
            ledger.applied[kind] = layout.stamp(kind)
            ledger.failures[kind] = sum(failure.kind == kind for failure in self.report.failures)
        if config and layout.is_placed:
            adopted = survey.kinds - survey.unread_kinds - layout.released
            lost = tuple(kind for kind in ledger.header.lost if kind not in adopted)
            ledger.header = replace(ledger.header, lost=lost)
        # A deferred lift means that tenants are still in the lanes as they were.
        lags = not layout.is_waiting and any(
            outcome.result is Result.DEFERRED and outcome.change.phase is Phase.LIFT
            for outcome in self.writer.outcomes
        )
        settled = survey.kinds if layout.is_placed and not lags else survey.kinds - LANE_KINDS
        figures = ledger.figures | {kind: _figures(survey, kind) for kind in settled}
        ledger.figures = {kind: own for kind, own in figures.items() if own}
        # Releasing some kinds reads no config, and leaves the lanes in force for the others.
        if settled & LANE_KINDS and (config or settled >= LANE_KINDS):
            ledger.lanes = _lanes_in_force(ledger, layout)

    def _finish(self) -> None:
        request, ledger = self.request, self.ledger
        is_periodic = request.runner == DAEMON and not (self.is_prompted or request.is_step)
        is_stamped = is_periodic or (request.kinds == ALL_KINDS and not request.releases)
        if is_stamped:
            has_failed = any(ledger.failures.values()) or any(p.damage for p in self.pauses)
            code = Exit.INCOMPLETE if has_failed else Exit.OK
            code = Exit.REFUSED if self.report.refusal else code
            ledger.passes[request.runner] = Stamp(self.machine.clock.now(), int(code))
        self.store.save()
        if self.store.error:
            self.report.failures.append(Remark(STATE, self.store.error))
        is_narrow = request.container_ids is not None or self.store.spares_disk
        if not is_narrow or any(line.change.cause == DRIFT for line in self.report.lines):
            self._publish(ledger)

    def _record_refusal(self, refusal: Refused) -> None:
        store = Store(self.machine)  # without what the survey had noted so far
        if store.is_new and not os.path.lexists(self.request.config_path):
            return  # a ledger would tell the units that this host was once configured
        ledger = store.ledger
        is_news = refusals.begin(self.machine, ledger, self.request, refusal, self.log, False)
        if is_news or ledger.header.metrics:
            ledger.passes[self.request.runner] = Stamp(self.report.time, int(Exit.REFUSED))
            store.save()  # or the other runner's next pass would publish the old outcome
            self._publish(ledger)

    def _publish(self, ledger: Ledger) -> None:
        try:
            publish(self.machine, ledger, self.pauses)
        except Incomplete as error:
            self.report.failures.append(Remark(STATE, str(error)))


def _kinds_on_loan(ledger: Ledger) -> frozenset[str]:
    entries = ledger.entries.items()
    return frozenset(
        key.kind
        for key, e in entries
        if key.kind == LOANS or e.pending == LOAN or lent_under(e.layout)
    )


def _lanes_in_force(ledger: Ledger, layout: Layout) -> dict[str, LaneSummary]:
    """While an edit waits, a lane that it removes may still have tenants."""
    taken = CpuSet.union(lane.cpus for lane in layout.lanes)
    left = {n: ln for n, ln in ledger.lanes.items() if layout.is_waiting and not ln.cpus & taken}
    return left | {lane.name: _summary(lane) for lane in layout.lanes}


def _summary(lane: Lane) -> LaneSummary:
    keys = tuple(key for key in lane.settings if lane.value(key) is not None)
    return LaneSummary(lane.cpus, len(lane.cores), lane.offline, keys)


def _figures(survey: Survey, kind: str) -> Figures:
    figures: Figures = {}
    for setting in (each for each in survey.settings if each.kind == kind):
        for metric, label, value in setting.figures():
            figures.setdefault(metric.name, {})[label] = float(value)
    return figures

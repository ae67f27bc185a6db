"""The host in a sweep's hands: validating the steps, the pause, each step's pass, the way back."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace

from hosttune.advice.sweep.targets import STEPS_PLACE, Setting, Target
from hosttune.config.load import digest_of, parse_config, read_config, validation_mark
from hosttune.config.when import CPU as CPU_SENSOR
from hosttune.config.when import GPU as GPU_SENSOR
from hosttune.engine.results import remark_lines
from hosttune.engine.store import Store
from hosttune.errors import HosttuneError, Incomplete, Level, Log, Problem, Refused
from hosttune.machine.ports import MAX_CLOCK, POWER_LIMIT, Machine
from hosttune.passes.apply import Pass, apply
from hosttune.passes.inputs import chosen_caps, inputs_now
from hosttune.passes.pause import (
    SWEEP_PATH,
    active_pauses,
    sweep_pause,
    write_pause,
)
from hosttune.passes.preview import preview
from hosttune.passes.report import Report
from hosttune.passes.request import Request
from hosttune.policy.steps import Inputs, Trial
from hosttune.profiles.moment import Moment
from hosttune.quantities import format_frequency, format_power


def require_no_pause(machine: Machine) -> None:
    for pause in active_pauses(machine):
        if pause.pid:
            raise Refused(f"a sweep is running already (process {pause.pid})", "wait for it to end")
        raise Refused(
            f"hosttune is {pause.describe(machine.clock.now())}", "`hosttune resume` first"
        )


class SweptHost:
    def __init__(self, machine: Machine, config_path: str, target: Target, log: Log) -> None:
        self.machine, self.config_path, self.target, self.log = machine, config_path, target, log
        self.text = read_config(config_path)
        ledger = Store(machine).ledger
        is_valid = ledger.header.validated == validation_mark(digest_of(self.text))
        self.config = parse_config(self.text, config_path, is_valid)
        self.profiles_on = inputs_now(machine, self.config, ledger).profiles_on

    def validate(self, settings: Sequence[Setting]) -> None:
        """Writes nothing, and refuses all the wrong steps together."""
        kinds = frozenset({self.target.paused_kind})
        # What is wrong without the sweep, such as another card that is lost, is not a step's fault.
        standing = set(preview(self.machine, Request(self.config_path, kinds))[0].errors)
        problems: list[Problem] = []
        for setting in settings:
            try:
                report, _ = preview(self.machine, replace(self._request(setting), kinds=kinds))
                found = [Problem(error) for error in report.errors if error not in standing]
            except Refused as refusal:
                found = [*refusal.problems]
            for problem in found:
                where = "" if problem.place in (None, STEPS_PLACE) else f"{problem.place}: "
                problems.append(Problem(f"step {setting.text}: {where}{problem.what}", problem.fix))
        if problems:
            raise Refused(problems)

    def take(self) -> None:
        with self.machine.state.lock():
            require_no_pause(self.machine)
            write_pause(
                self.machine, sweep_pause(self.machine, self.target.paused_kind, os.getpid())
            )

    def require_undisturbed(self) -> None:
        """An operator's word, or a new config, outranks the sweep and spoils its step."""
        for pause in active_pauses(self.machine):
            if not pause.pid:
                raise Incomplete(f"`hosttune {pause.command}` was run")
        try:
            is_same = read_config(self.config_path) == self.text
        except Refused:
            is_same = False
        if not is_same:
            raise Incomplete("the config was changed")
        self._require_cool(unread=(CPU_SENSOR, GPU_SENSOR))  # the daemon watches the sensors

    def _require_cool(self, unread: Collection[str] = ()) -> None:
        """Heat outranks a sweep, and would lower a step without the results showing it."""
        kind, chosen = self.target.paused_kind, chosen_caps(self.machine, self.config)
        for entry in Inputs(self.config, self.profiles_on, chosen=chosen).slowed:
            if entry.kind == kind:
                fix = "to sweep past a target, first switch on a profile that lifts it with `none`"
                raise Incomplete(f"keep_below is slowing {entry.name}", fix)
        if profiles := [p.name for p in self.config.profiles if p.heat and kind in p.kinds]:
            moment = Moment(self.machine, self.config, Store(self.machine).ledger, unread=unread)
            for name in (name for name in profiles if name in moment.on):
                fix = f"let it cool, or first run `hosttune profile off {name} 1h`"
                raise Incomplete(f"the heat profile {name} is on", fix)

    def set(self, setting: Setting) -> int:
        """Returns the limit that is then in force."""
        self.require_undisturbed()
        self._require_cool()
        report = apply(self.machine, self._request(setting), self.log)
        reading = self.target.read_back(setting)
        limit, is_low, is_high = reading.limit, reading.is_low, reading.is_high
        reads = (format_power if setting.key == POWER_LIMIT else format_frequency)(limit)
        # A ceiling on a card's clock cannot be read back, so only the pass can tell of it.
        if is_high or ((is_low or setting.key == MAX_CLOCK) and self._errors(report)):
            facts = [f"it reads back as {reads}"] if is_high or is_low else []
            reasons = "; ".join([*facts, *self._errors(report)])
            raise Incomplete(f"it could not be set: {reasons}")
        for error in report.errors:
            self.log(Level.WARNING, f"warning: {error}")
        if is_low:
            self.log(Level.WARNING, f"warning: step {setting.text} is held down at {reads}")
        return limit

    def give_back(self) -> list[str]:
        """Ends the pause, and applies the config. Returns what went wrong."""
        try:
            with self.machine.state.lock():
                self.machine.state.remove(SWEEP_PATH)
                return self._errors(self._restore())
        except HosttuneError as error:
            return [f"the config's values may not be back: {error}; run `hosttune apply`"]

    def _restore(self) -> Report:
        request = Request(self.config_path, self.target.pass_kinds)
        # An operator's pause must not hold the step in force, since that may be no limit at all.
        pause = next((each for each in active_pauses(self.machine) if not each.pid), None)
        if pause:
            skipped = (kind for kind in pause.skipped if kind != self.target.paused_kind)
            pause = replace(pause, skipped=tuple(skipped))
        try:
            data = read_config(self.config_path)
            if data != self.text:
                preview(self.machine, request)
        except Refused:
            # No later pass will take this file either, so the step would stay for good.
            self.log(Level.WARNING, "warning: the config is now refused; restoring the earlier one")
            request = replace(request, source=self.text)
        return Pass(self.machine, request, self.log, pause).run()

    def _request(self, setting: Setting) -> Request:
        trial = Trial(setting.text, self.target.patch(setting), self.profiles_on)
        return Request(self.config_path, self.target.pass_kinds, trial=trial, source=self.text)

    def _errors(self, report: Report) -> list[str]:
        return remark_lines(f for f in report.failures if f.kind == self.target.paused_kind)

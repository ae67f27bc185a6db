"""The host in a sweep's hands: validating the steps, the pause, each step's pass, the way back."""

import os
import tempfile
from collections.abc import Sequence

from hosttune.config.load import digest_of, parse_config, read_config, validation_mark
from hosttune.config.model import Config
from hosttune.engine.apply import Pass, apply
from hosttune.engine.inputs import in_force
from hosttune.engine.pause import (
    SWEEP_PATH,
    active_pauses,
    released_kinds,
    skipped_kinds,
    sweep_pause,
    write_pause,
)
from hosttune.engine.preview import preview
from hosttune.engine.report import Log, Report, remark_lines
from hosttune.engine.store import Store
from hosttune.engine.survey import Request
from hosttune.errors import HosttuneError, Incomplete, Level, Problem, Refused
from hosttune.machine.ports import Machine
from hosttune.quantities import format_frequency, format_power
from hosttune.sweep.model import CPU
from hosttune.sweep.targets import STEPS_PLACE, Setting, Target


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
        # Profiles stay as they are now, or the steps could not be compared.
        self.config = in_force(machine, parse_config(self.text, config_path, is_valid), ledger)

    def validate(self, settings: Sequence[Setting]) -> None:
        """Writes nothing, and refuses all the wrong steps together."""
        kinds = frozenset({self.target.paused_kind})
        # What is wrong without the sweep, such as another card that is lost, is not a step's fault.
        standing = set(preview(self.machine, Request(self.config_path, kinds))[0].errors)
        problems: list[Problem] = []
        for setting in settings:
            try:
                report, _ = preview(self.machine, self._request(setting)._replace(kinds=kinds))
                found = [Problem(error) for error in report.errors if error not in standing]
            except Refused as refusal:
                found = [*refusal.problems]
            for what, fix, place in found:
                where = "" if place in (None, STEPS_PLACE) else f"{place}: "
                problems.append(Problem(f"step {setting.text}: {where}{what}", fix))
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

    def set(self, setting: Setting) -> int:
        """Returns the limit that is then in force."""
        self.require_undisturbed()
        report = apply(self.machine, self._request(setting), self.log)
        limit, is_low, is_high = self.target.read_back(setting)
        reads = (format_frequency if self.target.kind == CPU else format_power)(limit)
        if is_high or (is_low and self._errors(report)):
            reasons = "; ".join([f"it reads back as {reads}", *self._errors(report)])
            raise Incomplete(f"it could not be set: {reasons}")
        for error in report.errors:
            self.log(Level.WARNING, f"warning: {error}")
        if is_low:
            self.log(Level.WARNING, f"warning: step {setting.text} is held down at {reads}")
        return limit

    def give_back(self) -> list[str]:
        """Ends the pause, and applies the config. Returns what went wrong."""
        kind = self.target.paused_kind
        try:
            with self.machine.state.lock():
                self.machine.state.remove(SWEEP_PATH)
                report = self._restore()
                if kind in skipped_kinds(report.pauses) - released_kinds(report.pauses):
                    return [
                        "hosttune is paused, so the step stays in force until `hosttune resume`"
                    ]
                return self._errors(report)
        except HosttuneError as error:
            return [f"the config's values may not be back: {error}; run `hosttune apply`"]

    def _restore(self) -> Report:
        request = Request(self.config_path, self.target.pass_kinds)
        try:
            data = read_config(self.config_path)
            if data != self.text:
                preview(self.machine, request)
        except Refused:
            # No later pass will take this file either, so the step would stay for good.
            self.log(Level.WARNING, "warning: the config is now refused; restoring the earlier one")
            with tempfile.NamedTemporaryFile(suffix=".yaml") as copy:
                copy.write(self.text)
                copy.flush()
                request = request._replace(config_path=copy.name)
                return Pass(self.machine, request, self.log).run()
        return Pass(self.machine, request, self.log).run()

    def _request(self, setting: Setting) -> Request:
        def adjust(_: Config) -> Config:
            # With a digest of its own, a step and the way back from it count as edits.
            edited = self.target.edit(self.config, setting)
            return edited._replace(digest=f"{edited.digest} sweep {setting.text}")

        return Request(self.config_path, self.target.pass_kinds, adjust=adjust)

    def _errors(self, report: Report) -> list[str]:
        return remark_lines(f for f in report.failures if f.kind == self.target.paused_kind)

"""What a sweep says and saves, while it runs and at its end."""

import sys
from collections.abc import Sequence
from contextlib import suppress

from hosttune.advice.sweep import plot, saved
from hosttune.advice.sweep.model import Sweep
from hosttune.cli.output import log, print_json, say
from hosttune.cli.stops import StopSignals
from hosttune.cli.sweep_text import Named, result_lines, run_line
from hosttune.errors import Exit, Incomplete, Level


class Reporter:
    def __init__(self, output: str, save_path: str | None, plot_path: str | None) -> None:
        self.output, self.save_path, self.plot_path = output, save_path, plot_path
        self.stops = StopSignals()
        self.unsaved: str | None = None
        if save_path is not None:
            saved.require_writable(save_path)
        if plot_path is not None:
            plot.require_plottable(plot_path)

    def log(self, level: Level, line: str) -> None:
        with suppress(OSError):  # a terminal that has hung up must not stop the way back
            log(level, line)

    def echo(self, output: bytes) -> None:
        sys.stderr.buffer.write(output)
        sys.stderr.buffer.flush()

    def run_finished(self, sweep: Sweep) -> None:
        self._save(sweep)
        self.log(Level.INFO, run_line(sweep))
        if self.unsaved:
            self.log(Level.WARNING, f"warning: {self.unsaved}")

    def reason_to_stop(self) -> str | None:
        return self.stops.reason()

    def cleaning_up(self) -> None:
        self.stops.ignore()

    def finish(self, sweep: Sweep, failures: Sequence[str]) -> int:
        errors = [f"the sweep stopped at {sweep.stopped}"] if sweep.stopped else []
        errors += failures
        if sweep.steps:  # with nothing to show, an earlier file of that name is worth more
            self._save(sweep)
            if self.unsaved:
                errors.append(self.unsaved)
            try:
                draw(self.plot_path, [(f"{sweep.kind} {sweep.target}", sweep)])
            except Incomplete as error:
                errors.append(str(error))
        code = self.stops.exit_code or int(Exit.INCOMPLETE if errors else Exit.OK)
        if self.output == "json":
            fields = saved.document(sweep) | {"exit_code": code, "failures": errors}
            print_json(sweep.config_hash, fields)
        elif sweep.steps:
            for line in result_lines(sweep):
                say(line)
        for line in errors:
            self.log(Level.ERROR, f"error: {line}")
        return code

    def _save(self, sweep: Sweep) -> None:
        try:
            if self.save_path is not None:
                saved.save(self.save_path, sweep)
            self.unsaved = None
        except Incomplete as error:
            self.unsaved = str(error)


def draw(path: str | None, sweeps: Named) -> None:
    if path is None:
        return
    drawable = []
    for name, sweep in sweeps:
        if plot.curve(sweep):
            drawable.append((name, sweep))
        else:
            log(Level.WARNING, f"warning: {name} is not plotted: its power or speed is missing")
    if drawable:
        plot.draw(path, drawable)

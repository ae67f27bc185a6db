"""`hosttune apply` with no option, as the timer runs it. With nothing to parse, it skips click."""

import os

from hosttune.cli.lifetime import imports_are_done
from hosttune.cli.output import log
from hosttune.cli.reports import finish_apply, warn_of_other_config
from hosttune.config import CONFIG_VARIABLE, DEFAULT_CONFIG
from hosttune.engine.apply import apply
from hosttune.engine.survey import Request
from hosttune.errors import Exit
from hosttune.machine.live import LiveMachine


def command() -> Exit:
    imports_are_done()
    request = Request(os.environ.get(CONFIG_VARIABLE) or DEFAULT_CONFIG)
    machine = LiveMachine()
    report = apply(machine, request, log)
    if report.lines:  # where nothing changed, there is nothing for the units to undo
        warn_of_other_config(machine, request.config_path, report)
    return finish_apply(report, "text")

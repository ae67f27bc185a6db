"""`hosttune apply` with no option, as the timer runs it. With nothing to parse, it skips click."""

import os
from contextlib import suppress

from hosttune.cli.lifetime import imports_are_done
from hosttune.cli.output import log
from hosttune.config import CONFIG_VARIABLE, DEFAULT_CONFIG
from hosttune.errors import Exit
from hosttune.machine.live import LiveMachine

_SNIFFED_BYTES = 1 << 16


def command() -> Exit:
    config_path = os.environ.get(CONFIG_VARIABLE) or DEFAULT_CONFIG
    machine = LiveMachine()
    with machine.lock_with_head_start(expects_gpus=_seems_to_set_gpus(config_path)):
        # These are most of the imports, and the children work beside them.
        from hosttune.cli.reports import finish_apply, warn_of_other_config
        from hosttune.engine.apply import Pass
        from hosttune.engine.survey import Request

        imports_are_done()
        report = Pass(machine, Request(config_path), log).run()
    if report.lines:  # where nothing changed, there is nothing for the units to undo
        warn_of_other_config(machine, config_path, report)
    return finish_apply(report, "text")


def _seems_to_set_gpus(config_path: str) -> bool:
    """A guess from before YAML is imported. A wrong one costs only time."""
    if os.path.isfile(config_path):  # a pipe can be read only once
        with suppress(OSError), open(config_path, "rb") as file:
            return b"\ngpus:" in b"\n" + file.read(_SNIFFED_BYTES)
    return False

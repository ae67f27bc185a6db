"""Fills in the shipped unit files with the program and the config that they are to run."""

import re
from collections.abc import Sequence
from pathlib import Path

from hosttune.config import DEFAULT_CONFIG
from hosttune.data import FOLDER
from hosttune.errors import Refused, quoted

EARLY, SERVICE = "hosttune-early.service", "hosttune.service"
TIMER, DAEMON = "hosttune.timer", "hosttune-daemon.service"
UNITS = (EARLY, SERVICE, TIMER, DAEMON)

PACKAGED_PROGRAM = "/usr/bin/hosttune"


def render_unit(name: str, command: Sequence[str], config_path: str) -> str:
    """The text of one unit file. `config_path` must be absolute."""
    for word in (*command, config_path):
        if not word.isprintable() or word != word.strip() or word.endswith("\\"):
            raise Refused(f"the path {quoted(word)} cannot stand in a unit file", "rename it")
    # systemd expands $ in the arguments, and not in the program's own path.
    program = " ".join([_quote(command[0]), *(_argument(word) for word in command[1:])])
    option = "" if config_path == DEFAULT_CONFIG else f" -c {_argument(config_path)}"
    lines = []
    for line in Path(FOLDER, name).read_text(encoding="utf-8").splitlines():
        key, _, value = line.partition("=")
        if key in ("ExecStart", "ExecStopPost"):
            line = f"{key}={program}{value.removeprefix(PACKAGED_PROGRAM)}{option}"
        elif key == "ConditionPathExists":
            line = line.replace(DEFAULT_CONFIG, config_path.replace("%", "%%"))
        lines.append(line + "\n")
    return "".join(lines)


def _argument(word: str) -> str:
    return _quote(word.replace("$", "$$"))


def _quote(word: str) -> str:
    if re.fullmatch(r"[\w./+-]+", word, re.ASCII):
        return word
    return '"' + re.sub(r'([\\"])', r"\\\1", word).replace("%", "%%") + '"'

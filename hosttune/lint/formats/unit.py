"""systemd units and drop-ins, system.conf, and Podman's Quadlet files."""

import re

from hosttune.lint.formats import script
from hosttune.lint.scan import Scan, Use
from hosttune.lint.settings import NAMES
from hosttune.lint.text import Text
from hosttune.lint.variables import EVERY_NAME, Scope
from hosttune.machine import unit_sources

_PREFIXES = re.compile(rf"[{re.escape(unit_sources.COMMAND_PREFIXES)}]*(?=[\w/])")
_VARIABLE = re.compile(r""""(\w+)=([^"]*)"|'(\w+)=([^']*)'|(?<!\S)(\w+)=("[^"]*"|'[^']*'|\S*)""")


def read(text: Text, scope: Scope, scan: Scan) -> None:
    if not scope.parent:
        scope.traits.exported.add(EVERY_NAME)
    for assignment in unit_sources.assignments_in(text.chars):
        key = assignment["key"]
        value = text.group(assignment, "value").replace(unit_sources.CONTINUATION, " ")
        if key in NAMES:
            scan.uses.append(Use(NAMES[key], value.split(r"\s[#;]")[0].unquote(), scope))
        elif key in ("Environment", "DefaultEnvironment"):
            for match in _VARIABLE.finditer(value.chars):
                last = match.lastindex or 0
                scan.declare(match[last - 1], value.group(match, last).unquote(), scope)
        elif key == "EnvironmentFile":
            scan.included.add(unit_sources.optional_path(value.chars))
        elif key.startswith("Exec") or key == "PodmanArgs":
            prefixes = _PREFIXES.match(value.chars) if key.startswith("Exec") else None
            script.read(value.cut(prefixes.end() if prefixes else 0), scope.child(), scan)

"""systemd units and drop-ins, system.conf, and Podman's Quadlet files."""

import re

from hosttune.lint.formats import script
from hosttune.lint.scan import Scan, Use
from hosttune.lint.settings import NAMES
from hosttune.lint.text import Text
from hosttune.lint.variables import Scope

_ENTRY = re.compile(r"\s*(\w+)\s*=\s*")
_VARIABLE = re.compile(r""""(\w+)=([^"]*)"|'(\w+)=([^']*)'|(?<!\S)(\w+)=("[^"]*"|'[^']*'|\S*)""")


def read(text: Text, scope: Scope, scan: Scan) -> None:
    # systemd drops comment lines before it joins continued ones.
    for line in text.replace(r"(?m)^[ \t]*[#;].*\n?").replace(r"\\\n", " ").lines():
        entry = _ENTRY.match(line.chars)
        if not entry:
            continue
        key, value = entry[1], line.cut(entry.end())
        if key in NAMES:
            scan.uses.append(Use(NAMES[key], value.split(r"\s[#;]")[0].unquote(), scope))
        elif key in ("Environment", "DefaultEnvironment"):
            for match in _VARIABLE.finditer(value.chars):
                last = match.lastindex or 0
                scan.declare(match[last - 1], value.group(match, last).unquote(), scope)
        elif key == "EnvironmentFile":
            scan.included.add(value.chars.strip().lstrip("-"))
        elif key.startswith("Exec") or key == "PodmanArgs":
            prefixes = re.match(r"[-@:+!|]*(?=[\w/])|", value.chars) if key[0] == "E" else None
            script.read(value.cut(prefixes.end() if prefixes else 0), scope.child(), scan)

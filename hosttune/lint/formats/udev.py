"""udev rules, which run commands and write to a device's files."""

import re

from hosttune.lint.formats import script
from hosttune.lint.scan import Scan, Write
from hosttune.lint.text import Text
from hosttune.lint.variables import Scope

_PAIR = re.compile(
    r"(?<!\w)(?P<key>[A-Z]+)(?:\{(?P<attribute>[^{}]*)\})?\s*(?P<operator>[-=!+:]?=)\s*"
    r'e?"(?P<value>[^"\\]*(?:\\.[^"\\]*)*)"'
)


def read(text: Text, scope: Scope, scan: Scan) -> None:
    for rule in text.replace(r"(?m)^[ \t]*#.*\n?").replace(r"\\\n").lines():
        for pair in _PAIR.finditer(rule.chars):
            key, value = pair["key"], rule.group(pair, "value").replace(r'\\(?=")')
            assigns = pair["operator"] in ("=", "+=", ":=")
            if key == "PROGRAM" or (key in ("RUN", "IMPORT") and assigns):
                script.read(value, scope.child(), scan)
            elif key == "ATTR" and assigns and pair["attribute"]:
                scan.writes.append(Write(rule.group(pair, "attribute"), value, scope))

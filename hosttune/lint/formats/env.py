"""Env files, where a value runs to the end of its line, quoted or not."""

import re

from hosttune.lint.formats import script
from hosttune.lint.scan import Scan
from hosttune.lint.text import Text
from hosttune.lint.variables import Scope

_ENTRY = re.compile(
    r"""^[ \t]*(?:(?P<export>export[ \t]+)?(?P<name>[\w.]+)[ \t]*=[ \t]*"""
    r"""(?:"(?P<double>[^"\\]*(?:\\[\s\S][^"\\]*)*)"|'(?P<single>[^']*)'|(?P<bare>.*))"""
    r"""|(?P<other>[^#\s].*))""",
    re.MULTILINE,
)


def read(text: Text, scope: Scope, scan: Scan) -> None:
    for entry in _ENTRY.finditer(text.chars):
        value = text.group(entry, entry.lastgroup or 0)
        if entry.lastgroup == "other":  # A file that a shell sources may also hold commands.
            script.read_string(value, scope, scan)
            continue
        if entry.lastgroup == "bare":
            value = value.split(r"(?:^|\s)#")[0]
        if entry["export"]:
            scope.traits.exported.add(entry["name"])
        scan.declare(entry["name"], value, scope, overrides=True)

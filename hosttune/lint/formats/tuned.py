"""tuned's profiles, and the files of variables that they include."""

import re

from hosttune.lint import settings
from hosttune.lint.scan import Scan, Use, Write
from hosttune.lint.text import Text
from hosttune.lint.variables import Scope

_LINE = re.compile(r"\s*(?:\[(?P<section>[^\]]*)\]|(?P<key>[^\s#;=]+)\s*=(?P<value>[^#]*))")
_CPULIST_FUNCTION = re.compile(r"\$\{f:cpulist\w*:(\$\{\w+\}|[^${}]+)\}")
# The rule's own priority, the policy and the threads' priority come before the mask.
_GROUP_MASK = re.compile(r"(?:[^:]*:){3}([^:]+):")


def read(text: Text, scope: Scope, scan: Scan) -> None:
    section = "variables"  # A file of variables has no heading.
    for line in text.lines():
        if not (match := _LINE.match(line.chars)):
            continue
        if not match["key"]:
            section = match["section"]
        elif section != "main":
            key, value = line.group(match, "key").unquote(), line.group(match, "value").unquote()
            if section == "variables" and key.chars == "include":
                scan.included.add(value.chars)
            elif section == "variables":
                scope.declare(key.chars, value)
            _read_pair(key, value, scope, scan)


def _read_pair(key: Text, value: Text, scope: Scope, scan: Scan) -> None:
    name = key.chars
    if name in settings.TUNED_KEYS:
        scan.uses.append(Use(settings.TUNED_KEYS[name], value, scope))
    elif name.startswith("/"):
        scan.writes.append(Write(key, value, scope))
    elif name.startswith("cmdline"):
        scan.kernel_arguments(value, scope)
    elif name.startswith("cgroup."):
        scan.uses.append(Use(settings.TUNED_CGROUP, value, scope))
    elif name.startswith("group.") and (mask := _GROUP_MASK.match(value.chars)):
        scan.uses.append(Use(settings.TUNED_GROUP, value.group(mask, 1), scope))
    for call in _CPULIST_FUNCTION.finditer(value.chars):
        scan.uses.append(Use(settings.TUNED_FUNCTION, value.group(call, 1), scope))

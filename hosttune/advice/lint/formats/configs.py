"""The host's config files: env files, units, udev rules, tuned profiles and guests."""

import re

from hosttune.advice.lint import settings
from hosttune.advice.lint.formats import script
from hosttune.advice.lint.limits import LARGEST_UNIT
from hosttune.advice.lint.scan import Scan, Use, Write
from hosttune.advice.lint.text import Text
from hosttune.advice.lint.variables import EVERY_NAME, Scope
from hosttune.machine import unit_sources

_ENV_ENTRY = re.compile(
    r"""^[ \t]*(?:(?P<export>export[ \t]+)?(?P<name>[\w.]+)[ \t]*=[ \t]*"""
    r"""(?:"(?P<double>[^"\\]*(?:\\[\s\S][^"\\]*)*)"|'(?P<single>[^']*)'|(?P<bare>.*))"""
    r"""|(?P<other>[^#\s].*))""",
    re.MULTILINE,
)
_EXEC_PREFIXES = re.compile(rf"[{re.escape(unit_sources.COMMAND_PREFIXES)}]*(?=[\w/])")
_ASSIGNMENT = re.compile(r""""(\w+)=([^"]*)"|'(\w+)=([^']*)'|(?<!\S)(\w+)=("[^"]*"|'[^']*'|\S*)""")
_UDEV_PAIR = re.compile(
    r"(?<!\w)(?P<key>[A-Z]+)(?:\{(?P<attribute>[^{}]*)\})?\s*(?P<operator>[-=!+:]?=)\s*"
    r'e?"(?P<value>[^"\\]*(?:\\.[^"\\]*)*)"'
)
# In tmpfiles.d, the mode, the user, the group and the age stand between the path and the content.
_BOOT_WRITES = (
    re.compile(r"^[ \t]*w[+!-]*[ \t]+(\S+)(?:[ \t]+\S+){4}[ \t]+([^#\n]+)", re.MULTILINE),
    re.compile(r"^[ \t]*(\w+/[^\s=]+)[ \t]*=([^#\n]+)", re.MULTILINE),
)
_TUNED_LINE = re.compile(r"\s*(?:\[(?P<section>[^\]]*)\]|(?P<key>[^\s#;=]+)\s*=(?P<value>[^#]*))")
_CPULIST_FUNCTION = re.compile(r"\$\{f:cpulist\w*:(\$\{\w+\}|[^${}]+)\}")
# The rule's own priority, the policy and the threads' priority come before the mask.
_GROUP_MASK = re.compile(r"(?:[^:]*:){3}([^:]+):")
# An XML library would refuse a template or a fragment, and would not say where a value stands.
_LIBVIRT_MARKUP = re.compile(
    r"<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:\]\]>|\Z)"
    r"""|<(?P<element>\w+)\s(?:[^<>]*?\s)?cpuset\s*=\s*(?P<value>"[^"<]*"|'[^'<]*')""",
    re.DOTALL,
)
_GUEST_ENTRY = re.compile(r"^[ \t]*([\w.]+)[ \t]*[=:][ \t]*([^#\n]*)", re.MULTILINE)


def read_env(text: Text, scope: Scope, scan: Scan) -> None:
    """A value runs to the end of its line, quoted or not."""
    for entry in _ENV_ENTRY.finditer(text.chars):
        value = text.group(entry, entry.lastgroup or 0)
        if entry.lastgroup == "other":  # A file that a shell sources may also hold commands.
            script.read_string(value, scope, scan)
            continue
        if entry.lastgroup == "bare":
            value = value.split(r"(?:^|\s)#")[0]
        if entry["export"]:
            scope.facts.exported.add(entry["name"])
        scan.declare(entry["name"], value, scope, overrides=True)


def read_unit(text: Text, scope: Scope, scan: Scan) -> None:
    """systemd units and drop-ins, system.conf, and Podman's Quadlet files."""
    if len(text.chars) > LARGEST_UNIT:
        scan.limits_met.add(f"it holds a unit of over {LARGEST_UNIT >> 20} MiB")
        return
    if not scope.parent:
        scope.facts.exported.add(EVERY_NAME)
    for assignment in unit_sources.assignments_in(text.chars):
        key = assignment["key"]
        value = text.group(assignment, "value").replace(unit_sources.CONTINUATION, " ")
        if key in settings.NAMES:
            scan.uses.append(Use(settings.NAMES[key], value.split(r"\s[#;]")[0].unquote(), scope))
        elif key in ("Environment", "DefaultEnvironment"):
            for match in _ASSIGNMENT.finditer(value.chars):
                last = match.lastindex or 0
                scan.declare(match[last - 1], value.group(match, last).unquote(), scope)
        elif key == "EnvironmentFile":
            scan.included.add(unit_sources.optional_path(value.chars))
        elif key.startswith("Exec") or key == "PodmanArgs":
            prefixes = _EXEC_PREFIXES.match(value.chars) if key.startswith("Exec") else None
            script.read(value.cut(prefixes.end() if prefixes else 0), scope.child(), scan)


def read_udev(text: Text, scope: Scope, scan: Scan) -> None:
    for rule in text.replace(r"(?m)^[ \t]*#.*\n?").replace(r"\\\n").lines():
        for pair in _UDEV_PAIR.finditer(rule.chars):
            key, value = pair["key"], rule.group(pair, "value").replace(r'\\(?=")')
            assigns = pair["operator"] in ("=", "+=", ":=")
            if key == "PROGRAM" or (key in ("RUN", "IMPORT") and assigns):
                script.read(value, scope.child(), scan)
            elif key == "ATTR" and assigns and pair["attribute"]:
                scan.writes.append(Write(rule.group(pair, "attribute"), value, scope))


def read_sysfs(text: Text, scope: Scope, scan: Scan) -> None:
    """Lists of files to write at boot: systemd's tmpfiles.d, and sysfsutils' sysfs.conf."""
    for pattern in _BOOT_WRITES:
        for match in pattern.finditer(text.chars):
            scan.writes.append(Write(text.group(match, 1), text.group(match, 2).unquote(), scope))


def read_tuned(text: Text, scope: Scope, scan: Scan) -> None:
    section = "variables"  # A file of variables has no heading.
    for line in text.lines():
        if not (match := _TUNED_LINE.match(line.chars)):
            continue
        if not match["key"]:
            section = match["section"]
        elif section != "main":
            key, value = line.group(match, "key").unquote(), line.group(match, "value").unquote()
            if section == "variables" and key.chars == "include":
                scan.included.add(value.chars)
            elif section == "variables":
                scope.declare(key.chars, value)
            _read_tuned_pair(key, value, scope, scan)


def _read_tuned_pair(key: Text, value: Text, scope: Scope, scan: Scan) -> None:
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


def read_libvirt(text: Text, scope: Scope, scan: Scan) -> None:
    for match in _LIBVIRT_MARKUP.finditer(text.chars):
        if setting := settings.LIBVIRT_ELEMENTS.get(match["element"]):
            scan.uses.append(Use(setting, text.group(match, "value").unquote(), scope))


def read_guest(text: Text, scope: Scope, scan: Scan) -> None:
    """An LXC config, or a Proxmox guest's."""
    for match in _GUEST_ENTRY.finditer(text.chars):
        if setting := settings.GUEST_KEYS.get(match[1]):
            scan.uses.append(Use(setting, text.group(match, 2).unquote(), scope))

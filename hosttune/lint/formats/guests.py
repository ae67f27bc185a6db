"""The definitions of virtual machines and system containers: libvirt's, LXC's and Proxmox's."""

import re

from hosttune.lint.scan import Scan, Use
from hosttune.lint.settings import GUEST_KEYS, LIBVIRT_ELEMENTS
from hosttune.lint.text import Text
from hosttune.lint.variables import Scope

# An XML library would refuse a template or a fragment, and would not say where a value stands.
_MARKUP = re.compile(
    r"<!--.*?(?:-->|\Z)|<!\[CDATA\[.*?(?:\]\]>|\Z)"
    r"""|<(?P<element>\w+)\s(?:[^<>]*?\s)?cpuset\s*=\s*(?P<value>"[^"<]*"|'[^'<]*')""",
    re.DOTALL,
)
_ENTRY = re.compile(r"^[ \t]*([\w.]+)[ \t]*[=:][ \t]*([^#\n]*)", re.MULTILINE)


def read_libvirt(text: Text, scope: Scope, scan: Scan) -> None:
    for match in _MARKUP.finditer(text.chars):
        if setting := LIBVIRT_ELEMENTS.get(match["element"]):
            scan.uses.append(Use(setting, text.group(match, "value").unquote(), scope))


def read_config(text: Text, scope: Scope, scan: Scan) -> None:
    for match in _ENTRY.finditer(text.chars):
        if setting := GUEST_KEYS.get(match[1]):
            scan.uses.append(Use(setting, text.group(match, 2).unquote(), scope))

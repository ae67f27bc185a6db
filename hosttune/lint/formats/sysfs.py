"""Lists of files to write at boot: systemd's tmpfiles.d, and the sysfs.conf of sysfsutils."""

import re

from hosttune.lint.scan import Scan, Write
from hosttune.lint.text import Text
from hosttune.lint.variables import Scope

# In tmpfiles.d, the mode, the user, the group and the age stand between the path and the content.
_LINES = (
    re.compile(r"^[ \t]*w[+!-]*[ \t]+(\S+)(?:[ \t]+\S+){4}[ \t]+([^#\n]+)", re.MULTILINE),
    re.compile(r"^[ \t]*(\w+/[^\s=]+)[ \t]*=([^#\n]+)", re.MULTILINE),
)


def read(text: Text, scope: Scope, scan: Scan) -> None:
    for pattern in _LINES:
        for match in pattern.finditer(text.chars):
            scan.writes.append(Write(text.group(match, 1), text.group(match, 2).unquote(), scope))

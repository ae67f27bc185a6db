"""What a key of a YAML or TOML file says about its value."""

import re

from hosttune.lint.formats import script
from hosttune.lint.kinds import Kind
from hosttune.lint.scan import Scan, Use
from hosttune.lint.settings import KEYS
from hosttune.lint.text import Text
from hosttune.lint.variables import Scope

_PROSE = re.compile(
    r"(?:.*[-_])?(?:name|description|title|summary|msg|message|comments?|body|help|desc|docs?|notes?"
    r"|text|labels?|annotations|regexp?|pattern|search_string|insertafter|insertbefore|that|if|when"
    r"|until|debug|assert|fail|placeholder|examples?|prompt)"
)
_SCRIPT = re.compile(r"(?:\w+_)?script|run|runcmd|shell|raw|bash|cmds|commands")
_COMMAND = re.compile(r"command|cmd|entrypoint|job|exec")


def short_name(key: str) -> str:
    """Drops a key's namespace, so that `ansible.builtin.shell` becomes `shell`."""
    return key if key in KEYS else key.rpartition(".")[2]


def is_prose_key(key: str) -> bool:
    """Whether the key's value only describes or searches for a command, and does not run it."""
    return _PROSE.fullmatch(key) is not None


def is_script_key(key: str) -> bool:
    """Whether a list under this key holds the lines of a script, not the words of one command."""
    return _SCRIPT.fullmatch(key) is not None


def read_pair(key: str, value: Text, scope: Scope, scan: Scan) -> None:
    if key in KEYS:
        scan.uses.append(Use(KEYS[key], value, scope))
    elif is_script_key(key) or _COMMAND.fullmatch(key):
        script.read(value, scope, scan)
    elif re.search(r"(?m)^\[(?:Service|Slice|Manager)\]", value.chars):
        scan.embed(Kind.UNIT, value, scope)
    elif not is_prose_key(key):
        scan.embed(Kind.STRING, value, scope)

"""Keys and arrays, which YAML and TOML share: what each says about its value."""

import re

from hosttune.advice.lint.commands import read_command
from hosttune.advice.lint.formats import script
from hosttune.advice.lint.kinds import KUBELET_CONFIG, Kind
from hosttune.advice.lint.scan import Scan, Use
from hosttune.advice.lint.settings import KEYS
from hosttune.advice.lint.shell import Command
from hosttune.advice.lint.text import Text
from hosttune.advice.lint.variables import Scope

_PROSE = re.compile(
    r"(?:.*[-_])?(?:name|description|title|summary|msg|message|comments?|body|help|desc|docs?|notes?"
    r"|text|labels?|annotations|regexp?|pattern|search_string|insertafter|insertbefore|that|if|when"
    r"|until|debug|assert|fail|placeholder|examples?|prompt)"
)
_SCRIPT = re.compile(r"(?:\w+_)?script|run|runcmd|shell|raw|bash|cmds|commands")
_COMMAND = re.compile(r"command|cmd|entrypoint|job|exec")
STRING = r""""[^"\\\n]*(?:\\.[^"\\\n]*)*"|'[^'\n]*'"""
_TOML_ENTRY = re.compile(
    r"""#.*|(?<![\w-])(?P<key>[\w-]+)["']?[ \t]*=[ \t]*(?:"""
    r'''(?P<long>"""(?s:.*?)(?:"""|\Z)|\'\'\'(?s:.*?)(?:\'\'\'|\Z))'''
    rf"|(?P<string>{STRING})"
    rf"""|(?P<array>\[(?:{STRING}|#.*|[^\]"'#]+)*)"""
    r"""|(?P<bare>[^\s#{][^\n#]*))"""
)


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
        is_yaml = re.search(KUBELET_CONFIG, value.chars, re.MULTILINE)
        scan.embed(Kind.YAML if is_yaml else Kind.STRING, value, scope)


def unescape(string: Text) -> Text:
    inner = string.cut(1, -1)
    if string.chars.startswith('"') and "\\" in inner.chars:
        return inner.replace(r"\\n", "\n").replace(r'\\(?=")')
    return inner


def array_items(array: Text) -> list[Text]:
    """The strings of an array in a Dockerfile, TOML or broken YAML."""
    matches = re.finditer(rf"""#.*|({STRING})|([^\s,\[\]"']+)|["'].*""", array.chars)
    return [
        unescape(array.group(match)) if match[1] else array.group(match)
        for match in matches
        if match.lastindex
    ]


def read_words(words: list[Text], scope: Scope, scan: Scan) -> None:
    if words:
        read_command(Command(words), scope, scan)


def read_toml(text: Text, scope: Scope, scan: Scan) -> None:
    """A TOML library would not say where a value stands."""
    for entry in _TOML_ENTRY.finditer(text.chars):
        key, form = entry["key"], entry.lastgroup
        if not form or is_prose_key(key):
            continue
        value = text.group(entry, form)
        if form == "array":
            words = array_items(value)
            for word in words if key == "environment" else []:
                name, equals, _ = word.chars.partition("=")
                scope.declare(name, word.cut(len(name + equals)))
            read_words(words, scope, scan)
        elif form == "long":
            read_pair(key, value.cut(3, -3), scope, scan)
        else:
            read_pair(key, unescape(value) if form == "string" else value, scope, scan)

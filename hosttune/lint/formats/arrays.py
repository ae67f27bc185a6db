"""Commands written as an array of strings, in a Dockerfile, TOML or broken YAML."""

import re

from hosttune.lint.commands import read_command
from hosttune.lint.scan import Scan
from hosttune.lint.shell import Command
from hosttune.lint.text import Text
from hosttune.lint.variables import Scope

STRING = r""""[^"\\\n]*(?:\\.[^"\\\n]*)*"|'[^'\n]*'"""


def unescape(string: Text) -> Text:
    inner = string.cut(1, -1)
    if string.chars.startswith('"') and "\\" in inner.chars:
        return inner.replace(r"\\n", "\n").replace(r'\\(?=")')
    return inner


def items(array: Text) -> list[Text]:
    matches = re.finditer(rf"""#.*|({STRING})|([^\s,\[\]"']+)|["'].*""", array.chars)
    return [
        unescape(array.group(match)) if match[1] else array.group(match)
        for match in matches
        if match.lastindex
    ]


def read_words(words: list[Text], scope: Scope, scan: Scan) -> None:
    if words:
        read_command(Command(words), scope, scan)

"""Reads YAML that does not parse, such as a template, by looking for a key on each line."""

import re

from hosttune.lint.formats import arrays
from hosttune.lint.formats.keys import is_prose_key, read_pair, short_name
from hosttune.lint.scan import Scan
from hosttune.lint.text import Text
from hosttune.lint.variables import JINJA, Scope

_START = re.compile(r"""\s*(?:- +)?(?:["']?([\w.-]+)["']?:(?:\s+|$))?""")
_BLOCK = re.compile(r"[|>][-+\d]*")


def read(text: Text, scope: Scope, scan: Scan) -> None:
    lines = [line for line in text.replace(r"\\\n", " ").lines() if line.chars.strip()]
    index = 0
    while index < len(lines):
        line = lines[index]
        index += 1
        start = _START.match(line.chars)
        assert start
        key = short_name(start[1] or "")
        value = line.cut(start.end()).split(r"(?:^|\s)#")[0].unquote()
        if _BLOCK.fullmatch(value.chars):
            indent = start.start(1) if start[1] else _indent(line)
            block = []
            while index < len(lines) and _indent(lines[index]) > indent:
                block.append(lines[index].strip())
                index += 1
            value = Text.join(block, "\n" if value.chars[0] == "|" else " ")
        if is_prose_key(key):
            continue
        if re.match(r"\[(?!\w+\]$|\[? )", value.chars.partition("\n")[0]):
            arrays.read_words(arrays.items(value), scope, scan)
        elif value.chars:
            scope.declare(key, value)
            scope.declare(JINJA + key, value)
            read_pair(key, value, scope, scan)


def _indent(line: Text) -> int:
    return len(line.chars) - len(line.chars.lstrip())

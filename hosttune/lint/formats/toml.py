"""TOML, such as a GitLab runner's config. A TOML library would not say where a value stands."""

import re

from hosttune.lint.formats import arrays
from hosttune.lint.formats.keys import is_prose_key, read_pair
from hosttune.lint.scan import Scan
from hosttune.lint.text import Text
from hosttune.lint.variables import Scope

_ENTRY = re.compile(
    r"""#.*|(?<![\w-])(?P<key>[\w-]+)["']?[ \t]*=[ \t]*(?:"""
    r'''(?P<long>"""(?s:.*?)(?:"""|\Z)|\'\'\'(?s:.*?)(?:\'\'\'|\Z))'''
    rf"|(?P<string>{arrays.STRING})"
    rf"""|(?P<array>\[(?:{arrays.STRING}|#.*|[^\]"'#]+)*)"""
    r"""|(?P<bare>[^\s#{][^\n#]*))"""
)


def read(text: Text, scope: Scope, scan: Scan) -> None:
    for entry in _ENTRY.finditer(text.chars):
        key, form = entry["key"], entry.lastgroup
        if not form or is_prose_key(key):
            continue
        value = text.group(entry, form)
        if form == "array":
            words = arrays.items(value)
            for word in words if key == "environment" else []:
                name, equals, _ = word.chars.partition("=")
                scope.declare(name, word.cut(len(name + equals)))
            arrays.read_words(words, scope, scan)
        elif form == "long":
            read_pair(key, value.cut(3, -3), scope, scan)
        else:
            read_pair(key, arrays.unescape(value) if form == "string" else value, scope, scan)

"""YAML as plain lists, dicts and `Text`, built from PyYAML's events so that depth has a bound."""

import re
from array import array
from typing import TypeAlias

import yaml

from hosttune.advice.lint.text import Text

Node: TypeAlias = "Text | list[Node] | dict[str, Node] | Alias"

DEEPEST_NESTING = 64
LONGEST_ALIASED_SCALAR = 256
# YAML refuses these characters or takes them for line breaks. Each is replaced by one space, which
# keeps every offset.
_ODD_CHARACTERS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_RUN = re.compile(r"""[^\s"'\\]+""")


class Alias:
    """Stands for a YAML alias of a list or mapping. Only the original is read."""

    def __init__(self, target: "Node | None") -> None:
        self.target = target


def parse(text: Text, limits_met: set[str]) -> "list[Node] | None":
    """The documents, or None if the text is not YAML."""
    source = Text(_ODD_CHARACTERS.sub(" ", text.chars), text.offsets)
    line_starts = [0, *(match.end() for match in re.finditer("\n", source.chars)), len(text.chars)]
    anchors: dict[str | None, Node] = {}
    open_nodes: list[tuple[str | None, list[Node]]] = [(None, [])]
    try:
        for event in yaml.parse(source.chars, getattr(yaml, "CSafeLoader", yaml.SafeLoader)):
            node: Node
            if isinstance(event, yaml.CollectionStartEvent):
                open_nodes.append((event.anchor, []))
                if len(open_nodes) > DEEPEST_NESTING:
                    limits_met.add(
                        f"it is nested over {DEEPEST_NESTING} deep, so only its lines are read"
                    )
                    return None
                continue
            if isinstance(event, yaml.ScalarEvent):
                first, last = event.start_mark, event.end_mark
                assert first and last  # the parser marks every event
                block = event.style in ("|", ">")
                start = line_starts[first.line + block] + (0 if block else first.column)
                written = source.cut(start, line_starts[last.line] + last.column)
                anchor, node = event.anchor, _placed(event.value, written)
            elif isinstance(event, yaml.CollectionEndEvent):
                anchor, items = open_nodes.pop()
                node = _mapping(items) if isinstance(event, yaml.MappingEndEvent) else items
            elif isinstance(event, yaml.AliasEvent):
                anchor, node = None, _repeat(anchors.get(event.anchor))
            else:
                continue
            anchors[anchor] = node
            open_nodes[-1][1].append(node)
    except (yaml.YAMLError, ValueError):
        return None
    return open_nodes[0][1]


def _repeat(node: "Node | None") -> Node:
    short = isinstance(node, Text) and len(node.chars) <= LONGEST_ALIASED_SCALAR
    return node if node and short else Alias(node)


def _mapping(items: list[Node]) -> Node:
    pairs = list(zip(items[::2], items[1::2], strict=True))
    if any(isinstance(key, dict) for key, _ in pairs):
        raise ValueError("an unquoted {{ template }}, which YAML reads as a key")
    return {key.chars: value for key, value in pairs if isinstance(key, Text)}


def _placed(value: str, written: Text) -> Text:
    """Finds each piece of a parsed scalar in the source, despite folding and escapes."""
    verbatim = written.chars.rfind(value) if len(value) < 1000 else -1
    if verbatim >= 0:
        return written.cut(verbatim, verbatim + len(value))
    offsets, cursor = array("q"), 0
    for run in _RUN.finditer(value):
        # A piece that held an escape is never found, so the search is kept short.
        found = written.chars.find(run[0], cursor, cursor + len(run[0]) + 1000)
        if found >= 0:
            offsets.extend([written.offsets[max(found - 1, 0)]] * (run.start() - len(offsets)))
            cursor = found + len(run[0])
            offsets.extend(written.offsets[found:cursor])
    offsets.extend([offsets[-1] if offsets else written.start] * (len(value) - len(offsets)))
    return Text(value, offsets)

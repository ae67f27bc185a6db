"""YAML as a tree of text with places. YAML 1.1 would misread `010`, `no` and PCI addresses."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import yaml

from hosttune.errors import Place, Problem, Refused, quoted

DEEPEST = 32
MOST_NODES = 100_000
MOST_CHARACTERS = 4 << 20

_TOO_DEEP = Problem(f"the file is nested over {DEEPEST} deep", "check its brackets and indentation")
_LOADER = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader


class Node:
    """A scalar, a list or a mapping. Asked for another shape, it gives nothing."""

    __slots__ = ("characters", "depth", "keys", "place", "size", "value")

    def __init__(self, place: Place, value: "str | list[Node] | dict[str, Node] | None") -> None:
        self.place = place
        self.value = value  # None for a key with no value
        self.keys: dict[str, Place] = {}
        self.size = 1
        self.characters = 0
        self.depth = 0

    @property
    def text(self) -> str | None:
        return self.value if isinstance(self.value, str) else None

    @property
    def items(self) -> "list[Node]":
        return self.value if isinstance(self.value, list) else []

    @property
    def fields(self) -> "dict[str, Node]":
        return self.value if isinstance(self.value, dict) else {}

    def plain(self) -> Any:
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        return self.value


def parse_document(data: bytes, file: str) -> tuple[Node, list[Problem]]:
    """The tree, and the problems that still leave one. Raises Refused for the others."""
    composer = _Composer(yaml.parse(data, _LOADER), file)
    try:
        return composer.document(), composer.problems
    except yaml.MarkedYAMLError as error:
        raise Refused([*composer.problems, _syntax_problem(error, data, file)]) from None
    except yaml.reader.ReaderError as error:
        before = data[: error.position]
        place = Place(file, before.count(b"\n") + 1, len(before) - before.rfind(b"\n"))
        what = f"the file is not plain text ({error.reason})"
        raise Refused([Problem(what, "save it as UTF-8", place)]) from None


class _Composer:
    """Works on the parser's events, so that a limit stops the work as soon as it is passed."""

    def __init__(self, events: Iterator[Any], file: str) -> None:
        self.events = events
        self.file = file
        self.problems: list[Problem] = []
        self.anchors: dict[str, Node] = {}
        self.count = 0
        self.characters = 0

    def document(self) -> Node:
        next(self.events)
        root = None
        while isinstance(start := next(self.events), yaml.DocumentStartEvent):
            node = self.node(next(self.events), "", 1)
            next(self.events)
            if node.value is None:
                continue  # a stray `---`
            if root:
                fix = "remove this `---` and keep one config in the file"
                raise self.refusal(start, "", "the file holds several YAML documents", fix)
            root = node
        if not root:
            fix = "write `version: 1` and a lane, or let `hosttune init` write them"
            raise Refused([Problem("the file is empty", fix, Place(self.file))])
        return root

    def node(self, event: Any, key: str, depth: int) -> Node:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                what = f"*{event.anchor} is an alias with no anchor before it"
                raise self.refusal(event, key, what, "put a glob that starts with * in quotes")
            node = self.anchors[event.anchor or ""]
            self.spend(event, key, node.size, node.characters, depth + node.depth - 1)
            return node
        is_scalar, characters_before = isinstance(event, yaml.ScalarEvent), self.characters
        self.spend(event, key, 1, len(event.value) if is_scalar else 0, depth - is_scalar)
        before = self.count
        node = Node(self.place(event, key), None)
        if event.tag and not event.tag.startswith("tag:yaml.org,2002:str"):
            fix = "remove it, or put the value in quotes"
            self.problems.append(Problem(f"{quoted(event.tag)} is a YAML tag", fix, node.place))
        if is_scalar:
            node.value = event.value.strip() if event.value or event.style else None
        elif isinstance(event, yaml.SequenceStartEvent):
            node.value = [self.node(item, key, depth + 1) for item in self.children()]
            node.depth = 1 + max((item.depth for item in node.items), default=0)
        else:
            self.mapping(node, key, depth)
            node.depth = 1 + max((item.depth for item in node.fields.values()), default=0)
        node.size += self.count - before
        node.characters = self.characters - characters_before
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def mapping(self, node: Node, parent: str, depth: int) -> None:
        node.value = {}
        merged: list[Node] = []
        for event in self.children():
            name = self.node(event, parent, depth + 1).text
            if name is None:
                raise self.refusal(event, parent, "a key must be plain text", "write `key: value`")
            key = f"{parent}.{name[:60]}" if parent else name[:60]
            place = self.place(event, key)
            value = self.node(next(self.events), key, depth + 1)
            if name == "<<" and all(source.fields for source in value.items or [value]):
                merged += value.items or [value]
            elif name in node.keys:
                what = f"duplicate key, first given on line {node.keys[name].line}"
                self.problems.append(Problem(what, "keep one of them", place))
            else:
                node.value[name], node.keys[name] = value, place
                if value.value is None:
                    value.place = place
        for source in merged:
            for name, value in source.fields.items():
                node.value.setdefault(name, value)
                node.keys.setdefault(name, source.keys[name])

    def children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def spend(self, event: Any, key: str, nodes: int, characters: int, depth: int) -> None:
        self.count += nodes
        self.characters += characters
        if depth > DEEPEST:
            raise self.refusal(event, "", _TOO_DEEP.what, _TOO_DEEP.fix)
        if self.count > MOST_NODES:
            what = f"the file, with its aliases expanded, has over {MOST_NODES:,} nodes"
            raise self.refusal(event, key, what, "use ranges and globs in place of long lists")
        if self.characters > MOST_CHARACTERS:
            what = f"the file, with its aliases expanded, is over {MOST_CHARACTERS >> 20} MiB"
            raise self.refusal(event, key, what, "shorten the value that this alias repeats")

    def place(self, event: Any, key: str) -> Place:
        return Place(self.file, event.start_mark.line + 1, event.start_mark.column + 1, key)

    def refusal(self, event: Any, key: str, what: str, fix: str) -> Refused:
        return Refused([*self.problems, Problem(what, fix, self.place(event, key))])


def _syntax_problem(error: yaml.MarkedYAMLError, data: bytes, file: str) -> Problem:
    mark = error.problem_mark
    place = Place(file, mark.line + 1, mark.column + 1) if mark else Place(file)
    if "nesting depth" in str(error.problem):  # libyaml reads ahead, and has a limit of its own
        return replace(_TOO_DEEP, place=place)
    line = b"".join(data.splitlines()[place.line - 1 : place.line])
    what = f"not valid YAML: {error.problem}"
    if b"\t" in line:
        fix = "this line has a tab: indent with spaces"
    elif line.lstrip().startswith(b"```"):
        fix = "this line is a Markdown code fence: remove it, and the one at the end"
    elif (space := data.find("\N{NO-BREAK SPACE}".encode())) >= 0:
        number = data.count(b"\n", 0, space) + 1
        fix = f"line {number} has a no-break space, as pasted text often does: retype it"
    elif "alias" in (error.context or ""):
        fix = "put a glob that starts with * in quotes"
    elif error.context_mark and error.context_mark.line + 1 != place.line:
        fix = f"check the indentation, quotes and brackets from line {error.context_mark.line + 1}"
    else:
        fix = "check the indentation, colons, quotes and brackets on this line and the one before"
    return Problem(what, fix, place)

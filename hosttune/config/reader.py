"""Reads single values from the tree, and gathers what is wrong with them."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeVar

from hosttune.config import keys, values
from hosttune.config.document import Node
from hosttune.config.model import Want
from hosttune.errors import BadValue, Place, Problem, did_you_mean, listed, quoted

Value = TypeVar("Value")


class Reader:
    def __init__(self) -> None:
        self.problems: list[Problem] = []

    def wants(self, fields: Mapping[str, Node], rules: Mapping[str, Any]) -> dict[str, Want]:
        """The keys that are settings. Each one's rule in the schema names its parser."""
        wants: dict[str, Want] = {}
        for key, node in fields.items():
            if "x-read" not in (rule := rules.get(key, {})):
                continue
            if "properties" in rule:
                wants |= self._parts(key, node, rule)
            else:
                read = self.texts if rule["type"] == "array" else self.value
                wants[key] = Want(read(node, getattr(values, rule["x-read"])), node.place)
        return wants

    def _parts(self, key: str, node: Node, rule: Any) -> dict[str, Want]:
        """`none` stands for `none` in every part."""
        if (node.text or "").lower() == values.NONE:
            return dict.fromkeys(keys.settings_in(key, rule), Want(None, node.place))
        if node.text is not None or node.value == {}:
            example = ", ".join(f"{part}: {text}" for part, text in rule["examples"][0].items())
            what = f"this names neither {' nor '.join(rule['properties'])}"
            self.refuse(node.place, what, f"write, say, {{{example}}}, or none")
        return {
            f"{key}.{name}": Want(self.value(part, getattr(values, rule["x-read"])), part.place)
            for name, part in node.fields.items()
            if name in rule["properties"]
        }

    def each(self, node: Node | None, build: Callable[[Node], Value | None]) -> dict[Value, Place]:
        built = ((build(item), item.place) for item in (node.items if node else []))
        return {value: place for value, place in built if value is not None}

    def texts(self, node: Node | None, parse: Callable[[str], Value]) -> dict[Value, Place]:
        return self.each(node, lambda item: self.value(item, parse))

    def value(self, node: Node | None, parse: Callable[[str], Value]) -> Value | None:
        if node is None or node.text is None:
            return None
        try:
            return parse(node.text)
        except BadValue as error:
            self.refuse(node.place, error.what, error.fix)
            return None

    def is_lane(self, name: str, place: Place, lanes: Collection[str]) -> bool:
        if name not in lanes:
            fix = did_you_mean(name, lanes, f"the lanes are {listed(lanes) or 'none'}")
            self.refuse(place, f"the config has no lane {quoted(name)}", fix)
        return name in lanes

    def refuse(self, place: Place, what: str, fix: str) -> None:
        self.problems.append(Problem(what, fix, place))

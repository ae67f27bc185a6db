"""The tree against schema.json, in plain words."""

import json
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, ValidationError

from hosttune.config import keys
from hosttune.config.document import Node
from hosttune.errors import Problem, did_you_mean, quoted

_SHAPES = {"object": "a mapping of keys", "array": "a list", "string": "a single value"}


def schema_problems(root: Node) -> Iterator[Problem]:
    validator = Draft202012Validator(keys.SCHEMA)
    for error in validator.iter_errors(root.plain()):
        node = root
        for step in error.absolute_path:
            node = node.items[step] if isinstance(step, int) else node.fields[step]
        yield from _explain(error, node)


def _takes_list(rule: Any) -> bool:
    return "array" in rule.get("type", ())


def _explain(error: ValidationError, node: Node) -> Iterator[Problem]:
    schema: Any = error.schema
    example = f"write, say, {_as_yaml(schema['examples'][0])}" if "examples" in schema else ""
    if node.value is None:
        yield Problem("there is no value", f"{example or 'give it one'}, or remove it", node.place)
    elif error.validator == "additionalProperties":
        known = schema["properties"]
        for name in node.fields.keys() - known:
            fix = did_you_mean(name, known, f"the keys here are {', '.join(known)}")
            if "\N{NO-BREAK SPACE}" in name:
                fix = "it holds a no-break space: retype it"
            elif node.fields[name].value is None and any(map(_takes_list, known.values())):
                fix += "; if it belongs to the value before it, put the list in brackets"
            yield Problem("unknown key", fix, node.keys[name])
    elif error.validator == "required":
        for name in set(schema["required"]) - node.fields.keys():
            value = _as_yaml(schema["properties"][name]["examples"][0])
            yield Problem(f"{name} is missing", f"add `{name}: {value}`", node.place)
    elif error.validator == "type":
        kinds = [schema["type"]] if isinstance(schema["type"], str) else schema["type"]
        shapes = " or ".join(_SHAPES[kind] for kind in kinds if kind in _SHAPES)
        if node.text and kinds == ["array"]:
            example = f"put it in brackets: [{node.text[:60]}]"
        yield Problem(f"this must be {shapes}", example, node.place)
    else:
        what = f"{quoted(node.text)} is not allowed here" if node.text else "this is not allowed"
        yield Problem(what, example, node.place)


def _as_yaml(example: object) -> str:
    return json.dumps(example).replace('"', "")

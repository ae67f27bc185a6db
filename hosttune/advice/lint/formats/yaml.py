"""Workflows, compose files, runner configs and Ansible. Each key says how to read its value."""

import re

from hosttune.advice.lint.commands import read_written
from hosttune.advice.lint.formats import script
from hosttune.advice.lint.formats.keys import (
    array_items,
    is_prose_key,
    is_script_key,
    read_pair,
    read_words,
    short_name,
)
from hosttune.advice.lint.formats.yaml_nodes import Alias, Node, parse
from hosttune.advice.lint.scan import Scan, Use
from hosttune.advice.lint.settings import KEYS, LACT_POWER_CAP
from hosttune.advice.lint.text import Text
from hosttune.advice.lint.variables import JINJA, Scope

_ENVIRONMENTS = ("env", "environment", "variables")
_LINE_START = re.compile(r"""\s*(?:- +)?(?:["']?([\w.-]+)["']?:(?:\s+|$))?""")
_BLOCK_HEADER = re.compile(r"[|>][-+\d]*")
# LACT names a card by its PCI ids and its address.
_LACT_SIGN = re.compile(
    r"""^apply_settings_timer:|^ +["']?(?:[0-9A-F]{4}:[0-9A-F]{4}-){2}""",
    re.MULTILINE | re.IGNORECASE,
)
_LACT_POWER_CAP = re.compile(
    r"""(?:^|[{,]) *power_cap: +(["']?\{\{[^\n{}]*\}\}["']?|[^\n#,}]+)|#.*""", re.MULTILINE
)


def read(text: Text, scope: Scope, scan: Scan) -> None:
    is_lact = bool(_LACT_SIGN.search(text.chars))
    for match in _LACT_POWER_CAP.finditer(text.chars) if is_lact else ():
        if match[1]:
            scan.uses.append(Use(LACT_POWER_CAP, text.group(match, 1).unquote(), scope))
    documents = parse(text, scan.limits_met)
    if documents is None:
        _read_lines(text, scope, scan)
        return
    for document in documents:
        if isinstance(document, dict):
            if not is_lact and "version" in document and document.keys() & {"lanes", "gpus"}:
                scan.is_own_config = True  # Such values belong here.
                continue
            if "services" in document:
                scan.included.add("./.env")
            _declare_all(JINJA, document, scope)  # The file may hold Ansible variables.
        _walk("", document, scope, scan)


def _walk(key: str, node: Node, scope: Scope, scan: Scan) -> None:
    if isinstance(node, Text):
        read_pair(key, node, scope, scan)
    elif isinstance(node, dict):
        _read_mapping(node, scope.child(), scan)
    elif isinstance(node, list):
        words = _scalars(node)
        if key in KEYS:
            read_pair(key, Text.join(words, ","), scope, scan)
        elif is_script_key(key):
            script.read(Text.join(words, "\n"), scope, scan)
        else:
            read_words(words, scope, scan)
        for item in node:
            if isinstance(item, dict):
                _read_mapping(item, scope.child(), scan)
            elif isinstance(item, list):
                _walk("", item, scope, scan)


def _scalars(node: "Node | None") -> list[Text]:
    items = node if isinstance(node, list) else [node]
    return [item for item in items if isinstance(item, Text)]


def _read_mapping(mapping: dict[str, Node], scope: Scope, scan: Scan) -> None:
    fields = {short_name(key): value for key, value in mapping.items()}
    scalars = {key: value for key, value in fields.items() if isinstance(value, Text)}
    if "state" in scalars and scalars["state"].chars == "absent":
        return
    _read_variables(fields, scope, scan)
    # Ansible's ini_file and Kubernetes' `env` give a name and its value under separate keys.
    name = scalars.get("option") or scalars.get("name")
    if name and name.chars in KEYS and "value" in scalars:
        read_pair(name.chars, scalars["value"], scope, scan)
    target = scalars.get("dest") or scalars.get("path")
    for key in ("content", "line", "block"):
        if target and key in scalars:
            read_written(target, scalars[key], scope, scan)
            del fields[key]
    for program, arguments in (("entrypoint", "command"), ("command", "args")):
        if program in fields and (rest := _words(fields.get(arguments))):
            read_words(_words(fields[program]) + rest, scope, scan)
            if isinstance(fields[arguments], list):
                del fields[arguments]
            break
    if "shell" in scalars and re.match("python|node|pwsh|powershell", scalars["shell"].chars):
        fields.pop("run", None)
    for key, value in fields.items():
        # A mapping is read even under a key such as `debug`, since a service or job may have that
        # name.
        if not (is_prose_key(key) and not isinstance(value, dict)):
            _walk(key, value, scope, scan)


def _words(node: "Node | None") -> list[Text]:
    """The words of a command. A string is split only if it is too plain to need a shell."""
    if isinstance(node, Text):
        return [] if re.search(r"""["'\n;&|#]""", node.chars) else node.strip().split(" +")
    return _scalars(node)


def _read_variables(fields: dict[str, Node], scope: Scope, scan: Scan) -> None:
    for key, node in fields.items():
        if key in _ENVIRONMENTS:
            _declare_environment(node, scope)
            scope.facts.exported.update(scope.variables)
        elif key == "vars":
            _declare_all(JINJA, node, scope)
        elif key == "set_fact":
            _declare_all(JINJA, node, scope.parent or scope)
        elif key in ("loop", "with_items"):
            _declare(f"{JINJA}item", node, scope)
        elif key in ("env_file", "vars_files", "include_vars"):
            scan.included.update(path.chars for path in _scalars(node))
        elif key == "strategy" and isinstance(node, dict):
            matrix = node.get("matrix")
            _declare_all("matrix.", matrix, scope)
            if isinstance(matrix, dict):
                _declare("matrix", matrix.get("include"), scope)
        elif key == "inputs" and isinstance(node, dict):
            for name, spec in node.items():
                if isinstance(spec, dict):
                    _declare(f"inputs.{name}", spec.get("default"), scan.root)


def _declare_environment(node: "Node | None", scope: Scope) -> None:
    for own in (node.get("<<") if isinstance(node, dict) else None, node):
        if isinstance(own, Alias) and isinstance(own.target, dict):
            own = own.target
        for name, value in own.items() if isinstance(own, dict) else ():
            # GitLab's long form is a mapping with a `value`.
            text = value.get("value") if isinstance(value, dict) else value
            if isinstance(text, Text):
                scope.declare(name, text, overrides=True)
    for item in node if isinstance(node, list) else ():
        if isinstance(item, Text):
            name, equals, _ = item.chars.partition("=")
            scope.declare(name, item.cut(len(name + equals)), overrides=True)
        elif isinstance(item, dict) and isinstance(name_node := item.get("name"), Text):
            _declare(name_node.chars, item.get("value"), scope)


def _declare_all(prefix: str, node: "Node | None", scope: Scope) -> None:
    if isinstance(node, dict) and len(prefix) < 100:
        for name, value in node.items():
            _declare(prefix + name, value, scope)


def _declare(name: str, node: "Node | None", scope: Scope) -> None:
    """Each item of a list is a value that the name takes, but `[4, 5, 6]` is one core list."""
    if isinstance(node, Text):
        scope.declare(name, node)
    elif isinstance(node, list):
        if all(isinstance(item, Text) and item.chars.isdigit() for item in node):
            scope.declare(name, Text.join(_scalars(node), " "))
        else:
            for item in node:
                _declare(name, item, scope)
    else:
        _declare_all(f"{name}.", node, scope)


def _read_lines(text: Text, scope: Scope, scan: Scan) -> None:
    """Reads YAML that does not parse, such as a template, by looking for a key on each line."""
    lines = [line for line in text.replace(r"\\\n", " ").lines() if line.chars.strip()]
    index = 0
    while index < len(lines):
        line = lines[index]
        index += 1
        start = _LINE_START.match(line.chars)
        assert start
        key = short_name(start[1] or "")
        value = line.cut(start.end()).split(r"(?:^|\s)#")[0].unquote()
        if _BLOCK_HEADER.fullmatch(value.chars):
            indent = start.start(1) if start[1] else _indent(line)
            block = []
            while index < len(lines) and _indent(lines[index]) > indent:
                block.append(lines[index].strip())
                index += 1
            value = Text.join(block, "\n" if value.chars[0] == "|" else " ")
        if is_prose_key(key):
            continue
        if re.match(r"\[(?!\w+\]$|\[? )", value.chars.partition("\n")[0]):
            read_words(array_items(value), scope, scan)
        elif value.chars:
            scope.declare(key, value)
            scope.declare(JINJA + key, value)
            read_pair(key, value, scope, scan)


def _indent(line: Text) -> int:
    return len(line.chars) - len(line.chars.lstrip())

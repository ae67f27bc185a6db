"""Makefiles: variables, and recipes as shell."""

import re

from hosttune.advice.lint.formats import script
from hosttune.advice.lint.kinds import Kind
from hosttune.advice.lint.scan import Scan
from hosttune.advice.lint.text import Text
from hosttune.advice.lint.variables import EVERY_NAME, Scope

# A variable may follow a target and a colon, and then it holds for that target only.
_VARIABLE = re.compile(
    r"(?:[^:=;]+: *)??(?:(?:export|override|private) +)*([\w.-]+)[ \t]*(:{0,3}|[?+!])=(.*)"
)
_DIRECTIVE = re.compile(r"(-?include|sinclude|ifn?eq|ifn?def|else|endif|define|endef)\b(.*)")


def read(text: Text, scope: Scope, scan: Scan) -> None:
    branches = 0
    for line in text.replace(r"\\\n", " ").lines():
        code = line.split(r"(?<!\\)#")[0].strip()
        if line.chars.startswith("\t"):
            _read_recipe(line, scope, scan)
        elif directive := _DIRECTIVE.match(code.chars):
            branches += directive[1].startswith("if") - (directive[1] == "endif")
            if "include" in directive[1]:
                scan.included.update(directive[2].split())
        elif variable := _VARIABLE.fullmatch(code.chars):
            name, operator, value = variable[1], variable[2], code.group(variable, 3)
            if re.search(r"\bexport ", code.chars[: variable.start(1)]):
                scope.facts.exported.add(name)
            if operator == "!":
                scan.embed(Kind.SHELL, value, scope)
            else:
                for_all = not branches and ":" not in code.chars[: variable.start(1)]
                scan.declare(name, value, scope, overrides=for_all and operator not in ("?", "+"))
        elif exports := re.fullmatch(r"export\b([\w ]*)|\.EXPORT_ALL_VARIABLES ?:()", code.chars):
            scope.facts.exported.update((exports[1] or "").split() or [EVERY_NAME])
        elif rule := re.match(r"[^\s:;]+ ?:[^;]*;", code.chars):
            _read_recipe(code.cut(rule.end()), scope, scan)
        else:  # This may be the body of a `define`, or a `$(shell ...)`.
            scan.embed(Kind.STRING, _without_prefixes(code), scope)


def _read_recipe(line: Text, scope: Scope, scan: Scan) -> None:
    script.read(_without_prefixes(line), scope.child(), scan)


def _without_prefixes(line: Text) -> Text:
    """Removes make's recipe prefixes: `@`, `-`, `+`, and `$(Q)`, which usually stands for `@`."""
    prefixes = re.match(r"(?:[\s@+-]|\$\(Q\))*", line.chars)
    return line.cut(prefixes.end() if prefixes else 0)

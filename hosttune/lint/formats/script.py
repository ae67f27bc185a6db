"""Shell scripts: their branches, functions and variables. `commands` reads the rest."""

import re

from hosttune.lint.commands import ASSIGNMENT, read_command
from hosttune.lint.scan import Scan, Use
from hosttune.lint.settings import KEYS, NAMES
from hosttune.lint.shell import Command, split_commands
from hosttune.lint.text import Text
from hosttune.lint.tools import Words
from hosttune.lint.variables import Assignment, Block, Scope

_OPENERS = {"then", "else", "do", "{", "case"}
_CLOSERS = {"elif", "else", "fi", "done", "}", "esac"}
_KEYWORDS = _OPENERS | _CLOSERS | {"if", "while", "until", "!", "function"}
_LOCAL = {"local", "declare", "typeset"}
_DECLARERS = _LOCAL | {"export", "readonly"}
_STEP = re.compile(
    r"\b(\w+)(?:\+\+|--| ?[-+]= ?\d)|(?:\+\+|--)(\w+)|\b(\w+) ?= ?(?:\$\(\(|\$\(expr)? ?\$?\{?\3\b"
)
_DEFAULT_ASSIGNMENT = re.compile(r"\$\{(\w+):?=(.*)\}")
_ONE_SETTING = re.compile(r"""([\w.-]+) ?(?:=|: ) ?(["']?\d[\d ,-]*["']?)""")


def read(text: Text, scope: Scope, scan: Scan, *, maybe_prose: bool = False) -> None:
    script = _Script(scope, scan, maybe_prose)
    for command in split_commands(text):
        script.read(command)


def read_string(text: Text, scope: Scope, scan: Scan) -> None:
    """Reads a string that may be a line of a config, a command, some options or prose."""
    text = text.strip()
    match = _ONE_SETTING.fullmatch(text.chars)
    if match and match[1] in KEYS:
        scan.uses.append(Use(KEYS[match[1]], text.group(match, 2).unquote(), scope))
    else:
        read(text, scope, scan, maybe_prose=True)


class _Script:
    def __init__(self, scope: Scope, scan: Scan, maybe_prose: bool) -> None:
        self.outer, self.scan, self.maybe_prose = scope, scan, maybe_prose
        self.blocks = [(Block(), scope)]
        self.function_follows = False

    @property
    def scope(self) -> Scope:
        return self.blocks[-1][1]

    def read(self, command: Command) -> None:
        if command.array:
            items = [word.replace(r"^\[[^\]]*\]=") for word in command.words]
            self._assign(command.array, Text.join(items, " "), certain=False)
            if command.words[0].chars.startswith("-") or len(command.words) > 1:
                read_command(command, self.scope, self.scan, maybe_prose=self.maybe_prose)
            return
        words = command.words = self._after_keywords(command.words)
        if not words:
            return
        first = words[0].chars
        if first == "let" or first.startswith("(("):
            self._note_counters(Text.join(words, " "))
        elif first == "for":
            if len(words) > 3 and words[2].chars == "in":
                self._assign(words[1].chars, Text.join(words[3:], " "))
            self._note_counters(words[-1])
        elif first in ("read", "unset", "mapfile"):
            for word in words[1:]:
                self._assign(word.chars, Text.at("$?", word.start), certain=not command.conditional)
        elif first in _DECLARERS or all(ASSIGNMENT.match(word.chars) for word in words):
            for word in words:
                self._read_assignment(word, local=first in _LOCAL, certain=not command.conditional)
        else:
            self._read_defaults(words)
            read_command(command, self.scope, self.scan, maybe_prose=self.maybe_prose)

    def _after_keywords(self, words: list[Text]) -> list[Text]:
        index = 0
        while index < len(words) and (keyword := words[index].chars) in _KEYWORDS:
            if keyword in _CLOSERS and len(self.blocks) > 1:
                self.blocks.pop()[0].end = words[index].start
            if keyword in _OPENERS:
                scope = self.scope
                if self.function_follows:
                    scope, self.function_follows = self.outer.child(runs_later=True), False
                self.blocks.append((Block(), scope))
            if keyword == "case":
                return []
            if keyword == "function":
                self.function_follows = True
                index += 1
            index += 1
        return words[index:] if index else words

    def _read_assignment(self, word: Text, *, local: bool, certain: bool) -> None:
        if match := ASSIGNMENT.match(word.chars):
            name, value = match[1], word.cut(match.end())
            if value.chars.startswith(("$((", "$(expr")):
                self._note_counters(word)
            if not match[2]:
                # An empty value must still replace the earlier one. It has no offset, so a computed
                # value stands in for it.
                stored = value if value.chars else Text.at("$?", word.start)
                self._assign(name, stored, local=local, certain=certain)
            if not match[2] or name not in NAMES:
                self.scan.named_value(name, value, self.scope)

    def _read_defaults(self, words: Words) -> None:
        """Reads defaults that are set in the form `: "${CPUS:=4-15}"`."""
        for word in words:
            if match := _DEFAULT_ASSIGNMENT.fullmatch(word.chars):
                value = word.group(match, 2).unquote()
                self._assign(match[1], value, certain=False)
                self.scan.named_value(match[1], value, self.scope)

    def _assign(self, name: str, value: Text, *, local: bool = False, certain: bool = True) -> None:
        block, scope = self.blocks[-1]
        owner = scope if local or name in scope.variables else self.outer
        owner.add(name, Assignment(value, scope, value.end, block if certain else None))

    def _note_counters(self, arithmetic: Text) -> None:
        """Notes the variables that count, so that the 0 they start from is not taken for a CPU."""
        self.scan.counters.update(m[1] or m[2] or m[3] for m in _STEP.finditer(arithmetic.chars))

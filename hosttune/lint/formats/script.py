"""Shell scripts: their branches, functions and variables. `commands` reads the rest."""

import re
from collections.abc import Iterable

from hosttune.lint import shell_tables
from hosttune.lint.commands import ASSIGNMENT, printed_by, read_command
from hosttune.lint.kinds import CONFIGS, kind_of
from hosttune.lint.scan import Scan, Use
from hosttune.lint.settings import KEYS, NAMES
from hosttune.lint.shell import Command, split_commands
from hosttune.lint.text import Text
from hosttune.lint.tools import Words
from hosttune.lint.variables import EVERY_NAME, Assignment, Block, Scope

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
    elif (kind := kind_of("", text.chars)) and kind in CONFIGS:
        scan.embed(kind, text, scope)
    else:
        read(text, scope, scan, maybe_prose=True)


class _Script:
    def __init__(self, scope: Scope, scan: Scan, maybe_prose: bool) -> None:
        self.outer, self.scan, self.maybe_prose = scope, scan, maybe_prose
        self.blocks = [(Block(), scope)]
        self.function_follows = False
        # For each open loop, the `read` commands that wait for what its `done` is fed.
        self.loops: list[list[tuple[Words, Scope]]] = []

    @property
    def scope(self) -> Scope:
        return self.blocks[-1][1]

    def read(self, command: Command) -> None:
        if command.array:
            self._fill(shell_tables.from_list(command.array, command.words), self.scope)
            if command.words[0].chars.startswith("-") or len(command.words) > 1:
                read_command(command, self.scope, self.scan, maybe_prose=self.maybe_prose)
            return
        words = self._after_keywords(command)
        if not words:
            return
        first = words[0].chars
        if first == "set" and re.search(r" -\w*a|-o allexport", Text.join(words, " ").chars):
            self.scope.traits.exported.add(EVERY_NAME)
        if first == "let" or first.startswith("(("):
            self._note_counters(Text.join(words, " "))
        elif first == "for":
            if len(words) > 3 and words[2].chars == "in":
                self._assign(words[1].chars, Text.join(words[3:], " "))
            self._note_counters(words[-1])
        elif first == "unset" or shell_tables.is_reader(words):
            for word in words[1:]:
                self._assign(word.chars, Text.at("$?", word.start), certain=not command.conditional)
            if first != "unset":
                self._feed(command, [(words, self.scope)])
        elif first in _DECLARERS or all(ASSIGNMENT.match(word.chars) for word in words):
            if first in _DECLARERS:
                self._note_traits(words)
            for word in words:
                self._read_assignment(word, local=first in _LOCAL, certain=not command.conditional)
        else:
            self._read_defaults(words)
            read_command(command, self.scope, self.scan, maybe_prose=self.maybe_prose)

    def _after_keywords(self, command: Command) -> list[Text]:
        words, index = command.words, 0
        while index < len(words) and (keyword := words[index].chars) in _KEYWORDS:
            if keyword in ("while", "until"):
                self.loops.append([])
            elif keyword == "done" and self.loops:
                self._feed(command, self.loops.pop())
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
        if index:
            command.words = words[index:]
        if command.words and command.words[0].chars in ("for", "select"):
            self.loops.append([])
        return command.words

    def _feed(self, command: Command, readers: list[tuple[Words, Scope]]) -> None:
        """Gives `read` commands the text that this command is fed, or has them wait for it."""
        if not readers:
            return
        if text := command.stdin or printed_by(command.piped_from):
            for words, scope in readers:
                self._fill(shell_tables.from_input(words, text, scope), scope, words[-1].end)
        elif self.loops and not command.piped_from and shell_tables.is_reader(command.words):
            self.loops[-1] += readers

    def _fill(self, values: Iterable[tuple[str, Text]], scope: Scope, position: int = 0) -> None:
        """Adds values that each hold beside the others, as a table's entries do."""
        for name, value in values:
            owner = scope if name in scope.variables else self.outer
            owner.add(name, Assignment(value, scope, position or value.end, None))

    def _note_traits(self, words: Words) -> None:
        flags = "".join(word.chars for word in words if word.chars.startswith("-"))
        names = {word.chars.partition("=")[0] for word in words[1:]}
        if "x" in flags or (words[0].chars == "export" and not flags):
            self.scope.traits.exported |= names
        if "A" in flags:
            self.scope.traits.associative |= names

    def _read_assignment(self, word: Text, *, local: bool, certain: bool) -> None:
        if match := ASSIGNMENT.match(word.chars):
            name, value = match["name"], word.cut(match.end())
            if match["subscript"]:
                self._fill(shell_tables.one_entry(name, match["subscript"], value), self.scope)
            elif not match["appends"]:
                if value.chars.startswith(("$((", "$(expr")):
                    self._note_counters(word)
                # An empty value must still replace the earlier one. It has no offset, so a computed
                # value stands in for it.
                stored = shell_tables.unwrapped(value) if value.chars else Text.at("$?", word.start)
                self._assign(name, stored, local=local, certain=certain)
            if not match["appends"] or name not in NAMES:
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
        steps = _STEP.finditer(arithmetic.chars)
        self.scope.traits.counters.update(step[1] or step[2] or step[3] for step in steps)

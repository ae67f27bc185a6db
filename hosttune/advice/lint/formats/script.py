"""Shell scripts: their branches, functions and variables. `commands` reads the rest."""

import re
from collections.abc import Iterable

from hosttune.advice.lint import shell_tables
from hosttune.advice.lint.commands import ASSIGNMENT, printed_by, read_command
from hosttune.advice.lint.kinds import CONFIGS, kind_of
from hosttune.advice.lint.scan import Scan, Use
from hosttune.advice.lint.settings import KEYS, NAMES
from hosttune.advice.lint.shell import Command, split_commands
from hosttune.advice.lint.text import Text
from hosttune.advice.lint.tools import Words
from hosttune.advice.lint.variables import EVERY_NAME, FOLDER, Assignment, Block, Scope

_OPENERS = {"then", "else", "do", "{", "case"}
_CLOSERS = {"elif", "else", "fi", "done", "}", "esac"}
_KEYWORDS = _OPENERS | _CLOSERS | {"if", "while", "until", "!", "function"}
_LOCAL = {"local", "declare", "typeset"}
_DECLARERS = _LOCAL | {"export", "readonly"}
_STEP = re.compile(
    r"\b(\w+)(?:\+\+|--| ?(?:[-+*]|<<)=)|(?:\+\+|--)(\w+)"
    # Multiplying by a thousand only changes the unit.
    r"|\b(\w+) ?=(?!=)[^;,=]{0,60}?\b\3\b(?!\}? ?\* ?1000)"
)
_ARITHMETIC = ("$((", "$[", "$(expr", "`expr")
# These leave the rows of a table as they are, or drop its comments.
_PASSES_ROWS = re.compile(r"cat|sort|tac|e?grep -\w*v\w* \S+")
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
        self.function_follows = ""
        self.function_names: dict[Scope, str] = {}
        self.printed_tables: dict[str, Text] = {}  # the here-document that each function prints
        # For each open loop, the `read` commands that wait for what its `done` is fed.
        self.loops: list[list[tuple[Words, Scope]]] = []

    @property
    def scope(self) -> Scope:
        return self.blocks[-1][1]

    def read(self, command: Command) -> None:
        if command.array:
            end = command.words[-1].end
            if not command.appends:
                self._forget(command.array, end, certain=not command.conditional)
            self._fill(shell_tables.from_list(command.array, command.words), self.scope, end)
            if command.words[0].chars.startswith("-") or len(command.words) > 1:
                read_command(command, self.scope, self.scan, maybe_prose=self.maybe_prose)
            return
        words = self._after_keywords(command)
        if not words:
            return
        first = words[0].chars
        if first == "set" and re.search(r" -\w*a|-o allexport", Text.join(words, " ").chars):
            self.scope.facts.exported.add(EVERY_NAME)
        if first == "let" or first.startswith("(("):
            self._note_counters(Text.join(words, " "))
        elif first == "for":
            if len(words) > 3 and words[2].chars == "in":
                self._assign(words[1].chars, Text.join(words[3:], " "))
                self._fill(
                    shell_tables.loop_rows(words[1].chars, words[3:]), self.scope, words[-1].end
                )
            self._note_counters(words[-1])
        elif first == "unset" or shell_tables.is_reader(words):
            for word in words[1:]:
                self._forget(word.chars, word.end, certain=not command.conditional)
            if first != "unset":
                self._feed(command, [(words, self.scope)])
        elif first in _DECLARERS or all(ASSIGNMENT.match(word.chars) for word in words):
            if first in _DECLARERS:
                self._note_declaration(words)
            for word in words:
                self._read_assignment(word, local=first in _LOCAL, certain=not command.conditional)
        else:
            self._read_side_effects(command)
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
                    scope = self.outer.child(runs_later=True)
                    self.function_names[scope], self.function_follows = self.function_follows, ""
                self.blocks.append((Block(), scope))
            if keyword == "case":
                return []
            if keyword == "function":
                index += 1
                self.function_follows = words[min(index, len(words) - 1)].chars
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
        if text := self._input(command):
            for words, scope in readers:
                self._fill(shell_tables.from_input(words, text, scope), scope, words[-1].end)
        elif self.loops and not command.piped_from and shell_tables.is_reader(command.words):
            self.loops[-1] += readers

    def _input(self, command: Command) -> Text | None:
        while not command.stdin and (earlier := command.piped_from):
            if not _PASSES_ROWS.fullmatch(" ".join(word.chars for word in earlier.words)):
                program = earlier.words[0].chars if earlier.words else ""
                if program in ("find", "ls"):  # as if the loop were over `$(find ...)`
                    listing = Text.join(earlier.words, " ")
                    ends = Text.at("$(", listing.start), Text.at(")", listing.end)
                    return Text.join([ends[0], listing, ends[1]])
                return printed_by(earlier) or self.printed_tables.get(program)
            command = earlier
        return command.stdin

    def _forget(self, name: str, position: int, *, certain: bool) -> None:
        """From this position on, the variable or array holds something that is computed."""
        for each in shell_tables.variables_of(name, self.scope):
            self._assign(each, Text("$?", [position - 1] * 2), certain=certain)

    def _fill(self, values: Iterable[tuple[str, Text]], scope: Scope, position: int = 0) -> None:
        """Adds values that each hold beside the others, as a table's entries do."""
        for name, value in values:
            owner = scope if name in scope.variables else self.outer
            owner.add(name, Assignment(value, scope, position or value.end, None))
            shell_tables.note_entry(name, scope)

    def _note_declaration(self, words: Words) -> None:
        flags = "".join(word.chars for word in words if word.chars.startswith("-"))
        names = {word.chars.partition("=")[0] for word in words[1:]}
        if "x" in flags or (words[0].chars == "export" and not flags):
            self.scope.facts.exported |= names
        if "A" in flags:
            self.scope.facts.associative |= names

    def _read_assignment(self, word: Text, *, local: bool, certain: bool) -> None:
        if match := ASSIGNMENT.match(word.chars):
            name, value = match["name"], word.cut(match.end())
            if match["subscript"]:
                self._fill(shell_tables.one_entry(name, match["subscript"], value), self.scope)
            elif not match["appends"]:
                if value.chars.startswith(_ARITHMETIC):
                    self._note_counters(word)
                # An empty value must still replace the earlier one. It has no offset, so a computed
                # value stands in for it.
                stored = shell_tables.unwrapped(value) if value.chars else Text.at("$?", word.start)
                self._assign(name, stored, local=local, certain=certain)
            if not match["appends"] or name not in NAMES:
                self.scan.named_value(name, value, self.scope)

    def _read_side_effects(self, command: Command) -> None:
        """Reads what later commands depend on, as in `cd /sys` or `: "${CPUS:=4-15}"`."""
        words = command.words
        program, function = words[0].chars, self.function_names.get(self.scope)
        if program in ("cd", "pushd"):
            self._assign(FOLDER, words[-1])
        elif function and program == "cat" and command.stdin and not command.outputs:
            self.printed_tables[function] = command.stdin
        for word in words:
            if word.chars.startswith("$(("):
                self._note_counters(word)
            elif match := _DEFAULT_ASSIGNMENT.fullmatch(word.chars):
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
        self.scope.facts.counters.update(step[1] or step[2] or step[3] for step in steps)

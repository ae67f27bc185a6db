"""Splits shell text into commands and words, in one pass.

A full parser would refuse what lint must read: Make's `$(VAR)`, `${{ }}` and `{{ }}` templates, and
scripts with a mistake in them. Quotes are removed; expansions stay in their word as written.
"""

import re
from dataclasses import dataclass, field

from hosttune.advice.lint.text import BRACES, PARENTHESES, Text

DEEPEST_SUBSTITUTION = 8

_PLAIN = r"""[^\s;&|()<>'"`$\\{]+"""
_TOKEN = re.compile(
    r"(?:[^\S\n]+|\\\n)*(?:"
    r"(?P<comment>#.*)"
    r"|(?P<process>[<>]\()"
    r"|(?P<redirect>(?:\d{1,2}|&)?(?:<<<|<<-?|>[>|&]?|<[&>]?))"
    rf"|(?P<plain>{_PLAIN})(?=[\s;&|)]|\Z)"
    rf"|(?P<arithmetic>(?=\(\(){PARENTHESES})"
    r"|(?P<operator>\n|&&|\|[|&]?|[;&)]|\((?: *\))?)"
    r"|(?P<word>))"
)
_EXPANSION = rf"\${BRACES}|(?=\{{\{{){BRACES}|\$(?=\(\(){PARENTHESES}"
_BARE_PIECE = re.compile(rf"""{_PLAIN}|{_EXPANSION}|\$[('"]|\\.?|['"`${{]""", re.DOTALL)
_QUOTED_PIECE = re.compile(rf"""[^"`$\\]+|{_EXPANSION}|\$\(|\\.?|.""", re.DOTALL)
_PROCESS_FOLLOWS = re.compile(r"[ \t]+<\(")
_ARRAY_NAME = re.compile(r"(\w+)(\+?)=")


@dataclass(slots=True)
class Command:
    words: list[Text] = field(default_factory=list)
    outputs: list[Text] = field(default_factory=list)  # files that stdout is sent to
    stdin: Text | None = None  # a here-document or here-string
    piped_from: "Command | None" = None
    conditional: bool = False  # True if the command follows && or ||, and so may not run.
    array: str = ""  # the name of an array, if the words are its items
    appends: bool = False  # True if they are added to the array's earlier items.


def split_commands(text: Text) -> list[Command]:
    """Every simple command, those inside substitutions included."""
    lexer = _Lexer(text, 0)
    lexer.read_list(inside=False)
    return lexer.commands


class _Lexer:
    def __init__(self, text: Text, depth: int) -> None:
        self.text, self.chars, self.depth = text, text.chars, depth
        self.at = 0
        self.commands: list[Command] = []
        self.heredocs: list[tuple[Command, str]] = []

    def read_list(self, *, inside: bool) -> None:
        """Reads to the end of the text, or to the parenthesis that closes a substitution."""
        command, subshells = Command(), 0
        while self.at < len(self.chars):
            token = _TOKEN.match(self.chars, self.at)
            assert token
            self.at = token.end()
            kind = token.lastgroup
            if kind == "plain" or kind == "arithmetic":
                command.words.append(self.text.group(token, kind))
            elif kind == "word" and self.at < len(self.chars):
                command.words.append(self._word())
            elif kind == "redirect":
                self._redirect(command, token[kind])
            elif kind == "process":
                known = len(self.commands)
                self._substitution()
                if len(self.commands) > known and self.chars.endswith("<", 0, token.start()):
                    command.piped_from = self.commands[-1]
            elif kind == "operator":
                operator = token[kind]
                if operator == ")" and inside and not subshells:
                    break
                subshells = max(subshells + (operator == "(") - (operator == ")"), 0)
                command = self._operator(command, operator)
        self._finish(command)

    def _operator(self, command: Command, operator: str) -> Command:
        """Returns the command that the next word belongs to."""
        if operator == "\n":
            self._read_heredocs()
            if command.array or not command.words:
                return command
        elif operator[0] == "(" and command.words:
            if array := _ARRAY_NAME.fullmatch(command.words[-1].chars):
                if len(command.words) > 1:  # `declare -A sets=(` also says what the array is.
                    self._finish(Command([*command.words[:-1], command.words[-1].group(array, 1)]))
                return Command(array=array[1] if operator == "(" else "", appends=bool(array[2]))
            if operator != "(" and command.words[0].chars != "function":
                command.words.insert(-1, Text.at("function", command.words[-1].start))
        self._finish(command)
        return Command(
            piped_from=command if operator in ("|", "|&") else None,
            conditional=operator in ("&&", "||"),
        )

    def _finish(self, command: Command) -> None:
        if command.words:
            self.commands.append(command)

    def _redirect(self, command: Command, operator: str) -> None:
        if operator == "<" and _PROCESS_FOLLOWS.match(self.chars, self.at):
            return
        while self.chars.startswith((" ", "\t", "\\\n"), self.at):
            self.at += 2 if self.chars[self.at] == "\\" else 1
        target = self._word()
        if operator.endswith("<<<"):
            command.stdin = target
        elif "<<" in operator and target.chars:
            self.heredocs.append((command, target.chars))
        elif operator.lstrip("1&") in (">", ">>", ">|"):
            command.outputs.append(target)

    def _read_heredocs(self) -> None:
        for command, delimiter in self.heredocs:
            start = end = self.at
            while self.at < len(self.chars):
                line_end = self.chars.find("\n", self.at) + 1 or len(self.chars)
                line, self.at = self.chars[self.at : line_end], line_end
                if line.strip() == delimiter:
                    break
                end = line_end
            command.stdin = self.text.cut(start, end)
        self.heredocs.clear()

    def _word(self) -> Text:
        parts: list[Text] = []
        quoted = False
        kept_from = self.at

        def drop(start: int, end: int) -> None:
            nonlocal kept_from
            if kept_from < start:
                parts.append(self.text.cut(kept_from, start))
            kept_from = end

        while match := (_QUOTED_PIECE if quoted else _BARE_PIECE).match(self.chars, self.at):
            piece, (start, self.at) = match[0], match.span()
            if piece in ('"', '$"'):
                # A quote that nothing closes is a mistake, which must not hide the lines below.
                if quoted or self.chars.find('"', self.at) >= 0:
                    quoted = not quoted
                    drop(start, self.at)
            elif piece in ("'", "$'") and not quoted:
                if (close := self._closing_quote(escapes=piece == "$'")) >= 0:
                    drop(start, self.at)
                    self.at = close + 1
                    drop(close, self.at)
            elif piece == "\\\n":
                drop(start, self.at)
            elif piece[0] == "\\" and (not quoted or piece[1:] in '"$`\\'):
                drop(start, start + 1)
            elif piece == "$(":
                self._substitution()
            elif piece == "`":
                self._backticks()
        drop(self.at, self.at)
        return Text.join(parts)

    def _closing_quote(self, *, escapes: bool) -> int:
        close = self.chars.find("'", self.at)
        while escapes and close > 0 and self.chars[close - 1] == "\\":
            if (later := self.chars.find("'", close + 1)) < 0:
                break
            close = later
        return close

    def _substitution(self) -> None:
        if self.depth < DEEPEST_SUBSTITUTION:
            self.depth += 1
            self.read_list(inside=True)
            self.depth -= 1

    def _backticks(self) -> None:
        if (close := self.chars.find("`", self.at)) >= 0:
            inner = _Lexer(self.text.cut(self.at, close), self.depth + 1)
            inner.read_list(inside=False)
            self.commands += inner.commands
            self.at = close + 1

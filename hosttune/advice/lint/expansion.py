"""What a value can stand for, once its variables and fallbacks are followed."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import TypeVar

from hosttune.advice.lint import shell_tables
from hosttune.advice.lint.text import BRACES, BRACKETS, PARENTHESES, Text
from hosttune.advice.lint.variables import JINJA, Assignment, Scope

# This character replaces any part that is computed or passed in, so that it never looks hard-coded.
UNKNOWN = "\0"
# These bound the work for each use, so that a generated script takes linear time.
MOST_VALUES = 256
MOST_REFERENCES = 32
LONGEST_VALUE = 4096
DEEPEST_REFERENCE = 12


@dataclass(frozen=True)
class Value:
    """One text that a value can expand to.

    `file` and `offset` say where the literal is written, and `variable` names what carried it.
    """

    chars: str
    file: str = ""
    offset: int = 0
    variable: str = ""
    one_by_one: bool = False  # True for a range whose numbers are used in turn.


_Choice = TypeVar("_Choice")
_TOO_LONG = f"a variable or a substitution is longer than {LONGEST_VALUE} characters"
_COMPUTED = [Value(UNKNOWN)]
# Make, compose and systemd write the shell's `$` as `$$`.
_REFERENCE = re.compile(
    rf"\$?\$(?:(?P<name>\w+)|(?P<braces>{BRACES})|(?P<parentheses>{PARENTHESES}))"
    rf"|(?P<jinja>(?=\{{\{{){BRACES})|(?P<backticks>`[^`]*`)"
)
_PARAMETER = re.compile(rf"(\w+)({BRACKETS})?(?:(?<=@\]):[^-=?+].*|:?\?.*|:?[-=](?P<fallback>.*))?")
_ECHO_FALLBACK = re.compile(r"""(?:\|\||^(?:shell )?)\s*(?:echo|printf)\s+(?:-n\s+)?([^|;]+)$""")
_SEQ = re.compile(r"(?:shell )?seq (?:-s ?\S+ )?(\d+) (\d+)")
_OTHER_UNIT = re.compile(r"\( *(?:\$\{?(?!\d))?(\w+)\}?((?: *\* *1(?:000)+)+) *\)")
_LISTED_FILE = re.compile(r"""ls (?:-\w+ )*([^\s|]*/[^\s|]+)(?: +(?:2>|\|).*)?""")
_FOUND_FILE = re.compile(r"""find (?:-L )?(\S+) (?:[^|]* )?-name ["']?([\w.]+)["']?(?: .*)?""")
_JINJA_DEFAULT = re.compile(r"(?:default|d)\(\s*('[^']*'|\"[^\"]*\"|[\w.]+)")
_JINJA_KEEPS_VALUE = re.compile(r"(?:quote|string|int|trim|join|mandatory)\b")


class Expander:
    def __init__(self) -> None:
        self._known: dict[int, list[Value]] = {}
        self._depth = 0
        self.limits_met: set[str] = set()

    def values(self, text: Text, scope: Scope) -> list[Value]:
        text = text.strip()
        references = list(islice(_REFERENCE.finditer(text.chars), MOST_REFERENCES + 1))
        if not references:
            return [Value(text.chars, scope.file, text.start)]
        if len(references) > MOST_REFERENCES or self._depth >= DEEPEST_REFERENCE:
            self.limits_met.add("a value goes through too many variables")
            return _COMPUTED
        self._depth += 1
        pieces, start = [], 0
        for match in [*references, None]:
            plain = text.cut(start, match and match.start())
            if plain.chars:
                pieces.append([Value(plain.chars, scope.file, plain.start)])
            if match:
                choices = dict.fromkeys(self._first(self._reference(text, match, scope)))
                pieces.append(list(choices) or _COMPUTED)
                start = match.end()
        self._depth -= 1
        return [_joined(parts) for parts in self._first(product(*pieces))]

    def _first(self, choices: Iterator[_Choice]) -> list[_Choice]:
        first = list(islice(choices, MOST_VALUES + 1))
        if len(first) > MOST_VALUES:
            self.limits_met.add(f"a variable has more than {MOST_VALUES} values")
        return first[:MOST_VALUES]

    def _reference(self, text: Text, match: re.Match[str], scope: Scope) -> Iterator[Value]:
        form = match.lastgroup or ""
        inner = text.group(match, form)
        if form == "name":
            return self._variable(inner.chars, inner, scope)
        if form == "jinja":
            return self._jinja(inner.cut(2, -2), scope)
        if form != "braces":
            return self._substitution(inner.cut(1, -1).strip(), scope)
        if inner.chars.startswith("{{"):
            return self._workflow_expression(inner.cut(2, -2), scope)
        return self._parameter(inner.cut(1, -1), scope)

    def _variable(self, name: str, at: Text, scope: Scope) -> Iterator[Value]:
        if name not in scope.facts.counters:
            yield from self._carried(name.removeprefix(JINJA), scope.lookup(name, at.start))

    def _carried(self, name: str, assignments: Iterator[Assignment]) -> Iterator[Value]:
        for assignment in assignments:
            for value in self._assigned(assignment):
                yield replace(value, variable=value.variable or name)

    def _assigned(self, assignment: Assignment) -> list[Value]:
        key = id(assignment)
        if key not in self._known:
            self._known[key] = []  # This ends the recursion if a variable refers to itself.
            values = self.values(assignment.value.unquote(), assignment.scope)
            self._known[key] = [value for value in values if len(value.chars) <= LONGEST_VALUE]
            if len(self._known[key]) < len(values):
                self.limits_met.add(_TOO_LONG)
        return self._known[key]

    def _parameter(self, inner: Text, scope: Scope) -> Iterator[Value]:
        """Expands the shell's `${CPUS}`, `${CPUS[1]}` and `${CPUS:-4-15}`."""
        if match := _PARAMETER.fullmatch(inner.chars):
            if match[2]:
                entries = shell_tables.entries(match[1], match[2], inner.start, scope)
                yield from self._carried(match[1], entries)
            else:
                yield from self._variable(match[1], inner, scope)
            if match["fallback"]:
                yield from self.values(inner.group(match, "fallback").unquote(), scope)
        else:
            name = re.split("[#%]", inner.chars)[0]
            for column in shell_tables.trimmed(inner, scope):
                yield Value(column.chars, scope.file, column.start, name)

    def _substitution(self, inner: Text, scope: Scope) -> Iterator[Value]:
        """Expands `$(CPUS)`, `$(or $(CPUS),4-15)`, `$(x || echo 4-15)` and `$((WATTS * 1000))`."""
        if len(inner.chars) > LONGEST_VALUE:
            self.limits_met.add(_TOO_LONG)
            return
        if re.fullmatch(r"[\w.-]+", inner.chars):
            yield from self._variable(inner.chars, inner, scope)
        elif match := re.fullmatch(r"(?:or|if [^,]*,) ?(\$[^,]*),(.*)", inner.chars):
            for group in (1, 2):
                yield from self.values(inner.group(match, group), scope)
        elif match := _SEQ.fullmatch(inner.chars):
            chars, start = f"{match[1]}-{match[2]}", inner.group(match, 1).start
            yield Value(chars, scope.file, start, one_by_one="-s" not in inner.chars)
        elif match := _OTHER_UNIT.fullmatch(inner.chars):
            for value in self._term(inner.group(match, 1), match[1], scope):
                if value.chars.isdigit():
                    yield replace(value, chars=value.chars + "0" * match[2].count("0"))
        elif match := _LISTED_FILE.fullmatch(inner.chars):
            yield from self.values(inner.group(match, 1).replace('"'), scope)
        elif match := _FOUND_FILE.fullmatch(inner.chars):
            for folder in self.values(inner.group(match, 1).replace('"'), scope):
                yield replace(folder, chars=f"{folder.chars.rstrip('/')}/{UNKNOWN}/{match[2]}")
        elif match := _ECHO_FALLBACK.search(inner.chars):
            yield from self.values(inner.group(match, 1).unquote(), scope)

    def _workflow_expression(self, inner: Text, scope: Scope) -> Iterator[Value]:
        """Expands `${{ inputs.cpus || '4-15' }}` and `${{ matrix.big && '0-15' || '0-3' }}`."""
        for choice in inner.split(r"\|\|"):
            term = choice.split("&&")[-1].strip()
            name = re.sub(r"^(?:env\.|github\.event\.|steps\.[\w-]+\.)", "", term.chars)
            yield from self._term(term, name, scope)

    def _jinja(self, inner: Text, scope: Scope) -> Iterator[Value]:
        """Expands `{{ cpus | default('4-15') }}` and `{{ '0-15' if big else '0-3' }}`."""
        for choice in inner.split(" else "):
            first, *filters = (piece.strip() for piece in choice.split(" if ")[0].split(r"\|"))
            terms = [first]
            for step in filters:
                if default := _JINJA_DEFAULT.match(step.chars):
                    terms.append(step.group(default, 1))
                elif not _JINJA_KEEPS_VALUE.match(step.chars):
                    terms.clear()
            for term in terms:
                yield from self._term(term, JINJA + term.chars, scope)

    def _term(self, term: Text, name: str, scope: Scope) -> Iterator[Value]:
        if re.fullmatch(r"""'[^']*'|"[^"]*"|\d+""", term.chars):
            literal = term.unquote()
            yield Value(literal.chars, scope.file, literal.start)
        else:
            yield from self._variable(name, term, scope)


def _joined(parts: tuple[Value, ...]) -> Value:
    """Joins the parts. A finding points to the first part that holds a number."""
    first = next((part for part in parts if re.search(r"\d", part.chars)), parts[0])
    return replace(first, chars="".join(part.chars for part in parts))

"""The shell's tables: arrays, and the rows that `read` or `mapfile` takes from a here-document.

An array's entries are kept as variables. `sets` has all that a computed subscript can reach,
`sets[ci]` has those of one key, `sets[?]` those whose key is computed, and `sets[*]` every entry.
"""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import chain, dropwhile, islice

from hosttune.advice.lint.notations import LIST
from hosttune.advice.lint.text import BRACKETS, Text
from hosttune.advice.lint.variables import Assignment, Scope

Values = Iterator[tuple[str, Text]]

# One more than a variable may have, so that a longer table is said to be cut short.
MOST_ENTRIES = 257
DEEPEST_VARIABLE = 3

_READERS = ("read", "mapfile", "readarray")
_KEYED = re.compile(rf"({BRACKETS})=")
_CAT = re.compile(r"""\$\(\s*cat\s*<<-?\s*["'\\]?(\w+)["']?[ \t]*\n(.*)\n\s*\1\s*\)""", re.DOTALL)
_VARIABLE = re.compile(rf"\$(\w+)|\$\{{(\w+)({BRACKETS})?\}}")
_ROW = re.compile(r"[ :=|;]")
_TRIM = re.compile(
    r"(?P<name>\w+)(?:(?P<start>##?)\*(?P<after>[ :=|;])|(?P<end>%%?)(?P<before>[ :=|;])\*)"
)
_OPTION_WITH_VALUE = re.compile(r"-[a-z]*[dinNptuOscC]")


def entries(name: str, subscript: str, position: int, scope: Scope) -> Iterator[Assignment]:
    """What `${name[subscript]}` can stand for."""
    if key := _literal_key(subscript):
        own = scope.lookup(f"{name}[{key}]", position)
        first = [*islice(own, 1)]
        # In an array with numbers for keys, a word is the name of a variable.
        if first or name in scope.facts.associative:
            return chain(first, own, scope.lookup(f"{name}[?]", position))
    elif (keys := _keys_like(name, subscript, scope)) is not None:
        return chain.from_iterable(scope.lookup(f"{name}[{key}]", position) for key in (*keys, "?"))
    return scope.lookup(name, position)


def _keys_like(name: str, subscript: str, scope: Scope) -> list[str] | None:
    """The keys that a subscript such as `[$job,cpus]` can reach. None if it can reach them all."""
    spelled = re.split(r"\$\w+|\$\{\w+\}", subscript[1:-1].replace('"', ""))
    keys = scope.facts.subscripts.get(name, [])
    if name not in scope.facts.associative or len(keys) >= MOST_ENTRIES:
        return None
    if not re.fullmatch(r"[\w.,:-]+", "".join(spelled)):
        return None
    pattern = "*".join(spelled)
    return [key for key in keys if fnmatchcase(key, pattern)]


def note_entry(variable: str, scope: Scope) -> None:
    name, is_entry, subscript = variable.partition("[")
    if is_entry:
        known = scope.facts.subscripts.setdefault(name, [])
        if len(known) < MOST_ENTRIES and subscript[:-1] not in known:
            known.append(subscript[:-1])


def variables_of(name: str, scope: Scope) -> list[str]:
    """The name, and those of its entries if it is an array."""
    return [name, *(f"{name}[{key}]" for key in scope.facts.subscripts.get(name, ()))]


def one_entry(name: str, subscript: str, value: Text) -> Values:
    """`sets[ci]=4-15`."""
    if value.chars:
        yield name, value
        yield from _keyed(name, subscript, value)


def from_list(name: str, words: Sequence[Text]) -> Values:
    """`sets=(0-3 4-7)` or `sets=([ci]=4-15)`."""
    if len(words) == 1 and (body := unwrapped(words[0])) is not words[0]:
        yield from _numbered(name, body.strip().split(r"\s+"))
        return
    items = []
    for index, word in enumerate(words):
        keyed = _KEYED.match(word.chars)
        items.append(word.cut(keyed.end()) if keyed else word)
        if index < MOST_ENTRIES:
            yield from _keyed(name, keyed[1] if keyed else f"[{index}]", items[-1])
    whole = Text.join(items, " ")
    yield name, whole
    # A table of lists is one finding, and the words of a command mean nothing one by one.
    if not LIST.matches(whole.chars) and not any(item.chars.startswith("-") for item in items):
        yield from ((name, item) for item in items[:MOST_ENTRIES] if len(items) > 1)


def loop_rows(name: str, words: Sequence[Text]) -> Values:
    """`for row in web:0-3 "db 4-7"`. Only such rows mean something one by one."""
    rows = (word for word in words[:MOST_ENTRIES] if _ROW.search(word.chars))
    return ((name, row) for row in rows if len(words) > 1 and not LIST.matches(row.chars))


def trimmed(parameter: Text, scope: Scope) -> Iterator[Text]:
    """What `${row#*:}` and `${row%%:*}` leave of the rows that are spelled out."""
    if not (match := _TRIM.fullmatch(parameter.chars)):
        return
    way, separator = match["start"] or match["end"], match["after"] or match["before"]
    rows = _spelled_out(Text.at(f"${match['name']}", parameter.start), scope, DEEPEST_VARIABLE)
    for row in islice(rows, MOST_ENTRIES):
        at = row.chars.find(separator) if way in ("#", "%%") else row.chars.rfind(separator)
        if at >= 0 and "$" not in row.chars:
            yield row.cut(at + 1) if match["start"] else row.cut(0, at)


def unwrapped(value: Text) -> Text:
    """The body of `$(cat <<EOF ... EOF)`. Any other value comes back as it is."""
    match = _CAT.fullmatch(value.chars)
    return value.group(match, 2) if match else value


def is_reader(words: Sequence[Text]) -> bool:
    program = words[1:2] if words and words[0].chars.startswith("IFS=") else words[:1]
    return bool(program) and program[0].chars in _READERS


def from_input(words: Sequence[Text], text: Text, scope: Scope) -> Values:
    """The variables that `read` or `mapfile` sets from the text that it is fed."""
    program, *arguments = dropwhile(lambda word: word.chars not in _READERS, words)
    flags, names = _flags_and_names(program.chars, arguments)
    separators = _separators(words[0], scope)
    for each in islice(_spelled_out(text, scope, DEEPEST_VARIABLE), MOST_ENTRIES):
        lines = (line.strip() for line in each.lines())
        rows = [*islice((row for row in lines if row.chars[:1] not in ("", "#")), MOST_ENTRIES)]
        if program.chars != "read":
            yield from _numbered(names[-1] if names else "MAPFILE", rows)
            continue
        for row in [each.strip()] if "d" in flags else rows:
            if "a" in flags and names:
                yield from from_list(names[0], row.split(separators))
            else:
                yield from _columns(names or ["REPLY"], row, separators)


def _literal_key(subscript: str) -> str:
    key = subscript[1:-1].strip("\"' ")
    return key if re.fullmatch(r"\w[\w.,:-]*", key) else ""


def _keyed(name: str, subscript: str, value: Text) -> Values:
    yield f"{name}[{_literal_key(subscript) or '?'}]", value
    yield f"{name}[*]", value


def _numbered(name: str, items: Sequence[Text]) -> Values:
    for index, item in enumerate(items[:MOST_ENTRIES]):
        yield from one_entry(name, f"[{index}]", item)


def _flags_and_names(program: str, arguments: Sequence[Text]) -> tuple[str, list[str]]:
    flags, names, takes_value = "", [], False
    for word in arguments:
        if takes_value:
            takes_value = False
        elif word.chars.startswith("-"):
            flags += word.chars
            # `-t` is a time limit to read, and trims the lines for mapfile.
            option = word.chars if program == "read" else word.chars.replace("t", "")
            takes_value = bool(_OPTION_WITH_VALUE.fullmatch(option)) and not (
                program == "read" and option.endswith("s")
            )
        else:
            names.append(word.chars)
    return flags, names


def _separators(first_word: Text, scope: Scope) -> str:
    """A pattern for what stands between two columns, by IFS."""
    if first_word.chars.startswith("IFS="):
        chars = first_word.chars.removeprefix("IFS=")
    else:
        earlier = next(scope.lookup("IFS", first_word.start), None)
        chars = earlier.value.chars if earlier and "$" not in earlier.value.chars else " \t\n"
    chars = chars.replace(r"\t", "\t").replace(r"\n", "\n")
    if not chars:
        return r"(?!)"
    return f"[{re.escape(chars)}]" + ("+" if any(map(str.isspace, chars)) else "")


def _columns(names: Sequence[str], row: Text, separators: str) -> Values:
    """The last name takes the rest of the row."""
    for name in names[:-1]:
        separator = re.search(separators, row.chars)
        if row.chars:
            yield name, row.cut(0, separator and separator.start())
        row = row.cut(separator.end() if separator else len(row.chars))
    if row.chars:
        yield names[-1], row


def _spelled_out(text: Text, scope: Scope, depth: int) -> Iterator[Text]:
    """The text itself, or what this file assigns to it if it is only a variable."""
    match = _VARIABLE.fullmatch(text.chars.strip())
    if not match:
        yield text
    elif depth:
        name = match[1] or match[2] + ("[*]" if match[3] else "")
        for assignment in islice(scope.lookup(name, text.start), MOST_ENTRIES):
            yield from _spelled_out(assignment.value, assignment.scope, depth - 1)

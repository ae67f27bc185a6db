"""Dockerfiles: ARG and ENV, and commands in shell form, exec form or a here-document."""

import re
from collections.abc import Iterator

from hosttune.advice.lint.commands import read_written
from hosttune.advice.lint.formats import script
from hosttune.advice.lint.formats.keys import array_items, read_words
from hosttune.advice.lint.scan import Scan
from hosttune.advice.lint.shell import split_commands
from hosttune.advice.lint.text import Text
from hosttune.advice.lint.variables import EVERY_NAME, Scope

_INSTRUCTION = re.compile(
    r"\s*(?:ONBUILD\s+)?(?:HEALTHCHECK\s+(?:--\S+\s+)*)?(\w+)\s+(?:--\S+\s+)*", re.IGNORECASE
)
_HEREDOC = re.compile(r"""(?<!<)<<-?["']?([A-Za-z_]\w*)["']?""")


def read(text: Text, scope: Scope, scan: Scan) -> None:
    entrypoint: list[Text] = []
    for keyword, arguments, heredoc in _instructions(text):
        if keyword in ("ARG", "ENV"):
            _read_variables(arguments, scope, scan)
            scope.facts.exported.add(EVERY_NAME)
        elif keyword == "COPY" and heredoc:
            read_written(arguments.split(r"\s")[-1], heredoc, scope, scan)
        elif keyword not in ("RUN", "CMD", "ENTRYPOINT"):
            continue
        elif re.match(r'\[\s*"', arguments.chars):
            words = array_items(arguments)
            read_words(entrypoint[:64] + words if keyword == "CMD" else words, scope, scan)
            entrypoint = words if keyword == "ENTRYPOINT" else entrypoint
        elif heredoc and _HEREDOC.fullmatch(arguments.chars):
            script.read(heredoc, scope.child(), scan)
        else:
            lines = [arguments, heredoc] if heredoc else [arguments]
            script.read(Text.join(lines, "\n"), scope.child(), scan)


def _instructions(text: Text) -> Iterator[tuple[str, Text, Text | None]]:
    # Docker drops comment lines and empty ones before it joins continued lines.
    lines = (line for line in text.lines() if line.chars.strip()[:1] not in ("", "#"))
    for line in lines:
        parts = [line]
        while (kept := parts[-1].chars.rstrip()).endswith("\\"):
            parts[-1] = parts[-1].cut(0, len(kept) - 1)
            parts.append(next(lines, Text.at("")))
        whole = Text.join(parts)
        if match := _INSTRUCTION.match(whole.chars):
            body = []
            if opener := _HEREDOC.search(whole.chars):
                for inner in lines:
                    if inner.chars.strip() == opener[1]:
                        break
                    body.append(inner)
            heredoc = Text.join(body, "\n") if body else None
            yield match[1].upper(), whole.cut(match.end()).strip(), heredoc


def _read_variables(arguments: Text, scope: Scope, scan: Scan) -> None:
    if old_form := re.match(r"(\w+)\s+(?=[^\s=])", arguments.chars):
        scan.declare(old_form[1], arguments.cut(old_form.end()).unquote(), scope)
        return
    # In ARG and ENV, a `|` between digits belongs to the value, so it must not be read as a pipe.
    for command in split_commands(arguments.replace(r"(?<=\d)\|(?=\d)", ",")):
        for word in command.words:
            if match := re.match(r"([\w.]+)=", word.chars):
                scan.declare(match[1], word.cut(match.end()), scope)

"""Which scripts a command runs, and which variables it hands to them."""

import re
from collections.abc import Iterator

from hosttune.lint.text import Text
from hosttune.lint.tools import TOOLS, Words, program_name
from hosttune.lint.variables import Assignment, Caller, Scope

_SOURCING = (".", "source")
_SHELL = re.compile(r"(?:a|ba|da|k|z)?sh")
# These run one of their arguments, and pass their environment on.
_LAUNCHERS = {*TOOLS, "flock", "mpirun", "mpiexec", "srun", "sbatch", "perf", "strace", "parallel"}
_GIVEN = re.compile(r"([A-Za-z_]\w*)=")
_CLEARS_ENVIRONMENT = re.compile(r"\b(?:sudo|doas)\b(?!.* (?:-\w*E|--preserve-env))|\benv -i")


def calls_in(wrappers: Words, words: Words, scope: Scope) -> Iterator[tuple[Text, Caller]]:
    """The words that may name a script, each with what the script would inherit."""
    program = program_name(words[0].chars)
    sources = program in _SOURCING
    if sources:
        scripts = words[1:2]
    elif _SHELL.fullmatch(program):
        scripts = _script_of_shell(words)
    elif program in _LAUNCHERS:
        scripts = [word for word in words[1:] if "/" in word.chars or "." in word.chars][:4]
    else:
        scripts = words[:1]
    given = {
        match[1]: Assignment(word.cut(match.end()), scope, word.end, None)
        for word in wrappers
        if (match := _GIVEN.match(word.chars))
    }
    keeps = not _CLEARS_ENVIRONMENT.search(" ".join(word.chars[:20] for word in wrappers[:20]))
    for script in scripts:
        yield script, Caller(scope, words[0].start, given, sources, keeps)


def _script_of_shell(words: Words) -> Words:
    for index in range(1, len(words)):
        word, previous = words[index].chars, words[index - 1].chars
        if word == "-n":  # This only checks the script's syntax.
            break
        if not word.startswith(("-", "+")) and not re.fullmatch(r"[-+]\w*o", previous):
            return [words[index]]
    return []

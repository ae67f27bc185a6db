"""Which scripts a command runs, and which variables it hands to them."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from hosttune.advice.lint.text import Text
from hosttune.advice.lint.tools import TOOLS, Words, program_name
from hosttune.advice.lint.variables import Assignment, Caller, Scope

SOURCING = (".", "source")
SHELL = re.compile(r"(?:a|ba|da|k|z)?sh")
# These run one of their arguments, and pass their environment on.
_LAUNCHERS = {*TOOLS, "flock", "retry", "perf", "strace", "parallel"}
_LAUNCHERS |= {"mpirun", "mpiexec", "srun", "sbatch"}
_MAKEFILES = ("GNUmakefile", "makefile", "Makefile")
_COMPOSE_FILES = ("compose.yaml", "compose.yml", "docker-compose.yaml", "docker-compose.yml")
# These words run a file without naming it.
IMPLIED_FILES = {
    **dict.fromkeys(("make", "MAKE"), _MAKEFILES),
    **dict.fromkeys(("compose", "docker-compose", "podman-compose"), _COMPOSE_FILES),
}
_GIVEN = re.compile(r"([A-Za-z_]\w*)=")
_CLEARS_ENVIRONMENT = re.compile(r"\b(?:sudo|doas)\b(?!.* (?:-\w*E|--preserve-env))|\benv -i")


def calls_in(wrappers: Words, words: Words, scope: Scope) -> Iterator[tuple[Text, Caller]]:
    """The words that may name a script, each with what the script would inherit."""
    program = program_name(words[0].chars)
    sources = program in SOURCING
    assignments = wrappers
    if sources:
        scripts = words[1:2]
    elif SHELL.fullmatch(program):
        scripts = _script_of_shell(words)
    elif program == "make":
        scripts, assignments = _makefiles(words), [*wrappers, *words]
    elif any(program_name(word.chars).endswith("compose") for word in words[:2]):
        scripts = _given_to(words, "-f", "--file") or _implied(_COMPOSE_FILES, words)
    elif program in _LAUNCHERS:
        scripts = [word for word in words[1:] if "/" in word.chars or "." in word.chars][:4]
    else:
        scripts = words[:1]
    given = {
        match[1]: Assignment(word.cut(match.end()), scope, word.end, None)
        for word in assignments
        if (match := _GIVEN.match(word.chars))
    }
    keeps = not _CLEARS_ENVIRONMENT.search(" ".join(word.chars[:20] for word in wrappers[:20]))
    for script in scripts:
        yield script, Caller(scope, words[0].start, given, sources, keeps)


def _makefiles(words: Words) -> list[Text]:
    files = _given_to(words, "-f", "--file") or _implied(_MAKEFILES, words)
    folders = _given_to(words, "-C", "--directory")
    return [Text.join([*folders, file], "/") for file in files]


def _given_to(words: Words, *options: str) -> list[Text]:
    """The files or folders that follow these options."""
    values = (value for option, value in pairwise(words) if option.chars in options)
    return [value for value in values if not value.chars.startswith("-")][:4]


def _implied(names: Sequence[str], words: Words) -> list[Text]:
    return [Text.at(name, words[0].start) for name in names]


def _script_of_shell(words: Words) -> Words:
    for index in range(1, len(words)):
        word, previous = words[index].chars, words[index - 1].chars
        if word == "-n":  # This only checks the script's syntax.
            break
        if not word.startswith(("-", "+")) and not re.fullmatch(r"[-+]\w*o", previous):
            return [words[index]]
    return []

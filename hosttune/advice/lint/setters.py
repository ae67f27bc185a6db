"""lint's entry point for doctor: which caps and GPU limits does a command on the host set?

It follows the command into the shell scripts that it calls. Unlike `hosttune lint`, it also counts
a value that is computed: whatever the number, something other than hosttune sets it.
"""

import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property
from itertools import dropwhile

from hosttune.advice.lint import notations
from hosttune.advice.lint.calls import SHELL, SOURCING
from hosttune.advice.lint.commands import without_wrappers
from hosttune.advice.lint.expansion import UNKNOWN, Expander
from hosttune.advice.lint.formats import scan_file
from hosttune.advice.lint.kinds import Kind, kind_of
from hosttune.advice.lint.scan import Scan, Use
from hosttune.advice.lint.shell import Command, split_commands
from hosttune.advice.lint.source import Source
from hosttune.advice.lint.tables import may_name_setting
from hosttune.advice.lint.text import Text
from hosttune.advice.lint.tools import program_name
from hosttune.advice.lint.variables import Scope
from hosttune.errors import Incomplete
from hosttune.machine import cron
from hosttune.machine.host import Host

DEEPEST_CALL = 4

_LOCAL_PROGRAMS = ("/usr/local/sbin", "/usr/local/bin")
_PROGRAMS = (*_LOCAL_PROGRAMS, "/usr/sbin", "/usr/bin")
_KEYWORDS = {"if", "then", "elif", "else", "while", "until", "do", "{", "!"}
_LAUNCHERS = re.compile(
    "flock|chronic|run-one|systemd-(?:cat|run|inhibit)|runuser|su|setpriv|taskset|numactl|busybox"
)
_TOOLS = ("cpupower", "cpufreq-set", "nvidia-smi")
_CAP_FILE = re.compile(r"(?<![\w.])scaling_max_freq(?!\S)")
_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)\}?")
_EMPTY_ASSIGNMENT = re.compile(r"""^[ \t]*\w+=(?:""|'')?(?=[ \t]*(?:$|[ \t]#))""", re.MULTILINE)
# A computed folder, as in "$(dirname "$0")/cap.sh", is taken to be the script's own.
_BESIDE_SCRIPT = re.compile(rf"^{UNKNOWN}(?=/)")


class Limit(Enum):
    CAP = auto()
    POWER_LIMIT = auto()


@dataclass(frozen=True)
class Setter:
    """A place that sets a limit."""

    limit: Limit
    how: str  # the tool or the kernel file that it uses
    path: str = ""  # empty if the limit is set by the command itself, and not by a script
    line: int = 0


_WRITES_CAP_FILE = Setter(Limit.CAP, "scaling_max_freq")


@dataclass(frozen=True)
class Call:
    path: str
    needs_no_shebang: bool
    folder: str  # where it runs


class ScriptReader:
    def __init__(self, host: Host) -> None:
        self.host = host
        self.unread: list[Incomplete] = []
        self._texts: dict[str, str | None] = {}

    def setters(self, command: str, variables: str = "", folder: str = "/") -> list[Setter]:
        """The places where the command sets a limit.

        `variables` is its environment, as an env file.
        """
        scopes = [scan_file("", Kind.ENV, variables).root] if "=" in variables else []
        return [*self._setters(Source("", Kind.SHELL, command), scopes, folder, 0, set())]

    def read(self, path: str) -> str | None:
        if path not in self._texts:
            self._texts[path] = None
            try:
                self._texts[path] = self.host.read(path)
            except Incomplete as error:
                self.unread.append(error)
        return self._texts[path]

    def allows(self, path: str, line: int) -> bool:
        """Whether `# hosttune: allow` covers that line of a unit or a cron table."""
        text = self.read(path) or ""
        offset = sum(len(each) + 1 for each in text.split("\n")[: line - 1])
        return Source(path, Kind.UNIT, text).allows(offset)

    def _setters(
        self, source: Source, scopes: Sequence[Scope], folder: str, depth: int, seen: set[str]
    ) -> Iterator[Setter]:
        scan = _scan(source.path, source.content)
        scan.root.imports += scopes
        may_set = may_name_setting(source.content)
        for path in sorted(scan.included) if may_set else ():
            for each in self._paths(Text.at(path), scan, source, folder):
                sourced = _scan(each, self.read(each) or "").root
                _take_variables(scan.root, sourced, source.content.rfind(path))
        for setter, offset in _set_in(scan, source.content) if may_set else ():
            if not source.allows(offset):
                yield replace(setter, path=source.path, line=source.place(offset).line)
        inherited = [scan.root, *scan.root.imports]
        calls = self._calls(Text.at(source.content), scan, source, folder, depth)
        for call in calls if depth < DEEPEST_CALL else ():
            text = None if call.path in seen else self.read(call.path)
            seen.add(call.path)
            if text and (call.needs_no_shebang or _is_shell(text)):
                script = Source(call.path, Kind.SHELL, text)
                yield from self._setters(script, inherited, call.folder, depth + 1, seen)

    def _calls(
        self, text: Text, scan: Scan, source: Source, folder: str, depth: int
    ) -> Iterator[Call]:
        """The scripts that the text calls."""
        for _, words in _commands(text):
            if source.allows(words[0].start):
                continue
            program = posixpath.basename(words[0].chars)
            operands = [word for word in words[1:] if not word.chars.startswith("-")]
            is_shell = program in SOURCING or SHELL.fullmatch(program)
            if program == "cd" and operands:
                folder = next(self._paths(operands[0], scan, source, folder), folder)
            elif is_shell or _LAUNCHERS.fullmatch(program):
                takes_string = any(re.fullmatch("-[a-z]*c", word.chars) for word in words)
                for word in operands[:1] if program in SOURCING else operands:
                    if (takes_string or not is_shell) and len(word.chars) < len(text.chars):
                        yield from self._calls(word, scan, source, folder, depth)
                    else:
                        paths = self._paths(word, scan, source, folder)
                        yield from (Call(path, True, folder) for path in paths)
                        break
            elif program == "run-parts" and operands:
                for parts in self._paths(operands[-1], scan, source, folder):
                    # cron's own folders are checked separately.
                    if parts not in cron.SCRIPT_FOLDERS:
                        yield from (Call(path, False, folder) for path in self.parts(parts))
            elif "/" in words[0].chars or "$" in words[0].chars:
                paths = self._paths(words[0], scan, source, folder)
                yield from (Call(path, False, folder) for path in paths)
            # Inside a script, only local programs are followed. The distribution's are too many to
            # read.
            elif (path := self._programs.get(program)) and (
                not depth or path.startswith(_LOCAL_PROGRAMS)
            ):
                yield Call(path, False, folder)

    def parts(self, folder: str) -> list[str]:
        """What run-parts would run."""
        try:
            return [*filter(self.host.is_executable, cron.files_in(self.host, folder))]
        except Incomplete as error:
            self.unread.append(error)
            return []

    def _paths(self, word: Text, scan: Scan, source: Source, folder: str) -> Iterator[str]:
        beside = posixpath.dirname(source.path) or folder
        for value in Expander().values(word, scan.root):
            path = _BESIDE_SCRIPT.sub(lambda _: beside, value.chars)
            if path and UNKNOWN not in path:
                path = posixpath.normpath(posixpath.join(folder, path))
                if not path.startswith(("/proc/", "/sys/", "/dev/")):
                    yield path

    @cached_property
    def _programs(self) -> dict[str, str]:
        folders = reversed(_PROGRAMS)
        return {name: f"{folder}/{name}" for folder in folders for name in self.host.list(folder)}


def _scan(path: str, script: str) -> Scan:
    """Scans a script without its empty assignments, which lint would take for computed values."""
    return scan_file(path, Kind.SHELL, _EMPTY_ASSIGNMENT.sub(lambda m: " " * len(m[0]), script))


def _take_variables(scope: Scope, sourced: Scope, position: int) -> None:
    """Adds a sourced file's variables at the line that sources it, after any defaults above."""
    for name, assignments in sourced.variables.items():
        for assignment in assignments:
            scope.add(name, replace(assignment, position=position, block=None))


def _is_shell(text: str) -> bool:
    """A shell runs a text file with no #! line as a script of its own."""
    return kind_of("", text) is Kind.SHELL if text.startswith("#!") else True


def _set_in(scan: Scan, content: str) -> Iterator[tuple[Setter, int]]:
    """The places in one script that set a limit, each with its offset."""
    expander = Expander()

    def is_cap_file(target: Text, scope: Scope) -> bool:
        return any(_CAP_FILE.search(value.chars) for value in expander.values(target, scope))

    for use in scan.uses:
        if (setter := _setter(use)) and not _is_unset(use.value, use.scope):
            yield setter, use.value.start
    for write in scan.writes:
        if is_cap_file(write.target, write.scope) and not _is_unset(write.content, write.scope):
            yield _WRITES_CAP_FILE, write.target.start
    spelled_out = {write.target.start for write in scan.writes}
    for command, words in _commands(Text.at(content)):
        program = program_name(words[0].chars)
        # lint notes a write only where it can see the content, which `cat a >b` hides.
        for target in command.outputs + (words[1:] if program == "tee" else []):
            if target.start not in spelled_out and is_cap_file(target, scan.root):
                yield _WRITES_CAP_FILE, target.start
        # The options themselves may be in a variable: `cpupower $CPUPOWER_START_OPTS`.
        if program in _TOOLS and any("$" in word.chars for word in words[1:]):
            for value in expander.values(Text.join(words[1:], " "), scan.root):
                # An unknown word must not pass for an operand, which would end the options.
                line = f"{program} {value.chars.replace(UNKNOWN, '-_')}"
                uses = scan_file("", Kind.SHELL, line).uses
                found = (_setter(use) for use in uses if re.match("[1-9]", use.value.chars))
                yield from ((setter, words[0].start) for setter in found if setter)


def _commands(text: Text) -> Iterator[tuple[Command, list[Text]]]:
    """Each command, with its words from the real program on."""
    for command in split_commands(text):
        words = [*dropwhile(lambda word: word.chars in _KEYWORDS, command.words)]
        if unwrapped := without_wrappers(words):
            yield command, [*unwrapped]


def _setter(use: Use) -> Setter | None:
    limit = {notations.FREQUENCY: Limit.CAP, notations.WATTS: Limit.POWER_LIMIT}.get(
        use.setting.notation
    )
    return Setter(limit, use.setting.name) if limit else None


def _is_unset(value: Text, scope: Scope) -> bool:
    """Whether the value is a variable that is only ever empty or 0.

    Distributions ship scripts that set a cap only if their settings file gives one.
    """
    match = _VARIABLE.fullmatch(value.chars)
    if not match:
        return False
    assignments = scope.lookup(match[1], value.start)
    return all(each.value.chars in ("", '""', "''", "0") for each in assignments)

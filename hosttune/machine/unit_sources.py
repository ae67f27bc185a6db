"""Reads unit files from disk.

systemd may still be running an older version until its next reload.
"""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from hosttune.machine.ports import TextFiles

ENVIRONMENT_FILE = "/etc/default/hosttune"  # hosttune's own units load it
PERSISTENT_CONTROL = "/etc/systemd/system.control"
RUNTIME_CONTROL = ("/run/systemd/system.control", "/run/systemd/transient")
# systemd searches these folders in this order, and the first file of a name wins.
FOLDERS = (
    PERSISTENT_CONTROL,
    *RUNTIME_CONTROL,
    "/run/systemd/generator.early",
    "/etc/systemd/system",
    "/etc/systemd/system.attached",
    "/run/systemd/system",
    "/run/systemd/system.attached",
    "/run/systemd/generator",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
    "/run/systemd/generator.late",
)

# Characters in front of a command that tell systemd how to run it, such as "-" to ignore a failure.
COMMAND_PREFIXES = "-@:+!|"
# A backslash at the end of a line continues it, past any comment lines. It counts as one space.
CONTINUATION = r"\\\n(?:[ \t]*[#;].*(?:\n|\Z))*"
# systemd describes a template only by way of an instance, so this one stands for them all.
ANY_INSTANCE = "@_."

_BLANKS = rf"(?:[^\S\n]|{CONTINUATION})*"
# This matches comments and malformed lines too, so that nothing inside one is taken for a key.
_LINE = re.compile(
    rf"^[ \t]*[#;].*"
    rf"|^{_BLANKS}(?:(?P<key>\w+){_BLANKS}={_BLANKS})?(?P<value>(?:.*{CONTINUATION})*.*)",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Directive:
    key: str
    value: str
    path: str
    line: int


class UnitSources:
    def __init__(self, host: TextFiles) -> None:
        self.host = host

    @cached_property
    def _listings(self) -> dict[str, set[str]]:
        return {folder: set(self.host.list(folder)) for folder in FOLDERS}

    def wanted_services(self) -> set[str]:
        """The services that the administrator has enabled, even if they are not loaded."""
        folder = "/etc/systemd/system"
        return {
            name
            for links in self._listings[folder]
            if links.endswith((".wants", ".requires"))
            for name in self.host.list(f"{folder}/{links}")
            if name.endswith(".service")
        }

    def services_that_set(
        self, keys: Iterable[str], loaded: Callable[[], Iterable[str]]
    ) -> list[str]:
        """Those whose files mention one of the keys, whether or not they run.

        Reading every file is far quicker than having systemd describe every service. `loaded` is
        called only if such a file counts for several services.
        """
        mention = re.compile(rf"^[ \t]*(?:{'|'.join(keys)})\b", re.MULTILINE)
        files = [*self._service_files()]
        found = {name for name, path in files if mention.search(self.host.read(path) or "")}
        shared = {name for name in found if re.search(r"(^|[@-]\.)service$", name)}
        if shared:
            prefixes = tuple(name.removesuffix("service").removesuffix(".") for name in shared)
            names = {*loaded(), *self.wanted_services(), *(name for name, _ in files)}
            found = found - shared | {
                name.replace("@.", ANY_INSTANCE)
                for name in names
                if name.startswith(prefixes) and re.search(r"[^-]\.service$", name)
            }
        return sorted(found)

    def _service_files(self) -> Iterator[tuple[str, str]]:
        """The path of each service's file and drop-in, after the name for which it counts."""
        seen: set[str] = set()
        for folder, listing in self._listings.items():
            for name in listing:
                path = f"{folder}/{name}"
                if name.endswith(".service") and name not in seen:
                    seen.add(name)
                    yield name, path
                elif name.endswith(".service.d") or name == "service.d":
                    yield from ((name[:-2], f"{path}/{file}") for file in self.host.list(path))

    def fragment(self, unit: str) -> str | None:
        return next(self._existing([unit]), None) or next(self._existing([_template(unit)]), None)

    def drop_ins(self, unit: str) -> list[str]:
        """The unit's drop-ins, in the order in which they apply.

        A drop-in hides those of the same name in later folders.
        """
        stem, _, kind = unit.rpartition(".")
        dashes = [match.end() for match in re.finditer("-", stem.partition("@")[0])]
        names = [unit, _template(unit), *(f"{stem[:end]}.{kind}" for end in reversed(dashes))]
        by_name: dict[str, str] = {}
        for folder in (*self._existing([f"{n}.d" for n in names]), *self._existing([f"{kind}.d"])):
            for name in self.host.list(folder):
                if name.endswith(".conf") and not name.startswith("."):
                    by_name.setdefault(name, f"{folder}/{name}")
        return [by_name[name] for name in sorted(by_name)]

    def directives(self, unit: str) -> list[Directive]:
        paths = filter(None, [self.fragment(unit), *self.drop_ins(unit)])
        return [each for path in paths for each in parse(path, self.host.read(path) or "")]

    def _existing(self, names: list[str]) -> Iterator[str]:
        for folder, listing in self._listings.items():
            yield from (posixpath.join(folder, name) for name in names if name in listing)


def assignments_in(text: str) -> Iterator[re.Match[str]]:
    """Each `key=value` line, with the groups `key` and `value`. A value may hold a CONTINUATION."""
    return (match for match in _LINE.finditer(text) if match["key"])


def parse(path: str, text: str) -> Iterator[Directive]:
    line, counted = 1, 0
    for match in assignments_in(text):
        line += text.count("\n", counted, match.start("key"))
        counted = match.start("key")
        yield Directive(match["key"], re.sub(CONTINUATION, " ", match["value"]).strip(), path, line)


def in_force(directives: Iterable[Directive]) -> list[Directive]:
    """The directives that still count. An empty value clears the earlier ones of its key."""
    by_key: dict[str, list[Directive]] = {}
    for directive in directives:
        if directive.value:
            by_key.setdefault(directive.key, []).append(directive)
        else:
            by_key[directive.key] = []
    return [directive for kept in by_key.values() for directive in kept]


def values_of(key: str, directives: Iterable[Directive]) -> list[str]:
    return [directive.value for directive in directives if directive.key == key]


def variable_in(text: str | None, name: str) -> str:
    """The last value that an environment file gives the variable, or "" if it gives none."""
    values = values_of(name, parse(ENVIRONMENT_FILE, text or ""))
    return values[-1].strip("\"'") if values else ""


def is_command(directive: Directive) -> bool:
    return directive.key.startswith(("ExecStart", "ExecStop", "ExecReload", "ExecCondition"))


def words_of(value: str) -> list[str]:
    """Splits a value at its spaces.

    An open quote gives no words, since systemd ignores the line.
    """
    try:
        return shlex.split(value)
    except ValueError:
        return []


def start_commands(directives: Iterable[Directive]) -> list[list[str]]:
    """The program and the arguments of each ExecStart= line, with systemd's escapes undone."""
    lines = (words_of(value.replace("%%", "%")) for value in values_of("ExecStart", directives))
    # systemd expands $ in the arguments, and not in the program's own path.
    return [[*words[:1], *(word.replace("$$", "$") for word in words[1:])] for words in lines]


def as_shell(unit: str, command: str) -> str:
    """The value of an Exec line as a shell would write it, with the unit's instance filled in."""
    instance = unit.removesuffix(".service").partition("@")[2]
    return re.sub("%[iI]", lambda _: instance, command.lstrip(COMMAND_PREFIXES)).replace("$$", "$")


def optional_path(value: str) -> str:
    """A leading "-" only tells systemd that the path may be missing."""
    return value.strip().lstrip("-")


def _template(unit: str) -> str:
    return re.sub(r"@.*\.", "@.", unit)

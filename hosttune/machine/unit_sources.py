"""A unit's files as systemd will read them at its next reload, which may not be what it has now."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from hosttune.machine.ports import TextFiles

PERSISTENT_CONTROL = "/etc/systemd/system.control"
RUNTIME_CONTROL = ("/run/systemd/system.control", "/run/systemd/transient")
# In falling order of precedence.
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

_DIRECTIVE = re.compile(r"^[ \t]*(\w+)[ \t]*=((?:.*\\\n(?:[ \t]*[#;].*\n)*)*.*)", re.MULTILINE)
_CONTINUATION = re.compile(r"\\\n(?:[ \t]*[#;].*\n)*")


class Directive(NamedTuple):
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
        """Those that the administrator has enabled, loaded or not."""
        folder = "/etc/systemd/system"
        return {
            name
            for links in self._listings[folder]
            if links.endswith((".wants", ".requires"))
            for name in self.host.list(f"{folder}/{links}")
            if name.endswith(".service")
        }

    def fragment(self, unit: str) -> str | None:
        return next(self._existing([unit]), None) or next(self._existing([_template(unit)]), None)

    def drop_ins(self, unit: str) -> list[str]:
        """In the order in which they apply. Of those with one name, only the first found counts."""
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


def parse(path: str, text: str) -> Iterator[Directive]:
    line, counted = 1, 0
    for match in _DIRECTIVE.finditer(text):
        line += text.count("\n", counted, match.start())
        counted = match.start()
        yield Directive(match[1], _CONTINUATION.sub(" ", match[2]).strip(), path, line)


def in_force(directives: Iterable[Directive]) -> list[Directive]:
    """An empty value clears what came before it under that key."""
    by_key: dict[str, list[Directive]] = {}
    for directive in directives:
        if directive.value:
            by_key.setdefault(directive.key, []).append(directive)
        else:
            by_key[directive.key] = []
    return [directive for kept in by_key.values() for directive in kept]


def _template(unit: str) -> str:
    return re.sub(r"@.*\.", "@.", unit)

"""What a unit's own files give it, apart from what `systemctl set-property --runtime` has set."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import BadValue
from hosttune.machine import limits
from hosttune.machine.ports import CPUS, MEMORY_NODES, UNLIMITED, TextFiles
from hosttune.machine.unit_sources import RUNTIME_CONTROL, UnitSources, parse

PROPERTIES = {CPUS: "AllowedCPUs", MEMORY_NODES: "AllowedMemoryNodes", **limits.PROPERTIES}

_SECTION = re.compile(r"^[ \t]*\[(.*)\][ \t\r]*$", re.MULTILINE)
_SIZE = re.compile(r"(\d{1,18}(?:\.\d{1,18})?) ?([BKMGTPE%]?)")


def drop_in_name(setting: str) -> str:
    return f"50-{PROPERTIES[setting]}.conf"


def runtime_drop_ins(unit: str, setting: str) -> list[str]:
    """Where `set-property --runtime` writes: the second place is for a transient unit."""
    return [f"{folder}/{unit}.d/{drop_in_name(setting)}" for folder in RUNTIME_CONTROL]


def section_of(unit: str) -> str:
    """The section of a unit's file in which systemd heeds these keys, such as [Service]."""
    return unit.rpartition(".")[2].capitalize()


def runtime_drop_in(unit: str, setting: str, value: str) -> str:
    heading = f"# Made by systemctl set-property\n[{section_of(unit)}]"
    return f"{heading}\n{PROPERTIES[setting]}={value}\n"


class _WithoutOverrides:
    def __init__(self, files: TextFiles) -> None:
        self.files = files

    def read(self, path: str) -> str | None:
        return self.files.read(path)

    def list(self, folder: str) -> Sequence[str]:
        hidden = [*map(drop_in_name, PROPERTIES)] if folder.startswith(RUNTIME_CONTROL) else []
        return [name for name in self.files.list(folder) if name not in hidden]


class OwnFiles:
    """Each unit's files are read once, so this is good for one look at the host."""

    def __init__(self, files: TextFiles) -> None:
        self.files = files
        self.sources = UnitSources(_WithoutOverrides(files))
        self._texts: dict[str, list[str | None]] = {}

    def pin(self, unit: str, setting: str) -> CpuSet:
        return _added_up(self._own_values(unit, setting))

    def size(self, unit: str, setting: str, host_memory: int) -> int:
        """In bytes."""
        return _last_size(self._own_values(unit, setting), setting, host_memory)

    def stored_size(self, unit: str, setting: str, host_memory: int) -> int:
        """With the runtime drop-in. For a transient unit, that is all that systemd stores."""
        values = self._runtime_values(unit, setting) or self._own_values(unit, setting)
        return _last_size(values, setting, host_memory)

    def limits_disks(self, unit: str) -> bool:
        texts = filter(None, self._own_texts(unit))
        lines = (line for text in texts if "IO" in text for line in parse("", text))
        return any(line.key in limits.IO_PROPERTIES and line.value for line in lines)

    def override(self, unit: str, setting: str) -> CpuSet | None:
        """The pin in the runtime drop-in. None if there is none, and so the own files count."""
        values = self._runtime_values(unit, setting)
        return _added_up(values) if values else None

    def is_overridden(self, unit: str, setting: str) -> bool:
        return bool(self._runtime_values(unit, setting))

    def is_secret(self, unit: str) -> bool:
        """Whether one of its files is for root's eyes only, and this is another user."""
        return None in self._own_texts(unit) and os.geteuid() != 0

    def hidden_drop_in(self, unit: str, setting: str) -> str | None:
        """An own drop-in that has the runtime one's name, and that systemd therefore skips."""
        paths = self.sources.drop_ins(unit)
        return next((path for path in paths if path.endswith(f"/{drop_in_name(setting)}")), None)

    def record(self) -> dict[str, str]:
        """For a recording: a file with just the own settings of each unit that has a drop-in."""
        folders = (name for folder in RUNTIME_CONTROL for name in self.files.list(folder))
        texts = {}
        for unit in (name.removesuffix(".d") for name in folders if name.endswith(".d")):
            own = ((key, self._own_values(unit, setting)) for setting, key in PROPERTIES.items())
            if lines := "".join(f"{key}={value}\n" for key, values in own for value in values):
                texts[f"/etc/systemd/system/{unit}"] = f"[{section_of(unit)}]\n{lines}"
        return texts

    def record_overrides(self, unit: str, settings: Iterable[str]) -> dict[str, str]:
        """For a recording: the runtime drop-ins of a transient unit."""
        return {
            runtime_drop_ins(unit, setting)[1]: runtime_drop_in(unit, setting, values[-1])
            for setting in settings
            if (values := self._runtime_values(unit, setting))
        }

    def _runtime_values(self, unit: str, setting: str) -> list[str]:
        texts = filter(None, map(self.files.read, runtime_drop_ins(unit, setting)))
        # A link to a hidden drop-in reads as that file, and lacks the heading that systemd writes.
        made = (text for text in texts if "systemctl set-property" in text)
        return [value for text in made for value in _values(unit, setting, text)]

    def _own_values(self, unit: str, setting: str) -> Iterator[str]:
        for text in self._own_texts(unit):
            yield from _values(unit, setting, text or "")

    def _own_texts(self, unit: str) -> list[str | None]:
        if unit not in self._texts:
            paths = filter(None, [self.sources.fragment(unit), *self.sources.drop_ins(unit)])
            self._texts[unit] = [*map(self.files.read, paths)]
        return self._texts[unit]


def _values(unit: str, setting: str, text: str) -> Iterator[str]:
    key, instance = PROPERTIES[setting], unit.rpartition(".")[0].partition("@")[2]
    parts = _SECTION.split(text) if key in text else []
    for section, body in zip(parts[1::2], parts[2::2], strict=True):
        for line in parse("", body) if section == section_of(unit) else ():
            if line.key == key:
                yield re.sub("%[iI]", lambda _: instance, line.value)


def _last_size(values: Iterable[str], setting: str, host_memory: int) -> int:
    *_, last = "", *values
    if not (match := _SIZE.fullmatch(last)):
        return UNLIMITED if last == "infinity" else limits.UNSET[setting]
    factor = host_memory / 100 if match[2] == "%" else 1024 ** "BKMGTPE".index(match[2] or "B")
    return limits.whole_pages(int(float(match[1]) * factor))


def _added_up(values: Iterable[str]) -> CpuSet:
    """An empty value clears the ones before it, and systemd skips one that it cannot read."""
    numbers = EMPTY
    for value in values:
        with suppress(BadValue):
            numbers = numbers | CpuSet.parse(value.replace('"', "")) if value else EMPTY
    return numbers

"""What a command on the host sets, by itself or through the scripts that it calls."""

from collections.abc import Iterator
from dataclasses import dataclass

from hosttune.advice.lint import settings
from hosttune.advice.lint.formats import scan_file
from hosttune.advice.lint.kinds import Kind, kind_of
from hosttune.advice.lint.setters import Limit, ScriptReader
from hosttune.machine.host import Host

# Each is the key of the config that takes the place of such a write.
CAP, POWER_LIMIT, CONTAINER_PIN = "max_frequency", "power_limit", "containers"

_KEY_OF_LIMIT = {Limit.CAP: CAP, Limit.POWER_LIMIT: POWER_LIMIT}
_PIN_OPTIONS = (settings.CPUSET_OPTION, settings.BUILDX, settings.KEYS["CpusetCpus"])


@dataclass(frozen=True)
class Write:
    key: str
    how: str  # the tool, the option or the kernel file that it uses
    path: str  # empty if the command itself writes, and not a script
    line: int


class WriteFinder(ScriptReader):
    """lint's reader follows a command into its scripts, and those are searched for pins too."""

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self._paths_read: list[str] = []

    def read(self, path: str) -> str | None:
        self._paths_read.append(path)
        return super().read(path)

    def writes(self, command: str, variables: str = "", folder: str = "/") -> list[Write]:
        self._paths_read = []
        found = [
            Write(_KEY_OF_LIMIT[setter.limit], setter.how, setter.path, setter.line)
            for setter in self.setters(command, variables, folder)
        ]
        found += _pins_in("", command)
        for path in dict.fromkeys(self._paths_read):
            pins = _pins_in(path, self.read(path) or "")
            found += (pin for pin in pins if not self.allows(path, pin.line))
        return found


def _pins_in(path: str, script: str) -> Iterator[Write]:
    if "cpuset" not in script.lower():
        return
    if script.startswith("#!") and kind_of("", script) is not Kind.SHELL:
        return
    for use in scan_file(path, Kind.SHELL, script).uses:
        # A list that comes from `hosttune get` follows the config, and is what lint advises.
        follows_config = "hosttune get" in script and not use.value.chars[:1].isdecimal()
        if use.setting in _PIN_OPTIONS and not follows_config:
            line = script.count("\n", 0, use.value.start) + 1
            yield Write(CONTAINER_PIN, use.setting.name, path, line)

"""What a write to one of the kernel's files sets."""

import re
from collections.abc import Iterator

from hosttune.lint import notations, settings
from hosttune.lint.expansion import UNKNOWN, Expander
from hosttune.lint.file_table import FILES
from hosttune.lint.scan import Use, Write
from hosttune.lint.settings import Setting
from hosttune.lint.variables import FOLDER

_NAMES = tuple(file.setting.name for file in FILES)
_CPU_IN_PATH = re.compile(r"/(?:cpu|policy)([^/]+)/(?:cpufreq/)?(?=\w+$)")
_CPUS_OF_CAP = Setting("the path of scaling_max_freq", notations.LIST_IN_PATH, settings.CAP)


def uses_by(write: Write, expander: Expander) -> Iterator[Use]:
    targets = expander.values(write.target, write.scope)
    paths = [path for target in targets for path in target.chars.split()]
    paths = [path.removeprefix("./") for path in paths if path.endswith(_NAMES)]
    if relative := [path for path in paths if not path.startswith(("/", UNKNOWN))]:
        paths += (f"{folder}/{path}" for folder in _folders(write, expander) for path in relative)
    for setting, folder, part in FILES if paths else ():
        pattern = rf"{folder}(?<![\w.-]){re.escape(setting.name)}$"
        if not any(path.endswith(setting.name) and re.search(pattern, path) for path in paths):
            continue
        if part:
            if match := re.search(part, write.content.chars):
                yield Use(setting, write.content.group(match, 1), write.scope)
        elif setting.notation is notations.FREQUENCY:
            yield Use(setting, write.content, write.scope, _cpus_in_path(write))
        else:
            yield Use(setting, write.content, write.scope)


def _folders(write: Write, expander: Expander) -> Iterator[str]:
    """Where the script's last `cd` leads, if that is spelled out."""
    if change := next(write.scope.lookup(FOLDER, write.target.start), None):
        folders = expander.values(change.value, change.scope)
        yield from (folder.chars.rstrip("/") for folder in folders)


def _cpus_in_path(write: Write) -> Use | None:
    match = _CPU_IN_PATH.search(write.target.chars[:1000])
    return Use(_CPUS_OF_CAP, write.target.group(match, 1), write.scope) if match else None

"""What no real machine has. A recording that does is refused before any work is done on it."""

import re
from collections.abc import Iterable, Mapping, Sized

from hosttune.cpuset import HIGHEST_NUMBER, CpuSet
from hosttune.errors import BadValue, quoted
from hosttune.machine.sysfs import CPU, NODE

MOST_ITEMS = {"files": 500_000, "containers": 20_000, "units": 20_000, "gpus": 1024}
MOST_CPUS = 8192  # the most that Linux can be built for
MOST_FOLDERS = 200_000
LONGEST_PATH = 1024
DEEPEST_PATH = 32
LONGEST_UNIT_NAME = 255  # systemd's own limit
LONGEST_KERNEL_FILE = 1 << 16

_HUGE_NUMBER = re.compile(r"(?<![^\s\0])-?\d{21,}(?![^\s\0])")  # more than 64 bits hold
_LISTS_OF_ALL = (f"{CPU}/online", f"{CPU}/present", f"{NODE}/has_memory")


def require_counts(document: Mapping[str, object]) -> None:
    for name, most in MOST_ITEMS.items():
        if isinstance(section := document.get(name), Sized) and len(section) > most:
            raise ValueError(f"it has over {most:,} {name}")


def require_unique(what: str, field: str, values: Iterable[str]) -> None:
    seen = set()
    for value in values:
        if value in seen:
            raise ValueError(f"two {what} have the {field} {quoted(value)}")
        seen.add(value)


def require_unit_names(*names: str) -> None:
    for name in names:
        if len(name) > LONGEST_UNIT_NAME:
            raise ValueError(f"the name {quoted(name)} is over {LONGEST_UNIT_NAME} characters")


def require_paths(paths: Iterable[str]) -> None:
    folders: set[str] = set()
    for path in paths:
        if len(path) > LONGEST_PATH or path.count("/") > DEEPEST_PATH:
            limit = f"{LONGEST_PATH:,} characters or {DEEPEST_PATH} folders"
            raise ValueError(f"the path {quoted(path)} has over {limit}")
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
        if len(folders) > MOST_FOLDERS:
            raise ValueError(f"it has over {MOST_FOLDERS:,} folders")


def require_kernel_values(files: Mapping[str, str]) -> None:
    for path, text in files.items():
        if not path.startswith("/sys/"):
            continue
        if len(text) > LONGEST_KERNEL_FILE or _HUGE_NUMBER.search(text):
            raise ValueError(f"{path} holds more than the kernel would put there")
        if path.endswith(("/physical_package_id", "/numa_node")):
            numbers = re.findall(r"-?\d+", text[:64])
            if not all(-1 <= int(number) <= HIGHEST_NUMBER for number in numbers):
                raise ValueError(f"{path} does not hold the number of a socket or a node")
    for path in _LISTS_OF_ALL:
        try:
            numbers_listed = CpuSet.parse_or_empty(files.get(path))
        except BadValue as error:
            raise ValueError(f"{path} does not hold a list: {error.what}") from None
        if numbers_listed.highest >= MOST_CPUS:
            raise ValueError(f"{path} goes past {MOST_CPUS - 1}")

"""Reads resctrl, the filesystem in which the kernel shares out cache and memory bandwidth.

A *group* is a folder there. Its `cpus_list` names CPUs, and its `schemata` says what they may use:
a line for each resource, with a value for each cache. The folder at the top is the default group.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete
from hosttune.machine.ports import Files, read_number, read_text
from hosttune.machine.sysfs import read_list

ROOT = "/sys/fs/resctrl"
INFO = f"{ROOT}/info"
LAST_STATUS = f"{INFO}/last_cmd_status"
MOUNTS, FILESYSTEMS = "/proc/mounts", "/proc/filesystems"

DEFAULT = ""  # the name of the default group
SCHEMATA, CPUS_LIST, MODE, TASKS = "schemata", "cpus_list", "mode", "tasks"
MONITORS = "mon_groups"
BANDWIDTH = "MB"
# The mount option `cdp` splits L3 into the other two.
L3_RESOURCES = ("L3", "L3CODE", "L3DATA")
PSEUDO_LOCKED = "pseudo-locked"

PERCENT = 0  # in place of a step's bytes a second
EIGHTH_OF_A_GB = 125_000_000  # AMD's step
MIB = 1 << 20  # the step under the mount option `mba_MBps`
UNLIMITED_MIB = 2**32 - 1

_NOT_GROUPS = ("info", MONITORS, "mon_data")
_INFO_FILES = (
    *("num_closids", "cbm_mask", "min_cbm_bits", "shareable_bits", "sparse_masks"),
    *("min_bandwidth", "bandwidth_gran", "delay_linear", "thread_throttle_mode"),
)

Schemata = Mapping[tuple[str, int], int]  # by resource, and the number of a cache


@dataclass(frozen=True)
class Ways:
    """An L3 is divided into ways, and a mask has a bit for each."""

    total: int
    fewest: int
    of_devices: int  # the mask of those that devices write into as well


@dataclass(frozen=True)
class Bandwidth:
    step: int  # what a value of 1 stands for, in bytes a second, or else PERCENT
    lowest: int
    granularity: int
    slows_whole_core: bool


@dataclass(frozen=True)
class Mount:
    default: Schemata
    most_groups: int  # the default group counts
    ways: Ways | None
    bandwidth: Bandwidth | None


def path(group: str, file: str) -> str:
    return "/".join(filter(None, (ROOT, group, file)))


def is_mask(resource: str) -> bool:
    return resource not in (BANDWIDTH, "SMBA")


def read_mount(files: Files) -> Mount | None:
    """None where resctrl is not mounted."""
    if not files.list(INFO):
        return None
    default = read_schemata(files, DEFAULT)
    resources = {resource for resource, _ in default}
    l3 = next((resource for resource in L3_RESOURCES if resource in resources), None)
    return Mount(
        default=default,
        most_groups=min((read_info(files, name, "num_closids") for name in resources), default=1),
        ways=_ways(files, l3) if l3 else None,
        bandwidth=_bandwidth(files) if BANDWIDTH in resources else None,
    )


def _ways(files: Files, resource: str) -> Ways:
    return Ways(
        total=read_info(files, resource, "cbm_mask", 16).bit_length(),
        # AMD takes an empty mask, which would leave a lane without any L3.
        fewest=max(1, read_info(files, resource, "min_cbm_bits")),
        of_devices=read_info(files, resource, "shareable_bits", 16),
    )


def _bandwidth(files: Files) -> Bandwidth:
    # The kernel names no unit. It offers Intel's throttle only where that is linear.
    if not read_number(files, f"{INFO}/{BANDWIDTH}/delay_linear"):
        return Bandwidth(EIGHTH_OF_A_GB, 1, 1, slows_whole_core=False)
    slows_whole_core = read_text(files, f"{INFO}/{BANDWIDTH}/thread_throttle_mode") == "max"
    lowest, granularity = (
        max(1, read_info(files, BANDWIDTH, file)) for file in ("min_bandwidth", "bandwidth_gran")
    )
    if "mba_MBps" in mount_line(files):
        # Before 6.12 a rate is rounded up to the step of the percentages, and then cut to 32 bits.
        # Some older kernels have the fix, so the release does not tell.
        return Bandwidth(MIB, granularity, granularity, slows_whole_core)
    return Bandwidth(PERCENT, lowest, granularity, slows_whole_core)


def read_info(files: Files, resource: str, file: str, base: int = 10) -> int:
    source = f"{INFO}/{resource}/{file}"
    if (number := parse_number(read_text(files, source), base)) is None:
        raise Incomplete(f"{source} does not hold a number")
    return number


def parse_number(text: str, base: int) -> int | None:
    """The kernel holds each in 32 bits."""
    shape = "(?:0x)?0*[0-9a-f]{1,8}" if base == 16 else "[0-9]{1,10}"
    return int(text, base) if re.fullmatch(shape, text.lower()) else None


def read_schemata(files: Files, group: str) -> dict[tuple[str, int], int]:
    schemata, source = {}, path(group, SCHEMATA)
    # Older kernels pad the values, as in `MB:0=2048;1=  16`.
    for line in read_text(files, source).replace(" ", "").splitlines():
        resource, _, cells = line.partition(":")
        for cell in cells.split(";"):
            left, _, right = cell.partition("=")
            cache = parse_number(left, 10)
            value = parse_number(right, 16 if is_mask(resource) else 10)
            if cache is None or value is None:
                raise Incomplete(f"{source} does not hold masks and bandwidths")
            schemata[resource, cache] = value
    return schemata


def format_schemata(schemata: Schemata) -> str:
    lines: dict[str, list[str]] = {}
    for (resource, cache), value in schemata.items():
        lines.setdefault(resource, []).append(f"{cache}={value:{'x' if is_mask(resource) else ''}}")
    return "\n".join(f"{resource}:{';'.join(cells)}" for resource, cells in lines.items())


def group_names(files: Files) -> list[str]:
    """Without the default group, and without those that only monitor."""
    names = (name for name in files.list(ROOT) if name not in _NOT_GROUPS)
    return sorted(name for name in names if files.list(f"{ROOT}/{name}"))


def live_groups(files: Files) -> list[str]:
    """A pseudo-locked group has given up its slot, and lists CPUs that it does not hold."""
    names = group_names(files)
    return [name for name in names if read_text(files, path(name, MODE)) != PSEUDO_LOCKED]


def monitor_names(files: Files, group: str = DEFAULT) -> list[str]:
    """The groups within this one that only count what some of its CPUs and tasks use."""
    folder = path(group, MONITORS)
    return [f"{folder}/{name}".removeprefix(f"{ROOT}/") for name in sorted(files.list(folder))]


def read_cpus(files: Files, group: str) -> CpuSet:
    return read_list(files, path(group, CPUS_LIST))


def mount_line(files: Files) -> str:
    match = re.search(rf"^\S+ {ROOT} resctrl .*", read_text(files, MOUNTS), re.MULTILINE)
    return match[0] if match else ""


def is_in_kernel(files: Files) -> bool | None:
    """The kernel registers the filesystem only on a CPU that has a use for it. None if unknown."""
    names = files.read(FILESYSTEMS)
    return None if names is None else "resctrl" in names.split()


def snapshot_paths(files: Files) -> Iterator[str]:
    yield LAST_STATUS
    yield from (f"{INFO}/{name}/{file}" for name in files.list(INFO) for file in _INFO_FILES)
    for group in (DEFAULT, *group_names(files)):
        yield from (path(group, file) for file in (SCHEMATA, CPUS_LIST, MODE))
        yield from (path(monitor, CPUS_LIST) for monitor in monitor_names(files, group))


def snapshot_excerpts(files: Files) -> dict[str, str]:
    """Just the lines that matter, of files that are long or that name the host's disks."""
    texts = {path(name, TASKS): first_task(files, name) for name in group_names(files)}
    if line := mount_line(files):
        texts[MOUNTS] = line
    if (is_known := is_in_kernel(files)) is not None:
        texts[FILESYSTEMS] = "nodev\tresctrl" if is_known else ""
    return {name: f"{text}\n" if text else "" for name, text in texts.items()}


def first_task(files: Files, group: str) -> str:
    return read_text(files, path(group, TASKS)).partition("\n")[0]

"""Limits on a cgroup's memory and disks, as the kernel and systemd spell them."""

import mmap
import re

from hosttune.machine.cgroups import ROOT
from hosttune.machine.ports import (
    MEMORY_LIMIT,
    MEMORY_RESERVED,
    READ_LIMIT,
    SWAP_LIMIT,
    UNLIMITED,
    WRITE_LIMIT,
    Files,
    Unit,
    read_number,
    read_text,
)

# A reservation is memory.min, since the multi-generational LRU passes over memory.low only once.
SIZES = {MEMORY_LIMIT: "memory.max", SWAP_LIMIT: "memory.swap.max", MEMORY_RESERVED: "memory.min"}
DIRECTIONS = {READ_LIMIT: "rbps", WRITE_LIMIT: "wbps"}
RATES_FILE = "io.max"
PROPERTIES = {
    MEMORY_LIMIT: "MemoryMax",
    SWAP_LIMIT: "MemorySwapMax",
    MEMORY_RESERVED: "MemoryMin",
    READ_LIMIT: "IOReadBandwidthMax",
    WRITE_LIMIT: "IOWriteBandwidthMax",
}
IO_PROPERTIES = (PROPERTIES[READ_LIMIT], PROPERTIES[WRITE_LIMIT], "IOReadIOPSMax", "IOWriteIOPSMax")
UNSET = dict.fromkeys(PROPERTIES, UNLIMITED) | {MEMORY_RESERVED: 0}

# The kernel drops cached files, dentries and inodes before it kills anything. What is both in
# memory and in swap would count twice.
_DISPENSABLE = r"(?m)^(?:active_file|inactive_file|slab_reclaimable|swapcached) (\d+)"


def path(cgroup: str, setting: str) -> str:
    return f"{ROOT}{cgroup}/{SIZES.get(setting, RATES_FILE)}"


def parse_size(text: str) -> int:
    return min(int(text), UNLIMITED) if text.isdecimal() else UNLIMITED


def whole_pages(size: int) -> int:
    """As the kernel keeps it."""
    return size - size % mmap.PAGESIZE if size < UNLIMITED else UNLIMITED


def size_in_force(files: Files, cgroup: str, setting: str) -> int | None:
    """None where the cgroup, or that file of it, does not exist."""
    text = read_text(files, path(cgroup, setting))
    return parse_size(text) if text else None


def rates_in_force(files: Files, cgroup: str, setting: str) -> dict[str, int]:
    """By the number of each disk that has such a limit."""
    limit = rf"(?m)^(\d+:\d+) .*\b{DIRECTIONS[setting]}=(\d+)"
    found = re.findall(limit, read_text(files, path(cgroup, setting)))
    return {disk: parse_size(rate) for disk, rate in found}


def stored_size(unit: Unit, setting: str) -> int:
    size: int = getattr(unit, setting)
    return whole_pages(size or UNLIMITED if setting == MEMORY_LIMIT else size)


def stored_rates(unit: Unit, setting: str) -> dict[str, int]:
    """Only those that name a disk by its number, as hosttune does."""
    limit = rf"(?m)^{PROPERTIES[setting]}=/dev/block/(\d+:\d+) (\d+)$"
    return {disk: parse_size(n) for disk, n in re.findall(limit, "\n".join(unit.disk_limits))}


def for_kernel(setting: str, value: int, disk: str = "") -> str:
    text = "max" if value == UNLIMITED else str(value)
    return f"{disk} {DIRECTIONS[setting]}={text}" if disk else text


def for_systemd(value: int) -> str:
    return "infinity" if value == UNLIMITED else str(value)


def disk_line(setting: str, disk: str, rate: int) -> str:
    """systemd reads the number from such a path, so udev need not have made the link yet."""
    return f"{PROPERTIES[setting]}=/dev/block/{disk} {for_systemd(rate)}"


def memory_in_use(files: Files, cgroup: str) -> int:
    """With its cached files."""
    return read_number(files, f"{ROOT}{cgroup}/memory.current") or 0


def memory_needed(files: Files, cgroup: str) -> int:
    """A ceiling below this would kill something, at the latest when its swapped pages return."""
    dispensable = re.findall(_DISPENSABLE, read_text(files, f"{ROOT}{cgroup}/memory.stat"))
    swapped = read_number(files, f"{ROOT}{cgroup}/memory.swap.current") or 0
    return max(0, memory_in_use(files, cgroup) + swapped - sum(map(int, dispensable)))


def record(files: Files, cgroup: str) -> dict[str, str]:
    """For a recording: the limits, and just the figures of use that are read here."""
    names = (*SIZES.values(), RATES_FILE, "memory.current", "memory.swap.current", "memory.stat")
    texts = {name: files.read(f"{ROOT}{cgroup}/{name}") for name in names}
    dispensable = re.finditer(_DISPENSABLE, texts["memory.stat"] or "")
    texts["memory.stat"] = "".join(f"{line[0]}\n" for line in dispensable) or None
    return {f"{ROOT}{cgroup}/{name}": text for name, text in texts.items() if text is not None}

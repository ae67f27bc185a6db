"""The block devices at which each read and each write of a cgroup is limited exactly once.

LVM, mirrors and stripes pass a request on with its owner, so the disks below them take the limit.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from hosttune.machine.ports import READ_LIMIT, WRITE_LIMIT, Files, read_number, read_text

BLOCK = "/sys/block"

# Memory, optical drives and the network. A loop device's file is on a disk that has the limit.
_NO_DISK = r"(?:loop|ram|zram|sr|fd|nbd|rbd|drbd)\d"
_PARITY = ("raid4", "raid5", "raid6")


class Disk(NamedTuple):
    number: str  # major:minor
    is_stacked: bool = False  # systemd would put a limit on the device below it


def local(files: Files, setting: str = WRITE_LIMIT) -> list[Disk]:
    found = []
    for name in _names(files):
        number = read_text(files, f"{BLOCK}/{name}/dev")
        # A card reader without a card has no size, and a path to a multipath NVMe disk no number.
        if not re.fullmatch(r"\d+:\d+", number) or read_number(files, f"{BLOCK}/{name}/size") == 0:
            continue
        is_stacked = name.startswith(("dm-", "md"))
        if not is_stacked or setting in _disowned(files, name):
            found.append(Disk(number, is_stacked))
    return found


def _disowned(files: Files, name: str) -> tuple[str, ...]:
    """The directions in which the disks below cannot tell whose request it is."""
    purpose = read_text(files, f"{BLOCK}/{name}/dm/uuid").partition("-")[0]
    if purpose == "mpath":  # it hands on whole requests, which pass no limit
        return READ_LIMIT, WRITE_LIMIT
    # A kernel thread encrypts, or works out the parity, and writes the result as its own.
    is_rewritten = purpose == "CRYPT" or read_text(files, f"{BLOCK}/{name}/md/level") in _PARITY
    return (WRITE_LIMIT,) if is_rewritten else ()


def _names(files: Files) -> list[str]:
    return sorted(name for name in files.list(BLOCK) if not re.match(_NO_DISK, name))


def record(files: Files) -> Iterator[tuple[str, str]]:
    """For a recording. Of a mapped device's UUID it takes only the word that tells its purpose."""
    for name in _names(files):
        for path in (f"{BLOCK}/{name}/{file}" for file in ("dev", "size", "md/level", "dm/uuid")):
            if text := read_text(files, path):
                yield path, f"{text.partition('-')[0]}\n"

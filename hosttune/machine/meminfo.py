"""The host's RAM."""

import re

from hosttune.machine.ports import Files, read_text

MEMINFO = "/proc/meminfo"


def total_bytes(files: Files) -> int:
    """0 where it is not known."""
    return _bytes(files, "MemTotal") or 0


def swap_bytes(files: Files) -> int:
    return _bytes(files, "SwapTotal") or 0


def available_bytes(files: Files) -> int | None:
    """None where it is not known, since a full host really has 0."""
    return _bytes(files, "MemAvailable")


def _bytes(files: Files, field: str) -> int | None:
    match = re.search(rf"^{field}: +(\d{{1,15}}) kB", read_text(files, MEMINFO), re.MULTILINE)
    return int(match[1]) << 10 if match else None

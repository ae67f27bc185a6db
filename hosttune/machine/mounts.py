"""What the mounted file systems mean for limits on memory and disks."""

from collections.abc import Iterator

from hosttune.machine.cgroups import ROOT
from hosttune.machine.ports import Files, read_text

MOUNTS = "/proc/mounts"
ZFS = "zfs"

# These charge buffered writes to no cgroup. vfat does not either, but holds only the boot loader.
_UNCHARGED = (ZFS, "fuseblk", "ntfs3", "exfat", "jfs", "reiserfs")
_JOURNALLED = "data=journal"  # with this option, neither does ext4
_RECURSIVE = "memory_recursiveprot"


def _mounts(files: Files) -> Iterator[tuple[str, list[str]]]:
    """Each one's type and options."""
    for words in map(str.split, read_text(files, MOUNTS).splitlines()):
        if len(words) > 3:
            yield words[2], words[3].split(",")


def uncharged(files: Files) -> list[str]:
    """The types on which a limit does not reach buffered writes."""
    found = (
        f"{kind} with {_JOURNALLED}" if _JOURNALLED in options else kind
        for kind, options in _mounts(files)
        if "ro" not in options and (kind in _UNCHARGED or _JOURNALLED in options)
    )
    return sorted({*found})


def hands_down_protection(files: Files) -> bool:
    """Whether a slice's reservation covers what runs in it."""
    return all(_RECURSIVE in options for kind, options in _mounts(files) if kind == "cgroup2")


def excerpt(files: Files) -> str:
    """For a recording: the lines that matter here, without the names of disks and folders."""
    lines = (
        f"- {ROOT if kind == 'cgroup2' else '-'} {kind} {','.join(kept)} 0 0\n"
        for kind, options in _mounts(files)
        if kind in (*_UNCHARGED, "cgroup2") or _JOURNALLED in options
        if (kept := [each for each in options if each in ("ro", "rw", _JOURNALLED, _RECURSIVE)])
    )
    return "".join(dict.fromkeys(lines))

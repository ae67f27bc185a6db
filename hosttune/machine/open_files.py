"""The ext4 file systems that a process writes to, each by its device, such as /dev/sda1."""

import os
import re
from collections.abc import Iterator

from hosttune.machine.ports import Files, read_text

_MOUNT = re.compile(r"(?m)^(\d+) \S+ \S+ \S+ (\S+) rw\b.* - (ext4|overlay) (\S+) ")
_OPEN_FILE = re.compile(r"flags:\s*([0-7]+)\nmnt_id:\s*(\d+)")


def writable(files: Files, pid: int) -> dict[str, tuple[str, str]]:
    """By the id of each such mount that it sees: where that is mounted, and its device."""
    mounts = _MOUNT.findall(read_text(files, f"/proc/{pid}/mountinfo"))
    found = {id_: (folder, device) for id_, folder, kind, device in mounts if kind == "ext4"}
    # An engine keeps a container's own layer beside the hostname that it mounts for it.
    if engines := next((device for at, device in found.values() if at == "/etc/hostname"), None):
        found |= {id_: ("/", engines) for id_, folder, _, _ in mounts if folder == "/"} | found
    return found


def being_written(files: Files, pid: int) -> Iterator[str]:
    mounts, folder = writable(files, pid), f"/proc/{pid}/fdinfo"
    for descriptor in files.list(folder) if mounts else ():
        match = _OPEN_FILE.search(read_text(files, f"{folder}/{descriptor}"))
        if match and int(match[1], 8) & os.O_ACCMODE and match[2] in mounts:
            yield mounts[match[2]][1]

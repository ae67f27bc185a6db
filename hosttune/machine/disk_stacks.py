"""Which disks lie under each block device, so that no byte is counted at two levels."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from hosttune.machine.ports import Files, read_text

BLOCK = "/sys/block"
JOINER = "+"  # between the disks under one device, as in sda+sdb

# A loop device's bytes are counted again on the disk that holds its file.
_NO_DISK = re.compile(r"(loop|zram|ram)[0-9]+")


class Traffic(NamedTuple):
    read: int = 0
    written: int = 0

    def plus(self, other: "Traffic") -> "Traffic":
        return Traffic(self.read + other.read, self.written + other.written)

    def less(self, other: "Traffic") -> "Traffic":
        return Traffic(max(0, self.read - other.read), max(0, self.written - other.written))


class DiskStacks:
    def __init__(self, files: Files, numbers: Collection[str]) -> None:
        """`numbers` are those that `io.stat` has shown, such as 259:0."""
        self.files, self.numbers = files, frozenset(numbers)
        names = {read_text(files, f"{BLOCK}/{name}/dev"): name for name in files.list(BLOCK)}
        self._names = {number: names.get(number, number) for number in numbers}
        self._parts = {name: self._parts_of(name) for name in self._names.values()}
        self._disks = {name: JOINER.join(sorted(self._disks_under(name))) for name in self._parts}

    def by_disk(self, by_number: Mapping[str, Traffic]) -> dict[str, Traffic]:
        """Bytes count on the topmost device, since one such as LUKS may drop their cgroup below."""
        by_name = {self._names[number]: traffic for number, traffic in by_number.items()}
        found: dict[str, Traffic] = {}
        for name, traffic in by_name.items():
            for upper in (upper for upper in by_name if name in self._parts[upper]):
                traffic = traffic.less(by_name[upper])
            if any(traffic) and (disks := self._disks[name]):
                found[disks] = found.get(disks, Traffic()).plus(traffic)
        return found

    def _parts_of(self, name: str) -> set[str]:
        """The devices straight under this one. A partition stands for its disk."""
        slaves = {*self.files.list(f"{BLOCK}/{name}/slaves")}
        devices = self.files.list(BLOCK) if slaves else ()
        return {d for d in devices if slaves & {d, *self.files.list(f"{BLOCK}/{d}")}}

    def _disks_under(self, name: str) -> set[str]:
        if parts := self._parts_of(name):
            return {disk for part in parts for disk in self._disks_under(part)}
        return set() if _NO_DISK.fullmatch(name) else {name}


def share_a_disk(one: str, other: str) -> bool:
    return not {*one.split(JOINER)}.isdisjoint(other.split(JOINER))

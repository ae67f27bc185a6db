"""Recorded files. They model cpuset inheritance, and each kind says what its writes do."""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete
from hosttune.kinds import load_all
from hosttune.machine import cgroups, sysfs
from hosttune.machine.ports import CPUS
from hosttune.topology import Topology

_EFFECTIVE = {f"{file}.effective": setting for setting, file in cgroups.FILES.items()}
_SHAPES_TOPOLOGY = ("/online", "/boost", "/no_turbo", "/cpuinfo_max_freq", "/scaling_driver")


class RecordedFiles:
    def __init__(self, texts: dict[str, str]) -> None:
        self.texts: dict[str, str] = {}
        self._folders: dict[str, dict[str, None]] = {}
        for path, text in texts.items():
            self.put(path, text)

    def read(self, path: str) -> str | None:
        folder, _, name = path.rpartition("/")
        if name in _EFFECTIVE and folder in self._folders:
            return f"{self._effective(folder.removeprefix(cgroups.ROOT), _EFFECTIVE[name])}\n"
        return self.texts.get(path)

    def list(self, folder: str) -> Sequence[str]:
        return [*self._folders.get(folder, ())]

    def write(self, path: str, text: str) -> None:
        if path not in self.texts:
            raise Incomplete(f"writing {posixpath.basename(path)}: No such file or directory")
        answers = (k.recorded_write(self, lambda: self._topology, path, text) for k in load_all())
        for changed, value in next(filter(None, answers), {path: text}).items():
            self.put(changed, f"{value}\n")

    def put(self, path: str, text: str) -> None:
        """Changes a file as the machine itself would, with no rule of the kernel's in the way."""
        if path.endswith(_SHAPES_TOPOLOGY):
            vars(self).pop("_topology", None)
        self.texts[path] = text
        while path:
            path, _, name = path.rpartition("/")
            names = self._folders.setdefault(path, {})
            if name in names:
                break
            names[name] = None

    def remove_tree(self, path: str) -> None:
        for name in self.list(path):
            self.remove_tree(f"{path}/{name}")
        self.texts.pop(path, None)
        self._folders.pop(path, None)
        parent, _, name = path.rpartition("/")
        del self._folders[parent][name]

    @cached_property
    def _topology(self) -> Topology:
        return sysfs.read_topology(self)

    def _effective(self, cgroup: str, setting: str) -> CpuSet:
        allowed = self._topology.online if setting == CPUS else self._topology.memory_nodes
        for group in reversed([cgroup, *cgroups.ancestors(cgroup)]):
            # A request that the parent cannot meet at all is ignored.
            allowed = cgroups.requested(self, group, setting) & allowed or allowed
        return allowed


class RecordedState:
    def __init__(self, files: RecordedFiles, save: Callable[[], None]) -> None:
        self.files = files
        self.save = save
        self.changed = False

    def read(self, path: str) -> bytes | None:
        text = self.files.read(path)
        return None if text is None else text.encode(errors="replace")

    def write(self, path: str, data: bytes) -> None:
        self.files.put(path, data.decode(errors="replace"))
        self.changed = True

    def remove(self, path: str) -> None:
        self.changed |= self.files.texts.pop(path, None) is not None

    @contextmanager
    def lock(self) -> Iterator[None]:
        try:
            yield
        finally:
            if self.changed:  # every change to a setting is in the ledger first
                self.changed = False
                self.save()

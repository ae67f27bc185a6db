"""Recorded files. They model cpuset inheritance, and what the drivers do with a write."""

import errno
import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property

from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete, KernelRefusal
from hosttune.machine import cgroups, kernel_work, sysfs
from hosttune.machine.ports import CPUS, read_text
from hosttune.machine.processes import affinity
from hosttune.machine.recorded import cgroup_limits, cpufreq, hwmon
from hosttune.topology import Topology

_EFFECTIVE = {f"{file}.effective": setting for setting, file in cgroups.FILES.items()}
_ASKED_FOR = "user_cpus"  # no real file shows what a kernel from 6.2 remembers of a thread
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
        if name in cgroup_limits.UNSET_TEXTS and folder in self._folders:
            return self.texts.get(path, cgroup_limits.UNSET_TEXTS[name])
        return self.texts.get(path)

    def list(self, folder: str) -> Sequence[str]:
        return [*self._folders.get(folder, ())]

    def write(self, path: str, text: str) -> None:
        if posixpath.basename(path) in cgroup_limits.UNSET_TEXTS and self.read(path) is not None:
            self.set_limit(path, text)
            return
        if path not in self.texts:
            raise Incomplete(f"writing {posixpath.basename(path)}: No such file or directory")
        if path.startswith(kernel_work.IRQS) and path.endswith("/smp_affinity_list"):
            self._require_movable(path.split("/")[-2], CpuSet.parse_or_empty(text))
        if path.startswith(cgroups.ROOT) and path.endswith("/cpuset.cpus"):
            self.set_cpuset(posixpath.dirname(path).removeprefix(cgroups.ROOT), CPUS, text)
            return
        changes = cpufreq.written(self, lambda: self._topology, path, text)
        for changed, value in (changes or hwmon.write(self, path, text) or {path: text}).items():
            self.put(changed, f"{value}\n")

    def set_limit(self, path: str, text: str) -> None:
        """A limit that is unset needs no file, and so leaves no trace in the recording."""
        name = posixpath.basename(path)
        text = cgroup_limits.written(name, self.read(path) or "", text)
        if text != cgroup_limits.UNSET_TEXTS[name]:
            self.put(path, text)
        elif path in self.texts:
            self.remove_tree(path)

    def _require_movable(self, interrupt: str, cpus: CpuSet) -> None:
        """Intel VMD's interrupts share the controller's vectors, so none can move by itself."""
        chip = read_text(self, f"{kernel_work.DESCRIPTIONS}/{interrupt}/chip_name")
        if chip.startswith("VMD-") or not cpus & self._topology.online:
            raise KernelRefusal("writing smp_affinity_list: Invalid argument", errno.EINVAL)

    def set_cpuset(self, cgroup: str, setting: str, value: CpuSet | str) -> None:
        """Its threads follow, where the recording says which kernel it has."""
        has_rule = setting == CPUS and sysfs.read_release(self)
        groups = cgroups.subtree(self, cgroup) if has_rule else ()
        before = {g: self._effective(g, CPUS) for g in groups if cgroups.own_threads(self, g)}
        self.put(cgroups.request_path(cgroup, setting), f"{value}\n")
        for group, old in before.items():
            new = self._effective(group, CPUS)
            for thread in cgroups.own_threads(self, group) if new != old else ():
                self._follow_cpuset(thread, old, new)

    def _follow_cpuset(self, thread: str, old: CpuSet, new: CpuSet) -> None:
        if not (cpus := affinity(self, thread)):
            return
        asked = sysfs.read_list(self, f"/proc/{thread}/{_ASKED_FOR}")
        # Without a record of it, only an affinity that is narrower than the cpuset was asked for.
        if not (asked and cpus == (asked & old or old)):
            asked = EMPTY if old <= cpus else cpus
        if asked and not cgroups.forgets_affinities(self):
            self.put(f"/proc/{thread}/{_ASKED_FOR}", f"{asked}\n")
            new = asked & new or new
        self.put_affinity(thread, new)

    def put_affinity(self, thread: int | str, cpus: CpuSet) -> None:
        path = f"/proc/{thread}/status"
        others = re.sub(r"(?m)^Cpus_allowed_list:.*\n?", "", self.read(path) or "")
        self.put(path, f"Cpus_allowed_list:\t{cpus}\n{others}")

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

    def write(self, path: str, data: bytes, mode: int = 0o644) -> None:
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

"""Running processes, and the cgroups that hold them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete
from hosttune.machine import cgroups
from hosttune.machine.ports import Files, Machine, read_number, read_text

_NAME_LENGTH = 15  # The kernel cuts a process's name to this length.
_CGROUP_LINE = re.compile(r"^(?:0:|\d+:name=systemd):(.*)", re.MULTILINE)


@dataclass(frozen=True)
class Process:
    pid: str
    arguments: tuple[str, ...]  # the command line after the program's name
    cgroup: str

    def path(self, written: str) -> str:
        """Where the host finds a file that this process names, even from inside a container."""
        if written.startswith("/"):
            return f"/proc/{self.pid}/root{written}"
        return f"/proc/{self.pid}/cwd/{written}"


class Processes:
    def __init__(self, files: Files) -> None:
        self.files = files
        pids = sorted(filter(str.isdecimal, files.list("/proc")), key=int)
        self._names = {pid: read_text(files, f"/proc/{pid}/comm") for pid in pids}

    def named(self, *programs: str) -> Iterator[Process]:
        if not self._names.get("1"):
            raise Incomplete("other users' processes cannot be seen", "run it with sudo")
        names = {program[:_NAME_LENGTH] for program in programs}
        for pid in (pid for pid, name in self._names.items() if name in names):
            words = read_text(self.files, f"/proc/{pid}/cmdline").split("\0")
            yield Process(pid, tuple(words[1:]), cgroup_of(self.files, pid))

    def environment(self, process: Process) -> dict[str, str]:
        items = read_text(self.files, f"/proc/{process.pid}/environ").split("\0")
        return dict(item.partition("=")[::2] for item in items)


def affinity(files: Files, thread: str) -> CpuSet:
    """The CPUs that the thread may run on. The set is empty once the thread has ended."""
    return affinity_in(read_text(files, f"/proc/{thread}/status"))


def affinity_in(status: str) -> CpuSet:
    match = re.search(r"^Cpus_allowed_list:(.*)", status, re.M)
    return CpuSet.parse_or_empty(match[1]) if match else EMPTY


def creator_in(status: str, thread: str) -> str:
    """The main thread of its process, or for that one its parent. The kernel tells no more."""
    ids = dict(re.findall(r"^(Tgid|PPid):\s*(\d+)", status, re.M))
    return str(ids.get("PPid", "") if ids.get("Tgid", thread) == thread else ids["Tgid"])


def cgroup_of(files: Files, pid: int | str) -> str:
    """The path of the process's cgroup, or "" once the process has ended."""
    # The kernel lists cgroup v2 last. A host without it still has systemd's own hierarchy.
    paths = _CGROUP_LINE.findall(read_text(files, f"/proc/{pid}/cgroup"))
    return paths[-1] if paths else ""


def members_of(files: Files, cgroup: str, listing: str) -> Iterator[str]:
    """The ids in the file `listing` of this cgroup, and of every cgroup below it."""
    folder = cgroups.ROOT + cgroup
    yield from read_text(files, f"{folder}/{listing}").split()
    for name in files.list(folder):
        if files.list(f"{folder}/{name}"):
            yield from members_of(files, f"{cgroup}/{name}", listing)


def threads_in(files: Files, cgroup: str) -> Iterator[str]:
    return members_of(files, cgroup, "cgroup.threads")


def workloads_in(files: Files, cgroup: str) -> Iterator[str]:
    """The cgroups of the services and scopes in a slice, at any depth."""
    for name in sorted(files.list(cgroups.ROOT + cgroup)):
        if name.endswith(".slice"):
            yield from workloads_in(files, f"{cgroup}/{name}")
        elif name.endswith((".service", ".scope")):
            yield f"{cgroup}/{name}"


def process_start(files: Files, pid: int) -> str:
    """A pid can be reused; with its start time it names one process. Empty once that has ended."""
    fields = stat_fields(files, pid)
    return fields[19] if len(fields) > 19 and fields[0] != "Z" else ""


def stat_fields(files: Files, pid: int | str) -> list[str]:
    """From the state on, since the name before it may hold spaces."""
    return read_text(files, f"/proc/{pid}/stat").rpartition(")")[2].split()


def suspends(machine: Machine) -> str:
    """Changes with each suspend. The kernel counts no hibernation, but the clocks show one."""
    counts = (f"/sys/power/suspend_stats/{name}" for name in ("success", "fail"))
    count = sum(read_number(machine.files, path) or 0 for path in counts)
    clock, booted_at = machine.clock, machine.clock.booted_at()
    asleep = round(clock.now() - booted_at - clock.monotonic()) if booted_at else 0
    return f"{count} in {asleep} s" if count or asleep > 0 else ""

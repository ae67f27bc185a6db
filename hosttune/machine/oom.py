"""The processes that the kernel has killed for lack of memory."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from hosttune.machine.cgroups import ROOT
from hosttune.machine.ports import Files, read_text

HOST = "/"  # in place of a cgroup


class Kill(NamedTuple):
    command: str
    pid: int
    cgroup: str  # empty where the kernel has left out its report, as it does in a burst
    is_at_ceiling: bool  # or else the host had run out


def count(files: Files, cgroup: str) -> int:
    """With those in the cgroups below it, even in those that are gone."""
    path = "/proc/vmstat" if cgroup == HOST else f"{ROOT}{cgroup}/memory.events"
    match = re.search(r"(?m)^oom_kill (\d{1,15})$", read_text(files, path))
    return int(match[1]) if match else 0


def kills_in(kernel_log: Iterable[str]) -> list[Kill]:
    cgroup_of, kills = {}, []
    for line in kernel_log:
        if match := re.match(r"oom-kill:.*?,task_memcg=(/.*?),task=.*,pid=(\d+),uid=\d+$", line):
            cgroup_of[match[2]] = match[1]
        elif match := re.match(
            r"([^:]*[Oo]ut of memory[^:]*): Killed process (\d+) \((.*)\) t", line
        ):
            reason, pid, command = match.groups()
            is_at_ceiling = reason.startswith("Memory cgroup")
            kills.append(Kill(command, int(pid), cgroup_of.get(pid, ""), is_at_ceiling))
    return kills

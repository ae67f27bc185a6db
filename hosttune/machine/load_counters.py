"""Reads what a cgroup asks of memory and disks, and how long it has waited for them."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from hosttune.machine.cgroups import ROOT
from hosttune.machine.disk_stacks import Traffic
from hosttune.machine.ports import Files, read_number

_PRESSURE = re.compile(r"some .*total=(\d+)")
_RECENT = re.compile(r"some .*avg60=(\d+\.\d+)")
_EVENTS = re.compile(r"^high (\d+)\nmax (\d+)\noom (\d+)\noom_kill (\d+)", re.MULTILINE)
_TRAFFIC = re.compile(r"(\d+:\d+) rbytes=(\d+) wbytes=(\d+)")


class LoadCounters(NamedTuple):
    """Each includes the cgroups below. It is None without PSI, or without its controller."""

    memory_waited: float | None = None
    disk_waited: float | None = None
    memory: int | None = None
    kills: int | None = None
    ceiling_hits: int = 0
    ceiling_ooms: int = 0  # a kill for the whole host's lack of memory is not among these
    devices: Mapping[str, Traffic] | None = None  # by number


def read(files: Files, cgroup: str) -> LoadCounters:
    folder = ROOT + cgroup
    events = _EVENTS.search(files.read(f"{folder}/memory.events") or "")
    high, most, ooms, kills = map(int, events.groups()) if events else (0, 0, 0, 0)
    return LoadCounters(
        memory_waited=_waited(files, f"{folder}/memory.pressure"),
        disk_waited=_waited(files, f"{folder}/io.pressure"),
        memory=read_number(files, f"{folder}/memory.current"),
        kills=kills if events else None,
        ceiling_hits=high + most,
        ceiling_ooms=ooms,
        devices=traffic(files, cgroup),
    )


def traffic(files: Files, cgroup: str) -> dict[str, Traffic] | None:
    if (text := files.read(f"{ROOT}{cgroup}/io.stat")) is None:
        return None
    return {number: Traffic(int(r), int(w)) for number, r, w in _TRAFFIC.findall(text)}


def ceiling_reached(files: Files, cgroup: str) -> int:
    """Its own ceiling in bytes, if it has ever reached that one, and otherwise 0."""
    events = _EVENTS.search(files.read(f"{ROOT}{cgroup}/memory.events.local") or "")
    has_reached = events and int(events[2])
    return (has_reached and read_number(files, f"{ROOT}{cgroup}/memory.max")) or 0


def recent_waiting(files: Files, cgroup: str, resource: str) -> float | None:
    """The kernel's own mean over about a minute, for `cpu`, `memory` or `io`."""
    match = _RECENT.search(files.read(f"{ROOT}{cgroup}/{resource}.pressure") or "")
    return float(match[1]) / 100 if match else None


def _waited(files: Files, path: str) -> float | None:
    match = _PRESSURE.search(files.read(path) or "")
    return int(match[1]) / 1e6 if match else None

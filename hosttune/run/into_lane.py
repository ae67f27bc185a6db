"""Entering a lane, with proof from the kernel that it holds."""

import os

from hosttune.errors import Incomplete, Level, Log, Refused
from hosttune.kinds import UNITS
from hosttune.layout.model import Lane
from hosttune.machine.live.process import move_into
from hosttune.machine.ports import Machine
from hosttune.machine.sysfs import CPU, read_list
from hosttune.passes.pause import active_pauses, released_kinds
from hosttune.tenants.source import require_cpusets


def enter_lane(machine: Machine, lane: Lane, log: Log) -> None:
    if os.geteuid():
        raise Refused("entering a lane needs root", "use sudo, with --user to drop root again")
    if not machine.units.available:
        raise Incomplete("a lane's slice needs systemd, which this host does not run")
    require_cpusets(machine.files)
    cpus = move_into(machine.files, lane.slice, read_list(machine.files, f"{CPU}/present"))
    if cpus == lane.cpus:
        return
    what = (
        f"{lane.slice} runs on CPUs {cpus}, and lane {lane.name} has {lane.cpus or 'none online'}"
    )
    if UNITS not in released_kinds(active_pauses(machine)):
        raise Incomplete(what, "run `hosttune apply` first")
    log(Level.WARNING, f"{what}: the slices are released by a pause")

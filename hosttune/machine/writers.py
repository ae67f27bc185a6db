"""Who a process is, and what may be said when several wrote."""

from collections.abc import Iterable
from dataclasses import replace

from hosttune.errors import listed, printable
from hosttune.ledger import Actor
from hosttune.machine.ports import Files, read_text
from hosttune.machine.processes import cgroup_of

GONE = "gone before it could be named"
UNSURE = "the kernel cannot vouch for its name"
UNSEEN = "it runs outside the daemon's pid namespace"
FOR_ANOTHER = "acting for another"
SEVERAL = "one of several"

MOST_LISTED = 3
LONGEST_UNIT = 255
_RUNTIMES = ("runc", "crun")


def identify(files: Files, pid: int) -> Actor:
    """The command line is never read, since arguments may hold secrets."""
    command = printable(read_text(files, f"/proc/{pid}/comm"))
    if not command:
        return Actor(pid=pid, note=GONE)
    below_slices = (n for n in cgroup_of(files, pid).split("/") if n and not n.endswith(".slice"))
    unit = printable(next(below_slices, ""))[:LONGEST_UNIT]
    is_agent = pid == 1 or command.partition(":")[0] in _RUNTIMES  # runc's child is `runc:[2:INIT]`
    unit = unit if unit.endswith((".service", ".scope")) else ""
    return Actor(command, pid, unit, note=FOR_ANOTHER if is_agent else "")


def one_of(writers: Iterable[Actor]) -> Actor:
    """All that is certain, given that one of these made a change."""
    by_pid: dict[int, Actor] = {}
    for writer in writers:
        # A process that was named for one write may be gone by its next.
        if writer.pid not in by_pid or not by_pid[writer.pid].command:
            by_pid[writer.pid] = writer
    first, *others = suspects = [*by_pid.values()]
    if not others or all(suspect.note == FOR_ANOTHER for suspect in suspects):
        return first
    if first.command and all(replace(other, pid=first.pid) == first for other in others):
        return replace(first, pid=0, note=f"{SEVERAL} such processes")
    suspects.sort(key=lambda suspect: not suspect.command)
    return Actor(note=f"{SEVERAL}: {listed(map(str, suspects), MOST_LISTED)}")

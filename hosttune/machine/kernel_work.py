"""The kernel's own work: interrupts, and the threads of the root cgroup, which has no cpuset."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from hosttune.cpuset import HIGHEST_NUMBER, CpuSet
from hosttune.errors import printable
from hosttune.machine import cgroups
from hosttune.machine.ports import Files, read_text
from hosttune.machine.sysfs import read_list

IRQS, DESCRIPTIONS = "/proc/irq", "/sys/kernel/irq"
ROOT_THREADS = f"{cgroups.ROOT}/cgroup.threads"
NEW_INTERRUPTS = "new interrupts"
MASKS = {
    NEW_INTERRUPTS: f"{IRQS}/default_smp_affinity",
    "unbound workqueues": "/sys/devices/virtual/workqueue/cpumask",
}
_NO_SETAFFINITY = 0x04000000  # the kernel's flag for a thread that it places itself


@dataclass(frozen=True)
class Interrupt:
    number: str
    names: Sequence[str]  # as in the last column of /proc/interrupts
    identity: str  # a number is reused once its device has gone
    cpus: CpuSet


@dataclass(frozen=True)
class Thread:
    id: str
    name: str
    parent: str
    started: str  # an id is reused, but not with the same start time
    is_movable: bool


def affinity_path(number: str) -> str:
    return f"{IRQS}/{number}/smp_affinity_list"


def node_path(number: str) -> str:
    return f"{IRQS}/{number}/node"


def description_paths(number: str) -> list[str]:
    return [f"{DESCRIPTIONS}/{number}/{name}" for name in ("actions", "chip_name", "hwirq")]


def interrupt_numbers(files: Files) -> list[str]:
    found = filter(str.isdecimal, files.list(IRQS))
    return sorted((number for number in found if int(number) <= HIGHEST_NUMBER), key=int)


def read_interrupts(files: Files) -> Iterator[Interrupt]:
    for number in interrupt_numbers(files):
        actions, chip, line = (printable(read_text(files, p)) for p in description_paths(number))
        if cpus := read_list(files, affinity_path(number)):
            yield Interrupt(number, [*filter(None, actions.split(","))], f"{chip} {line}", cpus)


def read_mask(files: Files, name: str) -> CpuSet:
    """An isolated partition narrows the workqueues' mask, so the request is read if it can be."""
    return CpuSet.from_hex(files.read(f"{MASKS[name]}_requested") or read_text(files, MASKS[name]))


def read_thread(files: Files, id_: str) -> Thread | None:
    head, _, tail = read_text(files, f"/proc/{id_}/stat").rpartition(")")
    name, fields = printable(head.partition("(")[2]), tail.split()
    if not (id_.isdecimal() and len(fields) > 19 and fields[6].isdecimal()):
        return None
    # The thread of an interrupt follows that interrupt by itself.
    is_fixed = int(fields[6]) & _NO_SETAFFINITY or name.startswith("irq/")
    return Thread(id_, name, fields[1], fields[19], not is_fixed)


def root_threads(files: Files) -> Iterator[Thread]:
    return filter(None, (read_thread(files, i) for i in read_text(files, ROOT_THREADS).split()))

"""Docker's daemon, which refuses a container whose `--cpus` is more than it may use itself.

Some releases count their CPUs once at the start, and others at each request, on whichever thread
takes it. So neither the daemon nor any one of its threads can be confined without that harm.
"""

from hosttune.errors import Incomplete
from hosttune.machine import cgroups
from hosttune.machine.docker_packagings import SNAP, USUAL
from hosttune.machine.ports import Container, Machine
from hosttune.machine.side_by_side import side_by_side

SERVICES = (USUAL.service, SNAP.service)


def find(machine: Machine) -> dict[str, str]:
    """The cgroup of each of its services that is installed, whether or not that runs."""
    usual = {name: f"/{cgroups.DEFAULT_SLICE}/{name}" for name in SERVICES}
    if running := {n: c for n, c in usual.items() if cgroups.populated(machine.files, c)}:
        return running
    return {
        name: cgroups.place_of(unit)
        for name, unit in machine.units.show(SERVICES).items()
        if unit.load_state == "loaded" or unit.cgroup
    }


def refused_container(machine: Machine, cpus: int) -> Container | None:
    """One that would not start if the daemon had only so many CPUs."""
    engine = machine.containers
    if engine.scope_prefix != "docker-":
        return None
    engine.begin_pass()
    for found in side_by_side(engine.inspect, [item.id for item in engine.list()]):
        if isinstance(found, Incomplete):
            raise found
        if found and found.cpu_quota > cpus and not found.is_plain_quota:
            return found
    return None

"""Docker where no config asks for it. A host that simply has none is not a fault."""

from collections.abc import Sequence

from hosttune.errors import Incomplete
from hosttune.machine.docker_packagings import installed_packaging
from hosttune.machine.ports import Container, Machine


def containers_if_any(machine: Machine) -> tuple[Sequence[Container] | None, str]:
    """The listing, or None. With None, the reason where this host does have Docker."""
    try:
        return machine.containers.list(), ""
    except Incomplete as error:
        return None, str(error) if has_docker(machine) else ""


def has_docker(machine: Machine) -> bool:
    return "docker.sock" in machine.files.list("/run") or bool(installed_packaging(machine.units))

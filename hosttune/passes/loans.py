"""Which loans a pass goes by, and how they end when no ordinary pass will end them."""

from contextlib import suppress

from hosttune.config.model import Config
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete
from hosttune.machine.ports import Machine
from hosttune.machine.sysfs import read_topology
from hosttune.passes.pause import active_pauses
from hosttune.tenants.loans import read_loans, terms_of, write_loans
from hosttune.tenants.recall import take_back
from hosttune.topology import Topology


def lent_now(machine: Machine, config: Config, topology: Topology) -> CpuSet:
    """A loan counts only while the daemon watches it."""
    if not config.lends or not (loans := read_loans(machine)).cpus:
        return EMPTY
    is_watched = loans.author.is_current(machine) and not active_pauses(machine)
    return loans.cpus if is_watched and loans.terms == terms_of(config.digest, topology) else EMPTY


def recall(machine: Machine) -> CpuSet:
    """The borrowers leave at once. Returns the CPUs to which a pass must give their caps back."""
    if (loans := read_loans(machine)).cpus:
        with suppress(Incomplete):  # the file is gone then, which says the same
            write_loans(machine, loans.ended())
        take_back(machine, read_topology(machine.files), EMPTY)  # that pass reports what fails
    return loans.cpus

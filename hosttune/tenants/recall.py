"""The cgroups that a loan has widened, and the quick way back.

They have a small file of their own, so that a recall needs no lock, no config and no ledger.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete
from hosttune.ledger import LARGEST_BYTES
from hosttune.machine import cgroups
from hosttune.machine.ports import BORROWERS_PATH, CPUS, Machine, boot_id
from hosttune.records import dump_document, expect, from_json, parse_document, to_json
from hosttune.tenants.affinities import PassingAffinities
from hosttune.topology import Topology

VERSION = 1


@dataclass(frozen=True)
class Widening:
    own: CpuSet = EMPTY
    added: CpuSet = EMPTY  # at most

    def explains(self, cpus: CpuSet) -> bool:
        return bool(self.own) and self.own <= cpus <= self.own | self.added


def read_widenings(machine: Machine) -> dict[str, Widening]:
    """By cgroup. Without the file, a pass finds a borrower's wider pin as drift."""
    with suppress(Incomplete, ValueError):
        if data := machine.state.read(BORROWERS_PATH):
            document = parse_document(data, VERSION, LARGEST_BYTES)
            if document.get("boot") == boot_id(machine.files):
                rows = expect(document.get("cgroups"), dict, "cgroups").items()
                return {name: from_json(Widening, row) for name, row in rows if name.isprintable()}
    return {}


def write_widenings(machine: Machine, widenings: Mapping[str, Widening]) -> None:
    """The caller holds the lock."""
    if not widenings:
        machine.state.remove(BORROWERS_PATH)
        return
    rows = {cgroup: to_json(widening) for cgroup, widening in widenings.items()}
    document = {"boot": boot_id(machine.files), "cgroups": rows}
    machine.state.write(BORROWERS_PATH, dump_document(VERSION, document))


def narrow(machine: Machine, cgroup: str, widening: Widening, still_lent: CpuSet) -> None:
    """One that has got another pin meanwhile is left alone."""
    cpus = cgroups.requested(machine.files, cgroup, CPUS)
    if widening.explains(cpus) and (left := widening.own | cpus & still_lent) != cpus:
        machine.files.write(cgroups.request_path(cgroup, CPUS), str(left))


def take_back(machine: Machine, topology: Topology, still_lent: CpuSet) -> dict[str, Incomplete]:
    """Write the loans first: a pass that widens a cgroup meanwhile looks at them afterwards."""
    widenings, errors = read_widenings(machine), {}
    with PassingAffinities.kept(machine, topology, [*widenings]):
        for cgroup, widening in widenings.items():
            try:
                narrow(machine, cgroup, widening, still_lent)
            except Incomplete as error:
                errors[cgroup] = error
    return errors

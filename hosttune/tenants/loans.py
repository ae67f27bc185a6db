"""What the daemon has lent, for every pass and command to see. A reboot ends it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace

from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete
from hosttune.layout.model import Offer
from hosttune.machine.author import Author
from hosttune.machine.ports import LOANS_PATH, Machine, boot_id
from hosttune.records import dump_document, expect, from_json, parse_document, to_json
from hosttune.topology import Topology

VERSION = 1
LARGEST_BYTES = 1 << 20


@dataclass(frozen=True)
class Tally:
    """Of one lender, since the boot."""

    core_seconds: float = 0.0
    recalls: int = 0
    waited: float = 0.0  # the seconds for which it had no CPU, just before those recalls

    def since(self, before: "Tally | None") -> "Tally":
        if not before or self.core_seconds < before.core_seconds:
            return self
        return Tally(
            self.core_seconds - before.core_seconds,
            self.recalls - before.recalls,
            self.waited - before.waited,
        )


@dataclass(frozen=True)
class Loans:
    cpus: CpuSet = EMPTY
    terms: str = ""
    author: Author = field(default_factory=Author)
    tallies: Mapping[str, Tally] = field(default_factory=dict)  # by lender

    def ended(self) -> "Loans":
        return replace(self, cpus=EMPTY)


def terms_of(digest: str, topology: Topology) -> str:
    """An edit or a hotplug can move the lanes, so a loan counts only while these stay the same."""
    return f"{digest} {topology.online}"


def read_loans(machine: Machine) -> Loans:
    """A damaged file counts as none, which ends every loan."""
    with suppress(Incomplete, ValueError):
        if data := machine.state.read(LOANS_PATH):
            document = parse_document(data, VERSION, LARGEST_BYTES)
            if document.get("boot") == boot_id(machine.files):
                tallies = expect(document.get("tallies"), dict, "tallies").items()
                return Loans(
                    cpus=CpuSet.parse_or_empty(expect(document.get("cpus"), str, "cpus")),
                    terms=expect(document.get("terms"), str, "terms"),
                    author=from_json(Author, document.get("author")),
                    tallies={lane: from_json(Tally, tally) for lane, tally in tallies},
                )
    return Loans()


class LoanMeter:
    def __init__(self, machine: Machine) -> None:
        self.machine, self._last = machine, read_loans(machine).tallies

    def read(self, offers: Sequence[Offer]) -> dict[str, Tally]:
        """By lender, since the last reading."""
        last, self._last = self._last, read_loans(self.machine).tallies if offers else self._last
        names = (offer.lender for offer in offers)
        return {name: self._last.get(name, Tally()).since(last.get(name)) for name in names}


def write_loans(machine: Machine, loans: Loans) -> None:
    """If that fails, no file is left, so that no pass goes by an older one."""
    document = {
        "boot": boot_id(machine.files),
        "cpus": str(loans.cpus),
        "terms": loans.terms,
        "author": to_json(loans.author),
        "tallies": {lane: to_json(tally) for lane, tally in loans.tallies.items()},
    }
    try:
        machine.state.write(LOANS_PATH, dump_document(VERSION, document))
    except Incomplete:
        machine.state.remove(LOANS_PATH)
        raise

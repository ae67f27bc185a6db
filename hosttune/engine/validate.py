"""A config against a machine's hardware alone. Here, hardware that is absent is a refusal."""

from collections.abc import Iterator

from hosttune.config.load import in_file_order
from hosttune.config.model import Config
from hosttune.engine.inputs import known_topology, resolve_on
from hosttune.engine.store import Store
from hosttune.errors import HosttuneError, Incomplete, Problem, Refused
from hosttune.layout.binding import cannot_bind
from hosttune.layout.gpus import resolve_gpus
from hosttune.layout.model import Layout
from hosttune.machine.ports import Machine
from hosttune.quantities import format_frequency
from hosttune.topology import Topology


def validate_on(machine: Machine, config: Config) -> None:
    ledger = Store(machine).ledger
    topology = known_topology(machine, ledger)
    problems: list[Problem] = []
    try:
        layout = resolve_on(machine, config, topology, ledger)
        problems += (absence.problem for absence in layout.absent)
        problems += _unbound_caps(config, layout, topology)
    except HosttuneError as error:
        problems += error.problems
    if config.gpus:
        try:
            wishes = resolve_gpus(config.gpus, machine.gpus.read())
            problems += (*wishes.refusals, *wishes.absent)
        except Incomplete as error:
            fix = "remove `gpus`, or record the machine with its driver loaded"
            problems.append(Problem(str(error), fix, config.gpus[0].places[""]))
    if problems:
        raise Refused(in_file_order(problems))


def _unbound_caps(config: Config, layout: Layout, topology: Topology) -> Iterator[Problem]:
    for own, lane in zip(config.lanes, layout.lanes, strict=True):
        if not (cap := lane.max_frequency):
            continue
        caveats = (cannot_bind(p, cap) for p in topology.policies if p.cpus & lane.cpus)
        for caveat in filter(None, dict.fromkeys(caveats)):
            what = f"a cap of {format_frequency(cap)} cannot bind: {caveat.cause}"
            yield Problem(what, caveat.fix, own.places["max_frequency"])

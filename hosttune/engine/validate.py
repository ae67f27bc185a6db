"""A config against a machine's hardware alone. Here, hardware that is absent is a refusal."""

from hosttune.config.load import in_file_order
from hosttune.config.model import Config
from hosttune.control import Inquiry
from hosttune.engine.inputs import in_force, known_topology, resolve_on, review
from hosttune.engine.store import Store
from hosttune.errors import HosttuneError, Refused
from hosttune.layout.model import NOTHING
from hosttune.machine.ports import Machine


def validate_on(machine: Machine, config: Config) -> None:
    ledger = Store(machine).ledger
    topology = known_topology(machine, ledger)
    try:
        config = in_force(machine, config, ledger)
        layout = resolve_on(machine, config, topology, ledger)
        problems = [absence.problem for absence in layout.absent]
    except HosttuneError as error:
        layout, problems = NOTHING, [*error.problems]
    verdict = review(Inquiry(machine, config, layout.lanes, topology, ledger))
    if problems := [*problems, *verdict.refusals, *verdict.absent]:
        raise Refused(in_file_order(problems))

"""Reads what resolving a config needs, with the ledger as the memory of hardware that is away."""

from hosttune.config.load import in_file_order, load_config
from hosttune.config.model import LOCAL, Config, GpuKey
from hosttune.control import Inquiry, Verdict
from hosttune.engine.store import Store
from hosttune.errors import Incomplete, Refused
from hosttune.kinds import ALL_KINDS, load_all
from hosttune.layout.model import Absence, Layout
from hosttune.layout.resolve import Facts, Unplaceable, resolve
from hosttune.ledger import Ledger
from hosttune.machine.ports import Machine
from hosttune.machine.sysfs import read_topology
from hosttune.topology import Topology


def load_layout(machine: Machine, config_path: str) -> Layout:
    ledger = Store(machine).ledger
    config = load_config(config_path, ledger.header.validated)
    return resolve_on(machine, config, known_topology(machine, ledger), ledger)


def in_force(machine: Machine, config: Config, ledger: Ledger) -> Config:
    """With the profiles that are on now. They move no tenant, so a lane's CPUs need none of it."""
    if not config.profiles:
        return config
    from hosttune.profiles.moment import Moment

    return Moment(machine, config, ledger).config


def known_topology(machine: Machine, ledger: Ledger) -> Topology:
    topology = read_topology(machine.files).remembering(ledger.header.present, ledger.cores)
    ledger.header = ledger.header._replace(present=topology.present)
    ledger.cores = topology.cores
    return topology


def resolve_on(machine: Machine, config: Config, topology: Topology, ledger: Ledger) -> Layout:
    """Raises Refused with all that is wrong, or else Unplaceable."""
    layout, refusals, unknowns = resolve(
        config, topology, _facts(machine, config, topology, ledger)
    )
    inquiry, absent = Inquiry(machine, config, layout.lanes, topology, ledger), [*layout.absent]
    for kind in load_all(config.kinds):
        verdict = kind.judge(inquiry)
        if kind.name in config.profile_kinds:
            from hosttune.profiles.judging import with_profiles

            verdict = with_profiles(kind, inquiry, verdict or Verdict())
        if verdict:
            refusals = [*refusals, *verdict.refusals]
            absent += (Absence(frozenset({kind.name}), problem) for problem in verdict.absent)
    if refusals:
        raise Refused(in_file_order(refusals))
    if unknowns:
        raise Unplaceable(unknowns)
    return layout._replace(absent=tuple(dict.fromkeys(absent)))


def review(inquiry: Inquiry, kinds: frozenset[str] = ALL_KINDS) -> Verdict:
    """What these kinds would find wrong in a pass, without running one."""
    return Verdict.of(kind.review(inquiry) for kind in load_all(inquiry.config.kinds & kinds))


def _facts(machine: Machine, config: Config, topology: Topology, ledger: Ledger) -> Facts:
    cards = {s.near_gpu for lane in config.lanes for s in lane.selectors if s.near_gpu}
    nodes = {key: _gpu_node(machine, key, ledger) for key in cards}
    facts = Facts({key: node for key, node in nodes.items() if node is not None})
    if any(lane.memory_nodes == LOCAL for lane in config.lanes):
        from hosttune.machine import pci

        facts = facts._replace(gpu_memory=pci.gpu_memory_nodes(machine.files, topology))
    return facts


def _gpu_node(machine: Machine, key: GpuKey, ledger: Ledger) -> int | None:
    """Remembered until the next boot, so that a card which drops off the bus moves no lane."""
    from hosttune.machine import pci

    if key.value in ledger.gpu_nodes:
        return ledger.gpu_nodes[key.value]
    try:
        address = pci.address_of(machine.files, key) or _address_by_driver(machine, key)
    except Incomplete:
        # Only the driver knows a UUID, and the early unit runs before it has loaded.
        remembered = pci.address_of(
            machine.files, GpuKey("pci", ledger.gpu_addresses.get(key.value, "-"))
        )
        return pci.node_of(machine.files, remembered) if remembered else None
    if not address:
        return None
    if key.by == "uuid":
        ledger.gpu_addresses[key.value] = address
    ledger.gpu_nodes[key.value] = pci.node_of(machine.files, address)
    return ledger.gpu_nodes[key.value]


def _address_by_driver(machine: Machine, key: GpuKey) -> str | None:

    return next((card.pci for card in machine.gpus.read() if key.names(card)), None)

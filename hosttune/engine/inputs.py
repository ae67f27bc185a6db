"""Reads what resolving a config needs, with the ledger as the memory of hardware that is away."""

from hosttune.config.load import load_config
from hosttune.config.model import LOCAL, Config, GpuKey
from hosttune.engine.store import Store
from hosttune.errors import Incomplete
from hosttune.layout.model import Layout
from hosttune.layout.resolve import Facts, resolve
from hosttune.ledger import FREQUENCY, Ledger
from hosttune.machine.ports import Machine
from hosttune.machine.sysfs import read_modes, read_topology
from hosttune.topology import Topology


def load_layout(machine: Machine, config_path: str) -> Layout:
    ledger = Store(machine).ledger
    config = load_config(config_path, ledger.header.validated)
    return resolve_on(machine, config, known_topology(machine, ledger), ledger)


def known_topology(machine: Machine, ledger: Ledger) -> Topology:
    topology = read_topology(machine.files).remembering(ledger.header.present, ledger.cores)
    ledger.header = ledger.header._replace(present=topology.present)
    ledger.cores = topology.cores
    return topology


def resolve_on(machine: Machine, config: Config, topology: Topology, ledger: Ledger) -> Layout:
    sets_modes = any(lane.governor or lane.energy_preference for lane in config.lanes)
    policies = topology.policies if sets_modes else ()
    cards = {s.near_gpu for lane in config.lanes for s in lane.selectors if s.near_gpu}
    nodes = {key: _gpu_node(machine, key, ledger) for key in cards}
    facts = Facts(
        gpu_nodes={key: node for key, node in nodes.items() if node is not None},
        modes={policy.name: read_modes(machine.files, policy.name) for policy in policies},
        owned_modes={
            k.target for k in ledger.entries if k.setting in ("governor", "energy_preference")
        },
        # The mark outlasts a reboot, which is how a driver's mode most often changes.
        was_applied=ledger.header.validated.endswith(f" {config.digest}"),
        set_before={(k.target, k.setting, e.wanted) for k, e in ledger.of_kind(FREQUENCY)},
    )
    if any(lane.memory_nodes == LOCAL for lane in config.lanes):
        from hosttune.machine import pci

        facts = facts._replace(gpu_memory=pci.gpu_memory_nodes(machine.files, topology))
    return resolve(config, topology, facts)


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
    from hosttune.layout.gpus import names_card

    return next((card.pci for card in machine.gpus.read() if names_card(key, card)), None)

"""Gathers what the policy needs from the machine, and judges the config against that machine."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from hosttune.config.load import in_file_order, load_config
from hosttune.config.model import ANY_CARD, LOCAL, Config, GpuKey
from hosttune.context import Context
from hosttune.engine.store import Store
from hosttune.errors import Incomplete, Problem, Refused
from hosttune.kinds import ALL_KINDS, FREQUENCY, GPUS, LANE_KINDS, TENANT_KINDS
from hosttune.layout.model import NOTHING, Absence, Lane, Layout
from hosttune.layout.resolve import Facts, Unplaceable, resolve
from hosttune.ledger import Ledger
from hosttune.machine import pci
from hosttune.machine.ports import Machine
from hosttune.machine.sysfs import read_topology
from hosttune.passes.judging import judge_lanes
from hosttune.policy.steps import Inputs, wanted
from hosttune.profiles.moment import Moment
from hosttune.settings.gpus.cards import Cards
from hosttune.settings.gpus.judging import judge_cards
from hosttune.targets.choices import read_choices
from hosttune.targets.judging import missing_cards, missing_sensors, unfit_cards, unfit_lanes
from hosttune.topology import Topology


@dataclass(frozen=True)
class Assessment:
    layout: Layout
    refusals: Sequence[Problem]
    foreseen: Sequence[Problem]  # a pass finds and reports these itself


def known_topology(machine: Machine, ledger: Ledger) -> Topology:
    """The ledger is the memory of hardware that is away."""
    topology = read_topology(machine.files).remembering(ledger.header.present, ledger.cores)
    ledger.header = replace(ledger.header, present=topology.present)
    ledger.cores = topology.cores
    return topology


def bare_context(machine: Machine, ledger: Ledger) -> Context:
    """One that wants nothing yet."""
    return Context(machine, NOTHING, known_topology(machine, ledger), ledger, machine.clock.now())


def inputs_now(machine: Machine, config: Config, ledger: Ledger) -> Inputs:
    on = Moment(machine, config, ledger).on if config.profiles else ()
    return Inputs(config, on, chosen=chosen_caps(machine, config))


def chosen_caps(machine: Machine, config: Config) -> dict[str, int]:
    """Every pass sets what the daemon last chose, so none undoes it."""
    return read_choices(machine).chosen if config.slowing else {}


def assess(context: Context, inputs: Inputs, kinds: Collection[str] = ALL_KINDS) -> Assessment:
    """The cards are read only if they are among the `kinds`.

    A file that was accepted is not refused because the hardware has changed since. What no longer
    fits is skipped.
    """
    config, ledger, topology = inputs.config, context.ledger, context.topology
    found = resolve(config, topology, _facts(context.machine, config, topology, ledger))
    is_applied = ledger.has_applied(config.digest) and not inputs.trial
    refusals, foreseen = list[Problem](), list[Problem]()
    absent, unfit = [*found.layout.absent], set[tuple[str, str]]()
    if is_applied:
        absent += (Absence(TENANT_KINDS, _as_skipped(problem)) for problem in found.misfits)
    else:
        refusals += [*found.refusals, *found.misfits]
    for kind, verdict, lanes in judge_lanes(replace(context, layout=found.layout), inputs):
        skipped = [*map(_as_skipped, verdict.refusals)] if is_applied else []
        absent += (Absence(frozenset({kind}), problem) for problem in [*verdict.absent, *skipped])
        unfit |= {(lane, kind) for lane in lanes if is_applied}
        refusals += () if is_applied else verdict.refusals
        foreseen += verdict.foreseen
    layout, files = found.layout, context.machine.files
    unfit_entries = unfit_lanes(config, layout, topology)
    inputs = replace(
        inputs, chosen={n: c for n, c in inputs.chosen.items() if n not in unfit_entries}
    )
    if is_applied:  # the daemon tells of a sensor that has vanished
        absent += (Absence(frozenset({FREQUENCY}), _as_skipped(p)) for p in unfit_entries.values())
    else:
        refusals += [*unfit_entries.values(), *missing_sensors(files, config)]
        if any(each.busy and each.busy.value == ANY_CARD for each in config.profiles):
            refusals += missing_cards(files, config, context.shared(Cards.of).nvidia)
    if unknowns := [*(found.refusals if is_applied else ()), *found.unknowns]:
        layout = Layout(config.digest, is_placed=False)
        absent = [Absence(LANE_KINDS, problem) for problem in unknowns]
    patches = [*config.patches, *([inputs.trial.patch] if inputs.trial else [])]
    keys = [card for patch in patches for card in patch.cards]
    if keys and GPUS in kinds and GPUS not in inputs.released:
        cards = context.shared(Cards.of)
        is_accepted = ledger.has_accepted(config.digest) and not inputs.trial
        verdict = judge_cards(patches, cards, is_accepted)
        absent += (Absence(frozenset({GPUS}), problem) for problem in verdict.absent)
        refusals, foreseen = [*refusals, *verdict.refusals], [*foreseen, *verdict.foreseen]
        inputs = replace(inputs, cards=cards.named_by(keys))
        refusals += () if is_accepted else unfit_cards(files, config, inputs.cards)
    layout = replace(layout, absent=tuple(dict.fromkeys(absent)))
    return Assessment(wanted(layout, replace(inputs, unfit=unfit)), refusals, foreseen)


def wanted_on(
    context: Context, inputs: Inputs, kinds: Collection[str], absent: Sequence[Absence] = ()
) -> Layout:
    """Raises Refused with all that is wrong."""
    found = assess(context, inputs, kinds)
    if found.refusals:
        raise Refused(in_file_order(found.refusals))
    more = (absence for absence in absent if absence.kinds - inputs.released)
    return replace(found.layout, absent=(*found.layout.absent, *more))


def require_placed(layout: Layout) -> Layout:
    if not layout.is_placed:
        raise Unplaceable(each.problem for each in layout.absent if each.kinds == LANE_KINDS)
    return layout


def resolve_on(machine: Machine, config: Config, topology: Topology, ledger: Ledger) -> Layout:
    """The lanes with the file's own values. Raises Refused, or else Unplaceable."""
    context = Context(machine, NOTHING, topology, ledger)
    return require_placed(wanted_on(context, Inputs(config), LANE_KINDS))


def load_layout(machine: Machine, config_path: str) -> Layout:
    ledger = Store(machine).ledger
    config = load_config(config_path, ledger.header.validated)
    return resolve_on(machine, config, known_topology(machine, ledger), ledger)


def in_force(inputs: Inputs) -> Config:
    """The config, with the profiles that are on written into its lanes."""
    config = inputs.config
    bare = Layout(config.digest, tuple(Lane(lane.name) for lane in config.lanes))
    pairs = zip(config.lanes, wanted(bare, inputs).lanes, strict=True)
    lanes = (replace(own, settings=lane.settings) for own, lane in pairs)
    return replace(config, lanes=tuple(lanes), profiles=(), targets={}, slowing=())


def validate_on(machine: Machine, config: Config) -> None:
    """Against the hardware alone. Here, hardware that is absent is a refusal."""
    ledger = Store(machine).ledger
    found = assess(bare_context(machine, ledger), inputs_now(machine, config, ledger))
    absent = (absence.problem for absence in found.layout.absent)
    if problems := [*found.refusals, *absent, *found.foreseen]:
        raise Refused(in_file_order(problems))


def _as_skipped(problem: Problem) -> Problem:
    return replace(problem, what=f"the machine has changed, so this is skipped: {problem.what}")


def _facts(machine: Machine, config: Config, topology: Topology, ledger: Ledger) -> Facts:
    cards = {s.near_gpu for lane in config.lanes for s in lane.selectors if s.near_gpu}
    nodes = {key: _gpu_node(machine, key, ledger) for key in cards}
    facts = Facts({key: node for key, node in nodes.items() if node is not None})
    if any(lane.memory_nodes == LOCAL for lane in config.lanes):
        facts = replace(facts, gpu_memory=pci.gpu_memory_nodes(machine.files, topology))
    return facts


def _gpu_node(machine: Machine, key: GpuKey, ledger: Ledger) -> int | None:
    """Remembered until the next boot, so that a card which drops off the bus moves no lane."""
    if key.value in ledger.gpu_nodes:
        return ledger.gpu_nodes[key.value]
    try:
        address = pci.address_of(machine.files, key) or _address_by_driver(machine, key)
    except Incomplete:
        # Only the driver knows a UUID, and at boot it may not have loaded yet.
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

"""`keep_below` and `busy` against the sensors, the clocks and the cards that are there."""

from collections.abc import Iterator, Mapping, Sequence

from hosttune.config.model import (
    ANY_CARD,
    CPU_POWER,
    CPU_TEMPERATURE,
    GPU_TEMPERATURE,
    POWER,
    Config,
    GpuKey,
    Slowing,
)
from hosttune.cpuset import CpuSet
from hosttune.errors import Problem
from hosttune.layout.model import Lane, Layout
from hosttune.machine import hwmon_gpus, pci, thermometers
from hosttune.machine.ports import Files
from hosttune.machine.sensors import package_zones
from hosttune.quantities import format_frequency
from hosttune.settings.table import setting_of
from hosttune.topology import NVIDIA, Card, Topology

_THERMOMETER_FIX = "load its driver (on x86, coretemp or k10temp), or remove the target"
_METER_FIX = "load intel_rapl_msr, which serves AMD too, or keep below a temperature instead"


def missing_sensors(files: Files, config: Config) -> Iterator[Problem]:
    for name, want in config.every_target:
        if name == CPU_TEMPERATURE and not thermometers.cpu_temperatures(files):
            yield Problem(
                "this machine has no CPU temperature sensor", _THERMOMETER_FIX, want.place
            )
        elif name in (CPU_POWER, POWER) and not package_zones(files):
            yield Problem("this machine has no sensor for its CPU's power", _METER_FIX, want.place)


def missing_cards(files: Files, config: Config, nvidia: Sequence[Card]) -> Iterator[Problem]:
    """For `busy: gpus`."""
    watching = [p.busy for p in config.profiles if p.busy and p.busy.value == ANY_CARD]
    if watching and not (nvidia or pci.nvidia_cards(files) or hwmon_gpus.find(files)):
        fix = "name a lane, or remove the condition"
        yield from (Problem("this machine has no GPU", fix, want.place) for want in watching)


def unfit_lanes(config: Config, layout: Layout, topology: Topology) -> dict[str, Problem]:
    """By the name of each entry that cannot be slowed as it asks."""
    named = {entry.lane for entry in config.slowing}
    problems = {}
    for entry in config.slowing:
        if lane := layout.lane(entry.lane):
            slowed = (each.cpus | each.offline for each in layout.lanes if each.name in named)
            if problem := _unfit(entry, lane, CpuSet.union(slowed), topology):
                problems[entry.name] = problem
    return problems


def clock_groups(topology: Topology) -> Iterator[tuple[CpuSet, str]]:
    """The CPUs that clock together, and why."""
    yield from ((core.cpus, "are threads of one core") for core in topology.cores)
    yield from ((policy.cpus, "share one cpufreq policy") for policy in topology.policies)


def _unfit(entry: Slowing, lane: Lane, slowed: CpuSet, topology: Topology) -> Problem | None:
    policies = [policy for policy in topology.policies if policy.cpus & lane.cpus]
    if bare := lane.cpus - CpuSet.union(policy.cpus for policy in policies):
        fix = "load one, or remove the entry (most virtual machines have none)"
        return Problem(f"CPUs {bare} have no cpufreq driver to slow them", fix, entry.place)
    for cpus, bond in clock_groups(topology):
        if cpus & lane.cpus and (others := cpus - slowed):
            what = f"CPUs {cpus} {bond}, so slowing lane {lane.name} would slow CPUs {others} too"
            return Problem(what, "put them in this lane, or name their lane here too", entry.place)
    lowest, place = entry.down_to.value, entry.down_to.place
    if not (policies and isinstance(lowest, int)):
        return None
    if lowest < (floor := max(policy.floor for policy in policies)):
        what = f"{format_frequency(lowest)} is below the hardware minimum"
        return Problem(what, f"write {format_frequency(floor)} or more, or min", place)
    # From a table's top step the hardware boosts on, so only a lower cap slows anything.
    table = sorted({step for policy in policies for step in policy.steps})[:-1]
    top = max(table, default=max(policy.peak for policy in policies))
    if lowest > top and not lane.offline:
        what = f"{format_frequency(lowest)} would slow no core of the lane"
        most = f"{format_frequency(top)} or less" if table else f"less than {format_frequency(top)}"
        return Problem(what, f"write {most}", place)
    return None


def unfit_cards(
    files: Files, config: Config, named: Mapping[GpuKey, Sequence[Card]]
) -> Iterator[Problem]:
    """The range of `down_to` is judged with the config's other patches."""
    own, slowed = config.patch.by_card(named), set[Card]()
    for entry in config.slowing:
        setting = setting_of(entry.key)
        for card in entry.patch(None).by_card(named):
            slowed.add(card)
            want = own.get(card, {}).get(entry.key)
            cap = setting.for_card(want, card).value if want else None
            if cap and (setting.for_card(entry.down_to, card).value or 0) > cap:
                what = f"it is above the {entry.key} of GPU {card.label}, {setting.describe(cap)}"
                yield Problem(what, f"lower it, or raise {entry.key}", entry.down_to.place)
    if slowed and not any(_has_thermometer(files, card) for card in slowed):
        what = "no card in by_slowing has a temperature sensor"
        for name, want in config.every_target:
            if name == GPU_TEMPERATURE:
                yield Problem(what, "name a card that has one, or remove the target", want.place)


def _has_thermometer(files: Files, card: Card) -> bool:
    if card.vendor == NVIDIA:
        return card.celsius is not None or card.is_asleep
    device = hwmon_gpus.at(files, card.pci)
    return bool(device and hwmon_gpus.sensor_of(files, device))

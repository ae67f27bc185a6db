"""The draft as commented YAML, within the size that hosttune accepts for a config."""

import re
import textwrap
from collections.abc import Iterable, Iterator

import yaml

from hosttune.advice.init import target
from hosttune.advice.init.draft import CI, PROTECTED, Draft, DraftLane
from hosttune.advice.init.host import Host
from hosttune.advice.init.proposals import ConfigLine, ProposedLane
from hosttune.config.document import MOST_NODES
from hosttune.config.load import LARGEST_BYTES
from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete, listed, printable
from hosttune.quantities import rounded_clock
from hosttune.topology import Topology

WIDTH = 80
REMARK_COLUMN = 32
MOST_TENANT_CHECKS = 30
MOST_PROPOSED_UNITS = 30

# The words that YAML 1.1 reads as something other than text.
_KEYWORDS = frozenset({"yes", "no", "true", "false", "on", "off", "null"})

# This much is left free for the lines that the operator will add.
ROOM_BYTES = 16 << 10
# These are the most YAML nodes that each can take. A label rule is a mapping, a key and a value. A
# lane has a name, a mapping, and its keys with their values.
_NODES_PER_TENANT, _NODES_PER_LANE = 3, 16
_LIMITS = f"A config holds at most {LARGEST_BYTES >> 20} MiB and {MOST_NODES:,} YAML nodes"


def config_text(draft: Draft, host: Host) -> str:
    """The config's text, shortened if it would be too large to load.

    The comments beside tenants are dropped first. If that is not enough, the longest lists are cut,
    and a warning says so.
    """
    if _fits(draft, text := _whole_text(draft, host)):
        return text
    for lane in draft.lanes:
        lane.rules, lane.units = dict.fromkeys(lane.rules, ""), dict.fromkeys(lane.units, "")
    whole = {lane: len(lane.rules) + len(lane.units) for lane in draft.lanes}
    warnings, most = draft.warnings, max(whole.values())
    while not _fits(draft, text := _whole_text(draft, host)):
        if not most:
            raise Incomplete(
                f"the lanes alone are too many. {_LIMITS}",
                "write a shorter one, and give it to `hosttune edit --from`",
            )
        most = most * 2 // 3
        for lane in draft.lanes:
            lane.units = dict([*lane.units.items()][:most])
            lane.rules = dict([*lane.rules.items()][: most - len(lane.units)])
        draft.warnings = warnings + [
            f"{_LIMITS}, so lane {lane.name} lists only {most:,} of its {count:,} rules and units. "
            "The others are left out, and stay where they are. Name containers with a glob or "
            "`other_containers: true`, and start services in the lane's slice."
            for lane, count in whole.items()
            if count > most
        ]
    return text


def _fits(draft: Draft, text: str) -> bool:
    nodes = sum(
        _NODES_PER_LANE + _NODES_PER_TENANT * (len(lane.rules) + len(lane.units))
        for lane in draft.lanes
    )
    return len(text.encode()) <= LARGEST_BYTES - ROOM_BYTES and nodes <= MOST_NODES * 0.99


def _whole_text(draft: Draft, host: Host) -> str:
    lines = [*_heading(draft, host.topology), "version: 1", "lanes:"]
    rest = _lane_for_rest(draft, host.topology)
    for lane in sorted(draft.lanes, key=lambda lane: lane is rest):
        lines += _comment(lane.reason, 2)
        lines += [f"  {_scalar(lane.name)}:", _extent(lane, lane is rest, host.topology)]
        lines += [*_settings(lane, host), *_containers(lane, host), *_units(lane)]
        if lane.memory_nodes:
            lines.append(f"    memory_nodes: [{lane.memory_nodes}]")
    if draft.unplaced:
        lines += _comment(
            f"Running, and in no lane: {listed(draft.unplaced, 20)}. Name them above, or give one "
            "lane `other_containers: true`.",
            2,
        )
    lines += _written(line for each in host.proposals for line in each.section)
    lines += _written(target.suggestion(draft, host))
    return "\n".join([*lines, ""])


def _heading(draft: Draft, topology: Topology) -> Iterator[str]:
    cores = sum(bool(core.cpus & topology.online) for core in topology.cores)
    noun = "core" if cores == 1 else "cores"
    yield from _comment(
        f"Written by `hosttune init` for a machine with {cores} {noun} (CPUs "
        f"{topology.online}). `hosttune edit` shows what a config would change before it saves it."
    )
    facts = []
    if topology.is_ambiguous(len(topology.cores) - 1):
        facts.append(
            f"CPUs {topology.unplaced} are offline, which makes core numbers ambiguous. So lists "
            "name logical CPUs, with `cpus`."
        )
    if isolated := topology.isolated - draft.taken:
        facts.append(f"CPUs {isolated} are isolated (isolcpus), and stay in no lane.")
    if not topology.policies:
        facts.append("There is no cpufreq driver, so no lane can have a max_frequency.")
    if limit := max((policy.turbo_limit for policy in topology.policies), default=0):
        facts.append(
            f"Turbo is switched off by intel_pstate's no_turbo, which holds the clocks to "
            f"{rounded_clock(limit)} at most. That is not a cap, so this file does not adopt it."
        )
    checks = [*draft.warnings, *draft.tenant_warnings[:MOST_TENANT_CHECKS]]
    if more := len(draft.tenant_warnings[MOST_TENANT_CHECKS:]):
        checks.append(f"`hosttune init` prints {more:,} more about single tenants on stderr.")
    for paragraph in (*facts, *(f"CHECK: {check}" for check in checks)):
        yield "#"
        yield from _comment(paragraph)


def _lane_for_rest(draft: Draft, topology: Topology) -> DraftLane | None:
    """One that holds exactly what `rest` would give it."""
    for lane in sorted(draft.lanes, key=lambda lane: lane.name != CI):
        others = (draft.taken - lane.cpus) | topology.isolated
        free = CpuSet.union(core.cpus for core in topology.cores if not core.cpus & others)
        if len(draft.lanes) > 1 and free & topology.online == lane.cpus:
            return lane
    return None


def _extent(lane: DraftLane, is_rest: bool, topology: Topology) -> str:
    touched = {n: core.cpus for n, core in enumerate(topology.cores) if core.cpus & lane.cpus}
    threads, cores = CpuSet.union(touched.values()), CpuSet(touched)
    is_ambiguous = topology.is_ambiguous(len(topology.cores) - 1)
    remark = f"CPUs {lane.cpus}" if len(str(lane.cpus)) <= 40 else f"{len(lane.cpus)} CPUs"
    if is_rest:
        return _remarked("    cores: rest", remark)
    if threads & topology.online == lane.cpus and not is_ambiguous:
        return _remarked(f"    cores: {_list(cores)}", remark)
    # A thread that is offline returns to the lane of its core's first online one.
    returning = (
        cpus - topology.online
        for cpus in touched.values()
        if (cpus & topology.online).lowest in lane.cpus
    )
    return f"    cpus: {_list(CpuSet.union([lane.cpus, *returning]))}"


def _list(numbers: CpuSet) -> str:
    return f"[{numbers}]" if len(numbers) == 1 else str(numbers)


def _settings(lane: DraftLane, host: Host) -> Iterator[str]:
    proposed = ProposedLane(
        cpus=lane.cpus,
        cap=lane.cap,
        is_for_builds=lane.name == CI,
        clocks_alone=host.clocks_alone(lane.cpus),
        is_protected=lane.name == PROTECTED,
    )
    return _written((line for each in host.proposals for line in each.for_lane(proposed)), 4)


def _written(lines: Iterable[ConfigLine], indent: int = 0) -> Iterator[str]:
    for text, remark in lines:
        yield from [_remarked(" " * indent + text, remark)] if text else _comment(remark, indent)


def _containers(lane: DraftLane, host: Host) -> Iterator[str]:
    if not lane.rules:
        example = '["my-app-*"]' if lane.name != CI else '["my-runner-*"]'
        if host.containers is None:
            yield f"    # containers: {example}"
        else:
            yield _remarked("    containers: []", f"names or globs, such as {example}")
        return
    yield "    containers:"
    for rule, what in lane.rules.items():
        key = "label: " if rule.label else ""
        yield _remarked(f"      - {key}{_scalar(str(rule).removeprefix(key))}", what)


def _units(lane: DraftLane) -> Iterator[str]:
    if lane.units:
        yield "    units:"
    elif lane.proposed_units:
        yield "    # units:"
    for name, what in lane.units.items():
        yield _remarked(f"      - {_scalar(name)}", what)
    for name in lane.proposed_units[:MOST_PROPOSED_UNITS]:
        yield _remarked(f"      # - {_scalar(name)}", "running now, with no pin")
    if more := len(lane.proposed_units[MOST_PROPOSED_UNITS:]):
        yield from _comment(f"{more:,} more are running. A glob can name many at once.", 6)


def _scalar(text: str) -> str:
    if re.fullmatch("[A-Za-z][A-Za-z0-9_.=@-]*", text) and text.lower() not in _KEYWORDS:
        return text
    return yaml.safe_dump(text, default_style='"', width=2**20).strip()


def _remarked(line: str, remark: str) -> str:
    return f"{line:{REMARK_COLUMN - 2}}  # {remark}" if remark else line


def _comment(text: str, indent: int = 0) -> list[str]:
    lead = " " * indent + "# "
    spaced = re.sub(r"[0-9,-]{40,}", lambda cpus: cpus[0].replace(",", ", "), printable(text))
    return [
        lead + line
        for line in textwrap.wrap(
            spaced, WIDTH - len(lead), break_long_words=False, break_on_hyphens=False
        )
    ]

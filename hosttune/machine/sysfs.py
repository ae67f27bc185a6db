"""Topology from /sys."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import BadValue, Incomplete
from hosttune.machine.ports import Files, read_number, read_text
from hosttune.topology import (
    EFFICIENCY,
    INTEL_DRIVERS,
    NOWHERE,
    Core,
    Policy,
    Topology,
    in_order,
)

CPU = "/sys/devices/system/cpu"
NODE = "/sys/devices/system/node"
CPUFREQ = f"{CPU}/cpufreq"
INTEL_PSTATE = f"{CPU}/intel_pstate"
RELEASE = "/proc/sys/kernel/osrelease"
CPUINFO = "/proc/cpuinfo"
EFFICIENCY_CPUS = "/sys/devices/cpu_atom/cpus"

# Two designs of core lie further apart than this. Favoured cores and stacked caches lie closer.
_GAP = 0.85
# AMD ranks alike cores from 166 to 236, so a wider spread is more than a ranking.
_WIDEST_RANKING = 0.69


def read_topology(files: Files) -> Topology:
    online = read_list(files, f"{CPU}/online")
    if not online:
        raise Incomplete(f"{CPU}/online cannot be read", "hosttune needs Linux, with /sys mounted")
    policies = _with_turbo_limits(files, _with_own_boost(files, [*_policies(files, online)]))
    nodes = {n: read_list(files, f"{NODE}/node{n}/cpulist") for n in numbered(files, NODE, "node")}
    all_nodes = CpuSet(nodes or [0])
    cores = list(_cores(files, online, nodes or {0: online}))
    peaks = _full_peaks(files, cores, policies)
    slow = _slow_cpus(files, cores, policies, peaks)
    alike = {cpu: peak for cpu, peak in peaks.items() if cpu not in slow}
    if policies and _are_scaled(alike, policies[0].driver):
        policies = [replace(policy, true_peak=False) for policy in policies]
    return Topology(
        present=read_list(files, f"{CPU}/present") | online,
        online=online,
        cores=in_order(
            [replace(c, kind=EFFICIENCY) if c.cpus.lowest in slow else c for c in cores]
        ),
        policies=tuple(policies),
        nodes=all_nodes,
        memory_nodes=read_list(files, f"{NODE}/has_memory") or all_nodes,
        isolated=read_list(files, f"{CPU}/isolated"),
        smt_off=read_text(files, f"{CPU}/smt/control") in ("off", "forceoff"),
    )


def read_list(files: Files, path: str) -> CpuSet:
    text = read_text(files, path)
    try:
        return EMPTY if text == "(null)" else CpuSet.parse_or_empty(text)
    except BadValue as error:
        raise Incomplete(f"{path} does not hold a CPU list: {error.what}") from None


def numbered(files: Files, folder: str, prefix: str) -> list[int]:
    pattern = re.compile(prefix + "([0-9]{1,5})")
    return sorted(
        int(match[1]) for name in files.list(folder) if (match := pattern.fullmatch(name))
    )


def policy_path(policy: str, file: str) -> str:
    return f"{CPUFREQ}/{policy}/{file}"


def read_release(files: Files) -> tuple[int, int] | None:
    """The kernel's version, as (6, 12)."""
    match = re.match(r"([0-9]{1,4})\.([0-9]{1,4})", read_text(files, RELEASE))
    return (int(match[1]), int(match[2])) if match else None


def read_cpuinfo(files: Files, field: str) -> str:
    """A field of the first CPU, such as `model name` or `flags`."""
    match = re.search(rf"^{field}[ \t]*:(.*)", read_text(files, CPUINFO), re.MULTILINE)
    return match[1].strip() if match else ""


def _cores(files: Files, online: CpuSet, nodes: dict[int, CpuSet]) -> Iterator[Core]:
    node_of = {cpu: node for node, cpus in nodes.items() for cpu in cpus}
    l3_of: dict[int, int] = {}
    placed: set[int] = set()
    for cpu in online:
        if cpu in placed:
            continue
        # core_id has gaps and repeats across sockets, so a core is known by its threads.
        folder = f"{CPU}/cpu{cpu}/topology"
        siblings = read_list(files, f"{folder}/thread_siblings_list")
        siblings = siblings or read_list(files, f"{folder}/core_cpus_list")
        threads = {cpu, *(siblings & online)} - placed
        placed |= threads
        if cpu not in l3_of:
            l3_of.update(dict.fromkeys(_l3_cpus(files, cpu), cpu))
        socket = read_number(files, f"{folder}/physical_package_id") or 0
        node, l3 = node_of.get(cpu, NOWHERE), l3_of.get(cpu, NOWHERE)
        yield Core(CpuSet(threads), max(socket, 0), node, l3)


def _l3_cpus(files: Files, cpu: int) -> CpuSet:
    cache = f"{CPU}/cpu{cpu}/cache"
    for index in reversed(numbered(files, cache, "index")):
        if read_number(files, f"{cache}/index{index}/level") == 3:
            return read_list(files, f"{cache}/index{index}/shared_cpu_list")
    return EMPTY


def _full_peaks(files: Files, cores: Sequence[Core], policies: Sequence[Policy]) -> dict[int, int]:
    """By each core's lowest CPU, its peak with boost on, so that a boost switch moves no lane."""
    firsts = {core.cpus.lowest for core in cores}
    policy_of = {cpu: policy for policy in policies for cpu in policy.cpus if cpu in firsts}
    boosting = [policy for policy in policies if policy.boost is not False]
    if len(boosting) == len(policies) and len({policy.peak for policy in policies}) < 2:
        return {cpu: policy.peak for cpu, policy in policy_of.items()}
    peaks = {}
    for cpu, policy in policy_of.items():
        if full := read_number(files, policy_path(policy.name, "amd_pstate_max_freq")):
            peaks[cpu] = full
        elif policy.boost is not False or not boosting or policy.driver == "acpi-cpufreq":
            peaks[cpu] = policy.peak  # any other is lowered, and cannot be compared with the rest
    return peaks


def _slow_cpus(
    files: Files, cores: Sequence[Core], policies: Sequence[Policy], peaks: dict[int, int]
) -> CpuSet:
    if listed := read_list(files, EFFICIENCY_CPUS):
        return listed
    firsts = (core.cpus.lowest for core in cores)
    capacities = {cpu: read_number(files, f"{CPU}/cpu{cpu}/cpu_capacity") or 0 for cpu in firsts}
    if len(set(capacities.values())) > 1:
        top = max(capacities.values())
        return CpuSet(cpu for cpu, capacity in capacities.items() if 0 < capacity < 0.9 * top)
    return _slow_by_peak(peaks, policies[0].driver) if policies else EMPTY


def _may_scale_peaks(driver: str) -> bool:
    """On AMD processors that a kernel does not know, these multiply each peak by a ranking."""
    return driver in ("amd-pstate", "amd-pstate-epp", "acpi-cpufreq")


def _slow_by_peak(peaks: Mapping[int, int], driver: str) -> CpuSet:
    """Takes one CPU of each core, with its peak, and gives those of a slower design."""
    levels = sorted(set(peaks.values()), reverse=True)
    edge = next((low for high, low in pairwise(levels) if low < _GAP * high), 0)
    slow = {cpu: peak for cpu, peak in peaks.items() if peak <= edge}
    if slow and _may_scale_peaks(driver) and edge >= _WIDEST_RANKING * levels[0]:
        # A ranking gives each core a peak of its own. Compact cores share one.
        sharing = max(Counter(slow.values()).values())
        if len(levels) > 2 and sharing <= max(1, len(slow) // 2):
            return EMPTY
    return CpuSet(slow)


def _are_scaled(peaks: Mapping[int, int], driver: str) -> bool:
    """Takes the peaks of alike cores. Real ones differ only between two dies, and by little."""
    levels = set(peaks.values())
    if not levels or not _may_scale_peaks(driver):
        return False
    return len(levels) > 2 or min(levels) < _GAP * max(levels)


def _policies(files: Files, online: CpuSet) -> Iterator[Policy]:
    boost = _boost(files)
    driver = ""
    for number in numbered(files, CPUFREQ, "policy"):
        name = f"policy{number}"
        members = read_list(files, policy_path(name, "related_cpus"))
        cpus = (members or read_list(files, policy_path(name, "affected_cpus"))) & online
        peak = read_number(files, policy_path(name, "cpuinfo_max_freq"))
        if not cpus or not peak:
            continue  # with all its CPUs offline, a policy answers EBUSY
        # The kernel runs one cpufreq driver for all policies.
        driver = driver or read_text(files, policy_path(name, "scaling_driver"))
        steps = read_text(files, policy_path(name, "scaling_available_frequencies")).split()
        if not steps:  # a driver need not publish its table, but the kernel counts time by it
            steps = read_text(files, policy_path(name, "stats/time_in_state")).split()[::2]
        elif boost:
            steps += read_text(files, policy_path(name, "scaling_boost_frequencies")).split()
        yield Policy(
            name=name,
            cpus=cpus,
            driver=driver,
            floor=read_number(files, policy_path(name, "cpuinfo_min_freq")) or 0,
            peak=peak,
            steps=tuple(sorted(int(step) for step in steps if step.isdecimal())),
            boost=boost,
        )


def _with_own_boost(files: Files, policies: list[Policy]) -> list[Policy]:
    """Applies each policy's own switch, which counts only while the global one is on."""
    if not policies or not policies[0].boost:
        return policies
    switches = [read_number(files, policy_path(policy.name, "boost")) for policy in policies]
    # Before 6.12, acpi-cpufreq can start every policy's file at 0, and boost all the same.
    if policies[0].steps and set(switches) == {0} and (read_release(files) or (0, 0)) < (6, 12):
        return policies
    return [
        replace(policy, boost=False) if switch == 0 else policy
        for policy, switch in zip(policies, switches, strict=True)
    ]


def _with_turbo_limits(files: Files, policies: list[Policy]) -> list[Policy]:
    """Before 6.10, `no_turbo` lowers only `scaling_max_freq`, which then looks like a cap."""
    if not policies or policies[0].boost is not False or policies[0].driver not in INTEL_DRIVERS:
        return policies
    release = read_release(files)
    if release and release >= (6, 10):
        return [replace(policy, turbo_limit=policy.peak) for policy in policies]
    bases = [read_number(files, policy_path(policy.name, "base_frequency")) for policy in policies]
    # Only HWP brings that file. Processors without it carry their base clock in their name.
    rated = 0 if all(bases) else _rated_clock(files)
    if release and not rated and not all(bases):
        limits = (read_number(files, policy_path(p.name, "scaling_max_freq")) for p in policies)
        rated = max(limit or 0 for limit in limits)
    return [
        replace(policy, turbo_limit=base or rated or policy.peak)
        for policy, base in zip(policies, bases, strict=True)
    ]


def _rated_clock(files: Files) -> int:
    match = re.search(r"@ ([0-9])\.([0-9]{2})GHz", read_cpuinfo(files, "model name"))
    return int(match[1] + match[2]) * 10_000 if match else 0


def _boost(files: Files) -> bool | None:
    if (no_turbo := read_number(files, f"{INTEL_PSTATE}/no_turbo")) is not None:
        return not no_turbo
    boost = read_number(files, f"{CPUFREQ}/boost")
    return None if boost is None else bool(boost)

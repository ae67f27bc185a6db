"""The keys that a first config adopts or suggests for a lane."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from hosttune.advice.init.proposals import ConfigLine, Proposals, ProposedLane
from hosttune.config.model import BOOST, CAP, EXCLUSIVE, FLOOR
from hosttune.cpuset import CpuSet
from hosttune.engine.store import Store
from hosttune.errors import Incomplete
from hosttune.kinds import SHIELD
from hosttune.machine import disks, meminfo, resctrl
from hosttune.machine.cpufreq import read_floor, read_platform
from hosttune.machine.ports import MEMORY_LIMIT, MEMORY_RESERVED, Files, Machine
from hosttune.machine.sysfs import read_cpuinfo
from hosttune.quantities import format_frequency, rounded_clock
from hosttune.settings.cache.config import MAX_BANDWIDTH, MAX_CACHE
from hosttune.settings.cache.refusals import MOUNT_COMMAND
from hosttune.settings.cpufreq.binding import can_hold, percent_limit
from hosttune.topology import Policy, Topology


def propose(machine: Machine, topology: Topology) -> Proposals:
    files = machine.files
    policy_of = {cpu: policy for policy in topology.policies for cpu in policy.cpus}
    floors = {policy: _raised_floor(files, policy) for policy in topology.policies}
    ceilings = [*_memory_lines(files), *_disk_lines(files), *_cache_lines(files)]

    def for_lane(lane: ProposedLane) -> Iterator[ConfigLine]:
        yield from _cap_lines(lane, [policy_of.get(cpu) for cpu in lane.cpus])
        yield from _floor_lines(lane, floors)
        yield from _boost_lines(lane, topology)
        yield from _shield_lines() if lane.is_protected and topology.online - lane.cpus else ()
        yield from _loan_lines() if lane.is_protected and topology.online - lane.cpus else ()
        yield from _reservation_lines(files) if lane.is_protected else ()
        yield from ceilings if lane.is_for_builds else ()

    caveat = percent_limit(read_platform(files, topology))
    warnings = [f"{caveat}."] if caveat else []
    if any(entry.cgroup for _, entry in Store(machine).ledger.of_kind(SHIELD)):
        warnings.append(
            "The shield of an exclusive lane is up, so many of the pins below are hosttune's own. "
            "Run `hosttune pause 10m --release shield`, and then run `init` again."
        )
    return Proposals(for_lane, warnings=warnings)


def _cap_lines(lane: ProposedLane, by_cpu: Sequence[Policy | None]) -> Iterator[ConfigLine]:
    if lane.cap:
        remark = "found set; remove it if heat had lowered it"
        yield ConfigLine(f"{CAP}: {format_frequency(lane.cap)}", remark)
        return
    policies = [policy for policy in by_cpu if policy]
    if not lane.is_for_builds or not policies:
        return
    if not lane.clocks_alone:
        yield ConfigLine(remark="It shares a clock with other CPUs, so it cannot be capped alone.")
        return
    if not all(policy.true_peak for policy in policies):
        yield ConfigLine(
            remark="This kernel scales each core's peak by its ranking, so the peaks are no real "
            "clocks, and no cap is suggested. `hosttune sweep` prices one."
        )
        return
    fastest = max(policies, key=lambda policy: policy.ceiling)
    floor = max(policy.floor for policy in policies)
    cap = max(floor, fastest.ceiling * 4 // 5 // 100_000 * 100_000)
    # From a table's top step the hardware boosts, so only a lower one binds.
    cap = max((step for step in fastest.steps[:-1] if step <= cap), default=cap)
    if cap < fastest.ceiling and can_hold(by_cpu, cap):
        span = f"{rounded_clock(floor)} to {rounded_clock(fastest.ceiling)}"
        yield ConfigLine(remark=f"These cores run at {span}. `hosttune sweep` prices a cap:")
        yield ConfigLine(f"# {CAP}: {format_frequency(cap)}")


def _raised_floor(files: Files, policy: Policy) -> int:
    floor = read_floor(files, policy.name) or 0
    return floor if floor > policy.floor else 0


def _floor_lines(lane: ProposedLane, floors: dict[Policy, int]) -> Iterator[ConfigLine]:
    """Adopts a floor that only some CPUs have. One that all have may be the driver's own."""
    own = {floor for policy, floor in floors.items() if policy.cpus & lane.cpus}
    if not all(floors.values()) and lane.clocks_alone and len(own) == 1 and all(own):
        yield ConfigLine(f"{FLOOR}: {format_frequency(own.pop())}", "found set")


def _boost_lines(lane: ProposedLane, topology: Topology) -> Iterator[ConfigLine]:
    """Adopts boost that was turned off for just some CPUs, which only a person would have done."""
    policies = [policy for policy in topology.policies if policy.cpus & lane.cpus]
    if not any(policy.boost for policy in topology.policies):
        return
    off = CpuSet.union(policy.cpus for policy in policies if policy.boost is False)
    if lane.cpus <= off and lane.clocks_alone:
        yield ConfigLine(f"{BOOST}: false", "found off")
    elif off:
        yield ConfigLine(
            remark=f"Boost is off on CPUs {off}. `boost: false` turns it off for the whole lane."
        )


def _shield_lines() -> Iterator[ConfigLine]:
    yield ConfigLine(
        remark="Logins, cron jobs and containers in no lane still run on these cores. The next "
        "line moves them all to the other cores, and restarts nothing. First name everything "
        "that must stay:"
    )
    yield ConfigLine(f"# {EXCLUSIVE}: true")


def _loan_lines() -> Iterator[ConfigLine]:
    yield ConfigLine(
        remark="With the daemon, another lane can borrow the cores that are idle here:"
    )
    yield ConfigLine("# lend: {to: ci}")


def _memory_lines(files: Files) -> Iterator[ConfigLine]:
    if half_in_gib := meminfo.total_bytes(files) >> 31:
        yield ConfigLine(
            remark="With a ceiling, a runaway job in this lane is killed before the "
            "host runs out of memory. This is half of what the host has:"
        )
        yield ConfigLine(f"# {MEMORY_LIMIT}: {half_in_gib} GiB")


def _reservation_lines(files: Files) -> Iterator[ConfigLine]:
    if quarter_in_gib := meminfo.total_bytes(files) >> 32:
        yield ConfigLine(
            remark="With a reservation, a build cannot push this lane's files out of memory. "
            "This is a quarter of what the host has:"
        )
        yield ConfigLine(f"# {MEMORY_RESERVED}: {quarter_in_gib} GiB")


def _disk_lines(files: Files) -> Iterator[ConfigLine]:
    if disks.local(files):
        yield ConfigLine(
            remark="With a limit, a build leaves the disks some time for others. Limit writes "
            "only if production's data is not on the same ext4:"
        )
        yield ConfigLine("# disk_max: {read: 800 MB/s, write: 200 MB/s}")


def _cache_lines(files: Files) -> list[ConfigLine]:
    lines, remark = [], "With ceilings, a build leaves cache and memory bandwidth to its neighbours"
    with suppress(Incomplete):  # they are only suggestions
        if mount := resctrl.read_mount(files):
            lines += [f"# {MAX_CACHE}: 50%"] if mount.ways else []
            if mount.bandwidth:
                is_percent = mount.bandwidth.step == resctrl.PERCENT
                lines.append(f"# {MAX_BANDWIDTH}: {'50%' if is_percent else '20 GB/s'}")
        elif resctrl.is_in_kernel(files) and "cat_l3" in read_cpuinfo(files, "flags").split():
            lines, remark = [f"# {MAX_CACHE}: 50%"], f"{remark}. They need `{MOUNT_COMMAND}`"
    return [ConfigLine(remark=f"{remark}:"), *map(ConfigLine, lines)] if lines else []

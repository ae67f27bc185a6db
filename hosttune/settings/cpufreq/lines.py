"""What `status`, `init` and the metrics say about clocks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hosttune.change import Change
from hosttune.control import Situation
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.kinds import FREQUENCY
from hosttune.layout.model import Lane
from hosttune.ledger import Ledger
from hosttune.machine.ports import Machine
from hosttune.quantities import format_frequency, rounded_clock
from hosttune.settings.cpufreq.binding import can_hold, outside_limits, percent_limit
from hosttune.settings.cpufreq.config import clocks
from hosttune.settings.cpufreq.files import UNCAPPED, read_limits, read_platform
from hosttune.settings.cpufreq.model import CAP, FLOOR, PREFERENCE
from hosttune.topology import Policy, Topology
from hosttune.views import (
    BAD,
    GOOD,
    ODD,
    ConfigLine,
    Gauge,
    LaneStatus,
    Proposals,
    ProposedLane,
    Row,
    StatusPart,
)

_JSON_NAMES = {CAP: "max_frequency_khz", FLOOR: "min_frequency_khz"}
_LABELS = {PREFERENCE: "energy"}
_SWITCH_WORDS = {True: "on", False: "off"}


class _OddLimit(NamedTuple):
    """CPUs whose limit is not their lane's."""

    cpus: CpuSet
    limit: int | None
    is_foreign: bool  # something else holds them lower, and a pass would leave that so


def status(situation: Situation, differences: Sequence[Change]) -> StatusPart:
    files, topology = situation.machine.files, situation.context.topology
    platform, limits = read_platform(files, topology), read_limits(files, topology.policies)
    changing = CpuSet.union(change.cpus for change in differences if change.key.setting == CAP)
    lanes, is_held = {}, platform.max_perf_pct < 100
    for lane in situation.context.layout.lanes:
        own, policies = clocks(lane), [p for p in topology.policies if p.cpus & lane.cpus]
        odd = _odd_limits(lane, policies, limits, changing)
        is_held |= bool(odd)
        values = own._replace(min_frequency=own.floor)._asdict()
        lanes[lane.name] = LaneStatus(
            first_rows=[*_cap_rows(lane, policies, odd, platform.max_perf_pct)],
            rows=[*_other_rows(lane, differences)],
            fields={_JSON_NAMES.get(key, key): value for key, value in values.items()},
        )
    return StatusPart(
        lanes=lanes,
        notes=[*outside_limits(topology.policies, platform)],
        limits={c: limits[p.name] for p in topology.policies if p.name in limits for c in p.cpus},
        caveat="something else holds clocks down" if is_held else "",
    )


def _odd_limits(
    lane: Lane, policies: Sequence[Policy], limits: Mapping[str, int], changing: CpuSet
) -> list[_OddLimit]:
    cap, groups = clocks(lane).max_frequency, dict[tuple[int | None, bool], CpuSet]()
    for policy in policies:
        limit, expected = limits.get(policy.name), policy.settles_on(cap or UNCAPPED)
        reading = limit or policy.settles_on(UNCAPPED)
        if not expected <= reading <= max(expected, cap or 0):
            key = limit, reading < expected and not policy.cpus & changing
            groups[key] = groups.get(key, EMPTY) | (policy.cpus & lane.cpus)
    return [_OddLimit(cpus, *key) for key, cpus in groups.items()]


def _cap_rows(
    lane: Lane, policies: Sequence[Policy], odd: Sequence[_OddLimit], percent: int
) -> Iterator[Row]:
    if cap := clocks(lane).max_frequency:
        steps = {policy.settles_on(cap) for policy in policies if policy.steps} - {cap}
        rounded = f" (the table's step is {format_frequency(max(steps))})" if steps else ""
        yield "cap", GOOD if policies and not odd else "", format_frequency(cap) + rounded
    elif policies:
        yield "cap", "", f"none; {_peak(policies, percent)}"
    for cpus, limit, is_foreign in odd:
        now = f"limited to {format_frequency(limit)}" if limit else "uncapped"
        subject = "every core is" if cpus == lane.cpus else f"CPUs {cpus} are"
        if is_foreign:
            yield "held", ODD, f"{subject} {now} by something other than hosttune"
        else:
            yield "differs", ODD if limit else BAD, f"{subject} {now}"


def _peak(policies: Sequence[Policy], percent: int) -> str:
    fastest = max(policies, key=lambda policy: policy.ceiling)
    if not fastest.true_peak:
        return "peak unknown: the kernel scales it by each core's ranking"
    peak, why = fastest.ceiling, " while no_turbo is set" if fastest.turbo_limit else ""
    if (share := fastest.peak * percent // 100) < peak:
        peak, why = max(share, fastest.floor), f" while max_perf_pct is {percent}"
    return f"peak {format_frequency(round(peak, -4))}{why}"


def _other_rows(lane: Lane, differences: Sequence[Change]) -> Iterator[Row]:
    own = clocks(lane)
    if own.floor:
        asked = own.min_frequency or own.floor
        why = f", held down from {format_frequency(asked)} by the cap" if own.floor < asked else ""
        yield "floor", "", format_frequency(own.floor) + why
    for key, value in own._asdict().items():
        if key not in (CAP, FLOOR) and value is not None:
            yield _LABELS.get(key, key), "", _SWITCH_WORDS.get(value, str(value))
    for change in differences:
        cpus = change.cpus & lane.cpus
        if cpus and change.key.kind == FREQUENCY and change.key.setting != CAP:
            yield "differs", ODD, f"{change.key.setting} is {change.old} on CPUs {cpus}"


def propose(machine: Machine, topology: Topology) -> Proposals:
    policy_of = {cpu: policy for policy in topology.policies for cpu in policy.cpus}
    caveat = percent_limit(read_platform(machine.files, topology))

    def for_lane(lane: ProposedLane) -> Iterator[ConfigLine]:
        yield from _cap_lines(lane, [policy_of.get(cpu) for cpu in lane.cpus])

    return Proposals(for_lane, warnings=[f"{caveat}."] if caveat else [])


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


def gauges(ledger: Ledger) -> Iterator[Gauge]:
    hertz = {name: ln.max_frequency * 1000 for name, ln in ledger.lanes.items() if ln.max_frequency}
    yield Gauge("lane_max_frequency_hertz", "The cap of a lane that has one.", hertz)

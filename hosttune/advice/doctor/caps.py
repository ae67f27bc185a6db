"""doctor's checks: caps that the kernel accepts and the hardware does not honour."""

from hosttune.advice.doctor.exam import Exam
from hosttune.advice.doctor.findings import Answers, Finding, edit, sudo
from hosttune.config.model import CAP
from hosttune.cpuset import CpuSet
from hosttune.kinds import FREQUENCY
from hosttune.layout.model import Lane
from hosttune.ledger import Key
from hosttune.machine.cpufreq import MAX_PERF_PCT, Platform, read_cap, read_modes, read_platform
from hosttune.quantities import format_frequency
from hosttune.settings.cpufreq import binding
from hosttune.settings.cpufreq.clocks import clocks
from hosttune.topology import Policy


def cap_cannot_bind(exam: Exam) -> Answers:
    platform = read_platform(exam.files, exam.topology)
    yield from _held_below_any_cap(exam, platform)
    for lane in exam.lanes:
        if not (cap := clocks(lane).max_frequency):
            continue
        policies = [policy for policy in exam.topology.policies if policy.cpus & lane.cpus]
        faults: dict[tuple[str, str], list[CpuSet]] = {}
        doubts: dict[binding.Caveat, list[CpuSet]] = {}
        if bare := lane.cpus - CpuSet.union(policy.cpus for policy in policies):
            faults["they have no cpufreq driver", "load a driver, or remove the cap"] = [bare]
        for policy in policies:
            governor = clocks(lane).governor or read_modes(exam.files, policy.name).governor
            if fault := _fault(exam, policy, cap):
                faults.setdefault(fault, []).append(policy.cpus)
            elif doubt := binding.may_not_bind(policy, cap, platform, governor):
                doubts.setdefault(doubt, []).append(policy.cpus)
        for (cause, fix), cpus in faults.items():
            yield _unbound(exam, lane, cap, CpuSet.union(cpus), cause, fix)
        for doubt, cpus in doubts.items():
            yield Finding(
                lane.name,
                f"lane {lane.name}'s cap of {format_frequency(cap)} may not bind on CPUs "
                f"{CpuSet.union(cpus)}: {doubt.cause}",
                "the cap reads back right, while they may run as fast and as hot as with no cap",
                doubt.fix,
                sudo("hosttune", "measure", "-c", exam.config_path),
            )


def _held_below_any_cap(exam: Exam, platform: Platform) -> Answers:
    if caveat := binding.percent_limit(platform):
        why = "every lane is slower than its cap says, and no cap shows it"
        command = f"echo 100 | {sudo('tee', MAX_PERF_PCT)}"
        yield Finding("max_perf_pct", caveat.cause, why, caveat.fix, command)
    for lane in exam.lanes:
        caveats = (
            binding.holds_the_minimum(
                policy, read_modes(exam.files, policy.name), clocks(lane).governor
            )
            for policy in exam.topology.policies
            if clocks(lane).governor and policy.cpus & lane.cpus
        )
        if caveat := next(filter(None, caveats), None):
            saw = f"lane {lane.name} sets powersave, and {caveat.cause}"
            why = "its tenants run at that clock however busy they are"
            yield Finding(lane.name, saw, why, caveat.fix, edit(exam.config_path))


def _fault(exam: Exam, policy: Policy, cap: int) -> tuple[str, str] | None:
    if caveat := binding.cannot_bind(policy, cap):
        return caveat.cause, caveat.fix
    # Only a write shows a driver that rounds up, as intel_pstate can without HWP.
    entry = exam.ledger.entries.get(Key(FREQUENCY, CAP, policy.name))
    if entry and entry.pending and entry.wanted == str(cap) and exam.ledger.failures.get(FREQUENCY):
        reading = read_cap(exam.files, policy.name) or 0
        if reading > max(cap, policy.settles_on(cap)):
            cause = f"after the last pass, {policy.driver} kept {format_frequency(reading)}"
            return cause, "cap at the base clock or below, or turn boost off"
    return None


def _unbound(exam: Exam, lane: Lane, cap: int, cpus: CpuSet, cause: str, fix: str) -> Finding:
    return Finding(
        lane.name,
        f"lane {lane.name}'s cap of {format_frequency(cap)} cannot bind on CPUs {cpus}: {cause}",
        "they run as fast, as hot and as loud as with no cap",
        fix,
        edit(exam.config_path),
    )

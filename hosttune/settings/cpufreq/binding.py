"""Where a CPU's clock is not what its cap and its governor seem to say. Pure."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from hosttune.machine.cpufreq import POWERSAVE, Modes, Platform
from hosttune.quantities import format_frequency
from hosttune.topology import Policy

# A measured clock is an average, taken over a bus clock that is not exact.
_CLOCK_TOLERANCE = 1.05


@dataclass(frozen=True)
class Caveat:
    name: str  # what the ledger remembers, so that a pass says it once
    cause: str
    fix: str

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}"


def can_hold(policies: Iterable[Policy | None], cap: int) -> bool:
    """None stands for a CPU that has no cpufreq driver."""
    return all(p and cap >= p.floor and not p.boosts_past(cap) for p in policies)


def cannot_bind(policy: Policy, cap: int) -> Caveat | None:
    if not policy.boosts_past(cap):
        return None
    top = format_frequency(max(policy.steps))
    fixes = [
        *(f"cap at {format_frequency(step)}" for step in policy.steps[-2:-1]),
        "turn boost off with `boost: false`",
    ]
    if policy.driver == "acpi-cpufreq":
        fixes.append("on AMD boot with amd_pstate=active (6.1 ignores it), which takes any cap")
    cause = f"{policy.driver}'s table ends at {top}, and from there the hardware boosts past it"
    return Caveat("table", cause, ", or ".join(fixes))


def may_not_bind(policy: Policy, cap: int, platform: Platform, governor: str) -> Caveat | None:
    """These are only doubts, since distributions carry fixes back to older kernels."""
    if caveat := _old_amd_pstate(policy.driver, platform, governor):
        return caveat
    if platform.lowest_peak and cap >= platform.lowest_peak:
        cause = (
            "the kernel scales each core's peak by its ranking, and the real peak may be as low "
            f"as {format_frequency(platform.lowest_peak)}"
        )
        return Caveat("scaled-peak", cause, "cap below that")
    return None


def _old_amd_pstate(driver: str, platform: Platform, governor: str) -> Caveat | None:
    if not (release := platform.release):
        return None
    linux = f"Linux {release[0]}.{release[1]}"
    if driver == "amd-pstate-epp" and platform.has_cppc is False and release < (6, 11):
        cause = (
            "on a CPU without the cppc flag, amd-pstate-epp drops caps before Linux 6.11, "
            f"and this is {linux}"
        )
        fix = "use a newer kernel, or see with `hosttune measure` whether this one has the fix"
        return Caveat("shared-memory", cause, fix)
    if (
        driver == "amd-pstate"
        and platform.has_cppc
        and governor == "schedutil"
        and release < (6, 6)
    ):
        cause = f"on {linux} and a CPU with the cppc flag, amd-pstate lets schedutil ignore caps"
        return Caveat("schedutil", cause, "use a newer kernel (6.6 or later)")
    return None


def holds_the_minimum(policy: Policy, modes: Modes, governor: str | None) -> Caveat | None:
    if governor != POWERSAVE or not modes.generic:
        return None
    floor = format_frequency(policy.floor)
    cause = f"under {policy.driver}, the powersave governor holds the minimum clock ({floor})"
    return Caveat("powersave", cause, "for a clock that follows the load, use schedutil")


def percent_limit(platform: Platform) -> Caveat | None:
    if platform.max_perf_pct >= 100:
        return None
    cause = (
        f"intel_pstate/max_perf_pct is {platform.max_perf_pct}, which holds every CPU near "
        f"{platform.max_perf_pct}% of its peak, whatever its cap"
    )
    return Caveat(
        "max_perf_pct", cause, "set it to 100, and look for a tool such as TLP that sets it"
    )


def outside_limits(policies: Sequence[Policy], platform: Platform) -> Iterator[str]:
    """Switches that are not hosttune's, and that hold the whole machine's clocks down."""
    if caveat := percent_limit(platform):
        yield str(caveat)
    if limit := max((policy.ceiling for policy in policies if policy.turbo_limit), default=0):
        yield f"intel_pstate/no_turbo is 1, so no CPU runs above {format_frequency(limit)}"


def holder(policy: Policy, platform: Platform) -> str:
    """What most likely holds a policy's limit below the request."""
    if policy.driver == "intel_cpufreq" and platform.max_perf_pct < 100:
        return f"intel_pstate/max_perf_pct ({platform.max_perf_pct})"
    limit = "a thermal or firmware limit"
    return f"no_turbo, or {limit}" if policy.turbo_limit else limit


def ran_past(cap: int, measured: float | None) -> str | None:
    """Only a measurement shows some of the ways in which a cap fails, such as one shared clock."""
    if not measured or measured <= cap * _CLOCK_TOLERANCE:
        return None
    clock = format_frequency(int(round(measured, -4)))
    return f"ran at {clock}, above its cap of {format_frequency(cap)}"

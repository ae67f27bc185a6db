"""The `keep_below` that a first config suggests, where the CPU has a temperature to read."""

import math
from collections.abc import Iterator

from hosttune.advice.init.draft import CI, Draft
from hosttune.advice.init.host import Host
from hosttune.advice.init.proposals import ConfigLine
from hosttune.quantities import format_frequency
from hosttune.settings.cpufreq.binding import can_hold

_USUAL_CELSIUS, _HIGHEST_CELSIUS = 75, 85


def suggestion(draft: Draft, host: Host) -> Iterator[ConfigLine]:
    lane = draft.named(CI)
    if not (lane and host.celsius and host.clocks_alone(lane.cpus)):
        return
    policies = [host.policy_of.get(cpu) for cpu in lane.cpus]
    if not (known := [policy for policy in policies if policy and policy.true_peak]):
        return
    fastest = max(known, key=lambda policy: policy.ceiling)
    lowest = (lane.cap or fastest.ceiling) * 3 // 5 // 100_000 * 100_000
    lowest = max((step for step in fastest.steps[:-1] if step <= lowest), default=lowest)
    if not can_hold(policies, lowest):
        return
    # It is idle now, and a target needs room above that.
    celsius = min(max(_USUAL_CELSIUS, math.ceil(host.celsius) + 10), _HIGHEST_CELSIUS)
    yield ConfigLine(
        remark=f"The CPU is at {host.celsius:.0f} °C now. For a quiet room, name a temperature, "
        f"and the daemon finds the fastest cap for lane {lane.name} that holds it:"
    )
    yield ConfigLine("# keep_below:")
    yield ConfigLine(f"#   cpu_temperature: {celsius} C")
    yield ConfigLine(
        f"#   by_slowing: [{{lane: {lane.name}, down_to: {format_frequency(lowest)}}}]"
    )

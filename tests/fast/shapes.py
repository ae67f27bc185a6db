"""Made-up machines in the shapes that real ones have, so that any checkout can test on them.

Each shape is a list of cores. The files follow the kernel's Documentation/ABI for sysfs.
"""

from dataclasses import dataclass

from hosttune.cpuset import CpuSet
from hosttune.machine.ports import Unit
from hosttune.machine.recorded.format import Recording
from hosttune.machine.sysfs import CPU, CPUFREQ, EFFICIENCY_CPUS, INTEL_PSTATE, NODE
from tests.fast.machines import driver_files


@dataclass(frozen=True)
class Core:
    cpus: tuple[int, ...]
    socket: int = 0
    node: int = 0
    l3: int | None = 0
    peak: int = 0
    capacity: int | None = None


def recording(cores, driver=None, *, steps=(), cluster_policies=False, extra=None):
    """With `cluster_policies`, the cores of one capacity share a policy. `extra` adds files."""

    def sharing(field, core):
        peers = (other for other in cores if getattr(other, field) == getattr(core, field))
        return CpuSet(cpu for peer in peers for cpu in peer.cpus)

    online = CpuSet(cpu for core in cores for cpu in core.cpus)
    files = {f"{CPU}/online": online, f"{CPU}/present": online}
    for core in cores:
        files[f"{NODE}/node{core.node}/cpulist"] = sharing("node", core)
        for cpu in core.cpus:
            own = {
                "topology/thread_siblings_list": CpuSet(core.cpus),
                "topology/physical_package_id": core.socket,
                "cpu_capacity": core.capacity,
            }
            if core.l3 is not None:
                own["cache/index3/level"] = 3
                own["cache/index3/shared_cpu_list"] = sharing("l3", core)
            files |= {f"{CPU}/cpu{cpu}/{name}": value for name, value in own.items()}
            if driver:
                members = sharing("capacity", core) if cluster_policies else CpuSet([cpu])
                files |= _policy(members, driver, core.peak, steps)
    files |= extra or {}
    return Recording(
        files={path: f"{text}\n" for path, text in files.items() if text is not None},
        containers=[],
        units={"system.slice": Unit(), "user.slice": Unit()},
        gpus=None,
    )


def _policy(members, driver, peak, steps):
    files = driver_files(driver) | {
        "related_cpus": " ".join(map(str, members)),
        "cpuinfo_min_freq": min(steps, default=400_000),
        "cpuinfo_max_freq": peak,
        "scaling_max_freq": max(steps, default=peak),
        "scaling_available_frequencies": " ".join(map(str, steps)) or None,
    }
    return {f"{CPUFREQ}/policy{members.lowest}/{name}": value for name, value in files.items()}


def intel_hybrid():
    """Six P cores whose two threads have adjacent numbers, then eight E cores with one thread."""
    cores = [Core((2 * n, 2 * n + 1), peak=5_100_000) for n in range(6)]
    cores += (Core((cpu,), peak=3_900_000) for cpu in range(12, 20))
    extra = {EFFICIENCY_CPUS: "12-19", f"{INTEL_PSTATE}/no_turbo": 0}
    return recording(cores, "intel_pstate", extra=extra)


def arm_big_little():
    """The little cores come first, and only their capacity tells them from the big ones."""
    capacities = [450] * 4 + [1000] * 2 + [1024] * 2
    cores = [Core((cpu,), socket=7, peak=2_600_000, capacity=c) for cpu, c in enumerate(capacities)]
    return recording(cores, "cppc_cpufreq", cluster_policies=True)


def interleaved_sockets():
    """Even CPUs are on socket 0 and odd ones on socket 1. Nodes 2 and 3 are memory alone."""
    cores = [Core((n, n + 16), n % 2, n % 2, n % 2, 3_700_000) for n in range(16)]
    extra = {f"{NODE}/node{node}/cpulist": "" for node in (2, 3)}
    extra |= {f"{NODE}/has_memory": "0-3", f"{CPU}/isolated": "14-15,30-31"}
    return recording(cores, "intel_pstate", extra=extra)


def many_ccds():
    """Two sockets of six CCDs with four cores each. Boost reaches above the frequency table."""
    cores = [Core((n, n + 48), n // 24, n // 24, n // 4, 3_900_000) for n in range(48)]
    steps = (2_800_000, 2_100_000, 1_400_000)
    return recording(cores, "acpi-cpufreq", steps=steps, extra={f"{CPUFREQ}/boost": 1})


def offline_cpu0():
    """CPUs 0 and 1 are offline, so the kernel has removed their topology folders."""
    cores = [Core((cpu,), cpu % 2, cpu % 2, cpu % 2, 3_400_000) for cpu in range(2, 10)]
    return recording(cores, "intel_cpufreq", extra={f"{CPU}/present": "0-9"})


def no_cpufreq():
    """A virtual machine that shows each CPU as a socket, and has no L3 cache and no driver."""
    return recording([Core((cpu,), socket=cpu, l3=None) for cpu in range(4)])

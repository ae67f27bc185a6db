"""Recordings of made-up machines."""

from hosttune.cpuset import CpuSet
from hosttune.machine.pci import PCI
from hosttune.machine.ports import Unit
from hosttune.machine.recorded.format import Recording
from hosttune.machine.sysfs import CPU, CPUFREQ, NODE
from hosttune.topology import Card

EVERY_PREFERENCE = "default performance balance_performance balance_power power"
# What a policy holds when its driver starts: governor, governors, preferences.
DRIVERS = {
    "amd-pstate-epp": ("powersave", "performance powersave", EVERY_PREFERENCE),
    "amd-pstate": ("schedutil", "performance schedutil", None),
    "acpi-cpufreq": ("schedutil", "performance schedutil", None),
    "cppc_cpufreq": ("schedutil", "performance schedutil", None),
    "intel_pstate": ("powersave", "performance powersave", EVERY_PREFERENCE),
    "intel_cpufreq": ("schedutil", "performance schedutil", EVERY_PREFERENCE),
}


def driver_files(driver):
    """A policy's files under a driver that has just started. None is a file that it lacks."""
    governor, governors, preferences = DRIVERS[driver]
    return {
        "scaling_driver": driver,
        "scaling_governor": governor,
        "scaling_available_governors": governors,
        "energy_performance_preference": preferences and "balance_performance",
        "energy_performance_available_preferences": preferences,
    }


def machine(
    cores=4,
    threads=2,
    *,
    adjacent=False,
    sockets=1,
    l3_cores=None,
    span=1,
    steps=(),
    peak=5_000_000,
    gpu_nodes=(),
    watts=(400, 600),
    containers=(),
    units=(),
):
    """Each socket is a NUMA node. `span` cores share a cpufreq policy where it is above 1."""

    def cpus(first, count):
        numbers = range(first, min(first + count, cores))
        return CpuSet(
            c * threads + t if adjacent else c + t * cores for c in numbers for t in range(threads)
        )

    per_socket = cores // sockets
    l3_cores = l3_cores or per_socket
    files = {f"{CPU}/online": cpus(0, cores), f"{CPU}/present": cpus(0, cores)}
    for socket in range(sockets):
        files[f"{NODE}/node{socket}/cpulist"] = cpus(socket * per_socket, per_socket)
    for core in range(cores):
        l3 = str(cpus(core - core % l3_cores, l3_cores))
        for cpu in cpus(core, 1):
            folder = f"{CPU}/cpu{cpu}"
            files[f"{folder}/topology/thread_siblings_list"] = cpus(core, 1)
            files[f"{folder}/topology/physical_package_id"] = core // per_socket
            files[f"{folder}/cache/index3/level"] = 3
            files[f"{folder}/cache/index3/shared_cpu_list"] = l3
            members = cpus(core - core % span, span) if span > 1 else CpuSet([cpu])
            policy = {
                "related_cpus": " ".join(map(str, members)),
                "scaling_driver": "acpi-cpufreq" if steps else "amd-pstate-epp",
                "cpuinfo_min_freq": min(steps, default=600_000),
                "cpuinfo_max_freq": peak,
                "scaling_max_freq": max(steps, default=peak),
                "scaling_governor": "powersave",
                "scaling_available_governors": "performance powersave",
            }
            if steps:
                policy["scaling_available_frequencies"] = " ".join(map(str, steps))
            else:
                policy["energy_performance_preference"] = "balance_performance"
                policy["energy_performance_available_preferences"] = (
                    "default performance balance_performance balance_power power"
                )
            files |= {f"{CPUFREQ}/policy{members.lowest}/{name}": v for name, v in policy.items()}
    cards = []
    for number, node in enumerate(gpu_nodes):
        address = f"0000:{0x11 + 0x10 * number:02x}:00.0"
        device = {"vendor": "0x10de", "class": "0x030200", "numa_node": node}
        files |= {f"{PCI}/{address}/{name}": value for name, value in device.items()}
        low, high = (limit * 1000 for limit in watts)
        uuid = f"GPU-0000000{number}-0000-0000-0000-000000000000"
        cards.append(Card(number, uuid, address, "Test GPU", high, high, low, high))
    return Recording(
        files={path: f"{text}\n" for path, text in files.items()},
        containers=[*containers],
        units={name: Unit() for name in ("system.slice", *units)},
        gpus=cards or None,
    )

"""What the ports do, on a recording and on a real kernel alike.

The machine has 8 CPUs, the running containers `plain` and `member` (which is in
hosttune-contract.slice), the stopped container `stopped`, lab-contract.service and two GPUs.
Run as a program, it prints what the live machine gives at each step.
"""

import errno
import json
import os
import sys

from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete
from hosttune.machine import cgroups, cpufreq, sysfs

SERVICE, SLICE = "lab-contract.service", "hosttune-contract.slice"
MODE_FILES = {"governor": cpufreq.GOVERNOR_FILE, "preference": cpufreq.PREFERENCE_FILE}
SETTLE_SECONDS = 10

# Each step: what is done, what is then read, and the value that it has. No cap reads as the one
# before it did, so a write that has yet to take effect is never taken for one that has.
RANGE = [
    (("cap", 4_512_345), ("cap",), 4_512_345),
    (("cap", 100), ("cap",), 600_000),
    (("cap", 9_000_000), ("cap",), 5_752_000),
    (("cap", 3_000_000), ("cap",), 3_000_000),
    (("cap", cpufreq.UNCAPPED), ("cap",), 5_752_000),
]
TABLE = [
    (("cap", 4_500_000), ("cap",), 4_300_000),
    (("cap", 2_800_000), ("cap",), 2_800_000),
    (("cap", 100), ("cap",), 2_200_000),
    (("cap", cpufreq.UNCAPPED), ("cap",), 5_000_000),
]
# acpi-cpufreq's table ends at the base clock, below the peak that boost reaches.
TABLE_BELOW_PEAK = [
    (("cap", 3_000_000), ("cap",), 2_800_000),
    (("cap", 4_500_000), ("cap",), 4_300_000),
    (("cap", 100), ("cap",), 2_200_000),
    (("cap", 3_400_000), ("cap",), 3_400_000),
    (("cap", cpufreq.UNCAPPED), ("cap",), 4_300_000),
]
# The modes read as [governor, preference]. A write that is refused puts its errno in front.
ALL_PREFERENCES = ["balance_performance", "balance_power", "default", "performance", "power"]
PREFERENCES = [
    (("nothing",), ("modes",), ["powersave", "balance_performance"]),
    (("preference", "power"), ("modes",), ["powersave", "power"]),
    (("preference", "thrifty"), ("modes",), ["EINVAL", "powersave", "power"]),
    (("governor", "turbo"), ("modes",), ["EINVAL", "powersave", "power"]),
    (("governor", "schedutil"), ("modes",), ["EINVAL", "powersave", "power"]),
    (("governor", "ondemand"), ("modes",), ["EINVAL", "powersave", "power"]),
    (("governor", "performance"), ("modes",), ["performance", "performance"]),
    (("nothing",), ("offered", "preferences"), ["performance"]),
    (("preference", "power"), ("modes",), ["EBUSY", "performance", "performance"]),
    (("preference", "performance"), ("modes",), ["performance", "performance"]),
    (("governor", "powersave"), ("modes",), ["powersave", "performance"]),
    (("nothing",), ("offered", "preferences"), ALL_PREFERENCES),
    (("preference", "default"), ("modes",), ["powersave", "balance_performance"]),
]
# Debian builds in two governors. The kernel loads another's module when it is asked for.
GOVERNORS = [
    (("nothing",), ("offered", "governors"), ["performance", "schedutil"]),
    (("governor", "performance"), ("modes",), ["performance", ""]),
    (("governor", "turbo"), ("modes",), ["EINVAL", "performance", ""]),
    (("governor", "ondemand"), ("modes",), ["ondemand", ""]),
    (("nothing",), ("offered", "governors"), ["ondemand", "performance", "schedutil"]),
    (("preference", "power"), ("modes",), ["ENOENT", "ondemand", ""]),
    (("governor", "schedutil"), ("modes",), ["schedutil", ""]),
]
# A tenant reads as [stored, effective].
TENANTS = [
    (("nothing",), ("container", "plain"), ["", "0-7"]),
    (("container", "plain", "4-7"), ("container", "plain"), ["4-7", "4-7"]),
    (("container", "plain", ""), ("container", "plain"), ["4-7", "4-7"]),
    (("unit", "system.slice", "0-1"), ("container", "plain"), ["4-7", "0-1"]),
    (("unit", "system.slice", "0-5"), ("container", "plain"), ["4-7", "4-5"]),
    (("unit", "system.slice", "0-7"), ("container", "plain"), ["4-7", "4-7"]),
    (("cgroup", "plain", "2-3"), ("container", "plain"), ["4-7", "2-3"]),
    (("container", "plain", "4-7"), ("container", "plain"), ["4-7", "4-7"]),
    (("container", "stopped", "2-3"), ("container", "stopped"), ["2-3", ""]),
    (("unit", SLICE, "2-5"), ("container", "member"), ["", "2-5"]),
    (("unit", "hosttune-idle.slice", "6-7"), ("unit", "hosttune-idle.slice"), ["6-7", ""]),
    (("nothing",), ("load_state", "lab-absent.service"), "not-found"),
    (("gpu", [["persistence", 1], ["power_limit", 450_000]]), ("gpu",), [450_000, True]),
    (("gpu", [["power_limit", 100_000]]), ("gpu",), [450_000, True]),
]
# A cpuset that is in use can be emptied only from Linux 7.0.
PIN_STAYS = [
    (("unit", SERVICE, "1,3"), ("unit", SERVICE), ["1,3", "1,3"]),
    (("unit", SERVICE, ""), ("unit", SERVICE), ["", "1,3"]),
    (("unit", SERVICE, "0-7"), ("unit", SERVICE), ["0-7", "0-7"]),
]
PIN_EMPTIES = [
    (("unit", SERVICE, "1,3"), ("unit", SERVICE), ["1,3", "1,3"]),
    (("unit", SERVICE, ""), ("unit", SERVICE), ["", "0-7"]),
    (("unit", SERVICE, "0-7"), ("unit", SERVICE), ["0-7", "0-7"]),
]
SUITES = {
    "range": RANGE,
    "table": TABLE,
    "table-below-peak": TABLE_BELOW_PEAK,
    "preferences": PREFERENCES,
    "governors": GOVERNORS,
    "tenants": TENANTS,
    "pin-stays": PIN_STAYS,
    "pin-empties": PIN_EMPTIES,
}


def expected(*names):
    return [value for name in names for _, _, value in SUITES[name]]


def play(machine, *names):
    ids = {c.name: c.id for c in machine.containers.list()} if "tenants" in names else {}
    readings = []
    for action, reading, value in (step for name in names for step in SUITES[name]):
        refusal = act(machine, ids, *action)
        if action[0] == "cap":
            await_cap(machine, value)
        found = read(machine, ids, *reading)
        readings.append([refusal, *found] if refusal else found)
    return readings


def await_cap(machine, khz):
    """The kernel applies a cap later, from a work queue."""
    deadline = machine.clock.monotonic() + SETTLE_SECONDS
    while (
        cpufreq.read_cap(machine.files, "policy0") != khz and machine.clock.monotonic() < deadline
    ):
        machine.clock.sleep(0.01)


def write_mode(machine, setting, name):
    """Returns the name of the errno, if the write is refused."""
    try:
        machine.files.write(sysfs.policy_path("policy0", MODE_FILES[setting]), name)
    except Incomplete as error:
        known = (errno.EBUSY, errno.EINVAL, errno.ENOENT)
        return next((errno.errorcode[n] for n in known if os.strerror(n) in str(error)), str(error))
    return None


def act(machine, ids, verb, *arguments):
    if verb in MODE_FILES:
        return write_mode(machine, verb, *arguments)
    if verb == "cap":
        machine.files.write(sysfs.policy_path("policy0", cpufreq.CAP_FILE), str(arguments[0]))
    elif verb == "container":
        machine.containers.pin(ids[arguments[0]], "cpus", CpuSet.parse_or_empty(arguments[1]))
    elif verb == "cgroup":
        cgroup = machine.containers.inspect(ids[arguments[0]]).cgroup
        machine.files.write(cgroups.request_path(cgroup, "cpus"), arguments[1])
    elif verb == "unit":
        machine.units.pin(arguments[0], "cpus", CpuSet.parse_or_empty(arguments[1]))
    elif verb == "gpu":
        machine.gpus.write({1: arguments[0]})
    return None


def read(machine, ids, noun, name=None):
    if noun == "cap":
        return cpufreq.read_cap(machine.files, "policy0")
    if noun == "modes":
        modes = cpufreq.read_modes(machine.files, "policy0")
        return [modes.governor, modes.preference]
    if noun == "offered":
        return sorted(getattr(cpufreq.read_modes(machine.files, "policy0"), name))
    if noun == "gpu":
        (card,) = machine.gpus.read([1])
        return [card.power_limit, card.persistence]
    tenant = (
        machine.containers.inspect(ids[name]) if name in ids else machine.units.show([name])[name]
    )
    if noun == "load_state":
        return tenant.load_state
    effective = cgroups.effective(machine.files, tenant.cgroup, "cpus") if tenant.cgroup else ""
    return [str(tenant.cpus), str(effective)]


if __name__ == "__main__":
    from hosttune.machine.live import LiveMachine

    print(json.dumps(play(LiveMachine(), *sys.argv[1:])))

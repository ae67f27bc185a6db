"""Configs and set-ups that several guest tests share."""

import subprocess
from contextlib import contextmanager

from tests.vm.guest import CPUFREQ, LAB, PEAK_KHZ

PYTHON = "/opt/hosttune/bin/python"
TEMPERATURE = "/sys/module/labpower/parameters/temperature"
CAP_KHZ = 4_500_000
# What makes a container look as if NVIDIA's hook had given it the GPUs.
LEGACY_GPU = ("--runtime=nvidia", "--env=NVIDIA_VISIBLE_DEVICES=all")


def config(protected="0-0", *, containers=True, units=False, gpus=False, more=""):
    """Lane protected has these cores, with container web; ci has the rest, with job*."""
    return "".join(
        [
            f"version: 1\nlanes:\n  protected:\n    cores: {protected}\n",
            "    containers: [web]\n" * containers,
            "  ci:\n    cores: rest\n    max_frequency: 4.5 GHz\n",
            "    containers: ['job*']\n" * containers,
            "    units: [lab-build.service]\n" * units,
            "gpus:\n  all: {power_limit: 400 W}\n" * gpus,
            more,
        ]
    )


def capped(*cpus):
    return {cpu: CAP_KHZ if cpu in cpus else PEAK_KHZ for cpu in range(8)}


def apply(guest, *words, code=0):
    """The log lines."""
    return guest.hosttune("apply", *words, code=code).stderr.splitlines()


def stored(guest, name, field="CpusetCpus"):
    return guest.sh(f"docker inspect --format '{{{{.HostConfig.{field}}}}}' {name}").stdout.strip()


def unit_property(guest, unit, name):
    return guest.sh(f"systemctl show --value --property {name} {unit}").stdout.strip()


def set_online(guest, state, *cpus):
    guest.sh(";".join(f"echo {state:d} >/sys/devices/system/cpu/cpu{n}/online" for n in cpus))


def set_cap(guest, khz, *policies):
    """Writes a cap by hand. The kernel applies it later, so this waits until it shows."""
    guest.sh(";".join(f"echo {khz} >{CPUFREQ}/policy{n}/scaling_max_freq" for n in policies))
    guest.becomes(lambda: {*map(guest.caps().get, policies)}, {khz})


def set_gpu(guest, index, name, value):
    guest.write(f"/dev/labgpu/{index}/{name}", f"{value}\n")


def hurry_the_timer(guest):
    """Adds more times to the shipped timer's own. Call it before `install`."""
    faster = "[Timer]\nOnCalendar=*:*:0/15\n"
    guest.write("/run/systemd/system/hosttune.timer.d/faster.conf", faster)


@contextmanager
def between_passes(guest):
    """Holds hosttune's lock. A pass gives up on it after 45 s, so keep the block short."""
    command = [LAB, "run", "flock /run/hosttune/lock sh -c 'echo held; exec cat'"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        yield


def when_the_cap_is(guest, khz, first="", seconds=150):
    """The guest's time at the start, and when the kernel showed this cap."""
    start, end = guest.sh(
        f"start=$EPOCHREALTIME; {first}\n"
        f"until read -r khz <{CPUFREQ}/policy7/scaling_max_freq; ((khz == {khz})); do\n"
        f"  ((SECONDS < {seconds})) || {{ echo the cap is $khz >&2; exit 1; }}; sleep 0.2\n"
        "done; echo $start $EPOCHREALTIME",
        timeout=seconds + 60,
    ).stdout.split()
    return float(start), float(end)

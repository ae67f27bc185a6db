"""The vendors' cpufreq drivers, and the emulated registers that they write."""

import platform
from dataclasses import dataclass

import pytest

from tests.vm import firmware
from tests.vm.guest import PEAK_KHZ, SUITE

EPP, PASSIVE, ACPI = "amd-pstate-epp", "amd-pstate", "acpi-cpufreq"
REAL_DRIVERS = (EPP, PASSIVE, ACPI)
PEAK_LEVEL = 166  # amd-pstate's performance level for the peak clock
PREFERENCES = {"performance": 0, "balance_performance": 128, "balance_power": 191, "power": 255}

needs_firmware = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="the vendors' drivers bind only in an x86-64 guest"
)
# Linux 6.1 has no amd-pstate-epp, and 7.3 does not start amd-pstate on the emulated processor.
needs_amd_modes = pytest.mark.skipif(
    SUITE != "trixie", reason="amd-pstate binds only in the guest with Linux 6.12"
)


@dataclass(frozen=True)
class Registers:
    """One CPU's. amd-pstate writes the first four, and acpi-cpufreq writes the step."""

    max: int
    min: int
    desired: int
    preference: int
    step_khz: int | None


def level(khz):
    """What amd-pstate writes for a frequency."""
    return khz * PEAK_LEVEL // PEAK_KHZ


def registers(guest):
    """Each CPU's registers, read from the guest's memory and its I/O ports."""
    first_port, last_port = min(firmware.PORTS), max(firmware.PORTS)
    # od would read ahead, into memory and ports that are not the firmware's.
    memory, ports = guest.sh(
        f"dd status=none if=/dev/mem bs=4096 count=1 skip={firmware.PAGE // 4096}"
        " | od -An -v -w4096 -tu4\n"
        f"dd status=none if=/dev/port bs=1 skip={first_port} count={last_port - first_port + 1}"
        " | od -An -v -tu1"
    ).stdout.splitlines()
    words, indexes = [*map(int, memory.split())], [*map(int, ports.split())]
    steps = {index: mhz * 1000 for index, mhz in enumerate(firmware.STEPS_MHZ)}
    return [
        Registers(
            *(words[firmware.offset(cpu, field) // 4] for field in ("MAX", "MIN", "DES", "EPP")),
            steps.get(indexes[firmware.PORTS[cpu] - first_port]),
        )
        for cpu in firmware.CPUS
    ]

"""Profiles and floors on the real kernel, under the installed units."""

import time

import pytest

from tests.vm.drivers import ACPI, REAL_DRIVERS, level, needs_firmware, registers
from tests.vm.firmware import LOWEST
from tests.vm.guest import CPUFREQ, PEAK_KHZ
from tests.vm.hosts import TEMPERATURE, apply, when_the_cap_is

DAEMON, SERVICE, TIMER = "hosttune-daemon.service", "hosttune.service", "hosttune.timer"
# A reload restarts the daemon's round of 30 s, so a switch within this time is not the round's.
BEFORE_THE_ROUND = 20
PROFILES = """\
version: 1
lanes:
  protected: {cores: [0]}
  ci: {cores: rest, max_frequency: 4.5 GHz}
profiles:
  office:
    when: {hours: %s}
    lanes: {ci: {max_frequency: 3.5 GHz}}
  sprint:
    lanes: {ci: {max_frequency: none}}
  hot:
    when: {cpu_above: 85 C, until_below: 75 C}
    lanes: {ci: {max_frequency: 3 GHz}}
"""


def test_the_daemon_switches_by_heat_by_time_and_by_hand(guest):
    guest.sh(f"echo 50000 >{TEMPERATURE}")
    guest.config(PROFILES % guest.sh("date -d +2hours +%H:00-%H:30").stdout.strip())
    guest.hosttune("install")
    guest.sh(f"systemctl stop {TIMER} {SERVICE}")
    guest.sh(f"systemctl reload {DAEMON}")

    start, hot_at = when_the_cap_is(guest, 3_000_000, f"echo 99000 >{TEMPERATURE}")
    assert hot_at - start < BEFORE_THE_ROUND

    # The office opens at the first whole minute that leaves the heat its own minute.
    opening = (int(hot_at) + 100) // 60 * 60 + 60
    hours = guest.sh(f"date -d @{opening} +%H:%M-; date -d @{opening + 3600} +%H:%M").stdout
    guest.config(PROFILES % "".join(hours.split()))
    guest.sh(f"systemctl reload {DAEMON}")
    while float(guest.sh("echo $EPOCHREALTIME").stdout) < hot_at + 66:
        for celsius in (76, 84):
            guest.sh(f"echo {celsius}000 >{TEMPERATURE}")
            time.sleep(2)
            assert guest.caps()[7] == 3_000_000
    when_the_cap_is(guest, 4_500_000, f"echo 74000 >{TEMPERATURE}")
    reload_just_before = f"sleep $(({opening} - 5 - EPOCHSECONDS)); systemctl reload {DAEMON}"
    _, opened_at = when_the_cap_is(guest, 3_500_000, reload_just_before)
    assert opening <= opened_at < opening + BEFORE_THE_ROUND

    guest.hosttune("profile", "on", "sprint", "1h")
    assert guest.caps()[7] == PEAK_KHZ
    try:
        guest.sh("rmmod labpower")
        guest.until(lambda: any("sensor has vanished" in line for line in guest.journal(DAEMON)))
    finally:
        guest.sh("modprobe labpower")
    assert guest.caps()[7] == PEAK_KHZ
    changes = [line for line in guest.journal(DAEMON) if "(lane ci, profile)" in line]
    assert len(changes) == 3 and not any("drift" in line for line in guest.journal(DAEMON))


@needs_firmware
@pytest.mark.parametrize("driver", REAL_DRIVERS)
def test_floors_reach_the_registers_whichever_way_they_move(guest, driver):
    def floors():
        """acpi-cpufreq has no register for a limit. Under `powersave` its step is the floor."""
        cpus = registers(guest)[1:3]
        return [cpu.step_khz if driver == ACPI else cpu.min for cpu in cpus]

    def holds(floor, cap):
        keys = f"min_frequency: {floor} kHz, max_frequency: {cap} kHz"
        guest.config(f"version: 1\nlanes:\n  a: {{cores: [0]}}\n  ci: {{cores: rest, {keys}}}\n")
        apply(guest, "--only", "frequency")
        guest.becomes(floors, [lowest, floor if driver == ACPI else level(floor)])
        assert guest.caps()[7] == cap

    # A driver writes no register until a governor has picked another frequency than it has.
    guest.sh(
        f"labdriver {driver}; for governor in performance powersave; do\n"
        f"  echo $governor | tee {CPUFREQ}/policy*/scaling_governor\n"
        "done"
    )
    lowest = 2_200_000 if driver == ACPI else LOWEST
    holds(2_200_000, 2_200_000)
    holds(3_400_000, 3_400_000)
    assert apply(guest, "--only", "frequency") == []
    holds(2_200_000, 2_200_000)
    holds(3_400_000, 3_400_000)
    guest.hosttune("revert")
    guest.becomes(floors, [lowest, lowest])

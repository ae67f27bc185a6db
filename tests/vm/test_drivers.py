"""The kernel's own amd-pstate and acpi-cpufreq. Every setting is read back from its register."""

import itertools

import pytest

from tests.vm.drivers import (
    ACPI,
    EPP,
    PASSIVE,
    PEAK_LEVEL,
    PREFERENCES,
    REAL_DRIVERS,
    level,
    needs_firmware,
    registers,
)
from tests.vm.firmware import LOWEST, NOMINAL
from tests.vm.guest import CONFIG, CPUFREQ
from tests.vm.hosts import apply, set_online, unit_property

pytestmark = needs_firmware

# A step of acpi-cpufreq's table, so that all three drivers can hold it.
CAP_KHZ, TOP_STEP_KHZ, LOWEST_STEP_KHZ = 3_400_000, 4_300_000, 2_200_000
CAP_LEVEL = level(CAP_KHZ)
AMD_MODE = "/sys/devices/system/cpu/amd_pstate/status"
SERVICE, TIMER, DAEMON = "hosttune.service", "hosttune.timer", "hosttune-daemon.service"

# The registers that show a lane's settings, and their values in each lane.
SHOWN_BY = {EPP: ("max", "preference"), PASSIVE: ("max", "desired"), ACPI: ("step_khz",)}
LANES = {
    EPP: {
        "fast": (PEAK_LEVEL, PREFERENCES["performance"]),
        "ci": (CAP_LEVEL, PREFERENCES["performance"]),
        "quiet": (CAP_LEVEL, PREFERENCES["power"]),
    },
    PASSIVE: {
        "fast": (PEAK_LEVEL, PEAK_LEVEL),
        "ci": (CAP_LEVEL, CAP_LEVEL),
        "quiet": (CAP_LEVEL, LOWEST),
    },
    ACPI: {"fast": (TOP_STEP_KHZ,), "ci": (CAP_KHZ,), "quiet": (LOWEST_STEP_KHZ,)},
}
# Each makes the kernel build its policies anew, and ends on the driver that it began with.
MODE_CHANGES = {
    EPP: f"echo passive >{AMD_MODE}; echo active >{AMD_MODE}",
    PASSIVE: f"echo active >{AMD_MODE}; echo passive >{AMD_MODE}",
    ACPI: f"rmmod acpi-cpufreq; echo active >{AMD_MODE}; echo disable >{AMD_MODE}\n"
    "modprobe acpi-cpufreq",
}


def shown(guest, driver):
    return [tuple(getattr(cpu, name) for name in SHOWN_BY[driver]) for cpu in registers(guest)]


def ceilings(guest, driver):
    """acpi-cpufreq has no register for a limit. Under `performance` its step is the limit."""
    return [cpu.step_khz if driver == ACPI else cpu.max for cpu in registers(guest)]


def ceilings_with(driver, capped):
    cap, top = (CAP_KHZ, TOP_STEP_KHZ) if driver == ACPI else (CAP_LEVEL, PEAK_LEVEL)
    return [cap if cpu in capped else top for cpu in range(8)]


def test_labdriver_goes_from_any_driver_to_any_other(guest):
    switches = [*itertools.chain(*itertools.permutations([*REAL_DRIVERS, "labfreq"], 2))]
    bound = guest.sh(
        f"for name in {' '.join(switches)}; do\n"
        f"  labdriver $name; echo $(<{CPUFREQ}/policy7/scaling_driver)\n"
        "done"
    )
    assert bound.stdout.split() == switches
    assert "name amd-pstate-epp" in guest.sh("labdriver intel_pstate", check=False).stderr


@pytest.mark.parametrize("driver", REAL_DRIVERS)
def test_the_main_job(guest, driver):
    """A host that was tuned by hand is adopted, healed by the timer, and reverted."""
    tuned_by_hand = ceilings_with(driver, range(4, 8))
    guest.container("gitlab-runner", "--cpuset-cpus=4-7")
    guest.sh(
        f"labdriver {driver}; cd {CPUFREQ}\n"
        "for policy in policy*; do echo performance >$policy/scaling_governor; done\n"
        f"for policy in policy[4-7]; do echo {CAP_KHZ} >$policy/scaling_max_freq; done"
    )
    guest.becomes(lambda: ceilings(guest, driver), tuned_by_hand)
    guest.hosttune("init", "-o", CONFIG)

    # From here on, a cap in a register can only have come from the file that init wrote.
    lift = f"for file in {CPUFREQ}/policy[4-7]/scaling_max_freq; do echo 9000000 >$file; done"
    guest.sh(lift)
    guest.becomes(lambda: ceilings(guest, driver), ceilings_with(driver, ()))
    guest.write(f"/run/systemd/system/{TIMER}.d/at-once.conf", "[Timer]\nOnActiveSec=1\n")
    guest.hosttune("install")
    guest.becomes(lambda: ceilings(guest, driver), tuned_by_hand)

    # Nothing may heal the cap before the register has shown that it is gone. With the drop-in,
    # the timer then fires as soon as it starts, and not up to two minutes later.
    guest.sh(f"systemctl is-active {TIMER}; systemctl stop {TIMER} {DAEMON}")
    guest.until(lambda: unit_property(guest, SERVICE, "ActiveState") == "inactive", timeout=120)
    logged = len(guest.journal(SERVICE))
    guest.sh(lift)
    guest.becomes(lambda: ceilings(guest, driver), ceilings_with(driver, ()))
    guest.sh(f"systemctl start {TIMER}")
    guest.becomes(lambda: ceilings(guest, driver), tuned_by_hand, timeout=120)
    healed = "cpus 4-7: max_frequency uncapped -> 3.4 GHz (lane ci, drift)"
    guest.becomes(lambda: guest.journal(SERVICE)[logged:], [healed])

    # The first pass found the pin, and no cap.
    guest.hosttune("revert")
    guest.becomes(lambda: ceilings(guest, driver), ceilings_with(driver, ()))
    assert guest.container_cpus("gitlab-runner") == "4-7"


@pytest.mark.parametrize("driver", REAL_DRIVERS)
def test_settings_reach_the_registers_and_come_back(guest, driver):
    def lay_out(fast, ci):
        """Lane quiet has the other two cores. Returns each CPU's lane."""
        preference = ", energy_preference: power" * (driver == EPP)
        guest.config(
            f"version: 1\nlanes:\n  fast: {{cores: [{fast}], governor: performance}}\n"
            f"  ci: {{cores: [{ci}], governor: performance, max_frequency: 3.4 GHz}}\n"
            f"  quiet: {{cores: rest, governor: powersave, max_frequency: 3.4 GHz{preference}}}\n"
        )
        return [{fast: "fast", ci: "ci"}.get(cpu // 2, "quiet") for cpu in range(8)]

    def holds(lanes, **instead):
        values = LANES[driver] | instead
        guest.becomes(lambda: shown(guest, driver), [values[lane] for lane in lanes], timeout=20)

    guest.sh(f"labdriver {driver}")
    lanes = lay_out(fast=0, ci=1)
    apply(guest)
    holds(lanes)

    # Core 1 loses its cap and core 0 gains one, while cores 0 and 3 trade their governors.
    lanes = lay_out(fast=1, ci=3)
    apply(guest)
    holds(lanes)

    # A cap that is lifted while boost is off must not leave the base clock behind as a cap.
    guest.sh(f"echo 0 >{CPUFREQ}/boost")
    lanes = lay_out(fast=3, ci=1)
    apply(guest)
    holds(lanes, fast=tuple(NOMINAL if n == PEAK_LEVEL else n for n in LANES[driver]["fast"]))
    guest.sh(f"echo 1 >{CPUFREQ}/boost")
    apply(guest)
    holds(lanes)

    set_online(guest, False, 3, 5, 7)
    set_online(guest, True, 3, 5, 7)
    apply(guest)
    holds(lanes)

    guest.sh(MODE_CHANGES[driver])
    assert min(guest.caps().values()) > CAP_KHZ
    apply(guest)
    holds(lanes)
    assert apply(guest) == []


def boost_config(guest, fast, ci):
    guest.config(
        f"version: 1\nlanes:\n  fast: {{cores: 0-1, governor: performance, boost: {fast}}}\n"
        f"  ci: {{cores: [2], governor: performance, boost: {ci}}}\n"
        f"  quiet: {{cores: [3], governor: performance, boost: {ci}, max_frequency: 3.4 GHz}}\n"
    )


def boost_holds(guest, driver, switches, unboosted):
    """The lab lacks the register in which acpi-cpufreq keeps boost, so only its files tell."""
    wanted = ceilings_with(driver, (6, 7))
    if driver != ACPI:
        wanted = [min(n, NOMINAL) if cpu in unboosted else n for cpu, n in enumerate(wanted)]
    guest.becomes(lambda: ceilings(guest, driver), wanted, timeout=20)
    assert (
        "".join(guest.sh(f"cat {CPUFREQ}/boost {CPUFREQ}/policy*/boost").stdout.split()) == switches
    )


@pytest.mark.parametrize("driver", REAL_DRIVERS)
def test_boost_is_switched_for_each_policy(guest, driver):
    # `revert` restores the governor, and only under this one is acpi-cpufreq's step its limit.
    guest.sh(f"labdriver {driver}; echo performance | tee {CPUFREQ}/policy*/scaling_governor")
    boost_config(guest, fast="none", ci=False)
    assert "cpus 4-5: boost on -> off (lane ci, config)" in apply(guest)
    boost_holds(guest, driver, "1" + "11110000", range(4, 8))
    assert apply(guest) == []

    guest.sh(f"echo 0 >{CPUFREQ}/boost; echo 1 >{CPUFREQ}/boost")
    assert "cpus 4-5: boost on -> off (lane ci, drift)" in apply(guest)
    boost_holds(guest, driver, "1" + "11110000", range(4, 8))

    set_online(guest, False, 5, 7)
    set_online(guest, True, 5, 7)
    apply(guest)
    boost_holds(guest, driver, "1" + "11110000", range(4, 8))

    boost_config(guest, fast=False, ci="none")
    apply(guest)
    boost_holds(guest, driver, "1" + "00001111", range(4))
    assert apply(guest) == []

    guest.hosttune("revert")
    guest.becomes(lambda: ceilings(guest, driver), ceilings_with(driver, ()), timeout=20)
    assert guest.sh(f"cat {CPUFREQ}/policy*/boost").stdout.split() == ["1"] * 8


@pytest.mark.parametrize("driver", [EPP, ACPI])
def test_one_boost_switch_is_refused_to_lanes_that_disagree(guest, driver):
    """Hiding the policies' own switches leaves the single one of an older kernel."""
    own = f"{CPUFREQ}/policy*/boost"
    guest.sh(f"labdriver {driver}; for file in {own}; do mount --bind /dev/null $file; done")
    try:
        boost_config(guest, fast=True, ci=False)
        refused = guest.sh("hosttune apply", check=False)
        assert refused.returncode == 2 and "has one boost switch for all CPUs" in refused.stderr
        assert guest.sh(f"cat {CPUFREQ}/boost").stdout.strip() == "1"

        boost_config(guest, fast=False, ci=False)
        assert "cpus 0-7: boost on -> off (config)" in apply(guest)
        boost_holds(guest, driver, "0", range(8))
        assert apply(guest) == []

        boost_config(guest, fast="none", ci="none")
        apply(guest)
        boost_holds(guest, driver, "1", ())
    finally:
        guest.sh(f"umount {own}")

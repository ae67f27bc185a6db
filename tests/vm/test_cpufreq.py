"""Caps, governors and hotplug on the kernel's real cpufreq core."""

from tests.vm.guest import CPUFREQ, PEAK_KHZ
from tests.vm.hosts import CAP_KHZ, apply, capped, config, set_cap, set_online, stored

THERMAL = "/sys/module/labfreq/parameters/thermal"


def heat(guest, khz):
    guest.sh(f"echo {khz} >{THERMAL}")
    guest.becomes(lambda: guest.caps()[0], khz)


def test_a_frequency_table_with_shared_policies(guest):
    guest.sh("labdriver labfreq stepped=1 span=4")
    guest.config(config("[0]", containers=False))
    assert "CPUs 0-3 share one cpufreq policy" in apply(guest, code=2)[0]
    assert guest.caps() == {0: 5_000_000, 4: 5_000_000}

    guest.config(config("0-1", containers=False))
    assert "cpus 4-7: max_frequency uncapped -> 4.5 GHz (step 4.3 GHz)" in apply(guest)[0]
    assert guest.caps() == {0: 5_000_000, 4: 4_300_000}
    assert apply(guest) == []


def test_a_thermal_limit_is_held_and_said_once(guest):
    guest.config(config("[3]", containers=False))
    apply(guest)
    heat(guest, 3_000_000)
    (line,) = apply(guest)
    assert line.startswith("cpus 0: max_frequency is held at 3 GHz")
    heat(guest, 2_500_000)
    assert apply(guest) == []
    assert "note: cpus 0: max_frequency is held" in guest.hosttune("check", user="tester").stdout

    # A cap that someone else lowered reads just the same, until a write moves it.
    set_cap(guest, 2_000_000, 0)
    guest.sh(f"echo 0 >{THERMAL}")
    assert apply(guest) == ["cpus 0: max_frequency 2 GHz -> 4.5 GHz (lane ci, drift)"]
    assert guest.caps() == capped(0, 1, 2, 3, 4, 5)


def test_cpus_go_offline_and_return(guest):
    guest.container("job")
    guest.config(config("[3]"))
    apply(guest)

    set_online(guest, False, 2, 3)
    assert sorted(apply(guest)) == [
        "container job: cpus 0-5 -> 0-1,4-5 (lane ci, hardware)",
        "unit hosttune-ci.slice: cpus 0-5 -> 0-1,4-5 (lane ci, hardware)",
    ]
    assert guest.container_cpus("job") == stored(guest, "job") == "0-1,4-5"
    assert guest.caps()[6] == PEAK_KHZ  # core 3 kept its number

    guest.config(config("[1, 3]"))
    apply(guest)
    set_online(guest, True, 2, 3)
    assert guest.caps()[2] == CAP_KHZ  # it slept through the edit
    assert "cpus 2-3: max_frequency 4.5 GHz -> uncapped (lane protected, hardware)" in apply(guest)
    assert guest.caps() == capped(0, 1, 4, 5)


def test_governor_and_energy_preference_are_set_healed_and_released(guest):
    def modes(policy):
        files = "scaling_governor energy_performance_preference"
        return guest.sh(f"cd {CPUFREQ}/policy{policy}; cat {files}").stdout.split()

    guest.config(
        "version: 1\nlanes:\n  fast: {cores: [0], governor: performance}\n"
        "  slow: {cores: rest, governor: powersave, energy_preference: power}\n"
    )
    apply(guest, "--only", "frequency")
    assert (modes(0), modes(7)) == (["performance", "performance"], ["powersave", "power"])

    guest.sh(f"echo performance >{CPUFREQ}/policy7/scaling_governor")
    assert apply(guest, "--only", "frequency") == [
        "cpus 7: governor performance -> powersave (lane slow, drift)",
        "cpus 7: energy_preference performance -> power (lane slow, drift)",
    ]
    assert modes(7) == ["powersave", "power"]

    guest.hosttune("revert")
    assert modes(0) == modes(7) == ["powersave", "balance_performance"]

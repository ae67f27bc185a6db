"""The other guest tests rest on these facts about the lab."""

from tests.vm.drivers import EPP, needs_firmware
from tests.vm.guest import ALL_CPUS, CPUFREQ, PEAK_KHZ, PROJECT, lab

UNCAPPED = dict.fromkeys(range(8), PEAK_KHZ)
OTHER_RELEASE = """\
[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[project]
name = "hosttune"
version = "0.0.1"
dependencies = ["iniconfig"]
"""


def test_the_guest_has_two_nodes_of_two_cores_and_hosttune(guest):
    topology = guest.sh(
        "cd /sys/devices/system; cat node/node*/cpulist cpu/cpu[0246]/topology/thread_siblings_list"
    )
    assert topology.stdout.split() == ["0-3", "4-7", "0-1", "2-3", "4-5", "6-7"]
    assert "hosttune" in guest.hosttune("--version", user="tester").stdout


def test_an_install_brings_the_dependencies_of_its_own_source(guest, tmp_path):
    def packages():
        return {*guest.sh("ls /opt/hosttune/lib/*/site-packages").stdout.split()}

    (tmp_path / "pyproject.toml").write_text(OTHER_RELEASE)
    (tmp_path / "hosttune").mkdir()
    (tmp_path / "hosttune/__init__.py").touch()
    try:
        lab("install", tmp_path)
        assert packages() & {"iniconfig", "click"} == {"iniconfig"}
    finally:
        lab("install", PROJECT)
    assert packages() & {"iniconfig", "click"} == {"click"}


def test_a_reset_undoes_caps_pins_and_limits(guest):
    guest.container("pinned", "--cpuset-cpus=2-3")
    guest.service("lab-sleeper.service")
    guest.sh(f"""
        systemctl set-property --runtime lab-sleeper.service AllowedCPUs=4
        systemctl set-property --runtime system.slice AllowedCPUs=2-5
        echo 3000000 >{CPUFREQ}/policy1/scaling_max_freq
        echo 0 >/sys/devices/system/cpu/cpu7/online
    """)
    guest.write("/dev/labgpu/1/limit", "400000\n")
    guest.until(lambda: guest.caps() == dict.fromkeys(range(7), PEAK_KHZ) | {1: 3_000_000})
    assert guest.container_cpus("pinned") == "2-3"
    assert guest.unit_cpus("lab-sleeper.service") == "4"
    assert guest.gpu(1) == (400, False)

    guest.reset()

    assert guest.caps() == UNCAPPED
    assert guest.gpu(1) == (600, False)
    assert guest.sh("docker ps --all --quiet").stdout == ""
    guest.service("lab-sleeper.service")
    assert guest.unit_cpus("lab-sleeper.service") == ALL_CPUS


@needs_firmware
def test_a_reset_undoes_the_driver_boost_smt_and_a_loaded_governor(guest):
    look = "cd /sys/devices/system/cpu; cat online smt/control cpufreq/policy7/scaling_driver"
    guest.sh(
        f"labdriver amd-pstate; echo powersave >{CPUFREQ}/policy0/scaling_governor\n"
        f"echo 0 >{CPUFREQ}/boost; echo off >/sys/devices/system/cpu/smt/control"
    )

    guest.reset()

    assert guest.sh(look).stdout.split() == [ALL_CPUS, "on", "labfreq"]
    assert guest.caps() == UNCAPPED
    guest.sh("test ! -e /sys/module/cpufreq_powersave")
    limits = f"cd {CPUFREQ}; cat boost policy*/cpuinfo_max_freq"
    assert guest.sh(f"labdriver {EPP}; {limits}").stdout.split() == ["1", *[str(PEAK_KHZ)] * 8]

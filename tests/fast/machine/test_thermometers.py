"""Which of a board's sensors are the CPU's."""

import pytest

from hosttune.machine.recorded.files import RecordedFiles
from hosttune.machine.thermometers import HWMON, THERMAL, cpu_paths, named_cpu_temperatures

# The CPU's zones, and then the others.
BOARDS = {
    "Jetson Nano": ("CPU-therm", "AO-therm GPU-therm PLL-therm PMIC-Die thermal-fan-est"),
    "Jetson TX2": ("BCPU-therm MCPU-therm", "GPU-therm Tboard_tegra Tdiode_tegra"),
    "Jetson Orin": ("cpu-thermal", "gpu-thermal cv0-thermal soc0-thermal tj-thermal"),
    "RK3588": (
        "soc-thermal bigcore0-thermal bigcore1-thermal littlecore-thermal",
        "center-thermal gpu-thermal npu-thermal",
    ),
    "Snapdragon": ("cpu0-thermal cpuss0-thermal cluster1-thermal", "gpuss0-thermal aoss0-thermal"),
    "named by core": ("a53-thermal big-thermal core-cluster mpu0-thermal", "mcu-thermal"),
    "regulators": ("cpu-thermal", "cpu-vr-thermal vdd_cpu cpu_pmic gpu-cluster"),
    "only the whole chip": ("soc0-thermal", "gpu-thermal ddr-thermal"),
    "x86 without its driver": ("x86_pkg_temp", "acpitz iwlwifi_1 pch_cannonlake"),
    "none": ("", "acpitz socket-board"),
}


def zones(names):
    values = {f"{THERMAL}/cooling_device0/type": "cpufreq-cpu0"}
    for number, name in enumerate(names):
        folder = f"{THERMAL}/thermal_zone{number}"
        values |= {f"{folder}/type": name, f"{folder}/temp": "60000"}
    return values


def chips(names):
    """As the kernel repeats a zone in hwmon."""
    values = {}
    for number, name in enumerate(names):
        folder = f"{HWMON}/hwmon{number}"
        values |= {f"{folder}/name": name.replace("-", "_"), f"{folder}/temp1_input": "60000"}
    return values


def chosen(texts):
    """It also checks that a snapshot gives the same."""
    files = RecordedFiles(texts)
    copy = RecordedFiles({path: texts[path] for path in cpu_paths(files) if path in texts})
    assert named_cpu_temperatures(copy) == named_cpu_temperatures(files)
    return sorted(each.sensor.replace("_", "-") for each in named_cpu_temperatures(files))


@pytest.mark.parametrize("board", BOARDS)
def test_each_sensor_of_the_cpu_counts_once_and_no_other_does(board):
    own, others = (names.split() for names in BOARDS[board])
    every, expected = own + others, sorted(name.replace("_", "-") for name in own)
    assert chosen(zones(every)) == expected
    assert chosen(chips(every)) == expected
    assert chosen(zones(every) | chips(every)) == expected
    assert chosen(zones(every) | chips(every[:1])) == expected


def test_an_x86_chip_needs_no_zone():
    assert chosen(chips(["coretemp"]) | zones(["x86_pkg_temp", "TCPU"])) == ["coretemp"]


def test_a_chip_of_many_sensors_gives_none_of_another_part():
    files = {"name": "scpi_sensors", "temp1_label": "SoC", "temp2_label": "PMIC"}
    files |= {"temp1_input": "60000", "temp2_input": "100000"}
    assert chosen({f"{HWMON}/hwmon0/{n}": v for n, v in files.items()}) == ["scpi-sensors SoC"]


def test_graces_zones_are_known_by_their_descriptions():
    names = [f"Thermal Zone Skt{end}" for end in ("0 TJMax", "0 TJMin", "0 TLimit", "1 TJMax")]
    described = {f"{THERMAL}/thermal_zone{n}/device/description": v for n, v in enumerate(names)}
    assert chosen(zones(["acpitz"] * 4) | chips(["acpitz"]) | described) == [names[0], names[3]]

"""The temperatures of CPUs and GPUs, from what a recording can hold."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from hosttune.machine import hwmon_gpus, pci
from hosttune.machine.hwmon_gpus import Device
from hosttune.machine.instruments import Temperature
from hosttune.machine.ports import Files, Machine, NoGpuDriver, read_number, read_text

HWMON, THERMAL = "/sys/class/hwmon", "/sys/class/thermal"
COLD = 0.0  # what a sleeping card counts as, so that it need not be woken

# The patterns are for names as `_plain` gives them. None takes acpitz, which on many boards is a
# constant: a limit on it would protect nothing.
_X86_CHIP = re.compile("^(coretemp|k10temp|zenpower)")
# Elsewhere the board's maker names the zones, after the CPU, a cluster or a design of core.
_CPU = re.compile(
    r"cpu|^x86_pkg_temp|^(soc|package)_therm"
    r"|^((big|little|mid|middle)(core)?|(core_)?cluster|cls|mpu|c?a[0-9]{2})[0-9]*(_|$)"
)
# These follow the GPU on the same die too, so they count only where the CPU has no sensor.
_WHOLE_CHIP = re.compile(r"^(soc|tj)[0-9]*(_|$)|^(apm_xgene|scpi_sensors|(bcm2835|imx)_thermal)")
_OTHER_PART = re.compile(r"gpu|npu|pmic|regulator|vdd|fan|(^|_)vr[md]?[0-9]*(_|$)")
# All of Grace's zones have the type acpitz, and only a description tells them apart.
_GRACE_ZONE = re.compile("Thermal Zone Skt[0-9]+ TJMax")
# In order of preference. Beside Tdie, Tctl is that same value with an offset for the fans.
_PACKAGE_LABELS = ("Package id", "Physical id", "Tdie", "Tctl")


@dataclass(frozen=True)
class _Sensor:
    name: str
    name_paths: tuple[str, ...]
    value_path: str


def cpu_temperatures(files: Files) -> list[float | None]:
    """None stands for a sensor that is there and gives no value."""
    return [_celsius(files, sensor.value_path) for sensor in _cpu_sensors(files)]


def named_cpu_temperatures(files: Files) -> list[Temperature]:
    """Of the sensors that give a value."""
    return [
        Temperature(sensor.name, celsius, _critical(files, sensor))
        for sensor in _cpu_sensors(files)
        if (celsius := _celsius(files, sensor.value_path))
    ]


def cpu_paths(files: Files) -> Iterator[str]:
    for sensor in _cpu_sensors(files):
        yield from sensor.name_paths
        yield sensor.value_path
        yield sensor.value_path.replace("_input", "_label")


def _cpu_sensors(files: Files) -> list[_Sensor]:
    """No other chip's sensor is among them, because reading one can wake a GPU or a disk."""
    chips = _names(files, HWMON, "name")
    if sensors := _of_chips(files, chips, _X86_CHIP):
        return sensors
    zones = _names(files, THERMAL, "type")
    for pattern in (_CPU, _WHOLE_CHIP):
        sensors = _of_chips(files, chips, pattern)
        # A zone may have a chip that repeats it, and the zone beside it may have none.
        repeated = {_plain(name) for name in chips.values()} if sensors else set()
        sensors += (
            _Sensor(zone, (f"{folder}/type",), f"{folder}/temp")
            for folder, zone in zones.items()
            if _matches(zone, pattern) and _plain(zone) not in repeated
        )
        if sensors:
            return sensors
    return [
        _Sensor(description, (f"{folder}/type", f"{folder}/device/description"), f"{folder}/temp")
        for folder in zones
        if _GRACE_ZONE.fullmatch(description := read_text(files, f"{folder}/device/description"))
    ]


def _names(files: Files, folder: str, name_file: str) -> dict[str, str]:
    """Of each chip or zone, by its folder."""
    entries = (entry for entry in sorted(files.list(folder)) if "cooling_device" not in entry)
    return {f"{folder}/{e}": read_text(files, f"{folder}/{e}/{name_file}") for e in entries}


def _plain(name: str) -> str:
    return name.lower().replace("-", "_").replace(" ", "_")


def _matches(name: str, pattern: re.Pattern[str]) -> bool:
    return bool(pattern.search(_plain(name))) and not _OTHER_PART.search(_plain(name))


def _of_chips(files: Files, chips: Mapping[str, str], pattern: re.Pattern[str]) -> list[_Sensor]:
    return [
        _Sensor(f"{chip} {label}".strip(), (f"{folder}/name",), path)
        for folder, chip in chips.items()
        if _matches(chip, pattern)
        for path, label in _package_labels(files, folder).items()
        if not _OTHER_PART.search(_plain(label))
    ]


def _package_labels(files: Files, chip: str) -> dict[str, str]:
    """By the value's path. Reading a core's sensor interrupts it, so the package's is preferred."""
    labels = {
        f"{chip}/{name}": read_text(files, f"{chip}/{name.replace('_input', '_label')}")
        for name in sorted(files.list(chip))
        if re.fullmatch(r"temp\d+_input", name)
    }
    for wanted in _PACKAGE_LABELS:
        if chosen := {path: label for path, label in labels.items() if label.startswith(wanted)}:
            return chosen
    return labels


def _critical(files: Files, sensor: _Sensor) -> float | None:
    if sensor.value_path.startswith(HWMON):
        return _celsius(files, sensor.value_path.replace("_input", "_crit"))
    zone = sensor.value_path.removesuffix("/temp")
    trips = [
        _celsius(files, f"{zone}/{name.replace('_type', '_temp')}")
        for name in files.list(zone)
        if name.endswith("_type") and read_text(files, f"{zone}/{name}") == "critical"
    ]
    return min(filter(None, trips), default=None)


def _celsius(files: Files, path: str) -> float | None:
    millidegrees = read_number(files, path) or 0
    return millidegrees / 1000 if millidegrees > 0 else None


def gpu_temperatures(machine: Machine) -> list[float | None]:
    """None stands for a sensor that is there and gives no value."""
    files, nvidia = machine.files, _nvidia_temperatures(machine)
    devices = hwmon_gpus.worth_watching(hwmon_gpus.find(files), has_nvidia=bool(nvidia))
    sensors = {device: hwmon_gpus.sensor_of(files, device) for device in devices}
    answers = hwmon_gpus.ask(
        {
            d.address: partial(_card_celsius, files, d, sensor)
            for d, sensor in sensors.items()
            if sensor
        }
    )
    return nvidia + [each if isinstance(each, float) else None for each in answers.values()]


def _nvidia_temperatures(machine: Machine) -> list[float | None]:
    """The driver can be opened only for all cards, so one that is awake may wake the others."""
    addresses = pci.nvidia_cards(machine.files)
    if addresses and all(hwmon_gpus.is_asleep(machine.files, each) for each in addresses):
        return [COLD]
    try:
        return [card.celsius for card in machine.gpus.read()]
    except NoGpuDriver:
        return []


def _card_celsius(files: Files, device: Device, sensor: str) -> float | None:
    if hwmon_gpus.is_asleep(files, device.address):
        return COLD
    if (millidegrees := read_number(files, f"{device.folder}/{sensor}_input")) is not None:
        return millidegrees / 1000
    return COLD if hwmon_gpus.is_asleep(files, device.address) else None

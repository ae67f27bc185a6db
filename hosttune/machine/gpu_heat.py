"""The temperatures of every vendor's cards. A sleeping card is cold, and is not woken."""

from functools import partial

from hosttune.machine import hwmon_gpus, pci
from hosttune.machine.hwmon_gpus import Device
from hosttune.machine.ports import Files, Machine, NoGpuDriver, read_number

COLD = 0.0


def gpu_temperatures(machine: Machine) -> list[float | None]:
    """None stands for a sensor that is there and gives no value."""
    files, nvidia = machine.files, _nvidia_temperatures(machine)
    devices = hwmon_gpus.worth_watching(hwmon_gpus.find(files), has_nvidia=bool(nvidia))
    sensors = {device: hwmon_gpus.sensor_of(files, device) for device in devices}
    answers = hwmon_gpus.ask(
        {d.address: partial(_celsius, files, d, sensor) for d, sensor in sensors.items() if sensor}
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


def _celsius(files: Files, device: Device, sensor: str) -> float | None:
    if hwmon_gpus.is_asleep(files, device.address):
        return COLD
    if (millidegrees := read_number(files, f"{device.folder}/{sensor}_input")) is not None:
        return millidegrees / 1000
    return COLD if hwmon_gpus.is_asleep(files, device.address) else None

"""The CPU packages' temperatures, from files that a recording can hold."""

from collections.abc import Iterator

from hosttune.machine.ports import Files, read_number, read_text

HWMON, THERMAL = "/sys/class/hwmon", "/sys/class/thermal"

# Not acpitz, which on many boards is a constant: a limit on it would protect nothing.
CPU_SENSORS = ("coretemp", "k10temp", "zenpower", "x86_pkg_temp", "cpu", "soc_thermal")
# In order of preference. Beside Tdie, Tctl is that same value with an offset for the fans.
_PACKAGE_LABELS = ("Package id", "Physical id", "Tdie", "Tctl")


def cpu_temperatures(files: Files) -> list[float | None]:
    """None stands for a sensor that is there and gives no value."""
    millidegrees = (read_number(files, path) for _, path in _sensors(files))
    return [value / 1000 if value and value > 0 else None for value in millidegrees]


def cpu_paths(files: Files) -> Iterator[str]:
    for name_path, path in _sensors(files):
        yield from (name_path, path, path.replace("_input", "_label"))


def _sensors(files: Files) -> list[tuple[str, str]]:
    """For each, the file that names it and the file that holds its value."""
    chips = [
        (f"{chip}/name", path)
        for chip in _of_cpus(files, HWMON, "name")
        for path in _package_inputs(files, chip)
    ]
    return chips or [(f"{zone}/type", f"{zone}/temp") for zone in _of_cpus(files, THERMAL, "type")]


def _of_cpus(files: Files, folder: str, name_file: str) -> Iterator[str]:
    for entry in sorted(files.list(folder)):
        name = read_text(files, f"{folder}/{entry}/{name_file}")
        if name.startswith(CPU_SENSORS) and not entry.startswith("cooling_device"):
            yield f"{folder}/{entry}"


def _package_inputs(files: Files, chip: str) -> list[str]:
    """Reading a single core's sensor interrupts that core, so the package's is preferred."""
    names = sorted(n for n in files.list(chip) if n.startswith("temp") and n.endswith("_input"))
    labels = {f"{chip}/{n}": read_text(files, f"{chip}/{n[:-5]}label") for n in names}
    for wanted in _PACKAGE_LABELS:
        if paths := [path for path, label in labels.items() if label.startswith(wanted)]:
            return paths
    return [*labels]

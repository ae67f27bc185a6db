"""Package energy, achieved clocks and the host's names, from /sys and /proc."""

import re
from collections.abc import Sequence

from hosttune.machine.ports import Files, read_number, read_text
from hosttune.machine.sysfs import RELEASE, policy_path, read_cpuinfo
from hosttune.topology import Policy

POWERCAP = "/sys/class/powercap"

# Not intel-rapl-mmio, which counts the same package again, nor a package's own parts.
_TOP_ZONE = re.compile("intel-rapl:[0-9a-f]+")


def package_zones(files: Files) -> list[str]:
    zones = (f"{POWERCAP}/{name}" for name in files.list(POWERCAP) if _TOP_ZONE.fullmatch(name))
    return [zone for zone in zones if read_text(files, f"{zone}/name").startswith("package-")]


class EnergyMeter:
    """RAPL energy of all sockets since it was made. Read it more often than a counter wraps."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self.ranges = {
            zone: read_number(files, f"{zone}/max_energy_range_uj") for zone in package_zones(files)
        }
        self._last = self._counts()
        self._microjoules = 0
        self._is_whole = True
        self.has_wrapped = False  # or started afresh, as after a suspend, which looks the same

    @property
    def joules(self) -> float | None:
        """None if any socket went unread, or if nothing counts, as in many virtual machines."""
        return self._microjoules / 1e6 if self._is_whole and self._microjoules else None

    @property
    def is_unreadable(self) -> bool:
        return None in self._last.values()

    def read(self) -> None:
        counts = self._counts()
        for zone, count in counts.items():
            last, span = self._last[zone], self.ranges[zone]
            if count is None or last is None or (count < last and not span):
                self._is_whole = False
            else:
                self.has_wrapped |= count < last
                self._microjoules += count - last + ((span or 0) if count < last else 0)
        self._last = counts

    def _counts(self) -> dict[str, int | None]:
        return {zone: read_number(self.files, f"{zone}/energy_uj") for zone in self.ranges}


class Clocks:
    def __init__(self, files: Files, policies: Sequence[Policy]) -> None:
        self.files = files
        # scaling_cur_freq can be the governor's request. Newer kernels give a measurement apart.
        measured = any(
            "cpuinfo_avg_freq" in files.list(policy_path(policy.name, "").rstrip("/"))
            for policy in policies[:1]
        )
        name = "cpuinfo_avg_freq" if measured else "scaling_cur_freq"
        self.paths = {policy_path(policy.name, name): [*policy.cpus] for policy in policies}

    def read(self) -> dict[int, int]:
        """kHz by CPU. An idle CPU may have no answer."""
        return {
            cpu: khz
            for path, cpus in self.paths.items()
            if (khz := read_number(self.files, path))
            for cpu in cpus
        }


def host_names(files: Files) -> tuple[str, str, str]:
    """The host's name, its kernel's release and its processor's model."""
    hostname = read_text(files, "/proc/sys/kernel/hostname")
    return hostname, read_text(files, RELEASE), read_cpuinfo(files, "model name")

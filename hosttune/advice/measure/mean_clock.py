"""The mean clock of a group of CPUs."""

from collections.abc import Mapping

from hosttune.cpuset import CpuSet

# This tiny weight gives a group an average clock even if all its CPUs were idle.
IDLE_WEIGHT = 1e-6


class MeanClock:
    """Each clock is weighted by its CPU's busy time, so that idle CPUs do not lower the mean."""

    def __init__(self) -> None:
        self._cycles = self._weight = 0.0

    def add(self, cpus: CpuSet, khz: Mapping[int, int], busy: Mapping[int, float]) -> None:
        for cpu in cpus:
            if cpu in khz:
                weight = busy.get(cpu, 0.0) + IDLE_WEIGHT
                self._cycles += weight * khz[cpu]
                self._weight += weight

    @property
    def khz(self) -> int | None:
        return round(self._cycles / self._weight) if self._weight else None

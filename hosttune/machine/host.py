"""The port to how a host is set up, which only doctor reads and no recording holds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from hosttune.cpuset import EMPTY, CpuSet


@dataclass(frozen=True)
class UnitState:
    active: bool = False
    enabled: bool = False  # it starts at the next boot
    needs_reload: bool = False
    affinity: CpuSet = EMPTY  # CPUAffinity=
    started_by: tuple[str, ...] = ()  # timers, paths and sockets, and units that want it
    counts_down: bool = False  # a timer whose next run is counted from an event


class Exposure(NamedTuple):
    """A file or folder that someone other than root can change."""

    path: str
    how: str


class Host(Protocol):
    """Unlike the kernel's files, these raise Incomplete where permission is denied."""

    def read(self, path: str) -> str | None:
        """None where there is no such text file."""

    def list(self, folder: str) -> Sequence[str]: ...

    def is_executable(self, path: str) -> bool: ...

    def resolve(self, path: str) -> str:
        """Absolute, and without symbolic links."""

    def exposures(self, path: str) -> Sequence[Exposure]:
        """Of the file and the folders above it."""

    def states(self, units: Sequence[str]) -> Mapping[str, UnitState]: ...

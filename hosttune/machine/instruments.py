"""What `measure` and `sweep` need beyond a Machine. A reading that is missing is None."""

from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from hosttune.topology import NVIDIA


class Temperature(NamedTuple):
    sensor: str
    celsius: float
    critical: float | None = None

    @property
    def is_zen(self) -> bool:
        """These chips' drivers give a critical value only for processors older than Zen."""
        return self.sensor.partition(" ")[0] in ("k10temp", "zenpower") and not self.critical


@dataclass(frozen=True)
class GpuUsage:
    number: int  # NVIDIA's index. Other cards are counted on from there, and no key has that number
    uuid: str = ""  # or the PCI address, for a card that is not NVIDIA's
    name: str = ""
    percent: float | None = None
    watts: float | None = None
    mhz: float | None = None
    celsius: float | None = None
    critical: float | None = None  # where the card slows itself down
    pids: Sequence[int] = ()
    error: str = ""
    limit_watts: float | None = None
    vendor: str = NVIDIA
    is_asleep: bool = False  # it is idle and cool, and has no readings since those would wake it

    @property
    def label(self) -> str:
        """The same as its Card's."""
        return str(self.number) if self.vendor == NVIDIA else self.uuid


@dataclass(frozen=True)
class ThreadTime:
    pid: int
    thread: int
    command: str
    seconds: float
    read_at: float  # on the monotonic clock


@dataclass(frozen=True)
class Ending:
    status: int  # below zero: the signal that killed it
    at: float  # on the monotonic clock


class GpuWatch(Protocol):
    @property
    def error(self) -> str:
        """Why NVIDIA's cards have no readings. A host without that driver has no error."""

    def sample(self, with_pids: bool = False) -> Sequence[GpuUsage]: ...


class Workload(Protocol):
    """A command that is ready in its place, so that none of the preparation is timed."""

    def start(self) -> None: ...

    def wait(self, seconds: float) -> Ending | None:
        """None while it runs."""

    def output(self) -> str:
        """The end of its stdout and stderr. Whole only once its context is left."""


class Instruments(Protocol):
    def temperatures(self) -> Sequence[Temperature]:
        """Of the CPUs."""

    def threads(self, pids: Collection[int]) -> Sequence[ThreadTime]: ...

    def watch_gpus(self) -> AbstractContextManager[GpuWatch]: ...

    def can_run(self, program: str) -> bool: ...

    def workload(
        self, words: Sequence[str], prepare: Callable[[], None], echo: Callable[[bytes], None]
    ) -> AbstractContextManager[Workload]:
        """`prepare` runs in the command's process. Leaving ends all that the command started."""

    def keeping_off(self, cpus: Collection[int]) -> AbstractContextManager[None]:
        """Keeps this process off these CPUs, if it has others."""

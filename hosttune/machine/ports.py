"""The narrow ports to a machine, live or recorded. A port that fails raises Incomplete."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from hosttune.cpuset import EMPTY, CpuSet
from hosttune.errors import Incomplete
from hosttune.ledger import Actor
from hosttune.records import LARGEST_NUMBER
from hosttune.topology import Card

STATE_FOLDER = "/var/lib/hosttune"
RUN_FOLDER = "/run/hosttune"
LEDGER_PATH = f"{STATE_FOLDER}/ledger.json"
# Stands in while /var/lib is full or read-only, and between the steps that hold a target.
SPARE_LEDGER_PATH = f"{RUN_FOLDER}/ledger.json"
WEEK_PATH = f"{STATE_FOLDER}/usage.db"
TARGETS_PATH = f"{RUN_FOLDER}/targets.json"
LOANS_PATH = f"{RUN_FOLDER}/loans.json"
BORROWERS_PATH = f"{RUN_FOLDER}/borrowers.json"
BOOT_ID_PATH = "/proc/sys/kernel/random/boot_id"

CPUS, MEMORY_NODES = "cpus", "memory_nodes"
MEMORY_LIMIT, SWAP_LIMIT, MEMORY_RESERVED = "memory_max", "swap_max", "memory_reserved"
READ_LIMIT, WRITE_LIMIT = "disk_max.read", "disk_max.write"
UNLIMITED = LARGEST_NUMBER  # as a size or a rate
POWER_LIMIT, PERSISTENCE = "power_limit", "persistence"
MAX_CLOCK = "max_clock"


class NoGpuDriver(Incomplete):
    """NVIDIA's driver is not even installed."""


@dataclass(frozen=True)
class Container:
    """A listing fills the fields up to `created`; an inspection fills them all."""

    id: str = ""
    name: str = ""
    image: str = ""
    labels: Mapping[str, str] = field(default_factory=dict)
    running: bool = True
    created: float = 0.0
    cgroup: str = ""
    cgroup_parent: str = ""
    cpus: CpuSet = EMPTY  # Docker's stored values
    memory_nodes: CpuSet = EMPTY
    cpu_quota: float = 0.0  # in CPUs
    gpus: tuple[str, ...] = ()  # its GPUs, named as container_gpus.py describes
    legacy_gpu: bool = False  # True if an update can cut it off from its GPU
    is_plain_quota: bool = False  # `cpu_quota` came from --cpu-quota, and not from --cpus


@dataclass(frozen=True)
class Unit:
    id: str = ""  # differs from the name asked for where that is an alias
    load_state: str = "loaded"
    active_state: str = "active"
    cgroup: str = ""
    cpus: CpuSet = EMPTY  # systemd's stored values
    memory_nodes: CpuSet = EMPTY
    next_run: str = ""  # only a timer has one
    affinity: CpuSet = EMPTY  # the unit's own CPUAffinity= setting
    slice: str = ""  # where a service will start; empty while it is running
    memory_max: int = 0  # in bytes; 0 is no ceiling
    numa_mask: CpuSet = EMPTY  # the nodes to which its own NUMAPolicy= ties its memory
    swap_max: int = UNLIMITED
    memory_reserved: int = 0
    disk_limits: tuple[str, ...] = ()  # such as IOReadBandwidthMax=/dev/block/8:0 1000000


class Write(NamedTuple):
    path: str
    by: Actor


class TextFiles(Protocol):
    def read(self, path: str) -> str | None:
        """None where the file is absent or has no value to give."""

    def list(self, folder: str) -> Sequence[str]: ...


class Files(TextFiles, Protocol):
    """The kernel's files."""

    def write(self, path: str, text: str) -> None: ...


class Containers(Protocol):
    scope_prefix: str  # how Docker or Podman names its cgroups

    def begin_pass(self) -> None:
        """A Docker that an earlier pass gave up on is asked again."""

    def list(self, ids: Collection[str] | None = None) -> Sequence[Container]: ...

    def inspect(self, container_id: str) -> Container | None:
        """None once it is gone."""

    def pin(self, container_id: str, setting: str, value: CpuSet) -> None: ...

    def cgroup_driver(self) -> str:
        """systemd, cgroupfs or none. Empty where that cannot be told."""

    def events(self) -> Iterator[str]:
        """An empty string once connected, then the id of each container that may need a pin."""


class Units(Protocol):
    @property
    def available(self) -> bool: ...

    def list(self, with_scopes: bool = False) -> Sequence[str]:
        """The loaded services and slices."""

    def show(self, names: Sequence[str]) -> Mapping[str, Unit]: ...

    def pin(self, name: str, setting: str, value: CpuSet) -> None: ...

    def limit_memory(self, name: str, sizes: Mapping[str, int]) -> None:
        """By setting, in bytes."""

    def limit_disks(self, name: str, setting: str, rates: Mapping[str, int]) -> None:
        """By a disk's number, such as 8:0. The other disks keep their limits."""

    def drop_override(self, name: str, setting: str) -> None:
        """Lets the unit's own files count again at the next reload. What is stored stays."""

    def with_own_pins(self) -> Sequence[str]:
        """The services that may have an `affinity` or a `numa_mask`, whether or not they run."""


class Tasks(Protocol):
    """Running threads and programs."""

    def set_affinity(self, thread: int, cpus: CpuSet) -> None: ...

    def ask(self, socket_path: str, message: str) -> str:
        """Sends one message to a program's socket, and returns all that it answers."""

    def watch_births(self, cgroups: Collection[str], on_birth: Callable[[], None]) -> None:
        """From now on, calls back from another thread when one of these cgroups gains a child."""


class Resctrl(Protocol):
    """Changes to the kernel's cache groups. They are read through `Files`."""

    def lock(self) -> AbstractContextManager[None]:
        """The lock that all tools share. Raises NoAnswer if another holds it for too long."""

    def make_group(self, name: str) -> None: ...

    def remove_group(self, name: str) -> None: ...

    def write(self, group: str, file: str, text: str) -> None: ...


class Watcher(Protocol):
    """Other processes' writes to the kernel's files. Only `wait` may run beside another call."""

    def watch(self, paths: Collection[str]) -> None:
        """Adds the files that these paths name now. One that does not exist is left out."""

    def unwatch(self, paths: Collection[str]) -> None: ...

    def wait(self, seconds: float | None) -> None:
        """Until there may be something to take."""

    def interrupt(self) -> None:
        """Ends the wait that is under way, or else the next."""

    def take(self) -> Sequence[Write]:
        """The writes since the last call. Those of one process to one file may come as one."""


class Gpus(Protocol):
    """NVIDIA's. The other vendors' are files: see hwmon_gpus.py."""

    def read(
        self, numbers: Collection[int] | None = None, with_memory: bool = False
    ) -> Sequence[Card]: ...

    def write(self, settings: Mapping[int, Sequence[tuple[str, int]]]) -> Mapping[int, str]:
        """Sets each card's values in order. Returns the errors, by card.

        MAX_CLOCK locks the core clock between the card's lowest and this many kHz. 0 unlocks it.
        """


class State(Protocol):
    """hosttune's own files."""

    def read(self, path: str) -> bytes | None: ...

    def write(self, path: str, data: bytes, mode: int = 0o644) -> None: ...

    def remove(self, path: str) -> None: ...

    def lock(self) -> AbstractContextManager[None]:
        """Held by whoever writes anything."""


class Clock(Protocol):
    def now(self) -> float: ...

    def booted_at(self) -> float:
        """By the clock as it is set now, so this moves when the clock is set. 0 if unknown."""

    def monotonic(self) -> float: ...

    def sleep(self, seconds: float) -> None: ...


@dataclass(frozen=True)
class Runner:
    """This run of hosttune."""

    command: str = ""  # such as apply
    actor: Actor = Actor()
    logs_to_journal: bool = False  # as in a unit, where a log line is an entry by itself


class Journal(Protocol):
    @property
    def runner(self) -> Runner: ...

    def send(self, fields: Mapping[str, str]) -> bool:
        """False if the entry is lost. A journal that stops taking entries raises, but only once."""

    def kernel_log(self) -> Sequence[tuple[float, str]]:
        """The kernel's latest lines, each with its time. The oldest come first."""


class Configs(Protocol):
    def keep(self, source: bytes, now: float) -> None:
        """Makes this the latest of the kept configs. The caller holds the lock."""


class Machine(Protocol):
    @property
    def files(self) -> Files: ...

    @property
    def containers(self) -> Containers: ...

    @property
    def units(self) -> Units: ...

    @property
    def tasks(self) -> Tasks: ...

    @property
    def resctrl(self) -> Resctrl: ...

    @property
    def watcher(self) -> Watcher: ...

    @property
    def gpus(self) -> Gpus: ...

    @property
    def state(self) -> State: ...

    @property
    def clock(self) -> Clock: ...

    @property
    def journal(self) -> Journal: ...

    @property
    def configs(self) -> Configs: ...


def read_text(files: Files, path: str) -> str:
    return (files.read(path) or "").strip("\0 \t\r\n")


def read_number(files: Files, path: str) -> int | None:
    text = read_text(files, path)
    return int(text) if text.removeprefix("-").isdecimal() else None


def boot_id(files: Files) -> str:
    return read_text(files, BOOT_ID_PATH) or "unknown"

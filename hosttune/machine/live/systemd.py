"""systemd, through its own command-line tools."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete, NoAnswer
from hosttune.machine.live.child import Child, spawn
from hosttune.machine.ports import CPUS, MEMORY_NODES, Unit
from hosttune.records import LARGEST_NUMBER

DEADLINE_SECONDS = 20
# A slow GPU can hold a pass up for long, and an answer from before that is too old to act on.
FRESH_SECONDS = 3
# With more pins than this, most are strangers', which a quiet pass need not ask about.
MOST_ASKED_AHEAD = 16
RUNTIME_DROP_INS = "/run/systemd/system.control"

_SYSTEMCTL = ("systemctl", "--no-pager", "--no-ask-password")
_PINS = {CPUS: "AllowedCPUs", MEMORY_NODES: "AllowedMemoryNodes"}
_SHOWN = (
    *("LoadState", "ActiveState", "ControlGroup", "NextElapseUSecRealtime", "CPUAffinity"),
    *("Slice", "MemoryMax", *_PINS.values()),
)


class Systemd:
    def __init__(self) -> None:
        self._ahead: _Question | None = None

    def ask_ahead(self) -> None:
        """Asks about the units that have pins, so that the answer is there for the next `show`."""
        with suppress(OSError, Incomplete):
            if 0 < len(units := _pinned_units()) <= MOST_ASKED_AHEAD:
                self._ahead = _Question(units, _SHOWN)

    def drop_unused_answer(self) -> None:
        if self._ahead:
            self._ahead.child.abandon()
            self._ahead = None

    @property
    def available(self) -> bool:
        return os.path.isdir("/run/systemd/system")

    def list(self, with_scopes: bool = False) -> Sequence[str]:
        types = "--type=service,slice" + ",scope" * with_scopes
        table = systemctl("list-units", "--all", types, "--plain", "--no-legend")
        return [line.split()[0] for line in table.splitlines() if line.strip()]

    def show(self, names: Sequence[str]) -> Mapping[str, Unit]:
        return {
            name: Unit(
                id=values.get("Id", name),
                load_state=values.get("LoadState", "not-found"),
                active_state=values.get("ActiveState", "inactive"),
                cgroup=values.get("ControlGroup", ""),
                cpus=CpuSet.parse_or_empty(values.get(_PINS[CPUS])),
                memory_nodes=CpuSet.parse_or_empty(values.get(_PINS[MEMORY_NODES])),
                next_run=values.get("NextElapseUSecRealtime", "").replace("n/a", ""),
                affinity=CpuSet.parse_or_empty(values.get("CPUAffinity")),
                slice="" if values.get("ControlGroup") else values.get("Slice", ""),
                memory_max=_size(values.get("MemoryMax", "")),
            )
            for name, values in self._properties(names).items()
        }

    def pin(self, name: str, setting: str, value: CpuSet) -> None:
        self.drop_unused_answer()
        systemctl("set-property", "--runtime", "--", name, f"{_PINS[setting]}={value}")

    def limit_memory(self, name: str, size: int) -> None:
        self.drop_unused_answer()
        systemctl("set-property", "--runtime", "--", name, f"MemoryMax={size or 'infinity'}")

    def _properties(self, units: Sequence[str]) -> dict[str, dict[str, str]]:
        ahead = self._ahead
        try:
            if units and ahead and ahead.is_fresh() and {*units} <= {*ahead.units}:
                answer = ahead.answer()
                return {unit: answer[unit] for unit in units}
        except NoAnswer:
            raise
        except Incomplete:
            pass  # a unit that is no concern of this pass may have caused it
        finally:
            self.drop_unused_answer()
        return properties(units, _SHOWN)


class _Question:
    """One `systemctl show`, however many units. It runs while its caller does other work."""

    def __init__(self, units: Sequence[str], names: Sequence[str]) -> None:
        self.units = units
        self.asked_at = time.monotonic()
        wanted = "--property=" + ",".join(["Id", *names])
        self.child = _start([*_SYSTEMCTL, "show", wanted, "--", *units])

    def is_fresh(self) -> bool:
        return time.monotonic() - self.asked_at < FRESH_SECONDS

    def answer(self) -> dict[str, dict[str, str]]:
        blocks = _output(self.child, "systemctl", DEADLINE_SECONDS).strip("\n").split("\n\n")
        if len(blocks) != len(self.units):
            raise Incomplete(f"systemctl described {len(blocks)} of {len(self.units)} units")
        return {
            unit: dict(line.partition("=")[::2] for line in block.splitlines())
            for unit, block in zip(self.units, blocks, strict=True)
        }


def properties(units: Sequence[str], names: Sequence[str]) -> dict[str, dict[str, str]]:
    return _Question(units, names).answer() if units else {}


def _size(text: str) -> int:
    return int(text) if text.isdecimal() and int(text) <= LARGEST_NUMBER else 0


def _pinned_units() -> list[str]:
    """`set-property --runtime` leaves a drop-in that is named after the property."""
    return [
        folder.removesuffix(".d")
        for folder in os.listdir(RUNTIME_DROP_INS)
        if folder.endswith((".slice.d", ".service.d"))
        and os.path.exists(f"{RUNTIME_DROP_INS}/{folder}/50-{_PINS[CPUS]}.conf")
    ]


def enter_slice(slice_name: str, pid: int, description: str) -> str:
    """Asks for a new scope in the slice, holding this process. Returns the scope's name."""
    # systemd-run would expand $ in the command, and fail with the command's own exit codes.
    scope = f"hosttune-run-{pid}-{os.urandom(4).hex()}.scope"
    manager = ("org.freedesktop.systemd1", "/org/freedesktop/systemd1")
    method = ("org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))")
    settings = (
        ("PIDs", "au", "1", str(pid)),
        ("Slice", "s", slice_name),
        ("Description", "s", description),
        ("CollectMode", "s", "inactive-or-failed"),
    )
    words = [word for setting in settings for word in setting]
    _call(["busctl", "call", *manager, *method, scope, "fail", str(len(settings)), *words, "0"])
    return scope


def systemctl(*arguments: str, deadline: float = DEADLINE_SECONDS) -> str:
    return _call([*_SYSTEMCTL, *arguments], deadline)


def _call(command: Sequence[str], deadline: float = DEADLINE_SECONDS) -> str:
    return _output(_start(command), command[0], deadline)


def _start(command: Sequence[str]) -> Child:
    # systemctl reports its own exit on NOTIFY_SOCKET, which is the daemon's to use.
    environment = {name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"}
    try:
        return spawn(command, environment)
    except OSError as error:
        raise Incomplete(f"{command[0]} cannot be run: {error.strerror}") from None


def _output(child: Child, program: str, deadline: float) -> str:
    child.finish(deadline)
    if child.status is None:
        raise NoAnswer(f"{program} did not answer within {deadline:g} s")
    if child.status:
        reason = " ".join(child.errors.decode(errors="replace").split())
        raise Incomplete(f"{program}: {reason or 'failed'}")
    return child.output.decode(errors="replace")

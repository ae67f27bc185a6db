"""systemd, through its own command-line tools."""

import os
import subprocess
from collections.abc import Mapping, Sequence

from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete, NoAnswer
from hosttune.machine.ports import CPUS, MEMORY_NODES, Unit

DEADLINE_SECONDS = 20

_PINS = {CPUS: "AllowedCPUs", MEMORY_NODES: "AllowedMemoryNodes"}
_SHOWN = (
    *("LoadState", "ActiveState", "ControlGroup", "NextElapseUSecRealtime", "CPUAffinity"),
    *("Slice", *_PINS.values()),
)


class Systemd:
    @property
    def available(self) -> bool:
        return os.path.isdir("/run/systemd/system")

    def list(self) -> Sequence[str]:
        table = systemctl("list-units", "--all", "--type=service,slice", "--plain", "--no-legend")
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
            )
            for name, values in properties(names, _SHOWN).items()
        }

    def pin(self, name: str, setting: str, value: CpuSet) -> None:
        systemctl("set-property", "--runtime", "--", name, f"{_PINS[setting]}={value}")


def properties(units: Sequence[str], names: Sequence[str]) -> dict[str, dict[str, str]]:
    """One call, however many units."""
    if not units:
        return {}
    output = systemctl("show", "--property=" + ",".join(["Id", *names]), "--", *units)
    blocks = output.strip("\n").split("\n\n")
    if len(blocks) != len(units):
        raise Incomplete(f"systemctl described {len(blocks)} of {len(units)} units")
    return {
        unit: dict(line.partition("=")[::2] for line in block.splitlines())
        for unit, block in zip(units, blocks, strict=True)
    }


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
    return _call(["systemctl", "--no-pager", "--no-ask-password", *arguments], deadline)


def _call(command: Sequence[str], deadline: float = DEADLINE_SECONDS) -> str:
    # systemctl reports its own exit on NOTIFY_SOCKET, which is the daemon's to use.
    environment = {name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"}
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=deadline,
            env=environment,
        )
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"{command[0]} did not answer within {deadline:g} s") from None
    except OSError as error:
        raise Incomplete(f"{command[0]} cannot be run: {error.strerror}") from None
    if done.returncode:
        raise Incomplete(f"{command[0]}: {' '.join(done.stderr.split()) or 'failed'}")
    return done.stdout

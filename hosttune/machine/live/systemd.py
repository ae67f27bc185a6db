"""systemd, through its own command-line tools."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

from hosttune.cpuset import CpuSet
from hosttune.errors import Incomplete, NoAnswer
from hosttune.machine.limits import IO_PROPERTIES, disk_line, for_systemd, parse_size
from hosttune.machine.live.child import run
from hosttune.machine.live.files import LiveFiles
from hosttune.machine.own_files import PROPERTIES, OwnFiles, runtime_drop_ins
from hosttune.machine.ports import CPUS, MEMORY_NODES, UNLIMITED, Unit
from hosttune.machine.unit_sources import UnitSources

DEADLINE_SECONDS = 20

_SYSTEMCTL = ("systemctl", "--no-pager", "--no-ask-password")
_SHOWN = (
    *("LoadState", "ActiveState", "ControlGroup", "NextElapseUSecRealtime", "CPUAffinity"),
    *("Slice", "NUMAPolicy", "NUMAMask", *dict.fromkeys([*PROPERTIES.values(), *IO_PROPERTIES])),
)
_EMPTIED = "# hosttune has released this setting. The file goes at the next boot.\n"


class Systemd:
    @property
    def available(self) -> bool:
        return os.path.isdir("/run/systemd/system")

    def list(self, with_scopes: bool = False) -> Sequence[str]:
        types = "--type=service,slice,scope" if with_scopes else "--type=service,slice"
        table = systemctl("list-units", "--all", types, "--plain", "--no-legend")
        return [line.split()[0] for line in table.splitlines() if line.strip()]

    def show(self, names: Sequence[str]) -> Mapping[str, Unit]:
        return {
            name: Unit(
                id=values.get("Id", name),
                load_state=values.get("LoadState", "not-found"),
                active_state=values.get("ActiveState", "inactive"),
                cgroup=values.get("ControlGroup", ""),
                cpus=CpuSet.parse_or_empty(values.get(PROPERTIES[CPUS])),
                memory_nodes=CpuSet.parse_or_empty(values.get(PROPERTIES[MEMORY_NODES])),
                next_run=values.get("NextElapseUSecRealtime", "").replace("n/a", ""),
                affinity=CpuSet.parse_or_empty(values.get("CPUAffinity")),
                slice="" if values.get("ControlGroup") else values.get("Slice", ""),
                memory_max=parse_size(values.get("MemoryMax", "")) % UNLIMITED,  # none is 0 here
                numa_mask=_numa_mask(values),
                swap_max=parse_size(values.get("MemorySwapMax", "")),
                memory_reserved=parse_size(values.get("MemoryMin", "0")),
                disk_limits=tuple(
                    f"{key}={line}"
                    for key in IO_PROPERTIES
                    for line in values.get(key, "").splitlines()
                ),
            )
            for name, values in properties(names, _SHOWN).items()
        }

    def pin(self, name: str, setting: str, value: CpuSet) -> None:
        systemctl("set-property", "--runtime", "--", name, f"{PROPERTIES[setting]}={value}")

    def limit_memory(self, name: str, sizes: Mapping[str, int]) -> None:
        lines = (f"{PROPERTIES[setting]}={for_systemd(size)}" for setting, size in sizes.items())
        systemctl("set-property", "--runtime", "--", name, *lines)

    def limit_disks(self, name: str, setting: str, rates: Mapping[str, int]) -> None:
        lines = (disk_line(setting, disk, rate) for disk, rate in rates.items())
        systemctl("set-property", "--runtime", "--", name, *lines)

    def drop_override(self, name: str, setting: str) -> None:
        own = OwnFiles(LiveFiles())
        for path in filter(os.path.exists, runtime_drop_ins(name, setting)):
            try:
                _empty(path, own.hidden_drop_in(name, setting))
            except OSError as error:
                fix = "run this with sudo, or run `hosttune install` to update the services"
                raise Incomplete(f"{path} cannot be emptied: {error.strerror}", fix) from None

    def with_own_pins(self) -> Sequence[str]:
        return UnitSources(LiveFiles()).services_that_set(("CPUAffinity", "NUMAMask"), self.list)


def properties(units: Sequence[str], names: Sequence[str]) -> dict[str, dict[str, str]]:
    """One `systemctl show`, however many units."""
    if not units:
        return {}
    shown = systemctl("show", "--property=" + ",".join(["Id", *names]), "--", *units)
    blocks = shown.strip("\n").split("\n\n")
    if len(blocks) != len(units):
        raise Incomplete(f"systemctl described {len(blocks)} of {len(units)} units")
    return {unit: _values(block) for unit, block in zip(units, blocks, strict=True)}


def _values(block: str) -> dict[str, str]:
    """A limit on disks has a line for each disk."""
    values: dict[str, str] = {}
    for key, _, value in (line.partition("=") for line in block.splitlines()):
        values[key] = f"{values[key]}\n{value}" if key in values and key in IO_PROPERTIES else value
    return values


def _numa_mask(values: Mapping[str, str]) -> CpuSet:
    has_nodes = values.get("NUMAPolicy") in ("bind", "interleave", "preferred")
    return CpuSet.parse_or_empty(values.get("NUMAMask") if has_nodes else "")


def _empty(path: str, hidden: str | None) -> None:
    """systemd asks for a reload once a drop-in is gone or newer, so the name and the time stay."""
    draft, before = f"{path}.new", os.lstat(path)
    with suppress(FileNotFoundError):
        os.unlink(draft)
    if hidden:
        os.symlink(hidden, draft)  # an empty file would go on hiding it
    else:
        with open(draft, "x") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(_EMPTIED)
        os.utime(draft, ns=(before.st_atime_ns, before.st_mtime_ns))
    os.replace(draft, path)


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
        ("IOAccounting", "b", "true"),  # or the kernel counts no disk rates for the job
        ("CollectMode", "s", "inactive-or-failed"),
    )
    words = [word for setting in settings for word in setting]
    _call(["busctl", "call", *manager, *method, scope, "fail", str(len(settings)), *words, "0"])
    return scope


def systemctl(*arguments: str, deadline: float | None = None) -> str:
    return _call([*_SYSTEMCTL, *arguments], deadline)


def _call(command: Sequence[str], deadline: float | None = None) -> str:
    program, deadline = command[0], deadline or DEADLINE_SECONDS
    # systemctl reports its own exit on NOTIFY_SOCKET, which is the daemon's to use.
    environment = {name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"}
    try:
        child = run(command, environment, deadline)
    except OSError as error:
        raise Incomplete(f"{program} cannot be run: {error.strerror}") from None
    if child.status is None:
        raise NoAnswer(f"{program} did not answer within {deadline:g} s")
    if child.status:
        reason = " ".join(child.errors.decode(errors="replace").split())
        raise Incomplete(f"{program}: {reason or 'failed'}")
    return child.output.decode(errors="replace")

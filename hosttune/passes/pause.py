"""Pauses: files that every pass honours, and that a reboot ends."""

import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

from hosttune.errors import Incomplete, quoted
from hosttune.kinds import ALL_KINDS
from hosttune.machine.ports import RUN_FOLDER, STATE_FOLDER, Machine, boot_id
from hosttune.machine.processes import process_start
from hosttune.quantities import format_duration
from hosttune.records import dump_document, from_json, parse_document, to_json

VERSION = 1
LARGEST_BYTES = 1 << 20

OPERATOR_PATH = f"{RUN_FOLDER}/pause.json"
# Stands in while /run is full or read-only, or the next pass would undo a revert.
SPARE_PATH = f"{STATE_FOLDER}/pause.json"
SWEEP_PATH = f"{RUN_FOLDER}/sweep.json"

PAUSE, REVERT, SWEEP = "pause", "revert", "sweep"

_EVERY_KIND = tuple(sorted(ALL_KINDS))


@dataclass(frozen=True)
class Pause:
    command: str = PAUSE
    until: float = 0.0  # 0: no end of its own
    skipped: tuple[str, ...] = ()  # kinds that are left as they are
    released: tuple[str, ...] = ()  # kinds that are lifted
    pid: int = 0  # a sweep's process; the pause ends when that does
    process_start: str = ""
    booted_at: float = 0.0  # if the boot time reads otherwise later, someone has set the clock
    boot: str = ""
    damage: str = ""  # why its file cannot be read. It may have been a pause of everything

    def describe(self, now: float) -> str:
        if self.damage:
            return "paused: the pause file is damaged, so passes leave the host alone"
        if self.command == REVERT:
            return "paused: reverted, until `hosttune resume` or a reboot"
        if self.command == SWEEP:
            return f"paused: a sweep (process {self.pid}) has {', '.join(self.skipped)}"
        end = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(self.until))
        released = f", with {', '.join(self.released)} released" if self.released else ""
        return f"paused until {end} ({format_duration(self.until - now)} from now){released}"


def active_pauses(machine: Machine) -> list[Pause]:
    operator, sweep = _read(machine, SPARE_PATH), _read(machine, SWEEP_PATH)
    if not operator or operator.boot not in ("", boot_id(machine.files)):
        operator = _read(machine, OPERATOR_PATH)
    # A sweep's pause ends with its process, and a damaged one names none.
    pauses = [operator, sweep if sweep and sweep.pid else None]
    return [pause for pause in pauses if pause and _holds(machine, pause)]


def skipped_kinds(pauses: Iterable[Pause]) -> frozenset[str]:
    return frozenset(kind for pause in pauses for kind in pause.skipped)


def released_kinds(pauses: Iterable[Pause]) -> frozenset[str]:
    return frozenset(kind for pause in pauses for kind in pause.released)


def is_reverted(pauses: Iterable[Pause]) -> bool:
    return any(pause.command == REVERT for pause in pauses)


def operator_pause(machine: Machine, seconds: int, released: Collection[str]) -> Pause:
    return Pause(
        until=machine.clock.now() + seconds,
        skipped=() if released else _EVERY_KIND,
        released=tuple(sorted(released)),
        booted_at=machine.clock.booted_at(),
    )


def revert_pause() -> Pause:
    return Pause(REVERT, released=_EVERY_KIND)


def sweep_pause(machine: Machine, kind: str, pid: int) -> Pause:
    return Pause(SWEEP, skipped=(kind,), pid=pid, process_start=process_start(machine.files, pid))


def write_pause(machine: Machine, pause: Pause) -> None:
    """An operator's pause replaces the last one."""
    state = machine.state
    if pause.command == SWEEP:
        state.write(SWEEP_PATH, _dump(pause))
        return
    try:
        state.write(OPERATOR_PATH, _dump(pause))
    except Incomplete as error:
        try:
            state.write(SPARE_PATH, _dump(replace(pause, boot=boot_id(machine.files))))
        except Incomplete as second:
            raise Incomplete(f"{error}, and {second}") from None
    else:
        with suppress(Incomplete):  # one from an earlier boot counts for nothing
            state.remove(SPARE_PATH)


def remove_pause(machine: Machine) -> None:
    machine.state.remove(OPERATOR_PATH)
    machine.state.remove(SPARE_PATH)


def _dump(pause: Pause) -> bytes:
    return dump_document(VERSION, {"pause": to_json(pause)})


def _read(machine: Machine, path: str) -> Pause | None:
    try:
        data = machine.state.read(path)
        return None if data is None else _by_todays_clock(machine, _parse(data))
    except (Incomplete, ValueError) as error:
        damage = f"{path} is damaged ({error}); `hosttune resume` removes it"
        return Pause(skipped=_EVERY_KIND, damage=damage)


def _parse(data: bytes) -> Pause:
    document = parse_document(data, VERSION, LARGEST_BYTES)
    pause = replace(from_json(Pause, document.get("pause")), damage="")
    # The file lists the kinds that its writer knew. "Everything" includes those added since.
    if pause.command == REVERT:
        return replace(pause, released=_EVERY_KIND)
    if pause.command == PAUSE:
        if pause.until <= 0:
            raise ValueError("it has no end")
        return pause if pause.released else replace(pause, skipped=_EVERY_KIND)
    if pause.command != SWEEP:
        raise ValueError(f"{quoted(pause.command)} is not a command that pauses")
    return pause


def _by_todays_clock(machine: Machine, pause: Pause) -> Pause:
    """A pause lasts as long as was asked, however the clock is set meanwhile."""
    if not (pause.until and pause.booted_at and (booted_at := machine.clock.booted_at())):
        return pause
    step = booted_at - pause.booted_at
    # Two readings of an untouched clock differ by a little too.
    return replace(pause, until=max(pause.until + step, 1)) if abs(step) > 1 else pause


def _holds(machine: Machine, pause: Pause) -> bool:
    if pause.pid:
        return process_start(machine.files, pause.pid) == pause.process_start != ""
    return not pause.until or machine.clock.now() < pause.until

"""The emergency exits. They work from the ledger, and read the config only if that is lost."""

from contextlib import ExitStack, suppress

from hosttune.change import Remark
from hosttune.engine.apply import Pass
from hosttune.engine.metrics import METRICS_PATH, publish
from hosttune.engine.pause import (
    Pause,
    active_pauses,
    released_kinds,
    remove_pause,
    revert_pause,
    write_pause,
)
from hosttune.engine.report import STATE, Log, Report
from hosttune.engine.store import Store
from hosttune.engine.survey import Request
from hosttune.errors import Incomplete, NeedsRoot
from hosttune.machine.ports import Machine

_STOP_THE_UNITS = "`systemctl stop hosttune.timer hosttune-daemon` stops them"


def begin_pause(machine: Machine, pause: Pause, config_path: str, log: Log) -> Report:
    """Replaces any earlier pause, and releases the kinds that this one names."""
    troubles = []
    try:
        # Before the lock, so that passes which are waiting for it already find the pause.
        write_pause(machine, pause)
    except Incomplete as error:
        troubles.append(f"the pause is not stored ({error}), so passes go on; {_STOP_THE_UNITS}")
    with ExitStack() as stack:
        troubles += _lock_if_possible(machine, stack)
        report = _release(machine, pause, config_path, log)
    report.failures += (Remark(STATE, trouble) for trouble in troubles)
    return report


def end_pause(machine: Machine) -> bool:
    """False if there was none."""
    with machine.state.lock():
        was_paused = any(not pause.pid for pause in active_pauses(machine))
        remove_pause(machine)
        with suppress(Incomplete):  # the next pass reports a full disk
            publish(machine, Store(machine).ledger, active_pauses(machine))
        return was_paused


def release_everything(machine: Machine, config_path: str, log: Log) -> Report:
    """A revert that leaves no pause behind, for a host where no unit will run another pass."""
    with ExitStack() as stack:
        troubles = _lock_if_possible(machine, stack)
        report = _release(machine, revert_pause(), config_path, log)
        with suppress(Incomplete):
            machine.state.remove(METRICS_PATH)
            remove_pause(machine)
    report.failures += (Remark(STATE, trouble) for trouble in troubles)
    return report


def _release(machine: Machine, pause: Pause, config_path: str, log: Log) -> Report:
    request = Request(config_path, released_kinds([pause]), releases=True)
    return Pass(machine, request, log, pause).run()


def _lock_if_possible(machine: Machine, stack: ExitStack) -> list[str]:
    """A pass that hangs, or a broken /run, is just when an operator needs the way out."""
    try:
        stack.enter_context(machine.state.lock())
    except NeedsRoot:
        raise
    except Incomplete as error:
        return [f"this ran without the lock, so a pass under way may undo it: {error}"]
    return []

"""The emergency exits. They work from the ledger, and read the config only if that is lost."""

from contextlib import ExitStack, suppress

from hosttune.change import Remark
from hosttune.engine.history import record_act
from hosttune.engine.results import STATE
from hosttune.engine.store import Store
from hosttune.errors import Incomplete, Log, NeedsRoot, Refused
from hosttune.kinds import ALL_KINDS, FOLLOWING_KINDS, TENANT_KINDS
from hosttune.machine.ports import Machine
from hosttune.passes.accepted import last_accepted
from hosttune.passes.apply import Pass
from hosttune.passes.metrics import METRICS_PATH, publish
from hosttune.passes.pause import (
    Pause,
    active_pauses,
    is_reverted,
    remove_pause,
    revert_pause,
    write_pause,
)
from hosttune.passes.report import Report
from hosttune.passes.request import Request

_STOP_THE_UNITS = "`systemctl stop hosttune.timer hosttune-daemon` stops them"


def begin_pause(machine: Machine, pause: Pause, config_path: str, log: Log) -> Report:
    """Replaces any earlier pause, and releases the kinds that this one names.

    A pause does not end a revert. The report's first pause is the one that holds.
    """
    pause = next((each for each in active_pauses(machine) if is_reverted([each])), pause)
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


def end_pause(machine: Machine, config_path: str, log: Log) -> Report | None:
    """Puts the config back at once. None if there was no pause."""
    with machine.state.lock():
        was_paused = any(not pause.pid for pause in active_pauses(machine))
        remove_pause(machine)
        if not was_paused:
            return None
        record_act(machine, log, "resumed")
        with suppress(Incomplete):  # the pass reports a full disk
            publish(machine, Store(machine).ledger, active_pauses(machine))
        try:
            report = Pass(machine, Request(config_path, falls_back=True), log).run()
        except Refused as refusal:  # the pause has ended all the same, so this is no exit 2
            report = Report(active_pauses(machine), machine.clock.now())
            report.failures += (Remark(STATE, f"nothing is set: {p}") for p in refusal.problems)
        return report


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
    kinds = frozenset(pause.released)
    request = Request(config_path, kinds, releases=True)
    if kinds & TENANT_KINDS and kinds != ALL_KINDS:
        # The shield must let the released tenants out, and needs the lanes to keep the rest in.
        source = last_accepted(machine, config_path)
        request = Request(config_path, kinds | FOLLOWING_KINDS, releases=not source, source=source)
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

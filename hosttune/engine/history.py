"""Writes the history. Nothing here can fail a pass."""

from collections.abc import Sequence
from dataclasses import replace

from hosttune.config.model import Config
from hosttune.engine.journal_fields import Event, to_fields
from hosttune.engine.results import Line, Results
from hosttune.errors import Incomplete, Level, Log, printable
from hosttune.ledger import Actor, Ledger
from hosttune.machine.ports import Machine


def record_act(
    machine: Machine, log: Log, text: str, cause: str = "", level: Level = Level.NOTICE
) -> None:
    """Logs what a command did to hosttune itself, such as a pause, and puts it in the history."""
    _record(machine, log, level, text, Event(text, cause=cause))


def record_event(machine: Machine, log: Log, level: Level, event: Event) -> None:
    """Logs what has happened to a tenant, such as a kill, and puts it in the history."""
    _record(machine, log, level, event.text, event)


def record_changes(
    machine: Machine, log: Log, level: Level, text: str, lines: Sequence[Line], results: Results
) -> None:
    """Logs the one line for changes that were made, and puts each of them in the history."""
    if len(lines) == 1:
        _record(machine, log, level, text, _event(lines[0], results))
        return
    for line in lines:
        fields = _fields(machine, replace(_event(line, results), summary=text))
        _send(machine, log, Level.NOTICE, "", fields)
    log_note(machine, log, level, text)


def _event(line: Line, results: Results) -> Event:
    change = line.change
    return Event(
        text=str(replace(line, change=replace(change, by=None))),
        config_hash=results.config_hash or "",
        kind=change.key.kind,
        target=line.target,
        setting=change.key.setting,
        lane=change.lane,
        old=change.old,
        new=change.new,
        cause=change.cause,
        phase=change.phase.name.lower(),
        result=line.result.value if line.result else "",
        writer=change.by or Actor(),
    )


def keep_config(
    machine: Machine, log: Log, config: Config, ledger: Ledger, results: Results
) -> None:
    """Every pass tries again until it works, and only one that changed something complains."""
    try:
        machine.configs.keep(config.source, results.time)
        ledger.header = replace(ledger.header, kept=config.digest)
    except Incomplete as error:
        if results.lines:
            results.notes.append(f"warning: no copy of this config is kept yet: {error}")
            log(Level.WARNING, results.notes[-1])


def log_note(machine: Machine, log: Log, level: Level, text: str) -> None:
    """In a unit it takes the same way as the changes, or it could overtake the one it is about."""
    if machine.journal.runner.logs_to_journal:
        _send(machine, log, level, text, {})
    else:
        log(level, text)


def _record(machine: Machine, log: Log, level: Level, message: str, event: Event) -> None:
    runner, fields = machine.journal.runner, _fields(machine, event)
    if runner.logs_to_journal and level > Level.NOTICE:
        # The units have journald drop what is below a notice. journalctl does not show an entry
        # that lacks a message, so this keeps the history whole and the log quiet.
        _send(machine, log, Level.NOTICE, "", fields)
        log(level, message)
    else:
        _send(machine, log, level, message, fields)


def _fields(machine: Machine, event: Event) -> dict[str, str]:
    runner = machine.journal.runner
    return to_fields(replace(event, command=runner.command, runner=runner.actor))


def _send(machine: Machine, log: Log, level: Level, message: str, fields: dict[str, str]) -> None:
    """Logs the message too, unless that would put it in the journal twice."""
    runner = machine.journal.runner
    fields = fields | {"SYSLOG_IDENTIFIER": "hosttune", "PRIORITY": str(level.value)}
    if message:
        fields["MESSAGE"] = printable(message)
    if runner.logs_to_journal and runner.actor.unit:
        # journald cannot tell the unit of a process that has ended. `journalctl -u` reads this too.
        fields["OBJECT_SYSTEMD_UNIT"] = runner.actor.unit
    try:
        is_logged = machine.journal.send(fields) and runner.logs_to_journal
    except Incomplete as error:
        log(Level.WARNING, f"warning: {error}, so `hosttune history` will have a gap")
        is_logged = False
    if message and not is_logged:
        log(level, message)

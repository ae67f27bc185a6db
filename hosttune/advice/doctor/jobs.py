"""Units and cron jobs that set a cap or a GPU power limit, or pin containers."""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

from hosttune.advice.doctor.exam import Exam
from hosttune.advice.doctor.findings import Answers, Finding, edit, sudo, systemctl
from hosttune.advice.doctor.rivals import RIVAL_UNITS
from hosttune.advice.doctor.scripts import CAP, CONTAINER_PIN, POWER_LIMIT, Write, WriteFinder
from hosttune.errors import Incomplete
from hosttune.install.unit_files import UNITS
from hosttune.machine import cron
from hosttune.machine.host import UnitState
from hosttune.machine.unit_sources import (
    Directive,
    as_shell,
    in_force,
    is_command,
    optional_path,
    values_of,
    words_of,
)

_DOES = {
    CAP: "sets a frequency cap",
    POWER_LIMIT: "sets a GPU power limit",
    CONTAINER_PIN: "pins containers",
}
_TRIGGERS = (".timer", ".path", ".socket")
_WHY = "each time it runs it undoes the config, and the next pass undoes it in turn"


def rival_unit(exam: Exam) -> Answers:
    sources, reader = exam.sources, WriteFinder(exam.host)
    if not (managed := _keys_in_config(exam)):
        return
    services = {name for name in exam.machine.units.list() if name.endswith(".service")}
    found: dict[str, tuple[list[Write], list[Directive]]] = {}
    for name in sorted((services | sources.wanted_services()) - {*UNITS} - RIVAL_UNITS):
        try:
            directives = in_force(sources.directives(name))
        except Incomplete as error:
            yield error
            continue
        if writes := [s for s in _set_by_unit(reader, name, directives) if s.key in managed]:
            found[name] = writes, [*filter(is_command, directives)]
    states = {**exam.host.states([*found])}
    starters = {starter for state in states.values() for starter in state.started_by}
    states |= exam.host.states(sorted(starters - states.keys()))
    for name, (writes, commands) in found.items():
        if (triggers := _what_starts(name, states)) is not None:
            yield _unit_finding(name, triggers, writes, commands)
    yield from reader.unread


def _unit_finding(
    name: str, triggers: list[str], writes: list[Write], commands: list[Directive]
) -> Finding:
    first = _first_of_each(writes, _DOES)
    started = f", started by {', '.join(triggers)}," if triggers else ""
    saw = f"{name}{started} {_describe(first)}"
    # Suggest disabling a unit only if it does nothing else, since it could be a real service.
    if _does_nothing_else(commands, writes):
        command = systemctl("disable --now", *triggers, name)
        fix = f"{_advice_to_move(first)}, and switch the unit off"
        return Finding(name, saw, _WHY, fix, command, reloads=True)
    paths = [*dict.fromkeys(write.path for write in first)]
    reloads = any(directive.path in paths for directive in commands)
    steps = [*map(edit, paths), *([systemctl("daemon-reload")] if reloads else [])]
    fix = f"{_advice_to_move(first)}, and take it out of the unit's work"
    return Finding(name, saw, _WHY, fix, " && ".join(steps), reloads)


def _does_nothing_else(commands: list[Directive], writes: list[Write]) -> bool:
    # The line that pins a container may also be the one that starts it.
    lines = {(write.path, write.line) for write in writes if write.key != CONTAINER_PIN}
    return all((d.path, d.line) in lines and not re.search("[;&]", d.value) for d in commands)


def _what_starts(name: str, states: Mapping[str, UnitState]) -> list[str] | None:
    """The timers, paths and sockets that start the unit, or None if nothing runs it at all."""
    state = states[name]
    live = [each for each in state.started_by if states[each].active or states[each].enabled]
    triggers = [each for each in live if each.endswith(_TRIGGERS)]
    return triggers if live or state.active or state.enabled else None


def _set_by_unit(reader: WriteFinder, name: str, directives: list[Directive]) -> Iterator[Write]:
    folder = optional_path("".join(values_of("WorkingDirectory", directives)[-1:])) or "/"
    paths = map(optional_path, values_of("EnvironmentFile", directives))
    inline = map(_as_shell_variables, values_of("Environment", directives))
    variables = "\n".join([*inline, *(reader.read(path) or "" for path in paths)])
    for directive in filter(is_command, directives):
        for write in reader.writes(as_shell(name, directive.value), variables, folder):
            if not reader.allows(directive.path, directive.line):
                yield _with_location(write, directive.path, directive.line)


def _as_shell_variables(environment: str) -> str:
    pairs = (word.partition("=") for word in words_of(environment))
    return "\n".join(f'{name}="{value}"' for name, _, value in pairs)


def rival_cron(exam: Exam) -> Answers:
    host = exam.host
    reader = WriteFinder(host)
    if not (managed := _keys_in_config(exam)):
        return
    tables = {cron.SYSTEM_TABLE: ""}
    for folder in (cron.SYSTEM_TABLES, *cron.USER_TABLES):
        try:
            for path in cron.files_in(host, folder):
                tables[path] = posixpath.basename(path) if folder in cron.USER_TABLES else ""
        except Incomplete as error:
            yield error
    for path, user in tables.items():
        for job in cron.jobs(reader.read(path) or "", names_user=not user):
            found = (
                _with_location(s, path, job.line) for s in reader.writes(job.command, job.variables)
            )
            if (writes := _first_of_each(found, managed)) and not reader.allows(path, job.line):
                command = sudo("crontab", "-u", user, "-e") if user else edit(path)
                yield _cron_finding(f"{path}:{job.line}", writes, command)
    for path in (path for folder in cron.SCRIPT_FOLDERS for path in reader.parts(folder)):
        if writes := _first_of_each(reader.writes(shlex.quote(path)), managed):
            yield _cron_finding(path, writes, edit(path))
    yield from reader.unread


def _cron_finding(job: str, writes: list[Write], command: str) -> Finding:
    fix = f"{_advice_to_move(writes)}, and take it out of the job"
    return Finding(job, f"the cron job {job} {_describe(writes)}", _WHY, fix, command)


def _keys_in_config(exam: Exam) -> set[str]:
    """A job that sets only what the config leaves alone is no rival."""
    is_set = {
        CAP: exam.sets_caps,
        POWER_LIMIT: exam.sets_power_limits,
        CONTAINER_PIN: exam.names_containers,
    }
    return {key for key in is_set if is_set[key]}


def _with_location(write: Write, path: str, line: int) -> Write:
    return write if write.path else replace(write, path=path, line=line)


def _first_of_each(writes: Iterable[Write], managed: Collection[str]) -> list[Write]:
    first: dict[str, Write] = {}
    for write in writes:
        if write.key in managed:
            first.setdefault(write.key, write)
    return [*first.values()]


def _describe(writes: list[Write]) -> str:
    return " and ".join(f"{_DOES[w.key]} ({w.how}, at {w.path}:{w.line})" for w in writes)


def _advice_to_move(writes: list[Write]) -> str:
    keys = " and ".join(f"`{write.key}`" for write in writes)
    return f"move that to the config's {keys} with `hosttune edit`"

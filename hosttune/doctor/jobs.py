"""Units and cron jobs that set a cap or a GPU power limit."""

import posixpath
import re
import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping

from hosttune.doctor.exam import Exam
from hosttune.doctor.rivals import RIVAL_UNITS
from hosttune.errors import Incomplete
from hosttune.findings import Answers, Finding, edit, sudo, systemctl
from hosttune.install.unit_files import UNITS
from hosttune.lint.setters import Limit, ScriptReader, Setter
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

_NOUNS = {Limit.CAP: "a frequency cap", Limit.POWER_LIMIT: "a GPU power limit"}
_KEYS = {Limit.CAP: "`max_frequency`", Limit.POWER_LIMIT: "`power_limit`"}
_TRIGGERS = (".timer", ".path", ".socket")
_WHY = "each time it runs it undoes the config, and the next pass undoes it in turn"


def rival_unit(exam: Exam) -> Answers:
    sources, reader = exam.sources, ScriptReader(exam.host)
    if not (managed := _limits_in_config(exam)):
        return
    services = {name for name in exam.machine.units.list() if name.endswith(".service")}
    found: dict[str, tuple[list[Setter], list[Directive]]] = {}
    for name in sorted((services | sources.wanted_services()) - {*UNITS} - RIVAL_UNITS):
        try:
            directives = in_force(sources.directives(name))
        except Incomplete as error:
            yield error
            continue
        if setters := [s for s in _set_by_unit(reader, name, directives) if s.limit in managed]:
            found[name] = setters, [*filter(is_command, directives)]
    states = {**exam.host.states([*found])}
    starters = {starter for state in states.values() for starter in state.started_by}
    states |= exam.host.states(sorted(starters - states.keys()))
    for name, (setters, commands) in found.items():
        if (triggers := _what_starts(name, states)) is not None:
            yield _unit_finding(name, triggers, setters, commands)
    yield from reader.unread


def _unit_finding(
    name: str, triggers: list[str], setters: list[Setter], commands: list[Directive]
) -> Finding:
    first = _first_of_each(setters, _KEYS)
    started = f", started by {', '.join(triggers)}," if triggers else ""
    saw = f"{name}{started} {_describe(first)}"
    # Suggest disabling a unit only if it does nothing else, since it could be a real service.
    if {(d.path, d.line) for d in commands} <= {(s.path, s.line) for s in setters} and not any(
        re.search("[;&]", directive.value) for directive in commands
    ):
        command = systemctl("disable --now", *triggers, name)
        return Finding(
            name, saw, _WHY, f"{_advice_to_move(first)}, and switch the unit off", command, True
        )
    paths = [*dict.fromkeys(setter.path for setter in first)]
    reloads = any(directive.path in paths for directive in commands)
    steps = [*map(edit, paths), *([systemctl("daemon-reload")] if reloads else [])]
    fix = f"{_advice_to_move(first)}, and take it out of the unit's work"
    return Finding(name, saw, _WHY, fix, " && ".join(steps), reloads)


def _what_starts(name: str, states: Mapping[str, UnitState]) -> list[str] | None:
    """The timers, paths and sockets that start the unit, or None if nothing runs it at all."""
    state = states[name]
    live = [each for each in state.started_by if states[each].active or states[each].enabled]
    triggers = [each for each in live if each.endswith(_TRIGGERS)]
    return triggers if live or state.active or state.enabled else None


def _set_by_unit(reader: ScriptReader, name: str, directives: list[Directive]) -> Iterator[Setter]:
    folder = optional_path("".join(values_of("WorkingDirectory", directives)[-1:])) or "/"
    paths = map(optional_path, values_of("EnvironmentFile", directives))
    inline = map(_as_shell_variables, values_of("Environment", directives))
    variables = "\n".join([*inline, *(reader.read(path) or "" for path in paths)])
    for directive in filter(is_command, directives):
        for setter in reader.setters(as_shell(name, directive.value), variables, folder):
            if not reader.allows(directive.path, directive.line):
                yield _with_location(setter, directive.path, directive.line)


def _as_shell_variables(environment: str) -> str:
    pairs = (word.partition("=") for word in words_of(environment))
    return "\n".join(f'{name}="{value}"' for name, _, value in pairs)


def rival_cron(exam: Exam) -> Answers:
    host = exam.host
    reader = ScriptReader(host)
    if not (managed := _limits_in_config(exam)):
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
                _with_location(s, path, job.line)
                for s in reader.setters(job.command, job.variables)
            )
            if (setters := _first_of_each(found, managed)) and not reader.allows(path, job.line):
                command = sudo("crontab", "-u", user, "-e") if user else edit(path)
                yield _cron_finding(f"{path}:{job.line}", setters, command)
    for path in (path for folder in cron.SCRIPT_FOLDERS for path in reader.parts(folder)):
        if setters := _first_of_each(reader.setters(shlex.quote(path)), managed):
            yield _cron_finding(path, setters, edit(path))
    yield from reader.unread


def _cron_finding(job: str, setters: list[Setter], command: str) -> Finding:
    fix = f"{_advice_to_move(setters)}, and take it out of the job"
    return Finding(job, f"the cron job {job} {_describe(setters)}", _WHY, fix, command)


def _limits_in_config(exam: Exam) -> set[Limit]:
    """The limits that the config sets. A job that sets any other limit is no rival."""
    wanted = {Limit.CAP: exam.sets_caps, Limit.POWER_LIMIT: exam.sets_power_limits}
    return {limit for limit, is_set in wanted.items() if is_set}


def _with_location(setter: Setter, path: str, line: int) -> Setter:
    return setter if setter.path else setter._replace(path=path, line=line)


def _first_of_each(setters: Iterable[Setter], managed: Collection[Limit]) -> list[Setter]:
    first: dict[Limit, Setter] = {}
    for setter in setters:
        if setter.limit in managed:
            first.setdefault(setter.limit, setter)
    return [*first.values()]


def _describe(setters: list[Setter]) -> str:
    return "sets " + " and ".join(
        f"{_NOUNS[s.limit]} ({s.how}, at {s.path}:{s.line})" for s in setters
    )


def _advice_to_move(setters: list[Setter]) -> str:
    return f"keep the value in the config's {' and '.join(_KEYS[s.limit] for s in setters)}"

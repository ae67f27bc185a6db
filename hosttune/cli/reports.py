"""A pass's report, as the commands that run one print it."""

import sys
from collections.abc import Mapping

from hosttune.cli.output import log, log_problems, print_json
from hosttune.engine import fights
from hosttune.engine.results import Line
from hosttune.errors import Exit, Level, Refused
from hosttune.install.installed import rival_config_warning
from hosttune.ledger import Actor, Ledger
from hosttune.machine.ports import Machine
from hosttune.passes.accepted import STANDS_IN
from hosttune.passes.pause import Pause
from hosttune.passes.report import Report


def finish(report: Report, output: str, code: Exit, more: Mapping[str, object] = {}) -> Exit:
    for error in report.errors:
        log(Level.ERROR, f"error: {error}")
    if output == "json":
        fields = {
            "exit_code": int(code),
            "changes": [_change(line) for line in report.lines],
            "failures": report.errors,
            "notes": report.notes,
            "pauses": [pause_json(pause) for pause in report.pauses],
        }
        print_json(report.config_hash, {**fields, **more})
    return code


def warn_of_other_config(machine: Machine, config_path: str, report: Report) -> None:
    if warning := rival_config_warning(machine, config_path):
        report.notes.append(warning)
        log(Level.WARNING, warning)


def warn_of_refusal(report: Report) -> None:
    for problem in report.refusal.problems[:1] if report.refusal else ():
        report.notes.append(f"warning: the config is refused ({problem}); {STANDS_IN}")
        log(Level.WARNING, report.notes[-1])


def log_refusal(refusal: Refused | None, output: str) -> None:
    """For a command whose text shows the refusal too, so a terminal is not given it twice."""
    if refusal and (output == "json" or not sys.stdout.isatty()):
        log_problems(refusal.problems)


def refusal_json(refusal: Refused | None) -> dict[str, object]:
    return {"refusal": [str(problem) for problem in refusal.problems] if refusal else []}


def finish_apply(report: Report, output: str) -> Exit:
    for pause in pause_lines(report):
        log(Level.INFO, pause)
    return finish(report, output, report.apply_exit)


def pause_lines(report: Report) -> list[str]:
    return [pause.describe(report.time) for pause in report.pauses]


def pause_json(pause: Pause) -> dict[str, object]:
    return {
        "command": pause.command,
        "until": pause.until or None,
        "skipped": pause.skipped,
        "released": pause.released,
    }


def actor_json(actor: Actor) -> dict[str, object]:
    return {name: getattr(actor, name) or None for name in ("command", "pid", "unit", "user")}


def by_json(actor: Actor) -> dict[str, object]:
    return {"by": actor_json(actor), "by_note": actor.note or None}


def fights_json(ledger: Ledger, now: float) -> list[dict[str, object]]:
    return [
        {**vars(fight), "lane": fight.lane or None, **by_json(fight.by or Actor())}
        for fight in fights.under_way(ledger, now)
    ]


def _change(line: Line) -> dict[str, object]:
    change = line.change
    return {
        "kind": change.key.kind,
        "target": line.target,
        "setting": change.key.setting,
        "lane": change.lane or None,
        "old": change.old,
        "new": change.new,
        "cause": change.cause,
        "phase": change.phase.name.lower(),
        "result": line.result.value if line.result else "planned",
        "detail": line.detail or None,
        **(by_json(change.by) if change.by else {}),
    }

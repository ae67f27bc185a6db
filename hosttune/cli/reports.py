"""A pass's report, as the commands that run one print it."""

from collections.abc import Mapping

from hosttune.cli.output import log, print_json
from hosttune.engine import fights
from hosttune.engine.pause import Pause
from hosttune.engine.report import Line, Report
from hosttune.errors import Exit, Level
from hosttune.ledger import Actor, Ledger
from hosttune.machine.ports import Machine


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
    from hosttune.install.installed import rival_config_warning

    if warning := rival_config_warning(machine, config_path):
        report.notes.append(warning)
        log(Level.WARNING, warning)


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
        {**fight._asdict(), "lane": fight.lane or None, **by_json(fight.by or Actor())}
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

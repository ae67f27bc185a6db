from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import click

from hosttune.advice.doctor.checks import FOUND, PASSED, SKIPPED, UNREAD, Result, run_checks
from hosttune.advice.doctor.exam import Exam
from hosttune.advice.doctor.own_commands import with_safe_edit
from hosttune.cli.options import config_option, format_option, machine_option, open_machine
from hosttune.cli.output import log, print_json, say
from hosttune.cli.reports import log_refusal, refusal_json
from hosttune.errors import Exit, Level
from hosttune.machine.live.host import LiveHost
from hosttune.passes.accepted import STANDS_IN, or_last_accepted

_STATUS_WORDS = {PASSED: "passed", FOUND: "with findings", SKIPPED: "skipped", UNREAD: "unread"}


@click.command("doctor")
@config_option
@machine_option
@format_option()
def command(config_path: str, machine_path: str | None, output: str) -> Exit:
    """Find what defeats or undoes the config on this host. Reads only.

    Exits 1 for findings, 2 for a bad config, 3 if something cannot be read.
    """
    host = LiveHost() if machine_path is None else None
    machine = open_machine(machine_path)
    exam, refusal = or_last_accepted(
        machine, config_path, partial(Exam, machine, host, config_path)
    )
    log_refusal(refusal, output)
    results = [
        replace(result, findings=[with_safe_edit(exam, each) for each in result.findings])
        for result in run_checks(exam)
    ]
    errors = _checks_by(results, lambda result: result.errors)
    has_findings = any(result.findings for result in results)
    code = Exit.INCOMPLETE if errors else Exit.FINDINGS if has_findings else Exit.OK
    code = Exit.REFUSED if refusal else code
    if output == "json":
        fields = {"exit_code": int(code), **refusal_json(refusal), **_as_json(results)}
        print_json(exam.config.digest, fields)
    else:
        if refusal:
            for line in (*(f"refused: {problem}" for problem in refusal.problems), STANDS_IN, ""):
                say(line)
        _print_text(results)
    for error, checks in errors.items():
        log(Level.ERROR, f"error: {error} ({', '.join(checks)})")
    return code


def _print_text(results: Sequence[Result]) -> None:
    for result in results:
        for finding in result.findings:
            say(f"{result.check}: {finding.saw}")
            say(f"  why: {finding.why}")
            say(f"  fix: {finding.fix}")
            say(f"  run: {finding.command}")
            say()
    for note in (note for result in results for note in result.notes):
        say(f"note: {note}")
    skips = _checks_by(results, lambda r: [r.skipped] if r.skipped and r.status != UNREAD else [])
    for reason, checks in skips.items():
        say(f"skipped {', '.join(checks)}: {reason}")
    counts = Counter(result.status for result in results)
    tally = (f"{counts[status]} {word}" for status, word in _STATUS_WORDS.items() if counts[status])
    say(f"{len(results)} checks: {', '.join(tally)}")


def _checks_by(
    results: Sequence[Result], messages: Callable[[Result], Iterable[str]]
) -> dict[str, list[str]]:
    """One cause, such as a stopped Docker, is said once."""
    checks: dict[str, list[str]] = {}
    for result in results:
        for message in messages(result):
            checks.setdefault(message, []).append(result.check)
    return checks


def _as_json(results: Sequence[Result]) -> dict[str, object]:
    return {
        "findings": [
            {
                "check": result.check,
                "subject": finding.subject,
                "saw": finding.saw,
                "why": finding.why,
                "fix": finding.fix,
                "command": finding.command,
            }
            for result in results
            for finding in result.findings
        ],
        "notes": [note for result in results for note in result.notes],
        "checks": [
            {
                "id": result.check,
                "status": result.status,
                "reason": result.skipped or None,
                "errors": result.errors,
            }
            for result in results
        ],
    }

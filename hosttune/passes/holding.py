"""Whether the targets are being held, for the commands that only read."""

from collections.abc import Iterator
from contextlib import suppress

from hosttune.change import DRIFT, LOAN, TARGET, Remark
from hosttune.engine.results import STATE
from hosttune.errors import Incomplete, Problem
from hosttune.kinds import LOANS
from hosttune.machine.ports import Machine
from hosttune.passes.loans import lent_now
from hosttune.passes.pause import released_kinds
from hosttune.passes.report import Report
from hosttune.passes.request import Surveyed
from hosttune.policy.steps import Inputs
from hosttune.targets import lines
from hosttune.targets.choices import Choices, read_choices

DAEMON_UNIT = "hosttune-daemon.service"


def drop_steps(machine: Machine, found: Surveyed) -> None:
    """A step that the daemon is writing at this moment is no difference from the config."""
    if not (found.inputs and found.inputs.config.slowing):
        return
    choices, failures = read_choices(machine), found.survey.context.ledger.failures
    if choices.author.is_current(machine):
        causes = (TARGET,) if choices.chosen == found.inputs.chosen else (TARGET, DRIFT)
        for setting in found.survey.settings:
            if setting.kind in found.inputs.config.slowed_kinds and not failures.get(setting.kind):
                setting.plan.changes = [c for c in setting.plan.changes if c.cause not in causes]


def drop_loans(machine: Machine, found: Surveyed) -> None:
    """Nor is a loan that the daemon is making or ending at this moment."""
    inputs, context = found.inputs, found.survey.context
    if inputs and inputs.config.lends and read_choices(machine).author.is_current(machine):
        is_steady = lent_now(machine, inputs.config, context.topology) == inputs.lent
        causes = (LOAN,) if is_steady else (LOAN, DRIFT)
        for setting in found.survey.settings:
            if not context.ledger.failures.get(setting.kind):
                setting.plan.changes = [c for c in setting.plan.changes if c.cause not in causes]


def why_unwatched(machine: Machine, choices: Choices) -> str:
    """Empty where the daemon is at work, or will take up the config within its period."""
    if choices.author.is_current(machine):
        return ""
    if choices.author.is_there(machine):
        return lines.DAEMON_HANGS
    with suppress(Incomplete):
        units = machine.units.show([DAEMON_UNIT]) if machine.units.available else {}
        if any(u.load_state == "loaded" and u.active_state == "active" for u in units.values()):
            return ""
    return lines.NO_DAEMON


def target_failures(machine: Machine, report: Report) -> list[Remark]:
    kinds = report.kinds - released_kinds(report.pauses)
    problems = unheld(machine, report.inputs, kinds) if report.inputs else ()
    return [Remark(STATE, str(problem)) for problem in problems]


def unheld(machine: Machine, inputs: Inputs, kinds: frozenset[str]) -> Iterator[Problem]:
    watching = [each for each in inputs.config.profiles if each.busy and each.kinds & kinds]
    targets = inputs.targets_through(kinds)
    lenders = [lane.name for lane in inputs.config.lanes if lane.lend and LOANS in kinds]
    if not (targets or watching or lenders):
        return
    choices = read_choices(machine)
    if why := why_unwatched(machine, choices):
        verb = "are" if len(targets) > 1 else "is"
        effects = [f"{', '.join(targets)} {verb} not held"] if targets else []
        effects += (f"profile {each.name} does not switch" for each in watching)
        effects += (f"lane {name} lends nothing" for name in lenders)
        yield Problem(f"{why}, so {' and '.join(effects)}", lines.DAEMON_FIX)
        return
    for name, limit in targets.items():
        reading = choices.readings.get(name)
        if reading and reading.trouble:
            yield lines.unread(name, reading)
        elif reading and reading.is_out_of_reach:
            yield lines.out_of_reach(name, limit, reading)

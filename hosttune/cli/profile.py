import click

from hosttune.cli.options import (
    at_option,
    complete_from_config,
    config_option,
    format_option,
    machine_option,
    open_machine,
)
from hosttune.cli.output import log, print_json, say
from hosttune.cli.reports import finish, warn_of_other_config, warn_of_refusal
from hosttune.config.load import load_config
from hosttune.engine.store import Store
from hosttune.errors import BadValue, Exit, Level, Refused
from hosttune.machine.ports import Machine
from hosttune.passes.by_hand import Switch, switch
from hosttune.passes.inputs import bare_context, require_placed, wanted_on
from hosttune.passes.pause import Pause, active_pauses, is_reverted
from hosttune.policy.steps import Inputs
from hosttune.profiles import lines
from hosttune.profiles.memory import OFF, ON
from hosttune.profiles.moment import Moment
from hosttune.quantities import parse_duration

AUTO = "auto"


def _complete_name(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    return complete_from_config(ctx, typed, lambda config: (each.name for each in config.profiles))


@click.command("profile")
@click.argument("action", type=click.Choice([ON, OFF, AUTO], case_sensitive=False), required=False)
@click.argument("name", required=False, shell_complete=_complete_name)
@click.argument("duration", nargs=-1, metavar="[DURATION]")
@config_option
@machine_option
@at_option
@format_option()
def command(
    action: str | None,
    name: str | None,
    duration: tuple[str, ...],
    config_path: str,
    machine_path: str | None,
    at: float | None,
    output: str,
) -> Exit:
    """List the profiles, with why each is on and the next switch. Or switch one by hand.

    `on NAME` and `off NAME` override its `when` at once, for DURATION (such as 2h) or until a
    reboot. `auto` hands every profile, or the one that is named, back to its `when`.
    """
    if action is None:
        return _list(open_machine(machine_path), config_path, at, output)
    if at is not None:
        raise Refused("--at only shows a moment", "leave it out, or list with `hosttune profile`")
    wish, machine = _wish(action, name, " ".join(duration)), open_machine(machine_path)
    report, moment = switch(machine, config_path, wish, log)
    warn_of_other_config(machine, config_path, report)
    warn_of_refusal(report)
    for pause in report.pauses:
        log(Level.NOTICE, _while_paused(pause, report.time))
    if output == "text":
        _show(moment)
    return finish(report, output, report.apply_exit, lines.as_json(moment))


def _wish(action: str, name: str | None, duration: str) -> Switch:
    if action == AUTO:
        if duration:
            raise Refused("auto takes no duration", "write `profile auto` or `profile auto NAME`")
        return Switch(name, "")
    if name is None:
        raise Refused(f"`profile {action}` needs a name", "`hosttune profile` lists them")
    try:
        return Switch(name, action, parse_duration(duration) if duration else None)
    except BadValue as error:
        raise Refused(error.what, error.fix) from None


def _list(machine: Machine, config_path: str, at: float | None, output: str) -> Exit:
    ledger = Store(machine).ledger
    moment = Moment(machine, load_config(config_path, ledger.header.validated), ledger, at)
    moment.is_reverted = is_reverted(active_pauses(machine))
    require_placed(wanted_on(bare_context(machine, ledger), Inputs(moment.config, moment.on), ()))
    failures = [str(absence.problem) for absence in moment.absent]
    code = Exit.INCOMPLETE if failures else Exit.OK
    if output == "json":
        fields = {"exit_code": int(code), **lines.as_json(moment), "failures": failures}
        print_json(moment.config.digest, fields)
    else:
        _show(moment)
    for pause in active_pauses(machine):
        log(Level.NOTICE, _while_paused(pause, machine.clock.now()))
    for failure in failures:
        log(Level.ERROR, f"error: {failure}")
    return code


def _while_paused(pause: Pause, now: float) -> str:
    heat = ", except that heat still lowers" if pause.skipped else ""
    return f"{pause.describe(now)}; what it covers is switched when it ends{heat}"


def _show(moment: Moment) -> None:
    width = max((len(profile.name) for profile in moment.config.profiles), default=0)
    for each in moment.states:
        name, why = each.profile.name, lines.reason(moment, each)
        say(f"{name:{width}}  {lines.STATES[moment.is_active(name)]:3}  {why}")
    say(f"next switch: {lines.next_switch(moment)}" if width else "the config has no profiles")

"""Profiles in a pass. The rest of the engine sees only the config that they make."""

from typing import TYPE_CHECKING

from hosttune.change import Remark
from hosttune.config.model import Config
from hosttune.config.when import CPU, GPU
from hosttune.engine.report import STATE, Report
from hosttune.errors import Incomplete
from hosttune.kinds import GPUS
from hosttune.ledger import Ledger
from hosttune.machine.ports import Machine
from hosttune.profiles.memory import write_memories
from hosttune.profiles.moment import Moment

if TYPE_CHECKING:
    from hosttune.engine.survey import Request, Survey


def moment_of(machine: Machine, config: Config, ledger: Ledger, request: "Request") -> Moment:
    unread: tuple[str, ...] = ()
    if ledger.has_applied(config.digest):
        if request.container_ids is not None or request.adjust:
            unread = (CPU, GPU)  # a new container is waiting, and heat has a watch of its own
        elif GPUS not in request.kinds and not request.is_daemons:
            unread = (GPU,)  # the early unit runs before the cards' driver has loaded
    return Moment(machine, config, ledger, request.at, unread)


def record_switches(survey: "Survey", report: Report) -> list[str]:
    """Returns a line for each profile that this pass finds switched."""
    moment, ledger = survey.moment, survey.context.ledger
    report.moment, were_on = moment, ledger.header.profiles_on
    try:
        if moment:
            moment.remember()
        else:
            write_memories(survey.machine, {})
    except Incomplete as error:
        report.failures.append(Remark(STATE, f"the profiles' heat is not remembered: {error}"))
    if not moment:
        ledger.header = ledger.header._replace(profiles=(), profiles_on=())
        return []
    names = tuple(profile.name for profile in moment.config.profiles)
    ledger.header = ledger.header._replace(profiles=names)
    if were_on == tuple(moment.on) or not survey.kinds & moment.config.profile_kinds:
        return []
    from hosttune.profiles.lines import switches

    ledger.header = ledger.header._replace(profiles_on=tuple(moment.on))
    return [*switches(moment, were_on)]

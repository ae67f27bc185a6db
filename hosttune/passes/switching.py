"""What a pass remembers and tells of the profiles."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from hosttune.change import PROFILE, Remark
from hosttune.engine.history import record_act
from hosttune.engine.results import STATE
from hosttune.errors import Incomplete, Log
from hosttune.ledger import Ledger
from hosttune.passes.report import Report
from hosttune.passes.request import Surveyed
from hosttune.profiles.lines import state
from hosttune.profiles.memory import write_memories
from hosttune.profiles.moment import Moment


def record_switches(found: Surveyed, ledger: Ledger, report: Report, log: Log) -> None:
    """Tells of each profile that this pass finds switched."""
    _remember(found, report)
    if not (moment := found.moment):
        ledger.header = replace(ledger.header, profiles=(), profiles_on=())
        return
    names = tuple(profile.name for profile in moment.config.profiles)
    ledger.header = replace(ledger.header, profiles=names)
    if found.survey.kinds & moment.config.profile_kinds:
        _switch(ledger, moment.on, moment, report, log)


def record_heat(found: Surveyed, ledger: Ledger, report: Report, log: Log) -> None:
    """Likewise during a pause, in which only the profiles for heat switch."""
    if moment := found.moment:
        _remember(found, report)
        profiles, were_on = moment.config.profiles, ledger.header.profiles_on
        on = [each.name for each in profiles if each.name in (moment.on if each.heat else were_on)]
        _switch(ledger, on, moment, report, log)


def _remember(found: Surveyed, report: Report) -> None:
    report.moment = found.moment
    try:
        if found.moment:
            found.moment.remember()
        else:
            write_memories(found.survey.context.machine, {})
    except Incomplete as error:
        report.failures.append(Remark(STATE, f"the profiles' heat is not remembered: {error}"))


def _switch(ledger: Ledger, on: Sequence[str], moment: Moment, report: Report, log: Log) -> None:
    switched = {*ledger.header.profiles_on} ^ {*on}
    ledger.header = replace(ledger.header, profiles_on=tuple(on))
    if switched:
        tell_of(switched, moment, report, log)


def tell_of(names: Collection[str], moment: Moment, report: Report, log: Log) -> None:
    """Puts where these profiles stand in the log and the history, unless the pass has already."""
    for line in (state(moment, each) for each in moment.states if each.profile.name in names):
        if line not in report.notes:
            report.notes.append(line)
            record_act(moment.machine, log, line, PROFILE)

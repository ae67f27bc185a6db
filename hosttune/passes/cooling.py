"""Heat during a pause: it lowers what it names, and gives that back once it is cool.

What it sets has entries of its own, so the rest of the ledger stays as the pause found it.
"""

from collections.abc import Collection
from copy import copy
from dataclasses import replace

from hosttune.change import PROFILE
from hosttune.config.load import load_config
from hosttune.cpuset import EMPTY
from hosttune.engine.guard import cpus_in_force
from hosttune.engine.survey import Survey
from hosttune.errors import Refused
from hosttune.kinds import LANE_KINDS
from hosttune.layout.resolve import with_cpus
from hosttune.ledger import Ledger
from hosttune.machine.ports import Machine
from hosttune.passes.accepted import last_accepted
from hosttune.passes.inputs import bare_context, chosen_caps, wanted_on
from hosttune.passes.request import Request, Surveyed, moment_of
from hosttune.policy.steps import Inputs


def heat_survey(
    machine: Machine, ledger: Ledger, request: Request, paused: frozenset[str]
) -> Surveyed | None:
    """Of the paused kinds that heat can lower. None where there is no such thing to do."""
    try:
        return _heat_survey(machine, ledger, request, paused)
    except Refused:
        return None


def _heat_survey(
    machine: Machine, ledger: Ledger, request: Request, paused: frozenset[str]
) -> Surveyed | None:
    # An edit waits for the pause to end, or heat could cap CPUs that production has yet to leave.
    source = last_accepted(machine, request.config_path)
    config = load_config(request.config_path, ledger.header.validated, source)
    for_heat = [profile for profile in config.profiles if profile.heat]
    named = paused.intersection(kind for profile in for_heat for kind in profile.kinds)
    named |= paused & config.slowed_kinds
    if not (named := named | {key.kind for key in ledger.cooling}):
        return None
    moment = moment_of(machine, config, ledger, request)
    on, were_on = moment.on if moment else [], ledger.header.profiles_on
    has_switched = any((each.name in on) != (each.name in were_on) for each in for_heat)
    kinds = named if has_switched else named & request.kinds
    context = bare_context(machine, ledger)
    inputs = Inputs(config, on, chosen=chosen_caps(machine, config), is_paused=True)
    layout = wanted_on(context, inputs, kinds)
    if ledger.lanes:  # the tenants are where the last pass left them
        cpus = dict.fromkeys((lane.name for lane in layout.lanes), EMPTY)
        layout = with_cpus(layout, cpus | cpus_in_force(layout, ledger), context.topology)
    of_cards = (absence for absence in layout.absent if not absence.kinds & LANE_KINDS)
    layout = replace(layout, absent=(*of_cards, *(moment.absent if moment else ())))
    own = copy(ledger)
    own.entries, own.lifted = ledger.cooling, {}
    # Against these stamps, a first change is put down to a heat profile, or else to a target.
    hot = {kind for profile in inputs.profiles(for_heat=True) for kind in profile.kinds}
    cool = replace(
        layout, steps={}, switches={k: m for k, m in layout.switches.items() if k not in hot}
    )
    own.applied = {kind: cool.stamp(kind) for kind in named}
    context = replace(context, layout=layout, ledger=own, before_pause=ledger.entries)
    return Surveyed(Survey(context, kinds, named), inputs, moment)


def end_cooling(ledger: Ledger, kinds: Collection[str]) -> None:
    """These kinds are no longer paused, so the ordinary pass takes over what heat has set."""
    for key in [key for key in ledger.cooling if key.kind in kinds]:
        entry, own = ledger.cooling.pop(key), ledger.entries.get(key)
        ledger.entries[key] = replace(own, pending=PROFILE) if own else entry

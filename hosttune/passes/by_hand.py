"""`profile on`, `off` and `auto`: the switch is checked, stored, and applied at once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from hosttune.config.load import load_config
from hosttune.config.model import Config
from hosttune.engine.store import Store
from hosttune.errors import Incomplete, Log, Refused, did_you_mean, listed, quoted
from hosttune.ledger import Ledger
from hosttune.machine.ports import Machine
from hosttune.passes.accepted import or_last_accepted
from hosttune.passes.apply import Pass
from hosttune.passes.inputs import bare_context, wanted_on
from hosttune.passes.judging import judge
from hosttune.passes.pause import is_reverted
from hosttune.passes.report import Report
from hosttune.passes.request import Request
from hosttune.passes.switching import tell_of
from hosttune.policy.steps import Inputs
from hosttune.profiles.memory import ON, Memory, read_memories, write_memories
from hosttune.profiles.moment import Moment


@dataclass(frozen=True)
class Switch:
    name: str | None  # None is every profile
    by_hand: str  # as in a Memory
    seconds: int | None = None


def switch(machine: Machine, config_path: str, wish: Switch, log: Log) -> tuple[Report, Moment]:
    with machine.state.lock():
        ledger, before = Store(machine).ledger, _memories(machine)

        def checked(source: bytes | None) -> tuple[Config, Moment]:
            config = load_config(config_path, ledger.header.validated, source)
            memories = _switched(machine, config, wish, before)
            moment = Moment(machine, config, ledger, memories=memories)
            _require_sound(machine, moment, ledger)
            return config, moment

        # A typo in the file must not keep anyone from switching a profile off.
        falls_back = wish.by_hand != ON
        config, moment = (
            or_last_accepted(machine, config_path, checked)[0] if falls_back else checked(None)
        )
        write_memories(machine, moment.memories)
        request = Request(config_path, config.profile_kinds, falls_back=falls_back)
        report = Pass(machine, request, log).run()
        moment.is_reverted = is_reverted(report.pauses)
        # An override belongs in the history even if the profile stays as it was.
        handed_back = [name for name, memory in before.items() if memory.hand_at(moment.time)]
        tell_of([wish.name] if wish.name else handed_back, report.moment or moment, report, log)
        return report, moment


def _memories(machine: Machine) -> dict[str, Memory]:
    try:
        return read_memories(machine)
    except Incomplete:
        return {}  # the damaged file is replaced


def _switched(
    machine: Machine, config: Config, wish: Switch, before: Mapping[str, Memory]
) -> dict[str, Memory]:
    names = [profile.name for profile in config.profiles]
    if wish.name is not None and wish.name not in names:
        fix = f"the profiles are {listed(names)}" if names else "add it under `profiles`"
        what = f"the config has no profile {quoted(wish.name)}"
        raise Refused(what, did_you_mean(wish.name, names, fix))
    memories = {**before}
    for name in names if wish.name is None else [wish.name]:
        memories[name] = replace(
            memories.get(name, Memory()),
            by_hand=wish.by_hand,
            until=machine.clock.now() + wish.seconds if wish.seconds else 0.0,
            booted_at=machine.clock.booted_at() if wish.seconds else 0.0,
        )
    return memories


def _require_sound(machine: Machine, moment: Moment, ledger: Ledger) -> None:
    """Profiles that never meet by the clock can meet by hand, and then clash."""
    config, context = moment.config, bare_context(machine, ledger)
    standing = {each.problem.place for each in wanted_on(context, Inputs(config), ()).absent}
    layout = wanted_on(context, Inputs(config, moment.on), config.profile_kinds)
    # With its ledger, a setting lets pass whatever a config that once applied asks for.
    strict = replace(context, layout=layout, ledger=Ledger())
    refusals = (p for kind in config.profile_kinds for p in judge(strict, kind).refusals)
    if clashes := [problem for problem in refusals if problem.place not in standing]:
        what = "this would clash with another profile that is on: "
        raise Refused(replace(problem, what=what + problem.what) for problem in clashes)

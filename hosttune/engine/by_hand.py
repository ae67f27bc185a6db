"""`profile on`, `off` and `auto`: the switch is checked, stored, and applied at once."""

from typing import NamedTuple

from hosttune.config.load import load_config
from hosttune.config.model import Config
from hosttune.control import Inquiry, Verdict
from hosttune.engine.apply import Pass
from hosttune.engine.inputs import known_topology, resolve_on, review
from hosttune.engine.report import Log, Report
from hosttune.engine.store import Store
from hosttune.engine.survey import Request
from hosttune.errors import Incomplete, Refused, did_you_mean, listed, quoted
from hosttune.kinds import load_all
from hosttune.layout.model import NOTHING
from hosttune.layout.resolve import Unplaceable
from hosttune.ledger import Ledger
from hosttune.machine.ports import Machine
from hosttune.profiles.memory import Memory, read_memories, write_memories
from hosttune.profiles.moment import Moment


class Switch(NamedTuple):
    name: str | None  # None is every profile
    by_hand: str  # as in a Memory
    seconds: int | None = None


def switch(machine: Machine, config_path: str, wish: Switch, log: Log) -> tuple[Report, Moment]:
    with machine.state.lock():
        ledger = Store(machine).ledger
        config = load_config(config_path, ledger.header.validated)
        moment = Moment(machine, config, ledger, memories=_switched(machine, config, wish))
        _require_sound(machine, config, moment.config, ledger)
        write_memories(machine, moment.memories)
        return Pass(machine, Request(config_path, config.profile_kinds), log).run(), moment


def _switched(machine: Machine, config: Config, wish: Switch) -> dict[str, Memory]:
    names = [profile.name for profile in config.profiles]
    if wish.name is not None and wish.name not in names:
        fix = f"the profiles are {listed(names)}" if names else "add it under `profiles`"
        what = f"the config has no profile {quoted(wish.name)}"
        raise Refused(what, did_you_mean(wish.name, names, fix))
    try:
        memories = read_memories(machine)
    except Incomplete:
        memories = {}  # the damaged file is replaced
    for name in names if wish.name is None else [wish.name]:
        memories[name] = memories.get(name, Memory())._replace(
            by_hand=wish.by_hand,
            until=machine.clock.now() + wish.seconds if wish.seconds else 0.0,
            booted_at=machine.clock.booted_at() if wish.seconds else 0.0,
        )
    return memories


def _require_sound(machine: Machine, plain: Config, switched: Config, ledger: Ledger) -> None:
    """Profiles that never meet by the clock can meet by hand, and then clash."""
    topology, kinds = known_topology(machine, ledger), plain.profile_kinds
    try:
        before = resolve_on(machine, plain, topology, ledger)
        lanes = resolve_on(machine, switched, topology, ledger).lanes
    except Unplaceable:
        before, lanes = NOTHING, ()  # the pass reports it
    inquiry = Inquiry(machine, switched, lanes, topology, ledger)
    if refusals := review(inquiry, kinds).refusals:
        raise Refused(refusals)
    # With its ledger, a kind lets pass whatever a config that once applied asks for.
    strict = Verdict.of(kind.judge(inquiry._replace(ledger=Ledger())) for kind in load_all(kinds))
    standing = {absence.problem.place for absence in before.absent}
    if clashes := [problem for problem in strict.refusals if problem.place not in standing]:
        what = "this would clash with another profile that is on: "
        raise Refused(problem._replace(what=what + problem.what) for problem in clashes)

"""What a command or the daemon asks of a pass, and the survey that this comes to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from hosttune.config.load import load_config
from hosttune.config.model import Config
from hosttune.config.when import CPU, GPU
from hosttune.context import Context
from hosttune.engine.survey import Survey
from hosttune.errors import Refused
from hosttune.kinds import (
    ALL_KINDS,
    BIRTH_KINDS,
    FOLLOWING_KINDS,
    FREQUENCY,
    GPUS,
    LIMITING_KINDS,
    LOANS,
)
from hosttune.layout.model import NOTHING, Layout
from hosttune.ledger import Ledger
from hosttune.machine.ports import Machine
from hosttune.passes.accepted import or_last_accepted
from hosttune.passes.inputs import bare_context, chosen_caps, wanted_on
from hosttune.passes.loans import lent_now
from hosttune.passes.pause import Pause, is_reverted, released_kinds, skipped_kinds
from hosttune.policy.steps import Inputs, Trial, wanted
from hosttune.profiles.moment import Moment

APPLY, DAEMON = "apply", "daemon"


@dataclass(frozen=True)
class Request:
    config_path: str
    kinds: frozenset[str] = ALL_KINDS
    container_ids: frozenset[str] | None = None
    runner: str = APPLY
    trial: Trial | None = None  # a sweep's step, which passes through the sweep's own pause
    docker_enforces: bool = False
    releases: bool = False  # the kinds are released, and the config is read only for a lost ledger
    follows_write: bool = False  # the daemon has heard an outside write to one of these kinds
    is_step: bool = False  # the daemon has chosen other caps for a target, or another loan
    at: float | None = None  # the time that profiles go by, in place of the clock's
    source: bytes | None = None  # stands in for what the file holds now
    falls_back: bool = False  # if the file is refused, the last accepted config is used
    refusal: Refused | None = None  # of the file as it is now, if that is known already

    @property
    def is_daemons(self) -> bool:
        return self.runner == DAEMON


@dataclass(frozen=True)
class Surveyed:
    survey: Survey
    inputs: Inputs | None = None  # None where the config was not read
    moment: Moment | None = None
    refusal: Refused | None = None  # of the file, if `config` is the last accepted one

    @property
    def config(self) -> Config | None:
        return self.inputs.config if self.inputs else None


def surveyed(
    machine: Machine,
    ledger: Ledger,
    request: Request,
    pauses: Sequence[Pause] = (),
    skipped: frozenset[str] = frozenset(),
) -> Surveyed:
    """Raises Refused for a config that is wrong, by itself or on this machine."""
    context = replace(
        bare_context(machine, ledger),
        layout=replace(NOTHING, reverts=is_reverted(pauses)),
        container_ids=request.container_ids,
        docker_enforces=request.docker_enforces,
    )
    owned = ALL_KINDS & {key.kind for key in ledger.entries}
    if request.releases:
        context, kinds = _scope(context, request, pauses, owned)
        return Surveyed(Survey(context, kinds - skipped, owned))

    def of(source: bytes | None) -> Surveyed:
        config = load_config(request.config_path, ledger.header.validated, source)
        moment = None if request.trial else moment_of(machine, config, ledger, request)
        inputs = Inputs(
            config,
            request.trial.profiles_on if request.trial else moment.on if moment else (),
            chosen=chosen_caps(machine, config),
            lent=lent_now(machine, config, context.topology),
            trial=request.trial,
            released=released_kinds(pauses),
            reverts=is_reverted(pauses),
        )
        # The stamps alone say which kinds are due, and so whether the cards must be read.
        stamped = replace(context, layout=wanted(Layout(config.digest), inputs))
        named = owned | config.kinds | (request.trial.patch.kinds if request.trial else set())
        stamped, kinds = _scope(stamped, request, pauses, named)
        layout = wanted_on(stamped, inputs, kinds - skipped, moment.absent if moment else ())
        return Surveyed(
            Survey(replace(stamped, layout=layout), kinds - skipped, named), inputs, moment
        )

    if not request.falls_back:
        return of(request.source)
    found, refusal = or_last_accepted(machine, request.config_path, of, request.refusal)
    return replace(found, refusal=refusal)


def moment_of(machine: Machine, config: Config, ledger: Ledger, request: Request) -> Moment | None:
    unread: tuple[str, ...] = ()
    if ledger.has_applied(config.digest):
        if request.container_ids is not None:
            unread = (CPU, GPU)  # a new container is waiting, and heat has a watch of its own
        elif GPUS not in request.kinds and not request.is_daemons:
            unread = (GPU,)  # a pass that sets no GPU does not wait for one
    return Moment(machine, config, ledger, request.at, unread) if config.profiles else None


def _scope(
    context: Context, request: Request, pauses: Sequence[Pause], named: frozenset[str]
) -> tuple[Context, frozenset[str]]:
    """A pass may have to cover more than was asked for."""
    layout, applied, kinds = context.layout, context.ledger.applied, request.kinds
    stale = {k for k in ALL_KINDS - skipped_kinds(pauses) if applied.get(k) != layout.stamp(k)}
    if request.is_daemons and any(layout.is_edited_since(applied.get(k, "")) for k in stale):
        # Part of an edit would leave the host between two configs.
        return replace(context, container_ids=None), ALL_KINDS
    # Any pass ends a loan that is over, and lends to new jobs. A larger loan needs its caps first.
    if LOANS in named and (FREQUENCY in kinds or not layout.lent or LOANS not in stale):
        kinds |= {LOANS}
    if request.container_ids is not None:
        kinds |= named & LIMITING_KINDS
        # A new container can make a named slice mixed, and that slice must then be widened.
        return context, kinds | BIRTH_KINDS if kinds & named & FOLLOWING_KINDS else kinds
    # A profile has switched, and a slow kind must not wait its turn.
    return context, kinds | stale if request.is_daemons else kinds

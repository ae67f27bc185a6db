"""The reading half of a pass: config, layout, observations, plans."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from hosttune.change import Plan, Remark, Tenant
from hosttune.config.load import in_file_order, load_config
from hosttune.config.model import Config
from hosttune.control import Context, Control, Inquiry
from hosttune.engine.inputs import known_topology, resolve_on, review
from hosttune.engine.pause import Pause, released_kinds, skipped_kinds
from hosttune.errors import Incomplete, NoAnswer, Refused
from hosttune.kinds import (
    ALL_KINDS,
    BIRTH_KINDS,
    FOLLOWING_KINDS,
    LANE_KINDS,
    SLOW_KINDS,
    TABLE,
    TENANT_KINDS,
    load,
)
from hosttune.layout.model import NOTHING, Absence, Layout
from hosttune.layout.resolve import Unplaceable
from hosttune.ledger import Ledger
from hosttune.machine.ports import Machine
from hosttune.topology import Topology

if TYPE_CHECKING:
    from hosttune.profiles.moment import Moment

APPLY, DAEMON = "apply", "daemon"


class Request(NamedTuple):
    config_path: str
    kinds: frozenset[str] = ALL_KINDS
    container_ids: frozenset[str] | None = None
    runner: str = APPLY
    # A sweep's step: edits the config in memory, and passes through the sweep's own pause.
    adjust: Callable[[Config], Config] | None = None
    engine_enforces: bool = False
    releases: bool = False  # the kinds are released, and the config is read only for a lost ledger
    follows_write: bool = False  # the daemon has heard an outside write to one of these kinds
    at: float | None = None  # the time that profiles go by, in place of the clock's

    @property
    def is_daemons(self) -> bool:
        return self.runner == DAEMON


class Survey:
    """Raises Refused for a config that is wrong, by itself or on this machine."""

    def __init__(
        self, machine: Machine, ledger: Ledger, request: Request, pauses: Sequence[Pause]
    ) -> None:
        self.machine = machine
        self.config: Config | None = None
        self.moment: Moment | None = None
        self.kinds = request.kinds
        self.placed = True
        topology, layout = known_topology(machine, ledger), NOTHING
        if not request.releases:
            config = self.config = load_config(request.config_path, ledger.header.validated)
            if config.profiles:
                from hosttune.engine.switching import moment_of

                self.moment = moment_of(machine, config, ledger, request)
                config = self.moment.config
            if request.adjust:
                config = request.adjust(config)._replace(profiles=())
            layout = self._resolve(config, topology, ledger)
            if self.moment and not request.adjust:
                layout = layout._replace(absent=(*layout.absent, *self.moment.absent))
            layout = layout.without(released_kinds(pauses))
        # Only these have anything to set or to release, so no other kind's code is imported.
        self.named_kinds = ALL_KINDS & {key.kind for key in ledger.entries}
        self.named_kinds |= config.kinds if self.config else frozenset()
        now, ids = machine.clock.now(), request.container_ids
        self.context = Context(layout, topology, ledger, now, {}, ids, request.engine_enforces)
        governed = ALL_KINDS - skipped_kinds(pauses)
        stale = {k for k in governed if ledger.applied.get(k) != layout.stamp(k)}
        is_edited = any(not layout.is_same_file(ledger.applied.get(kind, "")) for kind in stale)
        if request.is_daemons and is_edited:
            # Part of an edit would leave the host between two configs.
            self.kinds = ALL_KINDS
            self.context = self.context._replace(container_ids=None)
        elif ids is not None and self.kinds & self.named_kinds & FOLLOWING_KINDS:
            # A new container can make a named slice mixed, and that slice must then be widened.
            self.kinds |= BIRTH_KINDS
        elif ids is None and request.is_daemons:
            self.kinds |= stale  # a profile has switched, and a slow kind must not wait its turn
        self.plans: dict[Control, Plan] = {}

    def _resolve(self, config: Config, topology: Topology, ledger: Ledger) -> Layout:
        try:
            return resolve_on(self.machine, config, topology, ledger)
        except Unplaceable as error:
            self.placed = False
            absent = tuple(Absence(LANE_KINDS, problem) for problem in error.problems)
            return Layout(
                config.digest, sections=config.sections, absent=absent, switches=config.switches
            )
        except Refused as error:
            # So that the operator sees every problem at once.
            more = review(Inquiry(self.machine, config, (), topology, ledger), self.kinds).refusals
            raise Refused(in_file_order([*error.problems, *more])) from None

    def observe(self, skipped: frozenset[str] = frozenset()) -> None:
        self.kinds -= skipped
        controls = self._controls(self.kinds if self.placed else self.kinds - LANE_KINDS)
        # Slow kinds go first, or what was read of the tenants would go stale meanwhile.
        plans = {c: self._look(c) for c in sorted(controls, key=lambda c: c.kind not in SLOW_KINDS)}
        self.plans = {control: plans[control] for control in controls}

    def _controls(self, kinds: frozenset[str]) -> list[Control]:
        names = sorted(kinds & self.named_kinds, key=lambda name: TABLE[name].turn)
        return [c for name in names for c in load(name).controls(self.machine, self.context)]

    def _look(self, control: Control) -> Plan:
        try:
            control.observe()
        except Incomplete as error:
            plan, is_late = Plan(), isinstance(error, NoAnswer)
            plan.failures.append(Remark(control.kind, f"{control.kind}: {error}", is_late=is_late))
            plan.tenants, plan.is_whole = control.remembered_tenants(), False
            return plan
        return control.plan()

    @cached_property
    def _tenant_plans(self) -> dict[Control, Plan]:
        """Of every kind, even one that this pass leaves alone: a write can harm those too."""
        return self.plans | {c: self._look(c) for c in self._controls(TENANT_KINDS - self.kinds)}

    @property
    def tenants(self) -> list[Tenant]:
        return [tenant for plan in self._tenant_plans.values() for tenant in plan.tenants]

    @property
    def unread_kinds(self) -> frozenset[str]:
        return frozenset(control.kind for control, plan in self.plans.items() if not plan.is_whole)

    @property
    def failures(self) -> list[Remark]:
        absent = [
            Remark(min(absence.kinds & self.kinds), str(absence.problem))
            for absence in self.context.layout.absent
            if absence.kinds & self.kinds
        ]
        return absent + [failure for plan in self.plans.values() for failure in plan.failures]

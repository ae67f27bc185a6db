"""The reading half of a pass: config, layout, observations, plans."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from hosttune.change import Plan, Remark, Tenant
from hosttune.config.load import in_file_order, load_config
from hosttune.config.model import Config
from hosttune.controls import CONTROLS
from hosttune.controls.base import Context, Control
from hosttune.controls.containers import last_known
from hosttune.engine.inputs import known_topology, resolve_on
from hosttune.engine.pause import Pause, released_kinds, skipped_kinds
from hosttune.errors import Incomplete, NoAnswer, Refused
from hosttune.layout.gpus import resolve_gpus
from hosttune.layout.model import NOTHING, Absence, Layout
from hosttune.layout.resolve import LANE_KINDS, Unplaceable
from hosttune.ledger import ALL_KINDS, CONTAINERS, GPUS, UNITS, Ledger
from hosttune.machine.ports import Machine
from hosttune.topology import Topology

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


class Survey:
    """Raises Refused for a config that is wrong, by itself or on this machine."""

    def __init__(
        self, machine: Machine, ledger: Ledger, request: Request, pauses: Sequence[Pause]
    ) -> None:
        self.machine = machine
        self.config: Config | None = None
        self.kinds = request.kinds
        self.placed = True
        topology, layout = known_topology(machine, ledger), NOTHING
        if not request.releases:
            config = self.config = load_config(request.config_path, ledger.header.validated)
            config = request.adjust(config) if request.adjust else config
            layout = self._resolve(config, topology, ledger).without(released_kinds(pauses))
        now, ids = machine.clock.now(), request.container_ids
        self.context = Context(layout, topology, ledger, now, ids, request.engine_enforces)
        governed = ALL_KINDS - skipped_kinds(pauses)
        is_edited = any(ledger.applied.get(kind) != layout.digest for kind in governed)
        if request.runner == DAEMON and is_edited:
            # Part of an edit would leave the host between two configs.
            self.kinds = ALL_KINDS
            self.context = self.context._replace(container_ids=None)
        self.plans: dict[Control, Plan] = {}

    def _resolve(self, config: Config, topology: Topology, ledger: Ledger) -> Layout:
        try:
            return resolve_on(self.machine, config, topology, ledger)
        except Unplaceable as error:
            self.placed = False
            absent = tuple(Absence(LANE_KINDS, problem) for problem in error.problems)
            return Layout(config.digest, gpus=config.gpus, absent=absent)
        except Refused as error:
            problems = [*error.problems]
            if config.gpus and GPUS in self.kinds:
                with suppress(Incomplete):
                    problems += resolve_gpus(config.gpus, self.machine.gpus.read()).refusals
            raise Refused(in_file_order(problems)) from None

    def observe(self, skipped: frozenset[str] = frozenset()) -> None:
        self.kinds -= skipped
        kinds = self.kinds if self.placed else self.kinds - LANE_KINDS
        # GPUs go first: they can be slow, and tenants must not go stale meanwhile.
        plans = {
            control: self.look(control)
            for control in sorted(CONTROLS, key=lambda control: control.kind != GPUS)
            if control.kind in kinds
        }
        self.plans = dict(plans[control] for control in CONTROLS if control in plans)

    def look(self, kind: type[Control]) -> tuple[Control, Plan]:
        control = kind(self.machine, self.context)
        try:
            control.observe()
        except Incomplete as error:
            plan = Plan()
            plan.is_whole = False
            is_late = isinstance(error, NoAnswer)
            plan.failures.append(Remark(kind.kind, f"{kind.kind}: {error}", is_late=is_late))
            if kind.kind == CONTAINERS:
                names = dict.fromkeys(
                    key.target for key, _ in self.context.ledger.of_kind(CONTAINERS)
                )
                plan.tenants += last_known(self.machine, self.context, names)
            return control, plan
        return control, control.plan()

    @cached_property
    def tenants(self) -> list[Tenant]:
        """Of every kind, even one that this pass leaves alone: a write can harm those too."""
        others = [c for c in CONTROLS if c.kind in {CONTAINERS, UNITS} - self.kinds]
        plans = [*self.plans.values(), *(self.look(control)[1] for control in others)]
        return [tenant for plan in plans for tenant in plan.tenants]

    @property
    def failures(self) -> list[Remark]:
        absent = [
            Remark(min(absence.kinds & self.kinds), str(absence.problem))
            for absence in self.context.layout.absent
            if absence.kinds & self.kinds
        ]
        return absent + [failure for plan in self.plans.values() for failure in plan.failures]

"""The host at a glance: a preview of a pass, and what a pass has no need to look at."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hosttune.change import Tenant
from hosttune.controls import caps
from hosttune.controls.containers import ContainerPins
from hosttune.controls.gpus import GpuSettings
from hosttune.cpuset import EMPTY, CpuSet
from hosttune.engine.preview import preview
from hosttune.engine.report import Report
from hosttune.engine.survey import Request, Survey
from hosttune.errors import Incomplete
from hosttune.layout.binding import outside_limits
from hosttune.layout.gpus import Wish, resolve_gpus
from hosttune.layout.model import Lane
from hosttune.ledger import UNITS, Ledger
from hosttune.machine.if_present import cards_if_any, containers_if_any
from hosttune.machine.ports import Machine
from hosttune.machine.sysfs import UNCAPPED, read_limits, read_platform
from hosttune.topology import Card, Platform, Topology

IN_PLACE, OUT_OF_PLACE, UNKNOWN = "in place", "out of place", "unknown"

WAITING, RUNNING, STUCK, STOPPED = "waiting", "running", "stuck", "stopped"
NOT_INSTALLED, NO_SYSTEMD = "not installed", "no systemd"

_UNITS = ("hosttune.timer", "hosttune.service", "hosttune-daemon.service")


class Resident(NamedTuple):
    tenant: Tenant
    state: str


class Gpu(NamedTuple):
    card: Card
    wish: Wish

    @property
    def in_place(self) -> bool:
        card, (limit, persistence) = self
        is_right = limit in (None, card.power_limit) and persistence in (None, card.persistence)
        return is_right and not card.error


class OddLimit(NamedTuple):
    """CPUs whose limit is not their lane's."""

    cpus: CpuSet
    limit: int | None
    is_foreign: bool  # something else holds them lower, and a pass would leave that so


class Healers(NamedTuple):
    timer: str
    next_run: str
    daemon: str


class Status(NamedTuple):
    report: Report
    topology: Topology
    ledger: Ledger
    lanes: Sequence[Lane]
    limits: Mapping[int, int]  # by CPU, those that the kernel holds below their top
    residents: Mapping[str, Sequence[Resident]]  # by lane
    unassigned: Sequence[str] | None  # None where containers cannot be listed
    gpus: Sequence[Gpu]
    healers: Healers
    platform: Platform

    def odd_limits(self, lane: Lane) -> list[OddLimit]:
        changing = CpuSet.union(
            line.change.cpus
            for line in self.report.lines
            if line.change.key.setting == caps.SETTING
        )
        cap, groups = lane.max_frequency, dict[tuple[int | None, bool], CpuSet]()
        for policy in (policy for policy in self.topology.policies if policy.cpus & lane.cpus):
            limit, expected = (
                self.limits.get(policy.cpus.lowest),
                policy.settles_on(cap or UNCAPPED),
            )
            reading = limit or policy.settles_on(UNCAPPED)
            if not expected <= reading <= max(expected, cap or 0):
                key = limit, reading < expected and not policy.cpus & changing
                groups[key] = groups.get(key, EMPTY) | (policy.cpus & lane.cpus)
        return [OddLimit(cpus, *key) for key, cpus in groups.items()]


def read_status(machine: Machine, config_path: str) -> Status:
    """What the config does not need and cannot be read becomes a note, never a failure."""
    report, survey = preview(machine, Request(config_path))
    context = survey.context
    limits = read_limits(machine.files, context.topology.policies)
    platform = read_platform(machine.files, context.topology)
    report.notes += outside_limits(context.topology.policies, platform)
    return Status(
        report=report,
        topology=context.topology,
        ledger=context.ledger,
        lanes=context.layout.lanes,
        limits={
            cpu: limits[policy.name]
            for policy in context.topology.policies
            if policy.name in limits
            for cpu in policy.cpus
        },
        residents=_residents(survey),
        unassigned=_unassigned(survey, report.notes),
        gpus=_gpus(survey, report.notes),
        healers=_healers(machine, report.notes),
        platform=platform,
    )


def _residents(survey: Survey) -> dict[str, list[Resident]]:
    lanes = {lane.name: lane for lane in survey.context.layout.lanes}
    residents: dict[str, list[Resident]] = {name: [] for name in lanes}
    plans = survey.plans.values()
    changing = {(c.key.kind, c.key.target) for plan in plans for c in plan.changes}
    for tenant in sorted((t for plan in plans for t in plan.tenants), key=lambda t: t.key):
        lane, (kind, _, name) = lanes.get(tenant.lane), tenant.key
        if not lane or (kind == UNITS and name == lane.slice and not tenant.running):
            continue
        if tenant.in_place or (kind, name) in changing:
            state = IN_PLACE if tenant.in_place else OUT_OF_PLACE
        elif tenant.running:
            # The engine gave no answer, but the ledger knows its cgroup, which anyone can read.
            state = IN_PLACE if tenant.cpus == lane.cpus else OUT_OF_PLACE
        else:
            state = UNKNOWN
        residents[lane.name].append(Resident(tenant, state))
    return residents


def _unassigned(survey: Survey, notes: list[str]) -> list[str] | None:
    for control, plan in survey.plans.items():
        if isinstance(control, ContainerPins) and control.needs_engine:
            return None if plan.failures and not control.listed else sorted(plan.unassigned)
    if not survey.placed:
        return None
    listing, trouble = containers_if_any(survey.machine)
    notes += [f"containers are not shown: {trouble}"] if trouble else []
    return None if listing is None else sorted(item.name for item in listing if item.running)


def _gpus(survey: Survey, notes: list[str]) -> list[Gpu]:
    configs = survey.context.layout.gpus
    control = next(control for control in survey.plans if isinstance(control, GpuSettings))
    if configs or control.owned:
        # A second session would wait for a hung card all over again.
        cards: Sequence[Card] = getattr(control, "cards", ())
    else:
        cards, trouble = cards_if_any(survey.machine)
        notes += [trouble] if trouble else []
    wishes = resolve_gpus(configs, cards).by_card
    return [Gpu(card, wishes.get(card.number, Wish(None, None))) for card in cards]


def _healers(machine: Machine, notes: list[str]) -> Healers:
    if not machine.units.available:
        return Healers(NO_SYSTEMD, "", NO_SYSTEMD)
    try:
        units = machine.units.show(_UNITS)
    except Incomplete as error:
        notes.append(f"the timer cannot be read: {error}")
        return Healers(UNKNOWN, "", UNKNOWN)
    timer, service, daemon = (units[name] for name in _UNITS)
    if timer.load_state == "not-found":
        state = NOT_INSTALLED
    elif timer.active_state != "active":
        state = STOPPED
    elif service.active_state == "activating":
        state = RUNNING  # systemd sets the next run once this one ends
    else:
        state = WAITING if timer.next_run and service.active_state != "active" else STUCK
    daemon_state = RUNNING if daemon.active_state == "active" else STOPPED
    return Healers(
        timer=state,
        next_run=timer.next_run if state == WAITING else "",
        daemon=NOT_INSTALLED if daemon.load_state == "not-found" else daemon_state,
    )

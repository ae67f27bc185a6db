"""The host at a glance: a preview of a pass, and what a pass has no need to look at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from hosttune.advice.status import cache, clocks, gpus, load, loans, shield, targets, unassigned
from hosttune.advice.status.parts import LaneStatus, StatusPart, described
from hosttune.change import Tenant
from hosttune.engine.survey import Survey
from hosttune.errors import Incomplete
from hosttune.kinds import UNITS
from hosttune.layout.model import Lane
from hosttune.ledger import Ledger, Rule
from hosttune.machine.ports import Machine
from hosttune.passes.preview import preview
from hosttune.passes.report import Report
from hosttune.passes.request import Request
from hosttune.topology import Topology

IN_PLACE, OUT_OF_PLACE, UNKNOWN = "in place", "out of place", "unknown"

WAITING, RUNNING, STUCK, STOPPED = "waiting", "running", "stuck", "stopped"
NOT_INSTALLED, NO_SYSTEMD = "not installed", "no systemd"

PARTS = (
    clocks.status,
    described,
    loans.status,
    unassigned.status,
    shield.status,
    cache.status,
    gpus.status,
    load.status,
)
_UNITS = ("hosttune.timer", "hosttune.service", "hosttune-daemon.service")


class Resident(NamedTuple):
    tenant: Tenant
    state: str


@dataclass(frozen=True)
class Healers:
    timer: str
    next_run: str
    daemon: str


@dataclass(frozen=True)
class Status:
    report: Report
    topology: Topology
    ledger: Ledger
    lanes: Sequence[Lane]
    limits: Mapping[int, int]  # by CPU, the clocks that the kernel holds below their top
    residents: Mapping[str, Sequence[Resident]]  # by lane
    parts: Sequence[StatusPart]  # one from each kind of setting
    healers: Healers
    lost_rules: Sequence[tuple[str, Rule]]  # each with its kind

    def parts_of(self, lane: Lane) -> list[LaneStatus]:
        return [part.lanes[lane.name] for part in self.parts if lane.name in part.lanes]


def read_status(machine: Machine, config_path: str, at: float | None = None) -> Status:
    """What the config does not need and cannot be read becomes a note, never a failure."""
    report, survey = preview(machine, Request(config_path, at=at, falls_back=True))
    differences = [line.change for line in report.lines]
    parts = [part(survey, differences) for part in PARTS] + [targets.status(machine, report)]
    report.notes += (note for part in parts for note in part.notes)
    return Status(
        report=report,
        topology=survey.context.topology,
        ledger=survey.context.ledger,
        lanes=survey.context.layout.lanes,
        limits={cpu: limit for part in parts for cpu, limit in part.limits.items()},
        residents=_residents(survey),
        parts=parts,
        healers=_healers(machine, report.notes),
        lost_rules=[
            (setting.kind, rule)
            for setting in survey.settings
            for rule in (setting.plan.rules or {}).values()
            if rule.is_lost
        ],
    )


def _residents(survey: Survey) -> dict[str, list[Resident]]:
    lanes = {lane.name: lane for lane in survey.context.layout.lanes}
    residents: dict[str, list[Resident]] = {name: [] for name in lanes}
    plans = survey.plans
    changing = {(c.key.kind, c.key.target) for plan in plans for c in plan.changes}
    for tenant in sorted((t for plan in plans for t in plan.tenants), key=lambda t: t.key):
        lane, (kind, _, name) = lanes.get(tenant.lane), tenant.key
        # A lane's own slice is no tenant of it, and is worth a row only if it is wrong.
        is_own_slice = lane and kind == UNITS and name in lane.slices
        if not lane or (is_own_slice and (tenant.in_place or not tenant.running)):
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

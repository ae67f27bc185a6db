"""No write may put a tenant in the wrong place. These say which changes must wait."""

from collections.abc import Iterator, Mapping, Sequence

from hosttune.change import DRIFT, Change, Effect, Outcome, Result, Tenant
from hosttune.controls.caps import request_of
from hosttune.cpuset import CpuSet
from hosttune.engine.survey import Survey
from hosttune.errors import listed
from hosttune.ledger import UNITS, Key
from hosttune.machine.cgroups import slice_cgroup
from hosttune.machine.sysfs import read_cap

Reasons = dict[Key, str]


def unsafe_moves(survey: Survey, moves: Sequence[Change]) -> Reasons:
    return _uncapped_moves(survey, moves) | harmful_moves(survey, moves)


def harmful_moves(survey: Survey, moves: Sequence[Change]) -> Reasons:
    """Those that are wrong whatever became of the caps, so that no pass can make them."""
    reasons = {change.key: change.blocked for change in moves if change.blocked}
    named = {unit for lane in survey.context.layout.lanes for unit in lane.units}
    for change in moves:
        kind, _, name = change.key
        is_slice = kind == UNITS and name in named and name.endswith(".slice")
        if is_slice and not change.releases and (reason := _captives(survey, change)):
            # Its memory nodes wait with its CPUs: half a pin is in no lane either.
            for other in moves:
                if other.key[::2] == change.key[::2]:
                    reasons.setdefault(other.key, reason)
    return reasons


def _captives(survey: Survey, pin: Change) -> str:
    """A cgroup gets no more than its parent, so a slice takes other lanes' tenants along."""
    lanes = {lane.name: lane for lane in survey.context.layout.lanes}
    inside, captives = slice_cgroup(pin.key.target) + "/", []
    for tenant in survey.tenants:
        if tenant.lane == pin.lane or not tenant.cgroup.startswith(inside):
            continue
        lane = lanes.get(tenant.lane)
        if not lane or not getattr(lane, pin.key.setting) <= pin.cpus:
            captives.append(tenant)
    if not captives:
        return ""
    owners = " and ".join(dict.fromkeys(tenant.lane for tenant in captives))
    who = f"{listed(tenant.subject for tenant in captives)} of lane {owners}"
    fix = f"take {pin.key.target} out of lane {pin.lane}, or start them in their own lane's slice"
    return f"{who} would be held by {pin.key.target}; {fix}"


def _uncapped_moves(survey: Survey, moves: Sequence[Change]) -> Reasons:
    """Moves from slower cores onto cores that are not capped yet."""
    topology, caps = survey.context.topology, _caps(survey)
    where = {tenant.key: tenant.cpus for plan in survey.plans.values() for tenant in plan.tenants}
    at_risk = [
        change
        for change in moves
        if change.lane in caps
        and change.effect is not Effect.VERIFY
        and where.get(change.key)
        and not topology.online <= where[change.key]
    ]
    if not at_risk:
        return {}
    limits: dict[int, CpuSet] = {}
    for policy in topology.policies:
        limit = read_cap(survey.machine.files, policy.name) or 0
        limits[limit] = limits.get(limit, CpuSet()) | policy.cpus

    def top(cpus: CpuSet) -> int:
        return max((limit for limit, group in limits.items() if group & cpus), default=0)

    return {
        change.key: f"the CPUs of lane {change.lane} are not capped yet"
        for change in at_risk
        if top(change.cpus) > max(caps[change.lane], top(where[change.key]))
    }


def unsafe_lifts(survey: Survey, lifts: Sequence[Change], moves: Sequence[Outcome]) -> Reasons:
    """Lifts under a capped tenant that is still outside its lane."""
    # Undoing someone else's cap takes nothing from a tenant that we gave it.
    lifts = [change for change in lifts if change.cause != DRIFT]
    caps = _caps(survey)
    if not lifts or not caps:
        return {}
    reasons: Reasons = {}
    for tenant, stray in _strays(survey, {outcome.change.key: outcome for outcome in moves}):
        # Where the ledger's lane may be out of date, the tenant could be in any capped lane now.
        cap = caps.get(tenant.lane) or (min(caps.values()) if tenant.is_remembered else 0)
        reason = f"{tenant.subject} of lane {tenant.lane} was not moved off them"
        for change in lifts if cap else ():
            if change.cpus & stray and request_of(change) > cap:
                reasons.setdefault(change.key, reason)
    return reasons


def _strays(survey: Survey, moves: Mapping[Key, Outcome]) -> Iterator[tuple[Tenant, CpuSet]]:
    context = survey.context
    before = context.ledger.lanes.values()
    all_capped = context.topology.online <= CpuSet.union(
        ln.cpus for ln in before if ln.max_frequency
    )
    for tenant in survey.tenants:
        lane, move, cpus = context.layout.lane(tenant.lane), moves.get(tenant.key), tenant.cpus
        if move and move.result in (Result.DONE, Result.GONE):
            continue
        if move:
            cpus |= CpuSet.parse_or_empty(move.settled)
        # One that runs everywhere was never under the caps, unless its lane was the whole machine.
        if all_capped or not context.topology.online <= cpus:
            yield tenant, cpus - lane.cpus if lane else cpus


def _caps(survey: Survey) -> dict[str, int]:
    lanes = survey.context.layout.lanes
    return {lane.name: lane.max_frequency for lane in lanes if lane.max_frequency}

"""No move may leave a capped tenant on an uncapped core. These say which changes must wait."""

from collections.abc import Iterator, Mapping, Sequence

from hosttune.change import DRIFT, Change, Effect, Outcome, Result, Tenant
from hosttune.control import Reasons, Situation
from hosttune.cpuset import CpuSet
from hosttune.ledger import Key
from hosttune.settings.cpufreq.caps import request_of
from hosttune.settings.cpufreq.config import clocks
from hosttune.settings.cpufreq.files import read_cap
from hosttune.settings.cpufreq.model import CAP


def unsafe_moves(situation: Situation, moves: Sequence[Change]) -> Reasons:
    """Moves from slower cores onto cores that are not capped yet."""
    topology, caps = situation.context.topology, _caps(situation)
    where = {
        tenant.key: tenant.cpus for plan in situation.plans.values() for tenant in plan.tenants
    }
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
        limit = read_cap(situation.machine.files, policy.name) or 0
        limits[limit] = limits.get(limit, CpuSet()) | policy.cpus

    def top(cpus: CpuSet) -> int:
        return max((limit for limit, group in limits.items() if group & cpus), default=0)

    return {
        change.key: f"the CPUs of lane {change.lane} are not capped yet"
        for change in at_risk
        if top(change.cpus) > max(caps[change.lane], top(where[change.key]))
    }


def unsafe_lifts(
    situation: Situation, lifts: Sequence[Change], moves: Sequence[Outcome]
) -> Reasons:
    """Lifts under a capped tenant that is still outside its lane."""
    # Undoing someone else's cap takes nothing from a tenant that we gave it.
    lifts = [change for change in lifts if change.key.setting == CAP and change.cause != DRIFT]
    caps = _caps(situation)
    if not lifts or not caps:
        return {}
    reasons: dict[Key, str] = {}
    for tenant, stray in _strays(situation, {outcome.change.key: outcome for outcome in moves}):
        # Where the ledger's lane may be out of date, the tenant could be in any capped lane now.
        cap = caps.get(tenant.lane) or (min(caps.values()) if tenant.is_remembered else 0)
        reason = f"{tenant.subject} of lane {tenant.lane} was not moved off them"
        for change in lifts if cap else ():
            if change.cpus & stray and request_of(change) > cap:
                reasons.setdefault(change.key, reason)
    return reasons


def _strays(situation: Situation, moves: Mapping[Key, Outcome]) -> Iterator[tuple[Tenant, CpuSet]]:
    context = situation.context
    before = context.ledger.lanes.values()
    all_capped = context.topology.online <= CpuSet.union(
        ln.cpus for ln in before if ln.max_frequency
    )
    for tenant in situation.tenants:
        lane, move, cpus = context.layout.lane(tenant.lane), moves.get(tenant.key), tenant.cpus
        if move and move.result in (Result.DONE, Result.GONE):
            continue
        if move:
            cpus |= CpuSet.parse_or_empty(move.settled)
        # One that runs everywhere was never under the caps, unless its lane was the whole machine.
        if all_capped or not context.topology.online <= cpus:
            yield tenant, cpus - lane.cpus if lane else cpus


def _caps(situation: Situation) -> dict[str, int]:
    lanes = situation.context.layout.lanes
    return {lane.name: cap for lane in lanes if (cap := clocks(lane).max_frequency)}

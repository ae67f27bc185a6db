"""CPUs stay in their group for as long as a tenant of a limited lane is stuck on them."""

from collections.abc import Sequence

from hosttune.change import DRIFT, Change, Outcome, Result
from hosttune.control import Reasons, Situation
from hosttune.kinds import CACHE
from hosttune.ledger import Key
from hosttune.settings.cache.config import is_limited


def unsafe_lifts(
    situation: Situation, changes: Sequence[Change], outcomes: Sequence[Outcome]
) -> Reasons:
    layout, online = situation.context.layout, situation.context.topology.online
    lifts = [c for c in changes if c.key.kind == CACHE and c.cpus and c.cause != DRIFT]
    if not lifts or not any(map(is_limited, layout.lanes)):
        return {}
    moved = {o.change.key for o in outcomes if o.result in (Result.DONE, Result.GONE)}
    reasons: dict[Key, str] = {}
    for tenant in situation.tenants:
        lane = layout.lane(tenant.lane)
        # The ledger's lane may be out of date, so such a tenant could be in any lane now.
        may_be_limited = tenant.is_remembered or (lane and is_limited(lane))
        # One that runs everywhere was never under the ceilings.
        if not may_be_limited or tenant.key in moved or online <= tenant.cpus:
            continue
        stray = tenant.cpus - lane.cpus if lane else tenant.cpus
        for change in lifts:
            if change.cpus & stray:
                reason = f"{tenant.subject} of lane {tenant.lane} was not moved off them"
                reasons.setdefault(change.key, reason)
    return reasons

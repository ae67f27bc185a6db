"""A slice that has become mixed must not be widened before its other children are pinned."""

from collections.abc import Sequence

from hosttune.change import Change
from hosttune.control import Reasons, Situation
from hosttune.kinds import SHIELD, UNITS
from hosttune.tenants.units import Units


def early_widenings(situation: Situation, changes: Sequence[Change]) -> Reasons:
    releases = [change for change in changes if change.key.kind == UNITS and change.releases]
    shields = [plan for control, plan in situation.plans.items() if control.kind == SHIELD]
    is_released = SHIELD in situation.context.layout.released
    if not releases or is_released or (shields and shields[0].is_whole):
        return {}
    mixed = Units.shared(situation.machine, situation.context).mixed
    reason = f"it holds tenants of several lanes, which only a pass with {SHIELD} can pin apart"
    return {change.key: reason for change in releases if change.key.target in mixed}

"""Keeps the text within the size that hosttune accepts for a config."""

from hosttune.config.document import MOST_NODES
from hosttune.config.load import LARGEST_BYTES
from hosttune.errors import Incomplete
from hosttune.init.draft import Draft
from hosttune.init.host import Host
from hosttune.init.text import config_text

# This much is left free for the lines that the operator will add.
ROOM_BYTES = 16 << 10
# These are the most YAML nodes that each can take. A label rule is a mapping, a key and a value. A
# lane has a name, a mapping, and its keys with their values.
_NODES_PER_TENANT, _NODES_PER_LANE = 3, 16
_LIMITS = f"A config holds at most {LARGEST_BYTES >> 20} MiB and {MOST_NODES:,} YAML nodes"


def fitting_text(draft: Draft, host: Host) -> str:
    """The config's text, shortened if it would be too large to load.

    The comments beside tenants are dropped first. If that is not enough, the longest lists are cut,
    and a warning says so.
    """
    if _fits(draft, text := config_text(draft, host)):
        return text
    for lane in draft.lanes:
        lane.rules, lane.units = dict.fromkeys(lane.rules, ""), dict.fromkeys(lane.units, "")
    whole = {lane: len(lane.rules) + len(lane.units) for lane in draft.lanes}
    warnings, most = draft.warnings, max(whole.values())
    while not _fits(draft, text := config_text(draft, host)):
        if not most:
            raise Incomplete(f"the lanes alone are too many. {_LIMITS}", "write a config by hand")
        most = most * 2 // 3
        for lane in draft.lanes:
            lane.units = dict([*lane.units.items()][:most])
            lane.rules = dict([*lane.rules.items()][: most - len(lane.units)])
        draft.warnings = warnings + [
            f"{_LIMITS}, so lane {lane.name} lists only {most:,} of its {count:,} rules and units. "
            "The others are left out, and stay where they are. Name containers with a glob or "
            "`other_containers: true`, and start services in the lane's slice."
            for lane, count in whole.items()
            if count > most
        ]
    return text


def _fits(draft: Draft, text: str) -> bool:
    nodes = sum(
        _NODES_PER_LANE + _NODES_PER_TENANT * (len(lane.rules) + len(lane.units))
        for lane in draft.lanes
    )
    return len(text.encode()) <= LARGEST_BYTES - ROOM_BYTES and nodes <= MOST_NODES * 0.99

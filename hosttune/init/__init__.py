"""`hosttune init`: reads a machine, drafts lanes, places tenants, and writes a first config."""

from typing import NamedTuple

from hosttune.init.caps import adopt_caps
from hosttune.init.fitting import fitting_text
from hosttune.init.host import read_host
from hosttune.init.lane_finder import LaneFinder
from hosttune.init.lanes import draft_lanes
from hosttune.init.rules import place_containers
from hosttune.init.units import place_units
from hosttune.machine.ports import Machine


class FirstConfig(NamedTuple):
    text: str
    # The text holds these too, but it cuts short the warnings about single tenants.
    warnings: list[str]


def first_config(machine: Machine) -> FirstConfig:
    host = read_host(machine)
    draft = draft_lanes(host)
    finder = LaneFinder(draft)
    place_containers(finder, host)
    place_units(finder, host)
    adopt_caps(draft, host)
    text = fitting_text(draft, host)
    return FirstConfig(text, [*draft.warnings, *draft.tenant_warnings])

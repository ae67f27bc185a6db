"""A first config for a machine: what it has, lanes that fit it, rules, caps, and the text."""

from typing import NamedTuple

from hosttune.init.caps import adopt_caps
from hosttune.init.fitting import fitting_text
from hosttune.init.host import read_host
from hosttune.init.lanes import draft_lanes
from hosttune.init.rules import place_containers
from hosttune.init.seating import Seating
from hosttune.init.units import place_units
from hosttune.machine.ports import Machine


class FirstConfig(NamedTuple):
    text: str
    warnings: list[str]  # the text has them too, but only the first of those about single tenants


def first_config(machine: Machine) -> FirstConfig:
    host = read_host(machine)
    draft = draft_lanes(host)
    seating = Seating(draft)
    place_containers(seating, host)
    place_units(seating, host)
    adopt_caps(draft, host)
    text = fitting_text(draft, host)
    return FirstConfig(text, [*draft.warnings, *draft.tenant_warnings])

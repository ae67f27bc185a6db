"""A first config for a machine: what it has, lanes that fit it, rules, caps, and the text."""

from typing import NamedTuple

from hosttune.advice.init.caps import adopt_caps
from hosttune.advice.init.fitting import fitting_text
from hosttune.advice.init.host import read_host
from hosttune.advice.init.lanes import draft_lanes
from hosttune.advice.init.rules import place_containers
from hosttune.advice.init.seating import Seating
from hosttune.advice.init.units import place_units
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

"""`hosttune init`: reads a machine, drafts lanes, places tenants, and writes a first config."""

from dataclasses import dataclass

from hosttune.advice.init.caps import adopt_caps
from hosttune.advice.init.host import read_host
from hosttune.advice.init.lanes import draft_lanes
from hosttune.advice.init.placement import LaneFinder, place_units, propose_services
from hosttune.advice.init.rules import RuleWriter
from hosttune.advice.init.text import config_text
from hosttune.machine.ports import Machine


@dataclass(frozen=True)
class FirstConfig:
    text: str
    # The text holds these too, but it cuts short the warnings about single tenants.
    warnings: list[str]


def first_config(machine: Machine) -> FirstConfig:
    host = read_host(machine)
    draft = draft_lanes(host)
    finder = LaneFinder(draft)
    RuleWriter(finder, host).write_rules()
    place_units(finder, host)
    propose_services(finder, host)
    adopt_caps(draft, host)
    text = config_text(draft, host)
    return FirstConfig(text, [*draft.warnings, *draft.tenant_warnings])

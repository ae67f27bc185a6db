"""A lane's cpufreq keys: what they hold, and how they are read from the text that was typed."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from hosttune.config import values
from hosttune.config.build import Builder
from hosttune.config.document import Node
from hosttune.config.model import LaneConfig
from hosttune.errors import BadValue, quoted
from hosttune.kinds import FREQUENCY
from hosttune.layout.model import Lane
from hosttune.quantities import format_frequency, parse_frequency
from hosttune.settings.cpufreq.model import CAP, FLOOR
from hosttune.topology import Policy

BOOST = "boost"


class Clocks(NamedTuple):
    """A lane's keys of this kind. None leaves a setting alone."""

    max_frequency: int | None = None  # in kHz
    governor: str | None = None
    energy_preference: str | None = None
    boost: bool | None = None
    min_frequency: int | None = None

    @property
    def floor(self) -> int | None:
        """Where a profile leaves the floor above the cap, the cap wins."""
        floor, cap = self.min_frequency, self.max_frequency
        return min(floor, cap) if floor and cap else floor

    @property
    def sets_modes(self) -> bool:
        return bool(self.governor or self.energy_preference)

    def boosted(self, policy: Policy) -> Policy:
        """The policy as it is once its boost switch follows this lane."""
        is_switched = self.boost is not None and policy.boost is not None
        return policy._replace(boost=self.boost) if is_switched else policy


UNSET = Clocks()


def clocks(lane: Lane | LaneConfig | None) -> Clocks:
    own: Clocks = lane.settings.get(FREQUENCY, UNSET) if lane else UNSET
    return own


def with_clocks(lane: LaneConfig, own: Clocks) -> LaneConfig:
    return lane._replace(settings={**lane.settings, FREQUENCY: own})


def read_clocks(reader: Builder, fields: Mapping[str, Node]) -> Clocks:
    own = Clocks(
        max_frequency=reader.value(fields.get(CAP), _frequency),
        min_frequency=reader.value(fields.get(FLOOR), _frequency),
        governor=reader.value(fields.get("governor"), _governor),
        energy_preference=reader.value(fields.get("energy_preference"), _energy_preference),
        boost=reader.value(fields.get("boost"), _boost),
    )
    if own.floor and own.floor != own.min_frequency:
        what = f"the floor is above the cap of {format_frequency(own.floor)}"
        reader.refuse(fields[FLOOR].place, what, f"lower it, or raise {CAP}")
    return own


def _frequency(text: str) -> int | None:
    return None if text.lower() == "none" else parse_frequency(text)


def _boost(text: str) -> bool | None:
    try:
        return None if text.lower() == "none" else values.boolean(text)
    except BadValue as error:
        raise BadValue(error.what, "write true, false or none") from None


def _governor(text: str) -> str | None:
    if not re.fullmatch("[a-z0-9_-]{1,32}", text.lower()):
        raise BadValue(f"{quoted(text)} is not a name", "write, say, performance")
    return None if text.lower() == "none" else text.lower()


def _energy_preference(text: str) -> str | None:
    if text.lower() == "default":
        what = "default reads back under another name, so it cannot be checked"
        raise BadValue(what, "name the preference, such as balance_performance")
    return _governor(text)

"""A lane's cpufreq keys, from the text that was typed."""

import re
from collections.abc import Mapping

from hosttune.config.build import Builder
from hosttune.config.document import Node
from hosttune.errors import BadValue, quoted
from hosttune.quantities import parse_frequency
from hosttune.settings.cpufreq.model import Clocks


def read_clocks(reader: Builder, fields: Mapping[str, Node]) -> Clocks:
    return Clocks(
        max_frequency=reader.value(fields.get("max_frequency"), _cap),
        governor=reader.value(fields.get("governor"), _governor),
        energy_preference=reader.value(fields.get("energy_preference"), _energy_preference),
    )


def _cap(text: str) -> int | None:
    return None if text.lower() == "none" else parse_frequency(text)


def _governor(text: str) -> str:
    if not re.fullmatch("[a-z0-9_-]{1,32}", text.lower()):
        raise BadValue(f"{quoted(text)} is not a name", "write, say, performance")
    return text.lower()


def _energy_preference(text: str) -> str:
    if text.lower() == "default":
        what = "default reads back under another name, so it cannot be checked"
        raise BadValue(what, "name the preference, such as balance_performance")
    return _governor(text)

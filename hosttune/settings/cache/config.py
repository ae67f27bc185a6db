"""The lane keys `max_cache` and `max_bandwidth`."""

from collections.abc import Mapping
from typing import NamedTuple

from hosttune.config.build import Builder
from hosttune.config.document import Node
from hosttune.config.model import LaneConfig
from hosttune.errors import BadValue, quoted
from hosttune.kinds import CACHE
from hosttune.layout.model import Lane
from hosttune.quantities import format_rate, format_share, parse_rate, parse_share

MAX_CACHE, MAX_BANDWIDTH = "max_cache", "max_bandwidth"
NONE = "none"
SLOWEST_RATE, FASTEST_RATE = 125 * 10**6, 10**13

_BANDWIDTH_FIX = "write a percentage on Intel, such as 40%, or a rate on AMD, such as 20 GB/s"


class Limits(NamedTuple):
    """0 is no ceiling. Bandwidth is either a share or a rate."""

    cache: int = 0
    bandwidth_share: int = 0
    bandwidth_rate: int = 0

    def texts(self) -> dict[str, str]:
        """By key, the ceilings that it has."""
        texts = {MAX_CACHE: format_share(self.cache)} if self.cache else {}
        if self.bandwidth_share:
            texts[MAX_BANDWIDTH] = format_share(self.bandwidth_share)
        elif self.bandwidth_rate:
            texts[MAX_BANDWIDTH] = format_rate(self.bandwidth_rate)
        return texts


def limits_of(lane: Lane | LaneConfig) -> Limits:
    limits: Limits = lane.settings.get(CACHE, Limits())
    return limits


def is_limited(lane: Lane | LaneConfig) -> bool:
    return any(limits_of(lane))


def read_limits(reader: Builder, fields: Mapping[str, Node]) -> Limits:
    limits = reader.value(fields.get("max_bandwidth"), _bandwidth) or Limits()
    return limits._replace(cache=reader.value(fields.get("max_cache"), _cache) or 0)


def _cache(text: str) -> int:
    return 0 if text.strip().lower() == NONE else parse_share(text)


def _bandwidth(text: str) -> Limits:
    if text.strip().lower() == NONE:
        return Limits()
    if "%" in text:
        return Limits(bandwidth_share=parse_share(text, _BANDWIDTH_FIX))
    rate = parse_rate(text, _BANDWIDTH_FIX)
    if not SLOWEST_RATE <= rate <= FASTEST_RATE:
        what = f"{quoted(text)} is not between 0.125 GB/s and 10 TB/s"
        raise BadValue(what, "check the number and its unit")
    return Limits(bandwidth_rate=rate)

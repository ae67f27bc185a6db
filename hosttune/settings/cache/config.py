"""The lane keys `max_cache` and `max_bandwidth`."""

from dataclasses import dataclass

from hosttune.config.values import ShareOrRate
from hosttune.layout.model import Lane
from hosttune.quantities import format_rate, format_share

MAX_CACHE, MAX_BANDWIDTH = "max_cache", "max_bandwidth"
NONE = "none"


@dataclass(frozen=True)
class Limits:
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


def limits_of(lane: Lane) -> Limits:
    bandwidth = lane.value(MAX_BANDWIDTH) or ShareOrRate()
    return Limits(lane.value(MAX_CACHE) or 0, bandwidth.share, bandwidth.rate)


def is_limited(lane: Lane) -> bool:
    return limits_of(lane) != Limits()

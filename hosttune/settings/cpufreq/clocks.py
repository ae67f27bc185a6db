"""A lane's cpufreq keys, as one value."""

from dataclasses import dataclass, replace

from hosttune.config.model import BOOST, CAP, FLOOR, HasWants
from hosttune.topology import Policy

GOVERNOR, PREFERENCE = "governor", "energy_preference"
KEYS = (CAP, GOVERNOR, PREFERENCE, BOOST, FLOOR)


@dataclass(frozen=True)
class Clocks:
    """None leaves a setting alone."""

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

    def boosted(self, policy: Policy) -> Policy:
        """The policy as it is once its boost switch follows this lane."""
        is_switched = self.boost is not None and policy.boost is not None
        return replace(policy, boost=self.boost) if is_switched else policy


UNSET = Clocks()


def clocks(lane: HasWants | None) -> Clocks:
    return Clocks(*map(lane.value, KEYS)) if lane else UNSET

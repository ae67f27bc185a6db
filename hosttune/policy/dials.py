"""What the controller may turn: one cap for each entry of `by_slowing`."""

from collections.abc import Mapping
from dataclasses import dataclass

Caps = Mapping[str, float]  # by dial, for those that are turned down; in kHz or milliwatts


@dataclass(frozen=True)
class Work:
    """What a lane or some cards are doing."""

    load: float  # in cores or in cards
    reached: float = 0.0  # the clock or the power that the cap acts on, or 0 if it is unknown
    watts: float = 0.0


@dataclass(frozen=True)
class Dial:
    name: str
    lowest: int
    highest: int  # its own cap, or else the hardware's
    grain: int  # a smaller change is not worth a write
    exponent: float  # its watts go with this power of the cap
    slack: float  # the share by which a cap that binds may lie above what is reached
    steps: tuple[int, ...] = ()  # where the driver has a table
    paused_at: int = 0  # during a pause, no pass raises a cap above where the pause found it

    def is_slowed(self, caps: Caps) -> bool:
        return caps.get(self.name, self.highest) < self.highest

    def has_room(self, caps: Caps) -> bool:
        return min(self.chosen(caps) or self.highest, self.highest) > self.lowest

    def in_effect(self, caps: Caps, work: Work) -> float:
        """Where a fall starts. Lowering a cap that does not bind would change nothing."""
        if not self.is_slowed(caps):
            return min(self.highest, work.reached or self.highest)
        cap = caps[self.name]
        return work.reached if 0 < work.reached < cap * (1 - self.slack) else cap

    def moved(self, caps: Caps, cap: float) -> Caps:
        """At its own cap, it is no longer turned down."""
        cap = min(cap, self.paused_at or cap)
        others = {name: value for name, value in caps.items() if name != self.name}
        return others if cap >= self.highest else others | {self.name: cap}

    def chosen(self, caps: Caps) -> int | None:
        """The value to write."""
        if (cap := caps.get(self.name)) is None:
            return None
        below = [step for step in self.steps if step <= cap]
        rounded = max(below, default=0) if self.steps else int(cap // self.grain * self.grain)
        return max(self.lowest, rounded)

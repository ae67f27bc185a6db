"""Whether slowing a lane cools the CPU at all.

The CPU's sensor follows its hottest spot, so one boosting core of another lane can hold it above
the target. The steps that cooled nothing are then given back.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from hosttune.policy.dials import Caps, Dial, Work

_SMOOTHING_SECONDS = 6
_COOLED_CELSIUS, _WARMED_CELSIUS = 1.5, 2.0  # both are well above the smoothed noise
_GONE_CELSIUS = 4  # after such a fall, the other source may have stopped
# From here a CPU may be holding its own limit, and the reading then hides what slowing does.
_OWN_LIMIT_CELSIUS = 93
_EXCUSE_SECONDS = 900  # after that, the lanes are slowed again to see if it helps now
_SMALLEST_GIFT = 1.15  # the last steps of any fall are too small to show in the reading
_GIFT_BY_SECOND = 0.01


@dataclass(frozen=True)
class Excuse:
    """The lanes are not slowed while things stay as they were here."""

    celsius: float
    load: float
    caps: Caps
    seconds: float = 0.0

    def holds(self, celsius: float, load: float) -> bool:
        is_as_hot = -_GONE_CELSIUS <= celsius - self.celsius <= _WARMED_CELSIUS
        return is_as_hot and load <= 1.5 * self.load + 0.5 and self.seconds < _EXCUSE_SECONDS


@dataclass(frozen=True)
class Blame:
    """Of one spell above the target."""

    useful_caps: Caps  # no lower ones have been seen to cool
    peak: float  # since those were set
    celsius: float
    load: float = 0.0
    excuse: Excuse | None = None

    def after(
        self, caps: Caps, reading: float, work: Mapping[str, Work], seconds: float
    ) -> "Blame":
        weight = seconds / (seconds + _SMOOTHING_SECONDS)
        celsius = self.celsius + weight * (reading - self.celsius)
        load = self.load + weight * (sum(each.load for each in work.values()) - self.load)
        blame = replace(self, celsius=celsius, load=load, peak=max(self.peak, celsius))
        if excuse := self.excuse:
            if not excuse.holds(celsius, load):
                return replace(blame, peak=celsius, excuse=None)
            return replace(blame, excuse=replace(excuse, seconds=excuse.seconds + seconds))
        if celsius < self.peak - _COOLED_CELSIUS:
            return replace(blame, useful_caps=caps, peak=celsius)
        return blame

    def excused(self, caps: Caps) -> "Blame":
        if self.celsius >= _OWN_LIMIT_CELSIUS:
            return self
        return replace(self, excuse=Excuse(self.celsius, self.load, caps))

    def given_back(self, caps: Caps, dials: Sequence[Dial], seconds: float) -> Caps:
        """Step by step, so that a lane which is to blame after all shows it before it runs hot."""
        lowest = self.excuse.caps if self.excuse else {}
        for dial in (dial for dial in reversed(dials) if dial.is_slowed(caps)):
            useful, cap = self.useful_caps.get(dial.name, dial.highest), caps[dial.name]
            if cap < useful and useful > lowest.get(dial.name, cap) * _SMALLEST_GIFT:
                return dial.moved(caps, min(useful, cap * (1 + _GIFT_BY_SECOND * seconds)))
        return caps

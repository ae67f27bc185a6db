"""Whether slowing a lane cools the CPU at all.

The CPU's sensor follows its hottest spot, so one boosting core of another lane can hold it above
the target. The steps that cooled nothing are then given back, and that reading is excused.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from hosttune.policy.dials import Caps, Dial

_SMOOTHING_SECONDS = 4
_COOLED_CELSIUS = 1.5  # well above the smoothed noise
_PROOF_SECONDS = 15  # with nothing left to slow
# From here a CPU may be holding its own limit, and the reading then hides what slowing does.
_OWN_LIMIT_CELSIUS = 93
_SMALLEST_GIFT = 1.15  # the last steps of any fall are too small to show in the reading

_EXCUSE_SECONDS = 1800  # after that, the lanes are slowed again to see if it helps now
_BELOW_CELSIUS, _ABOVE_CELSIUS = 3, 1.5  # around the excused reading
_GIFT_BY_SECOND = 0.015


@dataclass(frozen=True)
class Excuse:
    """Something that may not be slowed has been seen to cause this reading."""

    celsius: float
    load: float  # of the lanes, at the time
    caps: Caps  # the lanes may have these meanwhile
    seconds: float = 0.0

    @property
    def most(self) -> float:
        """The lanes are slowed only for what lies above this."""
        return self.celsius + _ABOVE_CELSIUS

    def covers(self, reading: float) -> bool:
        """A much lower reading shows that the other source has stopped for now."""
        return reading >= self.celsius - _BELOW_CELSIUS

    def after(self, seconds: float, load: float) -> "Excuse | None":
        has_ended = self.seconds >= _EXCUSE_SECONDS or load > 1.5 * self.load + 1
        return None if has_ended else replace(self, seconds=self.seconds + seconds)

    def given_back(self, caps: Caps, dials: Sequence[Dial], seconds: float) -> Caps:
        """Step by step, so that a lane which is to blame after all shows it before it runs hot."""
        for dial in (dial for dial in reversed(dials) if dial.is_slowed(caps)):
            if (cap := caps[dial.name]) < (most := self.caps.get(dial.name, dial.highest)):
                return dial.moved(caps, min(most, cap * (1 + _GIFT_BY_SECOND * seconds)))
        return caps


@dataclass(frozen=True)
class Spell:
    """One stretch of time in which the reading is too high."""

    useful_caps: Caps  # no lower ones have been seen to cool
    peak: float  # since those were set
    celsius: float
    vain_seconds: float = 0.0  # since then too
    stuck_seconds: float = 0.0  # of those, with nothing left to slow

    def after(self, caps: Caps, reading: float, seconds: float, is_stuck: bool) -> "Spell":
        weight = seconds / (seconds + _SMOOTHING_SECONDS)
        celsius = self.celsius + weight * (reading - self.celsius)
        if celsius < self.peak - _COOLED_CELSIUS:
            return Spell(caps, celsius, celsius)
        stuck_seconds = self.stuck_seconds + seconds if is_stuck else 0.0
        peak = max(self.peak, celsius)
        return Spell(self.useful_caps, peak, celsius, self.vain_seconds + seconds, stuck_seconds)

    def excuse(self, caps: Caps, dials: Sequence[Dial], load: float) -> Excuse | None:
        if self.stuck_seconds < _PROOF_SECONDS or self.celsius >= _OWN_LIMIT_CELSIUS:
            return None
        was_in_vain = any(
            self.useful_caps.get(dial.name, dial.highest) > caps[dial.name] * _SMALLEST_GIFT
            for dial in dials
            if dial.is_slowed(caps)
        )
        return Excuse(self.celsius, load, self.useful_caps) if was_in_vain else None

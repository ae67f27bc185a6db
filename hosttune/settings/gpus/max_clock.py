"""The GPU key `max_clock`: a ceiling on an NVIDIA card's core clock, in kHz.

The driver has no call that reads the ceiling. A clock above it shows that it is gone, and a clock
below it shows nothing. So it is set again whenever the card may have lost it.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from hosttune.change import CONFIG, DRIFT, HARDWARE, Change, Effect
from hosttune.errors import Problem
from hosttune.kinds import GPUS
from hosttune.ledger import Entry, Key
from hosttune.machine.ports import MAX_CLOCK, PERSISTENCE
from hosttune.machine.processes import suspends
from hosttune.settings.base import Loss, Metric, Shown
from hosttune.settings.gpus.card_setting import CardSetting, OfCard
from hosttune.topology import NVIDIA, Card

UNLOCKED = 0
STEP = 15_000  # a card has clocks this far apart, and may take the one just above its ceiling


class MaxClocks(CardSetting):
    names, turn, hides_request = (MAX_CLOCK,), 2, True
    shown = Shown("clock", "max_clock_khz", "at most {} (set, not readable)")
    metrics = (Metric("gpu_max_clock_hertz", "The ceiling on a card's core clock.", 1000, "gpu"),)

    def value_of(self, card: Card) -> int:
        """Only hosttune's own lock is known, so even a revert can only reset."""
        own = self.context.before_pause.get(Key(GPUS, MAX_CLOCK, card.identity), Entry())
        ceiling = self.parse(own.settled) or UNLOCKED
        return ceiling if card.clock < ceiling + STEP else UNLOCKED

    def target(self, card: Card) -> OfCard:
        return replace(super().target(card), identity=suspends(self.machine))

    def is_same_target(self, target: OfCard, entry: Entry) -> bool:
        """A lock may also outlast a suspend, and must then still be released."""
        return True

    @classmethod
    def describe(cls, value: int) -> str:
        return f"{value / 1000:g} MHz" if value else "none"

    def holds(self, target: OfCard, value: int) -> bool:
        return value == UNLOCKED or target.card.clock < value + STEP

    def lifted(self, target: OfCard, found: int | None) -> int:
        return UNLOCKED

    def refine(self, change: Change[OfCard, int]) -> Change[OfCard, int]:
        card, cooled = change.target.card, self.context.ledger.cooling.get(change.key)
        before = cooled or change.before  # heat in a pause has entries of its own
        if cooled and cooled.settled == change.entry.wanted and change.effect is Effect.HIDDEN:
            change = replace(change, effect=Effect.NONE)
        # A driver that was loaded again starts without persistence.
        is_reloaded = Key(GPUS, PERSISTENCE, card.identity) in self.context.planned
        is_lost = before and (is_reloaded or before.identity != change.target.identity)
        if before and not is_lost and change.effect is Effect.NONE:
            return change
        last = self.parse(before.wanted) if before else change.target.value
        if change.cause == DRIFT and change.effect is not Effect.VISIBLE:
            change, last = replace(change, cause=HARDWARE), UNLOCKED
        old = card.clock if change.cause == DRIFT else last or UNLOCKED
        return replace(change, old=self.describe(old), effect=Effect.VISIBLE)

    def mismatch(self, change: Change[OfCard, int], after: OfCard) -> str:
        is_held = self.holds(after, change.goal.value)
        return "" if is_held else f"the card still runs at {self.describe(after.card.clock)}"

    @classmethod
    def misfit(cls, asked: object, card: Card) -> Problem | None:
        if card.vendor != NVIDIA:
            what = f"GPU {card.label} does not support {MAX_CLOCK}"
            return Problem(what, "set it only for NVIDIA's cards")
        lowest, highest = card.lowest_clock, card.highest_clock
        if not isinstance(asked, int) or lowest <= asked <= (highest or asked):
            return None
        what = f"{cls.describe(asked)} is outside the range of GPU {card.label}"
        return Problem(what, f"write {cls.describe(lowest)} to {cls.describe(highest)}")

    @classmethod
    def suggestion(cls, cards: Sequence[Card]) -> str:
        if not (highest := min((c.highest_clock for c in cards if c.highest_clock), default=0)):
            return ""
        example = cls.describe(highest * 2 // 3 // 100_000 * 100_000)
        return f"To slow a card below its lowest power limit, add `{MAX_CLOCK}: {example}`."

    def recover(self, loss: Loss) -> Mapping[Key, Entry]:
        """Nothing shows a lock, so every card that the config may have locked is reset."""
        cards = self.possible_values(loss) if loss.is_certain else ()
        keys = (Key(GPUS, MAX_CLOCK, card.identity) for card in cards if card.vendor == NVIDIA)
        return dict.fromkeys(keys, Entry(pending=CONFIG))


SETTINGS = (MaxClocks,)

"""The GPU key `power_limit`, in milliwatts."""

from collections.abc import Mapping
from dataclasses import replace

from hosttune.change import Change, Remark
from hosttune.config.model import Want
from hosttune.config.values import MIN
from hosttune.errors import Problem
from hosttune.kinds import GPUS
from hosttune.layout.model import Layout
from hosttune.ledger import Entry, Key
from hosttune.machine.hwmon_gpus import control_path
from hosttune.machine.ports import POWER_LIMIT
from hosttune.quantities import format_power
from hosttune.settings.base import Loss
from hosttune.settings.gpus.card_setting import CardSetting, KnownCards, OfCard
from hosttune.topology import AMD, INTEL, Card

# For a driver that does not say. Less could round to 0, which to Intel's means no limit.
LOWEST_MILLIWATTS = 1000
HIGHEST_MILLIWATTS = 4_095_000  # more would overflow Intel's register


class PowerLimits(CardSetting):
    names, turn = (POWER_LIMIT,), 1

    def value_of(self, card: Card) -> int:
        return card.power_limit

    @classmethod
    def describe(cls, value: int) -> str:
        return format_power(value) if value else "off"

    @classmethod
    def lack(cls, card: Card) -> Problem | None:
        if POWER_LIMIT not in card.unsupported:
            return None
        what = f"GPU {card.label} does not support a power limit"
        return Problem(what, "set limits only for the cards that do")

    @classmethod
    def misfit(cls, asked: object, card: Card) -> Problem | None:
        if card.is_asleep and (card.vendor, asked) != (INTEL, MIN):
            return None  # it may say once it wakes
        lowest, highest = card.min_limit or LOWEST_MILLIWATTS, card.max_limit or HIGHEST_MILLIWATTS
        if isinstance(asked, int) and not lowest <= asked <= highest:
            what = f"{format_power(asked)} is outside the range of GPU {card.label}"
            return Problem(what, f"write {format_power(lowest)} to {format_power(highest)}")
        if settles_on(card, asked):
            return None
        which = "lowest" if asked == MIN else "default"
        what = f"the driver of GPU {card.label} does not say what its {which} limit is"
        return Problem(what, "write watts for this card")

    @classmethod
    def for_card(cls, want: Want, card: Card) -> Want:
        if (want := super().for_card(want, card)).value is None:
            return want
        limit = settles_on(card, want.value)
        return replace(want, value=limit, is_unknown=limit is None)

    def lifted(self, target: OfCard, found: int | None) -> int | None:
        card = target.card
        limit = 0 if card.vendor == INTEL and found == 0 else card.default_limit or found
        if limit is None and target.wanted is None:
            what = f"GPU {card.label} keeps {self.describe(target.value)} until the next boot"
            self.fail(f"{what}: its driver does not say its default limit")
        return limit

    def mismatch(self, change: Change[OfCard, int], after: OfCard) -> str:
        text = super().mismatch(change, after)
        if text and after.card.vendor == INTEL:
            return f"{text}, since the card keeps to a range that its driver does not show"
        return text

    def finish(self) -> None:
        for card in self.context.shared(KnownCards).by_target.values():
            if card.is_asleep and not card.unsupported:
                self._tell_of_sleeper(card)

    def _tell_of_sleeper(self, card: Card) -> None:
        """Its entry stays as it is, so the pass that finds it awake still knows the cause."""
        layout, ledger, want = self.context.layout, self.context.ledger, self.want_of(card)
        entry = ledger.entries.get(Key(GPUS, POWER_LIMIT, card.identity))
        if not (entry or is_limit(want)):
            return
        asleep = f"GPU {card.label} is asleep, and is not woken"
        if GPUS in layout.released:
            fix = f"`echo on | sudo tee {control_path(card.pci)}` wakes it"
            self.fail(f"{asleep}, so it keeps its power limit; {fix}")
            return
        is_behind = waits_for_waking(entry, want, layout)
        verb = "checked" if not is_behind else "set" if is_limit(want) else "released"
        note = Remark(GPUS, f"{asleep}; its power limit is {verb} once a pass finds it awake")
        self.plan.notes.append(note)
        if is_behind and ledger.applied.get(GPUS) != layout.stamp(GPUS):
            self.plan.news.append(note)
        self.plan.is_waiting |= is_behind

    def recover(self, loss: Loss) -> Mapping[Key, Entry]:
        entries = {}
        for card, limits in self.possible_values(loss).items():
            is_ours = card.power_limit in limits - {card.default_limit}
            # A config that does not fit the machine still says which cards it had.
            if loss.is_certain if card.is_asleep or not loss.is_placed else is_ours:
                entries[Key(GPUS, POWER_LIMIT, card.identity)] = Entry(wanted=str(card.power_limit))
            elif card.is_asleep:
                what = f"GPU {card.label} is asleep, so a power limit may be left in force"
                self.fail(f"{what}; run this again while the card is in use")
        return {**entries, **super().recover(loss)}


def is_limit(want: Want | None) -> bool:
    return want is not None and (want.value is not None or want.is_unknown)


def waits_for_waking(entry: Entry | None, want: Want | None, layout: Layout) -> bool:
    """Whether a sleeping card may have another limit than the wanted one, going by the ledger."""
    if not (entry and want and is_limit(want)):
        return bool(entry) != is_limit(want)
    is_same = entry.settled == str(want.value) if want.value else entry.layout == layout.stamp(GPUS)
    return bool(entry.pending) or not is_same


def settles_on(card: Card, asked: object) -> int | None:
    """What the limit reads once it is set: amdgpu drops a fraction, and Intel keeps eighths."""
    if not isinstance(asked, int):
        return (card.min_limit if asked == MIN else card.default_limit) or None
    if card.vendor == AMD:
        return asked // 1000 * 1000
    return (asked + 62) // 125 * 125 if card.vendor == INTEL else asked


SETTINGS = (PowerLimits,)

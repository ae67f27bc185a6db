"""The GPU key `persistence`. Without it, an idle NVIDIA card forgets every other setting."""

from collections.abc import Mapping
from dataclasses import replace

from hosttune.change import Change
from hosttune.config.model import Want
from hosttune.errors import Problem
from hosttune.kinds import GPUS
from hosttune.ledger import Entry, Key
from hosttune.machine.ports import PERSISTENCE
from hosttune.settings.base import Loss
from hosttune.settings.gpus.card_setting import CardSetting, OfCard
from hosttune.settings.gpus.cards import is_nvidias
from hosttune.topology import NVIDIA, Card


class Persistence(CardSetting):
    names, lifts_to_found = (PERSISTENCE,), True
    turn = -1

    def value_of(self, card: Card) -> int:
        return int(card.persistence)

    @classmethod
    def describe(cls, value: int) -> str:
        return "on" if value else "off"

    @classmethod
    def lack(cls, card: Card) -> Problem | None:
        if card.vendor == NVIDIA and PERSISTENCE not in card.unsupported:
            return None
        fix = "remove its settings" if card.vendor == NVIDIA else "remove `persistence`"
        return Problem(f"GPU {card.label} does not support persistence", fix)

    def want_of(self, card: Card) -> Want | None:
        wants = self.context.layout.cards.get(card.label, {})
        others = (want for key, want in wants.items() if key != PERSISTENCE)
        limit = next((want for want in others if want.value is not None or want.is_unknown), None)
        if self.lack(card):
            return None
        return Want(True, limit.place) if limit else wants.get(PERSISTENCE)

    def lifted(self, target: OfCard, found: int | None) -> int:
        """A driver starts with it off."""
        return found or 0

    def refine(self, change: Change[OfCard, int]) -> Change[OfCard, int]:
        """It goes on before a limit is set, and off after."""
        return replace(change, goes_last=not change.goal.value)

    def recover(self, loss: Loss) -> Mapping[Key, Entry]:
        """It is recovered last, and goes with any other setting that was."""
        cards = {key.target for key, _ in self.context.ledger.of_kind(GPUS)}
        keys = (Key(GPUS, PERSISTENCE, target) for target in cards if is_nvidias(target))
        return {**dict.fromkeys(keys, Entry(wanted="1")), **super().recover(loss)}


SETTINGS = (Persistence,)

"""What the settings of a card have in common. Each is one number, written through one port."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from hosttune.change import Change, Outcome, Phase, Result, Subject, Target
from hosttune.config.model import Want
from hosttune.context import Context
from hosttune.errors import Incomplete, Problem
from hosttune.kinds import GPUS
from hosttune.ledger import Key
from hosttune.settings.base import Loss, Metric, Setting
from hosttune.settings.gpus.cards import Cards, is_nvidias
from hosttune.topology import NVIDIA, Card


@dataclass(frozen=True, kw_only=True)
class OfCard(Target[int]):
    card: Card


class KnownCards:
    """The cards that the layout or the ledger names, for one pass."""

    def __init__(self, context: Context) -> None:
        layout, ledger = context.layout, context.ledger
        self.cards = cards = context.shared(Cards.of)
        targets = {key.target for key, _ in ledger.of_kind(GPUS)}
        has_nvidias = any(map(is_nvidias, targets))
        self.of_owned_vendors = [
            *(cards.nvidia if has_nvidias else ()),
            *(() if all(map(is_nvidias, targets)) else cards.others),
        ]
        seen = [*self.of_owned_vendors, *map(cards.labelled, layout.cards)]
        readable = (card for card in seen if card and not card.error)
        in_order = sorted(readable, key=lambda card: (card.vendor != NVIDIA, card.number))
        self.by_target = {card.identity: card for card in in_order}
        self.error = cards.unreached.what if cards.unreached else ""
        if has_nvidias and not self.error:
            self.error = cards.nvidia_error
        self.after_writes: dict[str, Card] = {}  # by label
        # This outlasts a reboot, so `all` stays NVIDIA's even if card and driver are both gone.
        ledger.gpu_addresses |= {c.uuid: c.pci for c in seen if c and c.uuid and c.pci}


class CardSetting(Setting[OfCard, int]):
    kind, phase = GPUS, Phase.GPUS

    @abstractmethod
    def value_of(self, card: Card) -> int: ...

    @classmethod
    def lack(cls, card: Card) -> Problem | None:
        """Why the card cannot have this setting at all."""
        return None

    @classmethod
    def misfit(cls, asked: object, card: Card) -> Problem | None:
        """Why the card cannot have this value."""
        return None

    @classmethod
    def for_card(cls, want: Want, card: Card) -> Want:
        is_unfit = want.value is not None and (cls.lack(card) or cls.misfit(want.value, card))
        return replace(want, value=None, is_unknown=True) if is_unfit else want

    @classmethod
    def suggestion(cls, cards: Sequence[Card]) -> str:
        """A sentence for `init` to put under the cards that can be set."""
        return ""

    def want_of(self, card: Card) -> Want | None:
        return self.context.layout.cards.get(card.label, {}).get(self.names[0])

    def targets(self) -> Iterator[OfCard]:
        known = self.context.shared(KnownCards)
        if known.error:
            self.fail(f"{GPUS}: {known.error}")
            self.plan.is_whole = False
        self._forget_missing(known)
        for card in known.by_target.values():
            want = self.want_of(card)
            if not card.is_asleep and not (want and want.is_unknown):
                yield self.target(card)

    def target(self, card: Card) -> OfCard:
        want = self.want_of(card)
        return OfCard(
            key=Key(GPUS, self.names[0], card.identity),
            value=self.value_of(card),
            wanted=int(want.value) if want and want.value is not None else None,
            only_heat=bool(want and want.only_heat),
            is_trial=bool(want and want.is_trial),
            subject=Subject("gpu", card.label),
            card=card,
        )

    def _forget_missing(self, known: KnownCards) -> None:
        """An entry is forgotten only where its card is surely gone."""
        broken = [card for card in known.of_owned_vendors if card.error]
        is_said = known.error or any(GPUS in each.kinds for each in self.context.layout.absent)
        for key, _ in self.context.ledger.of_kind(GPUS):
            if key.setting not in self.names or key.target in known.by_target:
                continue
            if is_nvidias(key.target):  # one of these that cannot be read has no UUID
                may_be = [card for card in broken if card.vendor == NVIDIA]
            else:
                may_be = [card for card in broken if card.pci == key.target]
            if not may_be and not (is_nvidias(key.target) and known.error):
                self.plan.forget.add(key)
            for card in () if is_said else may_be:
                self.fail(f"GPU {card.label} cannot be read: {card.error}")

    def write(self, change: Change[OfCard, int]) -> None:
        for error in self.write_all([change]).values():
            raise error

    def write_all(self, changes: Sequence[Change[OfCard, int]]) -> Mapping[Key, Incomplete]:
        known = self.context.shared(KnownCards)
        known.after_writes = {}
        values = {change.target.card: change.goal.value for change in changes}
        errors = known.cards.write(self.names[0], values)
        return {c.key: Incomplete(e) for c in changes if (e := errors.get(c.target.card.label))}

    def before_reading(self, changes: Sequence[Change[OfCard, int]]) -> None:
        """A fresh session: a card that forgets a setting does so when the writer's session ends."""
        known = self.context.shared(KnownCards)
        unread = [c.target.card for c in changes if c.target.card.label not in known.after_writes]
        known.after_writes |= known.cards.read_again(unread)

    def read(self, change: Change[OfCard, int]) -> OfCard:
        card = self.context.shared(KnownCards).after_writes[change.target.card.label]
        if card.error:
            raise Incomplete(card.error)
        return self.target(card)

    def conclude(self, outcome: Outcome, after: OfCard) -> Outcome:
        if after.card.is_asleep:
            return Outcome(outcome.change, Result.DEFERRED, detail="the card has fallen asleep")
        return outcome

    def parse(self, text: str) -> int | None:
        return int(text) if text.isdecimal() else None

    @classmethod
    def is_lower(cls, value: int | None, other: int | None) -> bool:
        """A card that reads 0 has no limit."""
        return value is not None and (not other or value < other)

    def figures(self) -> Iterable[tuple[Metric, str, float]]:
        for label, wants in self.context.layout.cards.items() if self.metrics else ():
            if (want := wants.get(self.names[0])) and want.value is not None:
                yield self.metrics[0], label, want.value * self.metrics[0].scale

    def possible_values(self, loss: Loss) -> dict[Card, set[int | None]]:
        """What the config may have set on each card, for any of its profiles or targets."""
        cards, name = self.context.shared(Cards.of), self.names[0]
        values: dict[Card, set[int | None]] = {}
        for patch in loss.config.patches if loss.config else ():
            for card, wants in patch.by_card(cards.named_by(patch.cards)).items():
                if name in wants and wants[name].value is not None and not self.lack(card):
                    values.setdefault(card, set()).add(self.for_card(wants[name], card).value)
        for card, own in values.items():
            own.update(want.value for want in [self.want_of(card)] if want and want.value)
        return values

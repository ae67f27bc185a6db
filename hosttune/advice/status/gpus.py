"""What `status` says about the cards."""

from collections.abc import Iterator, Sequence

from hosttune.advice.status.parts import BAD, GOOD, ODD, QUIET, Row, StatusPart
from hosttune.change import AnyChange
from hosttune.context import Context
from hosttune.engine.survey import Survey
from hosttune.kinds import GPUS
from hosttune.ledger import Key
from hosttune.machine.ports import PERSISTENCE, POWER_LIMIT
from hosttune.quantities import format_power
from hosttune.settings.gpus.cards import Cards
from hosttune.settings.gpus.power_limit import is_limit, waits_for_waking
from hosttune.settings.table import settings_of
from hosttune.topology import NVIDIA, Card


class _Gpu:
    def __init__(self, card: Card, context: Context, differences: Sequence[AnyChange]) -> None:
        self.card, self.wants = card, context.layout.cards.get(card.label, {})
        self.limit, self.is_limited = (
            self._value(POWER_LIMIT),
            is_limit(self.wants.get(POWER_LIMIT)),
        )
        entry = context.ledger.entries.get(Key(GPUS, POWER_LIMIT, card.identity))
        want = self.wants.get(POWER_LIMIT)
        self.waits = card.is_asleep and waits_for_waking(entry, want, context.layout)
        own = (c for c in differences if c.key.kind == GPUS and c.key.target == card.identity)
        self.wrong = {change.key.setting: change for change in own if not change.releases}
        self.in_place = not (self.waits or self.wrong or card.error)

    def _value(self, key: str) -> int | None:
        return self.wants[key].value if key in self.wants else None

    def row(self) -> Row:
        card = self.card
        label = f"GPU {card.label.removeprefix('0000:')}"
        if card.error:
            return label, BAD, f"cannot be read: {card.error}"
        if self.waits:
            due = f"gets {format_power(self.limit)}" if self.limit else "gets its limit"
            due = due if self.is_limited else "is released"
            return label, ODD, f"{card.name}, asleep, {due} once it wakes"
        if card.is_asleep:
            return label, QUIET, f"{card.name}, asleep"
        is_free = all(want.value is None for want in self.wants.values())
        style = "" if is_free else GOOD if self.in_place else BAD
        return label, style, ", ".join(filter(None, self._parts()))

    def _parts(self) -> Iterator[str]:
        card = self.card
        yield card.name.removeprefix("NVIDIA ")
        if card.max_limit or card.vendor != NVIDIA:
            span = f" (up to {format_power(card.max_limit)})" if card.max_limit else ""
            if card.min_limit:
                span = f" (range {card.min_limit / 1000:g}-{format_power(card.max_limit)})"
            yield (format_power(card.power_limit) if card.power_limit else "no limit") + span
        yield "persistent" if card.persistence else ""
        if POWER_LIMIT in self.wrong:
            yield f"should be {self.wrong[POWER_LIMIT].new}"
        elif PERSISTENCE in self.wrong:
            yield "should be persistent" if self.wrong[PERSISTENCE].goal.value else "should not be"
        for setting in settings_of(GPUS):
            if (shown := setting.shown) and (value := self._value(setting.names[0])) is not None:
                if change := self.wrong.get(setting.names[0]):
                    yield f"{shown.label} {change.old}, should be {change.new}"
                else:
                    yield f"{shown.label} {shown.wording.format(setting.describe(value))}"

    def fields(self) -> dict[str, object]:
        card = self.card
        return {
            "index": card.number if card.vendor == NVIDIA else None,
            "vendor": card.vendor,
            "uuid": card.uuid or None,
            "pci": card.pci or None,
            "name": card.name or None,
            "power_limit_mw": card.power_limit or None,
            "wanted_limit_mw": self.limit,
            "min_limit_mw": card.min_limit or None,
            "max_limit_mw": card.max_limit or None,
            "persistence": card.persistence,
            **{s.shown.field: self._value(s.names[0]) for s in settings_of(GPUS) if s.shown},
            "asleep": card.is_asleep,
            "in_place": self.in_place,
            "error": card.error or None,
        }


def status(survey: Survey, differences: Sequence[AnyChange]) -> StatusPart:
    # A second look would wait for a hung card again.
    context = next((s.context for s in survey.settings if s.kind == GPUS), survey.context)
    cards = context.shared(Cards.of)
    gpus = [_Gpu(card, context, differences) for card in cards.shown]
    trouble = "" if GPUS in survey.unread_kinds else cards.trouble
    return StatusPart(
        rows=[gpu.row() for gpu in gpus],
        fields={"gpus": [gpu.fields() for gpu in gpus]},
        notes=[trouble] if trouble else [],
        caveat="a GPU's limit waits until it wakes" if any(gpu.waits for gpu in gpus) else "",
    )

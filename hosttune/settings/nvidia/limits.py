"""GPU persistence and power limits."""

from collections.abc import Sequence

from hosttune.change import Change, Outcome, Phase, Plan, Remark, Result
from hosttune.config.load import in_file_order
from hosttune.control import Control, Errors
from hosttune.errors import Incomplete, Refused
from hosttune.kinds import GPUS
from hosttune.ledger import Entry, Key
from hosttune.machine.ports import PERSISTENCE, POWER_LIMIT
from hosttune.quantities import format_power
from hosttune.settings.nvidia.config import gpu_configs
from hosttune.settings.nvidia.wishes import resolve_gpus
from hosttune.topology import Card

# Marks a power limit that only a sweep has set. The card had somebody else's limit before.
TRIAL = "sweep"


class GpuSettings(Control):
    kind = GPUS
    cards: Sequence[Card] = ()

    def observe(self) -> None:
        self.owned = dict(self.context.ledger.of_kind(GPUS))
        self.configs = gpu_configs(self.context.layout)
        self.is_needed = bool(self.configs or self.owned)
        self.cards = self.machine.gpus.read() if self.is_needed else ()
        self.number_of = {card.uuid: card.number for card in self.cards if not card.error}

    def plan(self) -> Plan:
        wishes = resolve_gpus(self.configs, self.cards)
        if wishes.refusals:
            raise Refused(in_file_order(wishes.refusals))
        plan = Plan()
        plan.failures += (Remark(GPUS, str(problem)) for problem in wishes.absent)
        for card in self.cards:
            wish = wishes.by_card.get(card.number)
            for setting in () if card.error else (PERSISTENCE, POWER_LIMIT):
                self._plan_setting(plan, card, setting, getattr(wish, setting, None))
        missing = {key for key in self.owned if key.target not in self.number_of}
        broken = [card for card in self.cards if card.error]
        if not broken:
            plan.forget |= missing
        elif missing and not plan.failures:
            plan.failures += (
                Remark(GPUS, f"GPU {c.number} cannot be read: {c.error}") for c in broken
            )
        return plan

    def _plan_setting(self, plan: Plan, card: Card, setting: str, wish: int | None) -> None:
        key, old = Key(GPUS, setting, card.uuid), int(getattr(card, setting))
        if wish is None and key not in self.owned:
            return
        wanted = "" if wish is None else str(int(wish))
        entry = self.context.entry(key, str(old), wanted, lane="")
        if wanted and setting == POWER_LIMIT:
            is_trial = any(each.is_trial and each.key.names(card) for each in self.configs)
            was_free = key not in self.owned or entry.identity == TRIAL
            entry = entry._replace(identity=TRIAL if is_trial and was_free else "")
        new = _value(setting, entry, card)
        if new != old:
            plan.changes.append(
                Change(
                    key=key,
                    subject=f"gpu {card.number}",
                    lane="",
                    old=_describe(setting, old),
                    new=_describe(setting, new),
                    phase=Phase.GPUS,
                    cause=self.context.cause(key, wanted),
                    entry=entry,
                    forget=not wanted,
                )
            )
        elif wanted:
            plan.keep[key] = entry._replace(settled=wanted)
        else:
            plan.forget.add(key)

    def write(self, changes: Sequence[Change]) -> Errors:
        settings: dict[int, list[tuple[str, int]]] = {}
        for change in sorted(changes, key=self._turn):
            value = (change.key.setting, self._value(change))
            settings.setdefault(self._number(change), []).append(value)
        try:
            errors = self.machine.gpus.write(settings)
        except Incomplete as error:
            errors = dict.fromkeys(settings, str(error))
        return {c.key: errors[self._number(c)] for c in changes if self._number(c) in errors}

    def read(self, changes: Sequence[Change], errors: Errors) -> list[Outcome]:
        # A fresh session: a card that forgets its limit does so when the writer's session ends.
        numbers = {self._number(change) for change in changes}
        try:
            cards = {card.number: card for card in self.machine.gpus.read(numbers)}
        except Incomplete as error:
            cards = dict.fromkeys(numbers, Card(error=str(error)))
        return [self._outcome(c, cards[self._number(c)], errors.get(c.key, "")) for c in changes]

    def _outcome(self, change: Change, card: Card, error: str) -> Outcome:
        if card.error:
            return Outcome(change, Result.FAILED, detail=error or card.error)
        value = int(getattr(card, change.key.setting))
        if value == self._value(change):
            return Outcome(change, Result.DONE, str(value))
        detail = error or f"it reads {_describe(change.key.setting, value)} after the write"
        return Outcome(change, Result.FAILED, str(value), detail)

    def _value(self, change: Change) -> int:
        card = next(card for card in self.cards if card.uuid == change.key.target)
        return _value(change.key.setting, change.entry, card)

    def _number(self, change: Change) -> int:
        return self.number_of[change.key.target]

    def _turn(self, change: Change) -> int:
        """Persistence goes on before a limit is set, and off after."""
        if change.key.setting == POWER_LIMIT:
            return 1
        return 0 if self._value(change) else 2


def _value(setting: str, entry: Entry, card: Card) -> int:
    """What the entry wants, or else what a release goes back to."""
    if entry.wanted:
        return int(entry.wanted)
    if setting == PERSISTENCE:
        return int(entry.found == "1")
    is_borrowed = entry.identity == TRIAL and entry.found.isdecimal()
    return int(entry.found) if is_borrowed else card.default_limit


def _describe(setting: str, value: int) -> str:
    return format_power(value) if setting == POWER_LIMIT else ("off", "on")[value]

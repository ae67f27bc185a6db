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
from hosttune.settings.gpus.cards import Cards, is_nvidias
from hosttune.settings.gpus.config import gpu_configs
from hosttune.settings.gpus.wishes import Wish, Wishes
from hosttune.topology import INTEL, NVIDIA, Card

# Marks a power limit that only a sweep has set. The card had somebody else's limit before.
TRIAL = "sweep"


class GpuSettings(Control):
    kind = GPUS

    def observe(self) -> None:
        layout, ledger = self.context.layout, self.context.ledger
        self.owned = dict(ledger.of_kind(GPUS))
        self.cards = Cards(self.machine, ledger)
        is_applied = ledger.has_applied(layout.file_digest)
        self.wishes = Wishes(gpu_configs(layout), self.cards, is_applied)
        owns_nvidias = any(is_nvidias(key.target) for key in self.owned)
        owns_others = any(not is_nvidias(key.target) for key in self.owned)
        self.of_owned_vendors = [
            *(self.cards.nvidia if owns_nvidias else ()),
            *(self.cards.others if owns_others else ()),
        ]
        seen = (*self.of_owned_vendors, *self.wishes.by_card)
        self.by_target = {card.identity: card for card in seen if not card.error}
        self.error = self.cards.nvidia_error if owns_nvidias else ""
        if self.wishes.unreached:
            self.error = self.wishes.unreached.what
        # This outlasts a reboot, so `all` stays NVIDIA's even if card and driver are both gone.
        ledger.gpu_addresses |= {card.uuid: card.pci for card in seen if card.uuid and card.pci}

    def plan(self) -> Plan:
        if self.wishes.refusals:
            raise Refused(in_file_order(self.wishes.refusals))
        plan = Plan()
        plan.failures += (Remark(GPUS, str(problem)) for problem in self.wishes.absent)
        if self.error:
            plan.failures.append(Remark(GPUS, f"{GPUS}: {self.error}"))
            plan.is_whole = False
        self._plan_missing(plan)
        for card in sorted(self.by_target.values(), key=lambda c: (c.vendor != NVIDIA, c.number)):
            wish = self.wishes.by_card.get(card, Wish())
            if card.is_asleep:
                self._plan_sleeper(plan, card, wish)
                continue
            self._plan_setting(plan, card, PERSISTENCE, wish)
            if wish.power_limit or not wish.is_limited:  # else it keeps the limit that it has
                self._plan_setting(plan, card, POWER_LIMIT, wish)
        return plan

    def _plan_missing(self, plan: Plan) -> None:
        """An entry is forgotten only where its card is surely gone."""
        broken = [card for card in self.of_owned_vendors if card.error]
        suspects: set[Card] = set()
        for key in (key for key in self.owned if key.target not in self.by_target):
            if is_nvidias(key.target):  # one of these that cannot be read has no UUID
                may_be = [card for card in broken if card.vendor == NVIDIA]
            else:
                may_be = [card for card in broken if card.pci == key.target]
            suspects.update(may_be)
            if not may_be and not (is_nvidias(key.target) and self.error):
                plan.forget.add(key)
        if not plan.failures:
            plan.failures += (
                Remark(GPUS, f"GPU {card.label} cannot be read: {card.error}")
                for card in broken
                if card in suspects
            )

    def _plan_sleeper(self, plan: Plan, card: Card, wish: Wish) -> None:
        """Its entry stays as it is, so the pass that finds it awake still knows the cause."""
        layout, ledger = self.context.layout, self.context.ledger
        entry = self.owned.get(Key(GPUS, POWER_LIMIT, card.identity))
        if card.unsupported or not (entry or wish.is_limited):
            return
        asleep = f"GPU {card.label} is asleep, and is not woken"
        if GPUS in layout.released:
            from hosttune.machine.hwmon_gpus import control_path

            fix = f"`echo on | sudo tee {control_path(card.pci)}` wakes it"
            plan.failures.append(Remark(GPUS, f"{asleep}, so it keeps its power limit; {fix}"))
            return
        is_behind = waits_for_waking(entry, wish, layout.digest)
        verb = "checked" if not is_behind else "set" if wish.is_limited else "released"
        note = Remark(GPUS, f"{asleep}; its power limit is {verb} once a pass finds it awake")
        plan.notes.append(note)
        if is_behind and ledger.applied.get(GPUS) != layout.digest:
            plan.news.append(note)

    def _plan_setting(self, plan: Plan, card: Card, setting: str, wish: Wish) -> None:
        key, old = Key(GPUS, setting, card.identity), int(getattr(card, setting))
        value = getattr(wish, setting)
        if value is None and key not in self.owned:
            return
        wanted = "" if value is None else str(int(value))
        entry = self.context.entry(key, str(old), wanted, lane="")
        if wanted and setting == POWER_LIMIT:
            was_free = key not in self.owned or entry.identity == TRIAL
            entry = entry._replace(identity=TRIAL if wish.is_trial and was_free else "")
        new = _value(setting, entry, card)
        if new is None:
            what = f"GPU {card.label} keeps {_describe(setting, old)} until the next boot"
            plan.failures.append(Remark(GPUS, f"{what}: its driver does not say its default limit"))
            plan.forget.add(key)
        elif new != old:
            plan.changes.append(
                Change(
                    key=key,
                    subject=f"gpu {card.label}",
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
        by_number: dict[int, list[tuple[str, int]]] = {}
        by_address: dict[str, int] = {}
        for change in sorted(changes, key=self._turn):
            card, value = self._card(change), self._value(change)
            if card.vendor == NVIDIA:
                by_number.setdefault(card.number, []).append((change.key.setting, value))
            else:
                by_address[card.pci] = value
        errors: dict[str, str] = {}
        if by_address:
            from hosttune.machine.hwmon_gpus import write_limits

            errors |= write_limits(self.machine.files, by_address)
        try:
            failed = self.machine.gpus.write(by_number) if by_number else {}
        except Incomplete as error:
            failed = dict.fromkeys(by_number, str(error))
        errors |= {str(number): error for number, error in failed.items()}
        return {c.key: errors[label] for c in changes if (label := self._card(c).label) in errors}

    def read(self, changes: Sequence[Change], errors: Errors) -> list[Outcome]:
        # A fresh session: a card that forgets its limit does so when the writer's session ends.
        cards = self.cards.read_again([*{*map(self._card, changes)}])
        return [
            self._outcome(c, cards[self._card(c).label], errors.get(c.key, "")) for c in changes
        ]

    def _outcome(self, change: Change, card: Card, error: str) -> Outcome:
        if card.error:
            return Outcome(change, Result.FAILED, detail=error or card.error)
        if card.is_asleep:
            return Outcome(change, Result.DEFERRED, detail="the card has fallen asleep")
        value = int(getattr(card, change.key.setting))
        if value == self._value(change):
            return Outcome(change, Result.DONE, str(value))
        detail = f"it reads {_describe(change.key.setting, value)} after the write"
        if card.vendor == INTEL:
            detail += ", since the card keeps to a range that its driver does not show"
        return Outcome(change, Result.FAILED, str(value), error or detail)

    def _card(self, change: Change) -> Card:
        return self.by_target[change.key.target]

    def _value(self, change: Change) -> int:
        value = _value(change.key.setting, change.entry, self._card(change))
        assert value is not None  # or no change would have been planned
        return value

    def _turn(self, change: Change) -> int:
        """Persistence goes on before a limit is set, and off after."""
        if change.key.setting == POWER_LIMIT:
            return 1
        return 0 if self._value(change) else 2


def waits_for_waking(entry: Entry | None, wish: Wish, digest: str) -> bool:
    """Whether a sleeping card may have another limit than the wish, going by the ledger."""
    if not entry or not wish.is_limited:
        return bool(entry) != wish.is_limited
    is_same = entry.settled == str(wish.power_limit) if wish.power_limit else entry.layout == digest
    return bool(entry.pending) or not is_same


def _value(setting: str, entry: Entry, card: Card) -> int | None:
    """What the entry wants, or else what a release goes back to. None where nothing says."""
    if entry.wanted:
        return int(entry.wanted)
    if setting == PERSISTENCE:
        return int(entry.found == "1")
    found = int(entry.found) if entry.found.isdecimal() else None
    was_off = card.vendor == INTEL and found == 0
    if found is not None and (entry.identity == TRIAL or was_off):
        return found
    return card.default_limit or found


def _describe(setting: str, value: int) -> str:
    if setting == POWER_LIMIT:
        return format_power(value) if value else "off"
    return ("off", "on")[value]

"""The config's GPU keys against the cards that are there. A profile that is off counts too."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from hosttune.config.cards import same_card
from hosttune.config.model import PERSISTENCE, CardConfig, Patch
from hosttune.errors import Problem
from hosttune.settings.base import Verdict
from hosttune.settings.gpus.card_setting import CardSetting
from hosttune.settings.gpus.cards import Cards
from hosttune.settings.gpus.persistence import Persistence
from hosttune.settings.table import setting_of
from hosttune.topology import NVIDIA, Card


def judge_cards(patches: Sequence[Patch], cards: Cards, is_accepted: bool) -> Verdict:
    """A config may have passed before a card came or woke. That must not stop all the rest."""
    misfits: list[Problem] = []
    absent: list[Problem] = []
    named: dict[Card, list[CardConfig]] = {}
    for patch in patches:
        found = cards.named_by(patch.cards)
        own: dict[Card, list[CardConfig]] = {}
        for config in sorted(patch.cards, key=lambda config: -config.key.breadth):
            absent += () if found[config.key] else _missing(config, cards)
            for card in found[config.key]:
                own.setdefault(card, []).append(config)
                named.setdefault(card, []).append(config)
        for card, wants in patch.by_card(found).items():
            narrow = [config for config in own[card] if not config.key.breadth]
            misfits += (same_card(narrow[0], other) for other in narrow[1:])
            for key, want in wants.items():
                setting = setting_of(key)
                if want.value is None or key == PERSISTENCE or not issubclass(setting, CardSetting):
                    continue
                if lack := setting.lack(card):
                    absent.append(replace(lack, place=want.place))
                elif misfit := setting.misfit(want.value, card):
                    misfits.append(replace(misfit, place=want.place))
    absent += (problem for card, keys in named.items() for problem in _troubles(card, keys))
    foreseen = [cards.unreached] if cards.unreached else []
    if is_accepted:
        return Verdict([], [*absent, *misfits], foreseen)
    return Verdict(misfits, absent, foreseen)


def _missing(config: CardConfig, cards: Cards) -> Iterator[Problem]:
    key = config.key
    if cards.is_for_nvidia(key) and cards.nvidia_error:
        fix = "remove `gpus`, or record the machine with its driver loaded"
        what = cards.nvidia_error + cards.other_keys(key)
        cards.unreached = cards.unreached or Problem(what, fix, config.place)
        return
    whats = {"all": "there is no GPU", "vendor": f"there is no {key} GPU"}
    yield Problem(whats.get(key.by, "this GPU is not there"), cards.offer(key), config.place)


def _troubles(card: Card, configs: Sequence[CardConfig]) -> Iterator[Problem]:
    if card.error:
        see = "`nvidia-smi` and the kernel log" if card.vendor == NVIDIA else "`dmesg`"
        what = f"GPU {card.label} cannot be read: {card.error}"
        yield Problem(what, f"see {see}", configs[-1].place)
    elif lack := Persistence.lack(card):
        if card.vendor == NVIDIA:
            needs = [c for c in configs if any(w.value is not None for w in c.settings.values())]
        else:  # it keeps its limit without
            needs = [config for config in configs if config.value(PERSISTENCE)]
        yield from (replace(lack, place=config.place) for config in needs[-1:])

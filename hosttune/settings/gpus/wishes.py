"""The config's GPU keys against the cards that are there."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from hosttune.control import Inquiry, Verdict
from hosttune.errors import Problem
from hosttune.machine.ports import PERSISTENCE, POWER_LIMIT
from hosttune.quantities import format_power
from hosttune.settings.gpus.cards import Cards
from hosttune.settings.gpus.config import MIN, GpuConfig, gpu_configs, same_card
from hosttune.topology import AMD, INTEL, NVIDIA, Card

# For a driver that does not say. Less could round to 0, which to Intel's means no limit.
LOWEST_MILLIWATTS = 1000
HIGHEST_MILLIWATTS = 4_095_000  # more would overflow Intel's register

_BREADTH = {"all": 2, "vendor": 1}


class Wish(NamedTuple):
    power_limit: int | None = None  # None too where the card cannot say the watts, or take them
    persistence: bool | None = None
    is_limited: bool = False
    is_trial: bool = False


class Wishes:
    """Making it reads the cards that the keys name."""

    def __init__(
        self, configs: Sequence[GpuConfig], cards: Cards, is_applied: bool = False
    ) -> None:
        self._is_applied = is_applied
        self.by_card: dict[Card, Wish] = {}
        self.possible_limits: dict[Card, set[int | None]] = {}  # under any of the profiles
        self.refusals: list[Problem] = []
        self.absent: list[Problem] = []
        self.unreached: Problem | None = None  # the first key that needs NVIDIA's missing driver
        named: dict[Card, list[GpuConfig]] = {}
        for config in configs:
            found = cards.named(config.key)
            for card in found:
                named.setdefault(card, []).append(config)
            if not found:
                self._miss(config, cards)
        for card, layers in named.items():
            layers.sort(key=_strength)
            if card.error:
                what = f"GPU {card.label} cannot be read: {card.error}"
                see = "`nvidia-smi` and the kernel log" if card.vendor == NVIDIA else "`dmesg`"
                self.absent.append(Problem(what, f"see {see}", layers[-1].places[""]))
            else:
                self.by_card[card] = self._wish(layers, card)

    def _miss(self, config: GpuConfig, cards: Cards) -> None:
        key, place = config.key, config.places[""]
        if cards.is_for_nvidia(key) and cards.nvidia_error:
            fix = "remove `gpus`, or record the machine with its driver loaded"
            what = cards.nvidia_error + cards.other_keys(key)
            self.unreached = self.unreached or Problem(what, fix, place)
            return
        whats = {"all": "there is no GPU", "vendor": f"there is no {key} GPU"}
        what = whats.get(key.by, "this GPU is not there")
        self.absent.append(Problem(what, cards.offer(key), place))

    def _wish(self, named: Sequence[GpuConfig], card: Card) -> Wish:
        """Each layer is checked as if it were the last one on."""
        wish = Wish()
        for _, group in groupby(named, key=lambda config: (config.is_trial, config.layer)):
            layer = [*group]
            specific = [c for c in layer if c.key.by not in _BREADTH and not c.is_loose]
            self.refusals += (same_card(specific[0], other) for other in specific[1:])
            if last := next((config for config in reversed(layer) if config.power_limit), None):
                limit = self._limit(last, card) if last.limits else None
                if last.is_on:
                    wish = Wish(limit, None, last.limits, last.is_trial)
        return wish._replace(persistence=self._persistence(named, card, wish.is_limited))

    def _persistence(self, named: Sequence[GpuConfig], card: Card, is_limited: bool) -> bool | None:
        if card.vendor != NVIDIA:  # it keeps its limit without
            needs = [c for c in named if c.persistence]
        elif PERSISTENCE in card.unsupported:
            needs = [c for c in named if c.limits or c.persistence is not None]
        else:
            choices = [c.persistence for c in named if c.is_on and c.persistence is not None]
            return True if is_limited else next(reversed(choices), None)
        if needs:
            what = f"GPU {card.label} does not support persistence"
            fix = "remove its settings" if card.vendor == NVIDIA else "remove `persistence`"
            self.absent.append(Problem(what, fix, needs[-1].places[""]))
        return None

    def _limit(self, config: GpuConfig, card: Card) -> int | None:
        place, asked = config.places[POWER_LIMIT], config.power_limit or ""
        if POWER_LIMIT in card.unsupported:
            what = f"GPU {card.label} does not support a power limit"
            self.absent.append(Problem(what, "set limits only for the cards that do", place))
            return None
        limit = settles_on(card, asked)
        self.possible_limits.setdefault(card, set()).add(limit)
        may_say_later = card.is_asleep and (card.vendor, asked) != (INTEL, MIN)
        if may_say_later or config.is_loose:
            return limit
        lowest, highest = card.min_limit or LOWEST_MILLIWATTS, card.max_limit or HIGHEST_MILLIWATTS
        if isinstance(asked, int) and not lowest <= asked <= highest:
            what = f"{format_power(asked)} is outside the range of GPU {card.label}"
            fix = f"write {format_power(lowest)} to {format_power(highest)}"
        elif not limit:
            which = "lowest" if asked == MIN else "default"
            what = f"the driver of GPU {card.label} does not say what its {which} limit is"
            fix = "write watts for this card"
        else:
            return limit
        # The config may have passed while the card slept. Its waking must not stop all the rest.
        is_late = self._is_applied and card.vendor != NVIDIA and not config.is_trial
        (self.absent if is_late else self.refusals).append(Problem(what, fix, place))
        return None if is_late else limit


def _strength(config: GpuConfig) -> tuple[bool, int, int]:
    return config.is_trial, config.layer, -_BREADTH.get(config.key.by, 0)


def settles_on(card: Card, asked: int | str) -> int | None:
    """What the limit reads once it is set: amdgpu drops a fraction, and Intel keeps eighths."""
    if not isinstance(asked, int):
        return (card.min_limit if asked == MIN else card.default_limit) or None
    if card.vendor == AMD:
        return asked // 1000 * 1000
    return (asked + 62) // 125 * 125 if card.vendor == INTEL else asked


def review(inquiry: Inquiry) -> Verdict:
    cards = Cards(inquiry.machine, inquiry.ledger)
    wishes = Wishes(gpu_configs(inquiry.config), cards, inquiry.is_applied)
    return Verdict(wishes.refusals, [*wishes.absent, *filter(None, [wishes.unreached])])

"""The config's GPU keys against the cards that are there."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from hosttune.control import Inquiry, Verdict
from hosttune.errors import Incomplete, Problem
from hosttune.quantities import format_power
from hosttune.settings.nvidia.config import MIN, GpuConfig, gpu_configs, same_card
from hosttune.topology import Card


class Wish(NamedTuple):
    power_limit: int | None
    persistence: bool | None


class GpuWishes(NamedTuple):
    by_card: Mapping[int, Wish]
    refusals: Sequence[Problem]
    absent: Sequence[Problem]


def resolve_gpus(configs: Sequence[GpuConfig], cards: Sequence[Card]) -> GpuWishes:
    wishes: dict[int, Wish] = {}
    refusals: list[Problem] = []
    absent: list[Problem] = []
    for config in configs:
        if not any(config.key.names(card) for card in cards):
            what = "there is no GPU" if config.key.by == "all" else "this GPU is not there"
            listed = "; ".join(f"{card.number}: {card.error or card.uuid}" for card in cards)
            absent.append(Problem(what, f"the cards are {listed or 'none'}", config.places[""]))
    for card in cards:
        named = sorted((c for c in configs if c.key.names(card)), key=_strength)
        if named and card.error:
            what = f"GPU {card.number} cannot be read: {card.error}"
            absent.append(
                Problem(what, "see `nvidia-smi` and the kernel log", named[-1].places[""])
            )
        elif named:
            wishes[card.number] = _wish(named, card, refusals, absent)
    return GpuWishes(wishes, refusals, absent)


def _strength(config: GpuConfig) -> tuple[bool, int, bool]:
    return config.is_trial, config.layer, config.key.by != "all"


def _wish(
    named: Sequence[GpuConfig], card: Card, refusals: list[Problem], absent: list[Problem]
) -> Wish:
    """Each layer is checked as if it were the last one on."""
    limit, is_limited = None, False
    for _, group in groupby(named, key=lambda config: (config.is_trial, config.layer)):
        layer = [*group]
        specific = [c for c in layer if c.key.by != "all" and not c.is_loose]
        refusals += (same_card(specific[0], other) for other in specific[1:])
        if last := next((config for config in reversed(layer) if config.power_limit), None):
            value = _limit(last, card, refusals, absent) if last.limits else None
            if last.is_on:
                limit, is_limited = value, last.limits
    choices = [c.persistence for c in named if c.is_on and c.persistence is not None]
    persistence = True if is_limited else next(reversed(choices), None)
    if "persistence" in card.unsupported:
        if needs := [c for c in named if c.limits or c.persistence is not None]:
            what = f"GPU {card.number} does not support persistence"
            absent.append(Problem(what, "remove its settings", needs[-1].places[""]))
        persistence = None
    return Wish(limit, persistence)


def _limit(
    config: GpuConfig, card: Card, refusals: list[Problem], absent: list[Problem]
) -> int | None:
    place, limit = config.places["power_limit"], config.power_limit
    if "power_limit" in card.unsupported:
        what = f"GPU {card.number} does not support a power limit"
        absent.append(Problem(what, "set limits only for the cards that do", place))
        return None
    if not isinstance(limit, int):
        return card.min_limit if limit == MIN else card.default_limit
    if not card.min_limit <= limit <= card.max_limit and not config.is_loose:
        what = f"{format_power(limit)} is outside the range of GPU {card.number}"
        fix = f"write {format_power(card.min_limit)} to {format_power(card.max_limit)}"
        refusals.append(Problem(what, fix, place))
    return limit


def review(inquiry: Inquiry) -> Verdict:
    if not (configs := gpu_configs(inquiry.config)):
        return Verdict()
    try:
        wishes = resolve_gpus(configs, inquiry.machine.gpus.read())
    except Incomplete as error:
        fix = "remove `gpus`, or record the machine with its driver loaded"
        return Verdict(absent=[Problem(str(error), fix, configs[0].places[""])])
    return Verdict(wishes.refusals, wishes.absent)

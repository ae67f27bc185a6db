"""The config's GPU keys against the cards that are there."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hosttune.control import Inquiry, Verdict
from hosttune.errors import Incomplete, Problem
from hosttune.quantities import format_power
from hosttune.settings.nvidia.config import GpuConfig, gpu_configs, same_card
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
        # `all` comes first, so that a specific key overrides it.
        named = sorted((c for c in configs if c.key.names(card)), key=_is_specific)
        specific = [*filter(_is_specific, named)]
        refusals += (same_card(specific[0], other) for other in specific[1:])
        if named and card.error:
            what = f"GPU {card.number} cannot be read: {card.error}"
            absent.append(
                Problem(what, "see `nvidia-smi` and the kernel log", named[-1].places[""])
            )
        elif named:
            wishes[card.number] = _wish(named, card, refusals, absent)
    return GpuWishes(wishes, refusals, absent)


def _is_specific(config: GpuConfig) -> bool:
    return config.key.by != "all"


def _wish(
    named: Sequence[GpuConfig], card: Card, refusals: list[Problem], absent: list[Problem]
) -> Wish:
    limiting = next((config for config in reversed(named) if config.power_limit), None)
    choices = [config.persistence for config in named if config.persistence is not None]
    persistence = True if limiting else next(reversed(choices), None)
    if persistence is not None and "persistence" in card.unsupported:
        what = f"GPU {card.number} does not support persistence"
        absent.append(Problem(what, "remove its settings", named[-1].places[""]))
        persistence = None
    if not limiting:
        return Wish(None, persistence)
    place = limiting.places["power_limit"]
    if "power_limit" in card.unsupported:
        what = f"GPU {card.number} does not support a power limit"
        absent.append(Problem(what, "set limits only for the cards that do", place))
        return Wish(None, persistence)
    limit = limiting.power_limit
    if not isinstance(limit, int):
        return Wish(card.min_limit if limit == "min" else card.default_limit, persistence)
    if not card.min_limit <= limit <= card.max_limit:
        what = f"{format_power(limit)} is outside the range of GPU {card.number}"
        fix = f"write {format_power(card.min_limit)} to {format_power(card.max_limit)}"
        refusals.append(Problem(what, fix, place))
    return Wish(limit, persistence)


def review(inquiry: Inquiry) -> Verdict:
    if not (configs := gpu_configs(inquiry.config)):
        return Verdict()
    try:
        wishes = resolve_gpus(configs, inquiry.machine.gpus.read())
    except Incomplete as error:
        fix = "remove `gpus`, or record the machine with its driver loaded"
        return Verdict(absent=[Problem(str(error), fix, configs[0].places[""])])
    return Verdict(wishes.refusals, wishes.absent)

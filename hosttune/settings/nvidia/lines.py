"""What `status` and `init` say about NVIDIA's cards."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hosttune.config.values import gpu_key
from hosttune.control import Situation
from hosttune.errors import BadValue
from hosttune.machine.if_present import cards_if_any
from hosttune.machine.ports import Machine
from hosttune.quantities import format_power
from hosttune.settings.nvidia.config import gpu_configs
from hosttune.settings.nvidia.limits import GpuSettings
from hosttune.settings.nvidia.wishes import Wish, resolve_gpus
from hosttune.topology import Card
from hosttune.views import BAD, GOOD, ConfigLine, Proposals, Row, StatusPart


class Gpu(NamedTuple):
    card: Card
    wish: Wish

    @property
    def in_place(self) -> bool:
        card, (limit, persistence) = self
        is_right = limit in (None, card.power_limit) and persistence in (None, card.persistence)
        return is_right and not card.error


def status(situation: Situation) -> StatusPart:
    control = next((c for c in situation.plans if isinstance(c, GpuSettings)), None)
    if control and control.is_needed:
        cards, trouble = control.cards, ""  # a second look would wait for a hung card again
    else:
        cards, trouble = cards_if_any(situation.machine)
    wishes = resolve_gpus(gpu_configs(situation.context.layout), cards).by_card
    gpus = [Gpu(card, wishes.get(card.number, Wish(None, None))) for card in cards]
    return StatusPart(
        rows=[*map(_gpu_row, gpus)],
        fields={"gpus": [*map(_gpu_fields, gpus)]},
        notes=[trouble] if trouble else [],
    )


def _gpu_row(gpu: Gpu) -> Row:
    card, wish, label = gpu.card, gpu.wish, f"GPU {gpu.card.number}"
    if card.error:
        return label, BAD, f"cannot be read: {card.error}"
    parts = [card.name.removeprefix("NVIDIA ")]
    if card.max_limit:
        span = f"{card.min_limit / 1000:g}-{format_power(card.max_limit)}"
        parts.append(f"{format_power(card.power_limit)} (range {span})")
    parts += ["persistent"] if card.persistence else []
    if wish.power_limit and wish.power_limit != card.power_limit:
        parts.append(f"should be {format_power(wish.power_limit)}")
    elif not gpu.in_place:
        parts.append("should be persistent" if wish.persistence else "should not be")
    style = "" if wish == (None, None) else GOOD if gpu.in_place else BAD
    return label, style, ", ".join(filter(None, parts))


def _gpu_fields(gpu: Gpu) -> dict[str, object]:
    card = gpu.card
    return {
        "index": card.number,
        "uuid": card.uuid or None,
        "pci": card.pci or None,
        "name": card.name or None,
        "power_limit_mw": card.power_limit or None,
        "wanted_limit_mw": gpu.wish.power_limit,
        "min_limit_mw": card.min_limit or None,
        "max_limit_mw": card.max_limit or None,
        "persistence": card.persistence,
        "in_place": gpu.in_place,
        "error": card.error or None,
    }


def propose(machine: Machine) -> Proposals:
    cards, trouble = cards_if_any(machine)
    warnings = [f"The GPUs are left out. {trouble}."] if trouble else []
    warnings += (f"GPU {c.number} cannot be read: {c.error}." for c in cards if c.error)
    return Proposals(section=[*_section(cards)], warnings=warnings)


def _section(cards: Sequence[Card]) -> Iterator[ConfigLine]:
    settable = [card for card in cards if not card.error and not card.unsupported]
    for card in cards:
        span = f"{format_power(card.min_limit)} to {format_power(card.max_limit)}"
        power = f"{span}, default {format_power(card.default_limit)}"
        if not card.error:
            power = power if card in settable else "its power limit cannot be kept set"
            yield ConfigLine(remark=f"GPU {card.number}: {card.name}, {power}.")
    lowered = [card for card in settable if _has_own_limit(card)]
    if lowered:
        yield ConfigLine("gpus:")
        is_uniform = len(lowered) == len(cards) and len({c.power_limit for c in cards}) == 1
        for card in lowered[:1] if is_uniform else lowered:
            key, remark = ("all", "") if is_uniform else (_key(card), f"GPU {card.number}")
            yield ConfigLine(f"  {key}:", remark)
            yield ConfigLine(f"    power_limit: {format_power(card.power_limit)}", "found set")
    elif settable:
        key = "all" if len(settable) == len(cards) else _key(settable[0])
        yield from (ConfigLine("# gpus:"), ConfigLine(f"#   {key}:"))
        yield ConfigLine("#     power_limit: min", "or watts, with W")


def _has_own_limit(card: Card) -> bool:
    limit = card.power_limit
    return limit != card.default_limit and card.min_limit <= limit <= card.max_limit


def _key(card: Card) -> str:
    """An index can pass to another card at the next boot."""
    try:
        return gpu_key(card.uuid).value
    except BadValue:
        return str(card.number)
